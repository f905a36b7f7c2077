import csv
import io
from decimal import Decimal

import numpy as np
import pytest

from support.model_server import day_of, symbol_of
from support.project import LLM_BOOK, RULE_BOOKS, STAND_IN
from support.scripts import BUY, SELL, follow
from trader_core import Reply
from trader_core.testing import answer, flat_bars, make_bars, random_walk

DAYS = flat_bars(400).dates.tolist()
IDLE = '[books.idle]\nstrategy = "rsi_revert"\nbuy_below = 0\n'


def compare(project, trader, *arguments):
    return project.json("compare", "--journal", trader.journal, *arguments)


def by_name(report):
    return {book["name"]: book for book in report["books"]}


@pytest.fixture
def backtested(trader):
    trader.bars.update({symbol: random_walk(400, seed=seed) for seed, symbol in enumerate("ABCI")})
    trader.configure(
        'live = "rsi"\n[universe]\nsymbols = ["A", "B", '
        '"C"]\nbenchmark = "I"\n[account]\ncommission_bps = 2\n'
        f"[limits]\nmax_positions = 2\n{RULE_BOOKS}entry_period = "
        "55\n[books.turtle.limits]\nmax_positions = 3"
    )
    trader.backtest()
    return trader


def test_the_metrics_agree_with_empyrical(project, backtested):
    import empyrical
    import pandas as pd

    report = compare(project, backtested)
    series = {"I": pd.Series(backtested.bars["I"].close)}
    series |= dict(backtested.results.equity().items())
    peers = {
        "total_return": empyrical.cum_returns_final,
        "annual_return": empyrical.annual_return,
        "volatility": empyrical.annual_volatility,
        "sharpe": empyrical.sharpe_ratio,
        "sortino": empyrical.sortino_ratio,
        "max_drawdown": empyrical.max_drawdown,
    }
    market = series["I"].pct_change().iloc[1:].to_numpy()
    for name, row in by_name(report).items():
        returns = series[name].pct_change().iloc[1:].to_numpy()
        alpha, beta = empyrical.alpha_beta(returns, market, annualization=1)
        assert (row["alpha"], row["beta"]) == pytest.approx((alpha * 252, beta))
    for name, row in {**by_name(report), "I": report["benchmark"]}.items():
        returns = series[name].pct_change().iloc[1:]
        assert {key: row[key] for key in peers} == pytest.approx(
            {key: peer(returns) for key, peer in peers.items()}
        )


def test_books_with_different_warm_ups_share_one_window_and_own_limits_are_named(
    project, backtested
):
    report = compare(project, backtested)
    assert (report["from"], report["to"]) == (str(DAYS[0]), str(DAYS[-1]))
    assert [(b["live"], b["verdict"]) for b in report["books"]] == [
        (True, None),
        (False, "undecided"),
        (False, "undecided"),
    ]
    assert "turtle has other limits than rsi: max_positions 2 -> 3." in report["notes"]


def test_the_symbols_add_up_to_the_gap_also_within_dates(project, backtested):
    report = compare(
        project,
        backtested,
        "--from",
        DAYS[100],
        "--to",
        DAYS[300],
        "--against",
        "turtle",
        "--book",
        "rsi",
    )
    turtle, rsi = report["books"]
    [parts] = report["gap_by_symbol"]
    assert (turtle["name"], rsi["gap"]["days"]) == ("turtle", 200)
    assert sum(part["gap"] for part in parts["symbols"]) == pytest.approx(
        rsi["total_return"] - turtle["total_return"], abs=1e-6
    )


def test_trading_figures_worked_out(project, trader):
    trader.bars["A"] = make_bars([100] * 5 + [110] * 10 + [99] * 7)
    follow(
        trader,
        {0: BUY, 6: SELL, 10: BUY, 16: SELL},
        "[account]\nslippage_bps = 10\ncommission_bps = 10",
    )
    trader.backtest()
    [book] = compare(project, trader)["books"]
    traded = 100 * 100 + 100 * 110 + 91 * 110 + 91 * 99
    assert (book["trades"], book["win_rate"]) == (4, 0.5)
    assert float(book["trading_costs"]) == pytest.approx(traded * 0.002, abs=0.02)
    assert book["turnover"] == pytest.approx(traded / 2 / 100_000 * 252 / 21, rel=0.01)
    assert book["exposure"] == pytest.approx(12 / 21 * 0.1, rel=0.03)


def test_a_steady_lead_is_called_and_exposure_is_mentioned(project, trader):
    trader.bars["A"] = make_bars(100 * 1.004 ** np.arange(60))
    follow(trader, {0: BUY}, f'live = "idle"\n[limits]\nmax_positions = 2\n{IDLE}')
    trader.backtest()
    books = by_name(compare(project, trader))
    assert books["main"]["gap"]["sentence"].startswith("main is ahead of idle: +5")
    assert "may only reflect exposure" in books["main"]["gap"]["sentence"]
    assert by_name(compare(project, trader, "--against", "main"))["idle"]["verdict"] == "behind"
    assert [books["idle"][key] for key in ("total_return", "sharpe", "sortino", "win_rate")] == [
        0,
        None,
        None,
        None,
    ]


def test_model_cost_comes_off_the_net_return(project, trader):
    trader.bars["A"] = flat_bars(30)
    trader.model.script = lambda request: Reply(answer("hold"), input_tokens=1000, output_tokens=0)
    trader.configure(
        f'{IDLE}{LLM_BOOK}[models.m]\nprovider = "scripted"\ninput_price = 1000\noutput_price = 0'
    )
    trader.backtest()
    llm = by_name(compare(project, trader))["llm"]
    assert (llm["total_return"], Decimal(llm["model_cost"])) == (0, 30)
    assert llm["net_return"] == pytest.approx(-30 / 100_000, rel=1e-3)
    assert llm["verdict"] == "behind"
    assert "the gap is the model's bill: llm paid $30.00 more" in llm["gap"]["sentence"]
    assert "a year" not in llm["gap"]["sentence"]


def test_outcomes_are_pending_until_their_day_and_left_out_of_scores(project, trader):
    trader.bars.update(
        A=make_bars([100, 110, 121, 121, 121, 132]), I=make_bars([100, 101, 101, 101, 101, 102])
    )
    config = (
        'live = "idle"\n[universe]\nsymbols = ["A"]\nbenchmark = '
        f'"I"\n[limits]\nmin_confidence = 0.5\n{IDLE}'
    )
    follow(trader, {0: BUY._replace(confidence=0.1)}, config)
    for day in DAYS[:3]:
        trader.run(day)
    report = compare(project, trader)
    [row], [score], [blocked] = (
        report["disagreements"],
        report["disagreement_scores"],
        report["blocked"],
    )
    assert (row["later"], row["pending"]) == (
        {"1": pytest.approx(0.09), "5": None, "20": None},
        [5, 20],
    )
    assert (score["scored"], blocked["cause"]) == ({"1": 1, "5": 0, "20": 0}, "min_confidence")
    assert report["agreement"][0]["agreed"] == pytest.approx(2 / 3)
    assert "pending" in project("compare", "--detail", "--journal", trader.journal).stdout
    trader.run(DAYS[5])
    assert compare(project, trader)["blocked"][0]["later"]["5"] == pytest.approx(0.30)


def test_books_agree_when_they_want_the_same_position_in_other_words(project, trader):
    trader.bars.update(A=random_walk(40), B=random_walk(40, seed=1))
    trader.model.script = lambda r: answer("buy" if symbol_of(r.user) == "A" else "sell")
    follow(trader, {(0, "A"): BUY}, '[books.llm]\nstrategy = "llm"\nmodel = "scripted"')
    trader.backtest()
    report = compare(project, trader)
    [pair], [sides] = report["agreement"], report["disagreement_scores"]
    assert (pair["decisions"], pair["agreed"], pair["either_acted"]) == (80, 1, 1)
    assert (sides["count"], report["disagreements"]) == (0, [])


def test_a_gap_that_may_be_noise_gets_no_forecast(project, backtested):
    report = compare(project, backtested, "--from", DAYS[100], "--to", DAYS[122])
    for book in report["books"][1:]:
        assert "more" not in book["gap"]["sentence"].replace("or more", "")
        assert "returns will show only a gap of" in book["gap"]["sentence"]


def test_a_backtest_counts_the_holds_that_it_does_not_store(project, trader):
    trader.bars.update(A=flat_bars(10), B=flat_bars(10))
    follow(trader, {(0, "A"): BUY}, IDLE)
    trader.backtest()
    [pair] = compare(project, trader)["agreement"]
    assert (pair["decisions"], pair["agreed"], pair["agreed_when_either_acted"]) == (20, 0.5, 0)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("buy_below = 0", "buy_below = 1", "buy_below 0 -> 1"),
        ('"stand_in"', '"stand_in"\nmodel = "other"', "model stand-in -> other"),
        ('model = "m"', 'model = "m"\nsections = ["prices"]', "-news@1"),
    ],
)
def test_a_change_starts_a_segment_that_is_pooled_only_aloud(project, old, new, named):
    project.prices(A=flat_bars(9))
    config = STAND_IN + LLM_BOOK + IDLE
    project.configure(config)
    project.run(*DAYS[:3])
    project.configure(config.replace(old, new))
    project.run(*DAYS[3:6])
    report, pooled = project.json("compare"), project.json("compare", "--pool")
    assert [s["from"] for s in report["segments"] if named in s["changed"]] == [str(DAYS[3])]
    assert [book["since"] for book in report["books"]] == [report["from"], str(DAYS[3])]
    assert report["from"] == str(DAYS[0 if "buy_below" in old else 3])
    assert report["books"][1]["gap"]["days"] == 2
    assert (pooled["from"], pooled["books"][1]["gap"]["days"]) == (str(DAYS[0]), 5)
    for joined in (pooled, project.json("compare", "--from", DAYS[0])):
        assert any("pool" in note and named in note for note in joined["notes"])


def test_a_later_book_shows_from_its_own_first_day_and_leaves_the_others_theirs(project):
    project.prices(A=flat_bars(9))
    project.configure(RULE_BOOKS)
    project.run(*DAYS[:3])
    project.configure(RULE_BOOKS.replace('[books.turtle]\nstrategy = "turtle"', IDLE))
    project.run(*DAYS[3:6])
    report = project.json("compare")
    assert [report["from"], *(book["since"] for book in report["books"])] == [
        str(DAYS[row]) for row in (0, 0, 0, 3)
    ]
    assert f"idle began on {DAYS[3]}, and its figures cover only the days since." in report["notes"]
    assert f"Since {DAYS[0]} {DAYS[0]} {DAYS[3]}" in " ".join(
        project("compare", "--detail").stdout.split()
    )
    assert f"Since a later day: idle {DAYS[3]}." in project("compare").stdout
    assert {b["name"]: b["gap"]["from"] for b in report["books"][1:]} == {
        "bollinger": str(DAYS[0]),
        "idle": str(DAYS[3]),
    }
    assert any(note.startswith("Left out: turtle") for note in report["notes"])


def test_a_hand_over_is_no_return(project, trader):
    trader.bars["A"] = make_bars([100, 100, 150, 150])
    for day in DAYS[:4]:
        follow(trader, {0: BUY}, f'live = "{"main" if day < DAYS[2] else "idle"}"\n{IDLE}')
        trader.run(day)
    report = compare(project, trader, "--pool")
    assert [(b["name"], b["total_return"]) for b in report["books"]] == [
        ("idle", 0),
        ("main", pytest.approx(0.05)),
    ]
    assert report["gap_by_symbol"][0]["symbols"] == [{"symbol": "A", "gap": pytest.approx(0.05)}]


@pytest.mark.parametrize(
    ("knows", "finding"), [(True, "predicts better outcomes"), (False, "predicts nothing so far")]
)
def test_whether_confidence_predicts_anything(project, trader, knows, finding):
    trader.bars.update({symbol: random_walk(120, seed=seed) for seed, symbol in enumerate("ABC")})

    def script(request):
        bars, row = (
            trader.bars[symbol_of(request.user)],
            list(map(str, DAYS)).index(day_of(request.user)),
        )
        rises = bars.close[min(row + 5, 119)] > bars.close[row] if knows else row % 2
        return answer("buy", 0.9 if rises else 0.4)

    trader.model.script = script
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = []')
    trader.backtest()
    assert finding in compare(project, trader)["confidence"][0]["sentence"]


def test_an_empty_journal_and_a_single_day_need_nothing_but_the_journal(project):
    project.prices(A=flat_bars(3))
    project.configure(RULE_BOOKS)
    project("halt")
    assert project.json("compare")["books"] == []
    assert "no days yet" in project("compare", "--html", "empty.html").stdout
    project.run(DAYS[0])
    for name in ("trader.toml", "prices/A.csv"):
        (project.folder / name).unlink()
    assert {(b["total_return"], b["verdict"]) for b in project.json("compare")["books"][1:]} == {
        (None, "undecided")
    }
    shown = project("compare", "--detail", "--html", "one.html").stdout
    assert "a verdict takes 20" in " ".join(shown.split())


def test_the_table_as_csv(project, backtested):
    rows = list(
        csv.DictReader(
            io.StringIO(project("compare", "--journal", backtested.journal, "--csv").stdout)
        )
    )
    assert [row["name"] for row in rows] == [
        "rsi",
        "bollinger",
        "turtle",
        "I (benchmark)",
        "Holding all 3",
    ]
    assert (
        float(rows[0]["max_drawdown"]) == compare(project, backtested)["books"][0]["max_drawdown"]
    )


def test_a_benchmark_with_unrecorded_days_is_absent_and_a_renamed_first_book_is_followed(project):
    project.prices(A=flat_bars(80), SPY=flat_bars(80), QQQ=flat_bars(80))
    for row, benchmark, book in (
        (0, "SPY", "old"),
        (1, "QQQ", "new"),
        (70, "QQQ", "new"),
        (71, "SPY", "new"),
    ):
        universe = f'[universe]\nsymbols = ["A"]\nbenchmark = "{benchmark}"'
        project.configure(universe, IDLE.replace("idle", book))
        project.run(DAYS[row])
    report = project.json("compare")
    assert (report["against"], report["to"]) == ("new", str(DAYS[71]))
    assert report["benchmark"]["total_return"] is None


def test_each_model_in_the_window_gets_its_own_word_on_hindsight(project, model):
    project.prices(A=flat_bars(3))
    for day, name, extra in (
        (DAYS[0], "claude-sonnet-5-6", ""),
        (DAYS[1], "old", "knowledge_cutoff = 2019-01-01"),
    ):
        project.configure(model.table(model=name, extra=extra), LLM_BOOK)
        project.run(day)
    [book] = project.json("compare", "--pool")["books"]
    assert [one["days"] for one in book["hindsight"]] == ["before", "after"]
    assert [
        one["days"] for one in project.json("replay", "--model", "m", "--yes")["hindsight"]
    ] == ["before", "after"]
