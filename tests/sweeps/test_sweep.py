"""`trader sweep` and `Project.sweep`."""

import itertools
import re
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from support.project import LLM_BOOK, RULE_BOOKS, STAND_IN
from support.sweeps import FIRST, LAST, eventful, project_on, walks, with_an_edge
from trader_core import Decision, InputError, Settings, Strategy, Study
from trader_core.config.file import merged
from trader_core.testing import make_bars

RANGE = ("--from", FIRST, "--to", LAST)
RSI = {"strategy": "rsi_revert"}


@pytest.fixture
def files(project):
    project.prices(**walks(0, 3, 150))
    project.configure(STAND_IN, RULE_BOOKS, LLM_BOOK)
    return project


def table_of(values):
    table = {}
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        table = merged(table, value)
    return table


@pytest.mark.parametrize(
    ("book", "grid"),
    [
        (RSI, {"period": [5, 20], "limits.stop_loss_pct": [0, 5]}),
        (
            {"strategy": "turtle", "limits": {"max_positions": 2}},
            {"guards.trailing_stop.pct": [4, 9], "schedule": ["weekly", "daily"]},
        ),
        ({"strategy": "momentum", "top": 2, "skip": 5}, {"lookback": [20, 320], "top": [1, 3]}),
        ({"strategy": "fixed_weights", "weights": {"S0": 30}}, {"weights.S2": [20, 60]}),
        (RSI, {"strategy": ["bollinger_revert", "buy_and_hold"]}),
    ],
)
def test_each_setting_equals_its_own_backtest(tmp_path, book, grid):
    bars = eventful(4, 620)
    shared = {"guards": {"take_profit": {"pct": 12}}, "account": {"commission_bps": 3}}
    first = "2021-06-01"
    swept = project_on(bars, tmp_path, book, **shared).sweep(first, LAST, grid=grid)
    report, equity = swept.report(), swept.equity()
    combinations = [dict(zip(grid, one, strict=True)) for one in itertools.product(*grid.values())]
    assert [setting["values"] for setting in report["settings"]] == combinations
    for at, setting in enumerate(report["settings"]):
        own = project_on(bars, tmp_path, merged(book, table_of(setting["values"])), **shared)
        results = own.backtest(first, LAST)
        assert equity.iloc[:, at].equals(results.equity()["main"].rename(equity.columns[at]))
        theirs = results.report(detail=False, skill=False)
        for key in ("total_return", "sharpe", "max_drawdown", "exposure"):
            assert setting[key] == theirs["books"][0][key]
        assert report["baseline"] == theirs["equal_weight"]
    assert len({setting["total_return"] for setting in report["settings"]}) == len(combinations)


def test_each_year_takes_the_best_sharpe_ratio_up_to_the_year_before(tmp_path):
    project = project_on(walks(3, 3, 1400), tmp_path, RSI)
    swept = project.sweep(FIRST, LAST, grid={"period": [3, 6, 9, 14], "buy_below": [25, 45]})
    returns, walk = swept.equity().pct_change().iloc[1:], swept.report()["walk_forward"]
    growth, chosen = 1, []
    for year in (2023, 2024, 2025):
        past = returns[: str(year - 1)]
        chosen.append((past.mean() / past.std()).idxmax())
        growth *= (1 + returns.loc[str(year), chosen[-1]]).prod()
    assert [tuple(year["values"].values()) for year in walk["years"]] == chosen
    assert len(set(chosen)) > 1
    assert walk["from"] == "2022-12-30"
    assert walk["total_return"] == pytest.approx(growth - 1)
    assert walk["hindsight_return"] == pytest.approx((1 + returns["2023":]).prod().max() - 1)


def test_a_planted_edge_is_a_winner_and_luck_is_not(tmp_path):
    grid, free = {"period": [3, 7, 14], "buy_below": [20, 35]}, {"account": {"slippage_bps": 0}}
    edge, luck = (
        project_on(bars, tmp_path, RSI, **free).sweep(FIRST, LAST, grid=grid)
        for bars in (with_an_edge(0, 10, 750, 1.5), walks(0, 10, 750))
    )
    assert edge.p_value < 0.05 < luck.p_value
    assert tuple(edge.winner.values()) == edge.settings()["information_ratio"].idxmax()
    assert str(edge).startswith("There is a winner against holding the same 10 symbols. The best")
    assert luck.winner is None
    assert str(luck).startswith("No setting beats holding the same 10 symbols by more than luck")


def test_being_more_invested_in_a_rising_market_is_no_edge(tmp_path):
    bars = walks(1, 1, 750)["S0"]
    rise = np.exp(0.003 * np.arange(750))
    rising = type(bars)(bars.dates, *(c * rise for c in bars.columns()[:4]), bars.volume)
    book = {"strategy": "fixed_weights", "weights": {"S0": 10}}
    swept = project_on({"S0": rising}, tmp_path, book).sweep(
        FIRST, LAST, grid={"weights.S0": [30, 60, 100]}
    )
    assert swept.settings()["sharpe"].min() > 1.5
    assert swept.winner is None


@pytest.mark.parametrize(
    ("days", "grid", "said"),
    [
        (40, {"period": [2, 3]}, "Nothing can be told from luck in 39 days"),
        (200, {"buy_below": [0], "period": [50, 60]}, "No setting has traded"),
    ],
)
def test_what_cannot_be_tested_is_absent(tmp_path, days, grid, said):
    swept = project_on(walks(0, 2, days), tmp_path, RSI).sweep(FIRST, LAST, grid=grid)
    report = swept.report(html=tmp_path / "sweep.html")
    assert (report["p_value"], report["winner"], report["walk_forward"]) == (None, None, None)
    assert said in str(swept)
    assert "nan" not in (tmp_path / "sweep.html").read_text().partition("<body")[2]


def test_the_answer_comes_first_and_no_journal_is_written(files):
    grid = ("--grid", "period=3,4,5,6", "limits.stop_loss_pct=5,10", "--grid", "buy_below=25,35")
    brief = files("sweep", "--book", "rsi", *grid, *RANGE).stdout
    assert re.match("No setting beats holding the same 3 symbols", brief)
    assert brief.index("Choosing year by year") < brief.index("Settings of rsi")
    assert "`--detail` has 6 more." in " ".join(brief.split())
    assert "today's survivors" in " ".join(brief.split())
    whole = files("sweep", "--book", "rsi", *grid, *RANGE, "--detail").stdout
    assert len(re.findall(r"^\d, \d+, \d+ ", whole, re.MULTILINE)) == 16
    assert not list(files.folder.glob("*.db*"))


@pytest.mark.parametrize(
    ("book", "typed", "values"),
    [
        ("rsi", " period = 3, 5 ,", [3, 5]),
        ("rsi", "period=[3, 5]", [3, 5]),
        ("rsi", "buy_below=.5,020,3e1", [0.5, 20, 30]),
        ("rsi", "schedule=daily,weekly", ["daily", "weekly"]),
        ("rsi", 'schedule="daily",weekly', ["daily", "weekly"]),
        ("rsi", "guards.trailing_stop=false,{pct=5}", [False, {"pct": 5}]),
        ("rsi", "limits.inherit=True,False", [True, False]),
    ],
)
def test_values_as_people_type_them(files, book, typed, values):
    report = files.json("sweep", "--book", book, "--grid", typed, *RANGE)
    assert [next(iter(s["values"].values())) for s in report["settings"]] == values
    assert report.keys() >= {"settings", "baseline", "walk_forward", "p_value", "problems"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (
            "--book rsi --grid period=14,1",
            "With period=1: books.rsi.period: this should be greater",
        ),
        ("--book rsi --grid period=7,x", "With period=x: books.rsi.period: this should be a valid"),
        ("--book rsi --grid period=7,,14", "With period=: books.rsi.period"),
        ("--book rsi --grid buy_below=nan,30", "this should be a finite number"),
        ("--book rsi --grid perod=7,14", "books.rsi.perod: unknown key. Did you mean 'period'?"),
        ("--book rsi --grid limits.stop_los_pct=5", "Did you mean 'stop_loss_pct'?"),
        ("--book rsi --grid guards.trailing.pct=5", "Did you mean 'trailing_stop'?"),
        ("--book rsi --grid period=5,7 buy_below=30,80", "With period=5, buy_below=80: books.rsi"),
        ("--book rsi --grid period=5,1 buy_below=80,30", "With period=5, buy_below=80: books.rsi"),
        ("--book rsi --grid period=7,7.0", "has period=7.0 twice"),
        ("--book rsi --grid period=7 period=9", "has period twice"),
        ("--book rsi --grid limits={} limits.max_positions=3", "set the same thing"),
        ("--book rsi --grid period=5..20", "List its values"),
        ("--book rsi --grid stop_loss_pct=5,10", "A limit is written limits.stop_loss_pct."),
        ("--book rsi --grid guards.take_profit={pct=0}", "With guards.take_profit={pct=0}: "),
        ("--book rsi --grid period", "is not like period=10,14,20"),
        ("--book rsi --grid limits..x=1", "is not a key such as"),
        ("--book rsi --grid universe.symbols=S0,S1", "cannot vary universe.symbols"),
        ("--book rsi --grid strategy=turtle,llm", "asks a model"),
        ("--book llm --grid guidance=a,b", "llm asks a model"),
        ("--book rs --grid period=7", "There is no book 'rs'"),
        ("--grid period=7", "one of rsi, bollinger, turtle"),
        ("--book rsi --grid period=7 --html trader.toml", "exists and is not a page"),
        ("--book rsi --grid period=7 --html gone/s.html", "There is no folder gone"),
        ("--book rsi --grid period=7 --journal s.db", "writes no journal"),
        ("--book rsi --grid period=" + "[" * 3000, "books.rsi.period"),
        (
            "--book rsi --grid " + " ".join(f"{key}=1,2,3,4,5,6,7,8,9,10" for key in "abcdefghi"),
            "1,000,000,000 settings, and the limit is 2,000",
        ),
    ],
    ids=lambda value: value[:45],
)
def test_a_bad_grid_is_refused_before_any_bar_is_read(files, arguments, said):
    before = files.files()
    result = files("sweep", *arguments.split(), *RANGE, exits=2)
    assert said in result.stderr
    assert (result.stdout, files.files()) == ("", before)


def test_a_combination_that_cannot_be_is_left_out_and_named(files):
    grid = ("--grid", "buy_below=30,60", "sell_above=50,70")
    report = files.json("sweep", "--book", "rsi", *grid, *RANGE)
    assert len(report["settings"]) == 3
    [problem] = report["problems"]
    assert "1 of the combinations cannot be tried. With buy_below=60, sell_" in problem["message"]


def test_python_takes_any_iterable_and_reports_progress(tmp_path):
    project, steps = project_on(walks(0, 2, 100), tmp_path, RSI), {}

    @contextmanager
    def progress(label, count):
        ticks = []
        yield lambda: ticks.append(label)
        steps[label] = count, len(ticks)

    grid = {"period": np.arange(3, 6), "buy_below": 40, "schedule": "daily"}
    frame = project.sweep(FIRST, LAST, grid=grid, progress=progress).settings()
    assert frame.index.tolist() == [(period, 40, "daily") for period in (3, 4, 5)]
    assert steps["Trying settings"] == (3, 3)
    for grid, said in [({"period": itertools.count(2)}, "limit"), ({"period": []}, "no value")]:
        with pytest.raises(InputError, match=said):
            project.sweep(FIRST, LAST, grid=grid)


class Shifted(Strategy):
    name, version = "shifted", "1"

    class Config(Settings):
        ahead: int = 0
        behind: int = 0
        trouble: str = ""

    def study(self, bars):
        later = np.roll(bars.close, -max(self.config.ahead - self.config.behind, 0))
        return Study({"rise": later - bars.open})

    def decide(self, moment):
        if self.config.trouble == "raises":
            raise ZeroDivisionError("on purpose")
        if self.config.trouble == "hangs" and moment.permissions.limits.max_positions == 1:
            time.sleep(60)
        if self.config.trouble == "counts" and self.config.behind == 2:
            self.calls = getattr(self, "calls", 0) + 1
            return Decision("buy", f"Call {self.calls}.")
        return Decision("buy" if moment["rise"] > 0 else "sell", "By the rise.")


@pytest.fixture
def shifted(tmp_path):
    return project_on(walks(0, 2, 200), tmp_path, {"strategy": "shifted"}, plugins=[Shifted])


def test_a_setting_that_looks_ahead_is_refused_though_each_of_its_values_is_fine(shifted):
    with pytest.warns(UserWarning, match=r"main \(ahead=2, behind=1\): Refused. .* looks ahead"):
        swept = shifted.sweep(FIRST, LAST, grid={"ahead": [1, 2], "behind": [1, 2]})
    assert swept.settings().index.tolist() == [(1, 1), (1, 2), (2, 2)]
    with pytest.raises(InputError, match="looks ahead"):
        shifted.sweep(FIRST, LAST, grid={"ahead": [1, 2]})


def test_a_fault_of_many_settings_is_told_once(shifted):
    grid = {"trouble": ["raises", ""], "behind": [1, 2, 3]}
    swept = shifted.sweep(FIRST, LAST, grid=grid, warn=False)
    [fault] = [problem for problem in swept.problems if problem.fault]
    assert str(fault).startswith("main (trouble=raises, behind=1, and 2 more) S0, S1: shifted@1")
    frame = swept.settings()
    assert frame.loc["raises", "total_return"].tolist() == [0, 0, 0]
    assert frame["faulted"].tolist() == [True] * 3 + [False] * 3


def test_a_setting_that_hangs_is_left_out_and_costs_no_other(shifted):
    grid = {"trouble": "hangs", "timeout_seconds": 3, "limits.max_positions": [2, 1, 3]}
    swept = shifted.sweep(FIRST, LAST, grid=grid, warn=False)
    assert [values[2] for values in swept.settings().index] == [2, 3]
    assert swept.settings()["exposure"].min() > 0
    assert not swept.settings()["faulted"].any()


def test_the_best_gets_every_check(tmp_path):
    drift = {"A": make_bars(100 * 1.002 ** np.arange(300) + np.tile([0, 1], 150))}
    project = project_on(drift, tmp_path, {"strategy": "shifted"}, plugins=[Shifted])
    swept = project.sweep(
        FIRST, LAST, grid={"behind": [1, 2], "trouble": ["", "counts"]}, warn=False
    )
    assert swept.settings().index.tolist() == [(1, ""), (1, "counts"), (2, "")]
    assert [problem.code for problem in swept.problems if problem.fault] == ["hidden_state"]


@pytest.mark.parametrize("universe", [["OLD", "NEW"], ["NEW"]])
def test_holding_a_stock_that_lists_later_is_no_edge(tmp_path, universe):
    old, new = walks(5, 2, 900).values()
    rise = np.exp(0.004 * np.arange(900))
    market = {"OLD": old, "NEW": make_bars(new.close * rise)[200:]}
    book = {"strategy": "momentum", "lookback": 1, "skip": 0, "universe": {"symbols": universe}}
    swept = project_on(market, tmp_path, book).sweep(FIRST, LAST, grid={"top": [2, 3]}, warn=False)
    baseline, before = swept.report()["baseline"], old.close[200] / old.close[0]
    since = [market[symbol].close[-1] / market[symbol].close[-700] for symbol in universe]
    expected = (before if "OLD" in universe else 1) * np.mean(since) - 1
    assert (baseline["symbols"], baseline["total_return"]) == (
        len(universe),
        pytest.approx(expected),
    )
    assert swept.p_value > 0.3


def test_the_manuals_example(project):
    project("demo", ".")
    page = (Path(__file__).parents[2] / "docs/reference/sweeps.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    said = " ".join(project(*blocks["sh"].replace("\\\n", "").split()[1:]).stdout.split())
    assert " ".join(re.findall(r"^> (.*)", page, re.MULTILINE)) in said
    exec(blocks["python"], names := {})
    assert " ".join(str(names["sweep"]).split()[:12]) in said
    assert [name for name in dir(names["sweep"]) if name[0] != "_" and f"`{name}" not in page] == []


def test_a_setting_that_holds_a_symbol_whose_prices_end_has_its_backtests_result(tmp_path):
    bars = walks(3, 3, 120)
    bars["S0"] = bars["S0"][:40]
    bars["S1"] = bars["S1"][np.r_[:30, 70:120]]
    project = project_on(bars, tmp_path, {"strategy": "buy_and_hold"})
    swept = project.sweep(FIRST, LAST, grid={"limits.cooldown_days": [0, 1]}).equity()
    marks = project.backtest(FIRST, LAST, warn=False).records("equity")
    assert swept.iloc[:, 0].tolist() == [float(mark["equity"]) for mark in marks]


@pytest.mark.parametrize("seed", range(3))
def test_symbols_that_end_early_make_no_winner_of_holding_the_others(tmp_path, seed):
    rng = np.random.default_rng(seed)
    market = np.cumprod(rng.normal(1.002, 0.005, 750))
    bars = {
        f"S{n}": make_bars((100 * market * np.cumprod(rng.normal(1, 0.002, 750))).round(4))
        for n in range(6)
    }
    bars |= {symbol: bars[symbol][:30] for symbol in ("S3", "S4", "S5")}
    book = {"strategy": "fixed_weights", "weights": {"S0": 33, "S1": 33, "S2": 33}}
    grid = {"rebalance": ["monthly", "quarterly"]}
    assert project_on(bars, tmp_path, book).sweep(FIRST, LAST, grid=grid).winner is None
