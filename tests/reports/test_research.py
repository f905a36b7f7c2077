"""`trader_core.research` and `trader export`."""

import csv
import io
import pickle
import re
import runpy
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.project import LLM_BOOK, RULE_BOOKS
from support.scripts import BUY, SELL, follow
from trader_core import Decision, History, InputError, Strategy, research
from trader_core.research import Project, open_journal
from trader_core.testing import flat_bars, make_bars, random_walk

ROOT = Path(__file__).parents[2]
BARS = {symbol: random_walk(200, seed=seed) for seed, symbol in enumerate("ABC")}
DAYS = BARS["A"].dates.tolist()
SETTINGS = {
    "data": {"bars": "files"},
    "feeds": {"files": {"bars": "prices"}},
    "universe": {"benchmark": "C"},
    "books": {"turtle": {"strategy": "turtle"}, "rsi": {"strategy": "rsi_revert"}},
}
FRAMES = [
    "equity",
    "returns",
    "positions",
    "trades",
    "round_trips",
    "decisions",
    "outlooks",
    "events",
]


@pytest.fixture
def results(project):
    project.prices(**BARS)
    return Project(SETTINGS).backtest(DAYS[0], DAYS[-1])


def test_the_example_and_the_docs_run_in_the_demos_folder(project, monkeypatch):
    project("demo")
    monkeypatch.chdir("trader-demo")
    script = ROOT / "examples/research/equity_curve.py"
    assert len(script.read_text().splitlines()) < 10
    equity = runpy.run_path(str(script))["equity"]
    assert (list(equity), len(equity), equity.iloc[0].tolist()) == (
        ["rsi", "turtle"],
        251,
        [1e5] * 2,
    )
    assert equity.iloc[-1].nunique() == 2

    page, names = (ROOT / "docs/reference/research.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert names["results"].trades(books="dip").size
    public = [n for kind in (Project, research.Results) for n in vars(kind) if n[0] != "_"]
    assert [name for name in [*research.__all__, *public] if f"`{name}" not in page] == []


def test_python_gives_the_commands_results_and_writes_no_journal(project, results):
    assert not list(project.folder.glob("*.db"))
    project.configure('[universe]\nbenchmark = "C"', RULE_BOOKS)
    project("backtest", "--from", DAYS[0], "--to", DAYS[-1], "--book", "turtle", "--book", "rsi")
    saved = open_journal("backtest.db")
    for name in FRAMES:
        pd.testing.assert_frame_equal(getattr(results, name)(), getattr(saved, name)())
    assert results.report() == saved.report() | {"journal": "This backtest"}
    table, report = results.compare(), project.json("compare", "--journal", "backtest.db")
    assert table.index.tolist() == ["turtle", "rsi", "C (benchmark)", "Holding all 3"]
    assert table["sharpe"].tolist() == [
        row["sharpe"] for row in [*report["books"], report["benchmark"], report["equal_weight"]]
    ]
    assert (table.loc["rsi", "verdict"], table.attrs["notes"]) == ("undecided", report["notes"])


def test_the_tables_agree_with_each_other(results):
    equity, trips = results.equity(), results.round_trips()
    cash = pd.DataFrame(results.records("equity")).pivot(
        index="date", columns="book", values="cash"
    )
    held = results.positions().groupby(["date", "book"])["value"].sum().unstack()
    worth = held.reindex_like(equity).fillna(0) + cash[equity.columns].astype(float).to_numpy()
    np.testing.assert_allclose(worth, equity, rtol=0, atol=0.03)
    pd.testing.assert_frame_equal(results.returns(), equity.pct_change())
    assert results.returns(first=DAYS[50]).equals(results.returns().iloc[50:])
    np.testing.assert_allclose(trips["gain"], trips["proceeds"] - trips["cost"])
    won = (trips["gain"] > 0).groupby(trips["book"]).mean()
    assert won.to_dict() == results.compare()["win_rate"].dropna().to_dict()


def test_a_round_trip_across_a_split_a_dividend_and_a_partial_sale(project, trader):
    prices = [100, 100, 50, 49, 60, 70, 70]
    bars, days = make_bars(prices, open=prices), flat_bars(7).dates.tolist()
    trader.bars["A"] = History(bars, "as_traded", {days[2]: 2}, {days[3]: 1})
    follow(trader, {0: BUY, 3: SELL._replace(size_pct=25), 4: SELL})
    trader.backtest()
    [trip] = csv.DictReader(
        io.StringIO(project("export", "round-trips", "--journal", trader.journal).stdout)
    )
    amounts = [float(trip[key]) for key in ("quantity", "cost", "proceeds", "dividends", "gain")]
    assert amounts == [100, 10_000, 50 * 60 + 150 * 70, 200, 3700]
    assert (trip["entered"], trip["exited"], trip["return"]) == (str(days[1]), str(days[5]), "0.37")
    held = project.json("export", "positions", "--journal", trader.journal, "--from", days[2])
    assert [(row["quantity"], row["value"]) for row in held] == [
        ("200", "10000.00"),
        ("200", "9800.00"),
        ("150", "9000.00"),
    ]


def test_a_hand_over_is_no_return_and_no_round_trip(trader):
    trader.bars["A"] = make_bars([100, 100, 110, 110, 110], open=[100, 100, 110, 110, 110])
    idle = '[books.idle]\nstrategy = "rsi_revert"'
    for row in range(5):
        follow(trader, {0: BUY, 3: SELL}, f'live = "{"main" if row < 3 else "idle"}"\n{idle}')
        trader.run(trader.bars["A"].day(row))
    results = trader.results
    assert results.equity()["idle"].tolist() == [100_000] * 3 + [101_000] * 2
    assert results.returns()["idle"].tolist()[1:] == [0] * 4
    assert results.round_trips()[["book", "gain"]].values.tolist() == [["main", 1000]]


def test_a_class_from_a_notebook_and_its_outlooks(project):
    class Leaning(Strategy):
        name, version = "leaning", "1"

        def decide(self, moment):
            outlook = {"A": np.int64(2), "B": None, "C": float("nan")}[moment.symbol]
            return Decision("hold", "Waiting.", outlook=outlook)

    project.prices(**BARS)
    settings = {**SETTINGS, "books": {"mine": {"strategy": "leaning"}}}
    results = Project(settings, plugins=[Leaning]).backtest(DAYS[0], DAYS[2], journal="mine.db")
    assert results.outlooks()[["symbol", "outlook"]].values.tolist() == [["A", 2]] * 3
    assert results.problems == []
    assert len(project("export", "outlooks", "--journal", "mine.db").stdout.splitlines()) == 4


def test_an_empty_table_has_the_columns_and_types_of_a_full_one(results):
    for name in FRAMES[2:]:
        table = getattr(results, name)
        assert table(last="2001-01-01").empty
        assert table(last="2001-01-01").dtypes.equals(table().dtypes)
    assert results.equity(last="2001-01-01").shape == (0, 2)


def test_days_and_names_in_the_forms_that_people_write(results):
    day = DAYS[100]
    expected = results.trades(books=["rsi"], symbols=["A"], first=day)
    for first in (
        str(day),
        pd.Timestamp(day),
        np.datetime64(day, "ns"),
        str(pd.Timestamp(day)),
        datetime(*day.timetuple()[:3], tzinfo=UTC),
    ):
        assert results.trades(books="rsi", symbols="a", first=first).equals(expected)
    assert results.why(expected["decision"].iloc[0])["symbol"] == "A"


def test_results_can_be_pickled_and_settings_may_hold_numpys_numbers(results):
    made = Project({**SETTINGS, "limits": {"stop_loss_pct": np.int64(0)}})
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(made)).backtest(DAYS[0], DAYS[-1])))
    assert copy.equity().equals(results.equity())
    assert repr(copy) == f"<Results of turtle, rsi from {DAYS[0]} to {DAYS[-1]}>"


def test_a_project_sees_an_edited_price_file(project):
    project.prices(**BARS)
    made_once = Project(SETTINGS)
    before = made_once.backtest(DAYS[0], DAYS[-1])
    project.prices(A=random_walk(200, seed=9))
    assert not made_once.backtest(DAYS[0], DAYS[-1]).equity().equals(before.equity())


def test_python_spends_nothing_unless_allowed_and_keeps_what_it_paid_for(project, model):
    project.prices(**BARS)
    project.configure(model.table(), LLM_BOOK)
    with pytest.raises(InputError, match=r"(?s)up to 6 calls.*max_cost"):
        Project.load().backtest(DAYS[0], DAYS[1], books="llm")
    assert model.requests == []
    for confirm in (lambda estimates: False, print, True, lambda estimates: "n"):
        with pytest.raises(InputError):
            Project.load().backtest(DAYS[0], DAYS[1], books="llm", confirm=confirm)
    assert model.requests == []
    with pytest.warns(UserWarning, match="had faults"):
        assert "unfinished" in repr(Project.load().backtest(*DAYS[:2], books="llm", max_cost=0))
    assert Project.load().backtest(DAYS[0], DAYS[1], books="llm", max_cost=1).unfinished is None
    project("backtest", "--from", DAYS[0], "--to", DAYS[1], "--all")
    assert len(model.requests) == 6


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda r: Project({**SETTINGS, "limit": {}}), "settings: limit: unknown key.*'limits'"),
        (lambda r: Project("trader.toml"), "Project.load"),
        (lambda r: Project(SETTINGS, plugins=[3]), "is no strategy"),
        (lambda r: Project(SETTINGS).backtest("soon", "2020-06-01"), "not a date"),
        (lambda r: Project(SETTINGS).backtest("2021-01-01", "2020-06-01"), "Swap"),
        (lambda r: Project(SETTINGS).backtest(*DAYS[:2], books="rs"), "'rsi'"),
        (lambda r: Project(SETTINGS).backtest(*DAYS[:2], max_cost=-1), "not an amount"),
        (lambda r: Project(SETTINGS).backtest(*DAYS[:2], skip=DAYS[:2]), "no day"),
        (lambda r: r.equity(books="turtel"), "'turtle'"),
        (lambda r: r.returns(book="rsi"), "'books'"),
        (lambda r: r.compare(symbols="A"), "'symbols' does not choose"),
        (lambda r: r.trades(symbols=[]), "symbols is empty"),
        (lambda r: r.records("trades", books="nope"), "no book"),
        (lambda r: r.records("trades", latest=0), "whole number"),
        (lambda r: r.why(pd.NA), "whole number"),
        (lambda r: open_journal("."), "no journal"),
        (lambda r: open_journal("prices/A.csv").equity(), "not a database"),
        (lambda r: r.records("trade"), "'trades'"),
        (lambda r: open_journal("absent.db"), "no journal"),
    ],
)
def test_a_mistake_is_one_message(results, mistake, said):
    with pytest.raises(InputError, match=said):
        mistake(results)
