"""The six guards, and how what they do is recorded, shown and scored."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest

from support.portfolios import both_ways
from support.scripts import BUY, SELL, fills, follow, outcomes
from trader_core import Bars, Decision, Holding, ServiceError
from trader_core.testing import answer, flat_bars, make_bars, make_market, make_moment
from trader_plugins.guards import EarningsBlackout, SectorCap

DAYS = flat_bars(80).dates.tolist()
ISO = list(map(str, DAYS))
LLM = '[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = ["limits"]\n'


def changes(trader):
    stories = (trader.why(decision["id"]) for decision in trader.decisions())
    found = [(s["date"], one["guard"], one["change"]) for s in stories for one in s["guards"]]
    return list(dict.fromkeys(found))


def test_a_stop_on_a_hold_rises_and_a_lower_one_is_refused(trader):
    trader.bars["A"] = make_bars([100, 100, 100, 100, 100, 94])
    stops = {row: Decision("hold", "", stop=stop) for row, stop in {1: 95, 2: 92, 3: 101}.items()}
    follow(trader, {0: BUY, **stops}, "[limits]\nstop_loss_pct = 10")
    for _ in both_ways(trader):
        told = [(d["detail"] or d["fault"], d["stop"]) for d in trader.decisions()[1:4]]
        assert told == [
            ("stop_raised", "95.0000"),
            ("lower_stop_refused", None),
            ("invalid_decision", None),
        ]
        assert fills(trader)[-1] == (ISO[5], "sell", 100, 95)


@pytest.mark.parametrize(("guard", "stop"), [("", 97), ("[guards.trailing_stop]\npct = 2", 98)])
def test_a_stop_on_a_partial_sale_protects_the_rest(trader, guard, stop):
    trader.bars["A"] = make_bars([100, 100, 100])
    follow(trader, {0: BUY, 1: SELL._replace(size_pct=10, stop=97)}, guard)
    trader.backtest()
    assert Decimal(trader.results.status()["books"][0]["positions"][0]["stop"]) == stop


def test_a_trailing_stop_follows_the_highest_close_and_is_scored_where_it_fires(trader):
    trader.bars["A"] = make_bars([105, 100, 110, 120, 115, 100, 90, 90])
    follow(trader, {0: BUY}, "[guards.trailing_stop]\npct = 10")
    for _ in both_ways(trader):
        assert fills(trader)[-1] == (ISO[5], "sell", 95, 108)
        assert changes(trader) == [(ISO[row], "trailing_stop", "raised") for row in (1, 2, 3)]
        [row] = trader.results.report()["blocked"]
        assert (row["cause"], row["change"], row["count"]) == ("trailing_stop", "raised", 3)
        assert (row["later"]["1"], row["scored"]["1"]) == (pytest.approx(-0.1), 1)


def test_a_trailing_stop_that_the_price_is_through_already_sells(trader):
    trader.bars["A"] = make_bars([100, 100, 130, 110, 110])
    follow(trader, {0: BUY}, "[guards.trailing_stop]\npct = 10")
    for row in (0, 3, 4):
        trader.run(DAYS[row])
    assert fills(trader)[-1] == (ISO[4], "sell", 100, 110)


def test_take_profit_sells_after_a_fault_and_on_a_weekly_books_days_off(trader):
    trader.bars["A"] = make_bars([100, 100, 100, 119, 120, 121, 121])
    trader.model.script = lambda r: answer("buy") if ISO[1] in r.user else "No JSON."
    weekly = '[books.weekly]\nlike = "llm"\nschedule = "weekly"\n'
    trader.configure(f"{LLM}{weekly}[guards.take_profit]\npct = 20")
    for _ in both_ways(trader):
        for book in ("llm", "weekly"):
            assert fills(trader, book) == [(ISO[2], "buy", 100, 100), (ISO[5], "sell", 100, 120)]
        fault, sale = (d for d in trader.decisions("llm") if d["date"] == ISO[4])
        assert (fault["action"], fault["fault"], sale["guard"]) == (
            "hold",
            "invalid_json",
            "take_profit",
        )
        assert trader.why(fault["id"])["guards"][0]["change"] == "sold"
        assert "take_profit wants to sell 100% of the position" in trader.why(fault["id"])["user"]


def test_a_guards_whole_sale_goes_before_the_strategys_part_and_is_not_repeated(trader):
    trader.bars["A"] = make_bars([100, 100, 130, 130])
    follow(trader, {0: BUY, 2: SELL._replace(size_pct=30)}, "[guards.take_profit]")
    for row in (0, 1, 2, 2, 3):
        trader.run(DAYS[row])
    assert [fill[1:3] for fill in fills(trader)] == [("buy", 100), ("sell", 100)]
    assert len(trader.decisions()) == 5


@pytest.mark.parametrize(("ahead", "action"), [(0, "hold"), (3, "hold"), (4, "buy")])
def test_the_blackout_counts_sessions(ahead, action):
    moment = make_moment(flat_bars(10), earnings=[DAYS[9 + ahead]])
    assert EarningsBlackout(EarningsBlackout.Config(days=3)).review(moment, BUY).action == action


@pytest.mark.parametrize(
    ("days_ago", "action"), [([1], "buy"), ([60, 150], "buy"), ([61], "hold"), ([], "hold")]
)
def test_without_a_coming_date_the_blackout_goes_by_the_last(days_ago, action):
    moment = make_moment(flat_bars(10), earnings=[DAYS[9] - timedelta(days) for days in days_ago])
    assert EarningsBlackout().review(moment, BUY).action == action


def test_a_file_of_earnings_blocks_nothing_just_after_them(project):
    project.prices(A=make_bars([100] * 30 + [110]))
    project.write("earnings.csv", f"symbol,date\nA,{DAYS[29]}\nA,{DAYS[29] + timedelta(days=98)}")
    data = '[data]\nbars = "files"\nearnings = "files"\n[feeds.files]\nbars = "prices"\n'
    books = '[books.a]\nstrategy = "turtle"\n[guards.earnings_blackout]'
    project.configure(data + 'earnings = "earnings.csv"', books)
    project.run(DAYS[30])
    assert [(d["action"], d["detail"]) for d in project.json("decisions")] == [("buy", None)]


def test_a_failed_fetch_of_earnings_blocks_and_no_coverage_does_not(project):
    project.prices(**{symbol: make_bars([100] * 30 + [110]) for symbol in "ABC"})
    project.write("earnings.csv", f"symbol,date\nA,{DAYS[32]}\nB,{DAYS[32] + timedelta(days=30)}")
    data = '[data]\nbars = "files"\nearnings = "files"\n[feeds.files]\nbars = "prices"\n'
    books = '[books.a]\nstrategy = "turtle"\n[guards.earnings_blackout]'
    project.configure(data + 'earnings = "earnings.csv"', books)
    project.run(DAYS[30])
    assert [d["detail"] for d in project.json("decisions")] == ["earnings_blackout", None, None]
    project.configure(books)
    assert "needs `earnings` in [data]" in project.run(DAYS[30]).stderr

    class Down:
        def earnings(self):
            raise ServiceError("It is down.")

    moment = type("Moment", (), {"feeds": Down(), "day": DAYS[0]})
    assert "unknown: It is down." in EarningsBlackout().review(moment, BUY).reason


def test_the_sector_cap_counts_holdings_and_the_days_earlier_buys(trader):
    trader.bars.update({symbol: flat_bars(3) for symbol in "ABCDEF"})
    config = (
        '[universe]\nsectors = { A = "Tech", B = "tech", C = "Tech", D = "Tech", E = "Oil" }\n'
        "[guards.sector_cap]\npct = 25"
    )
    follow(trader, {(0, "A"): BUY, 1: BUY}, config)
    for _ in both_ways(trader):
        assert [fill[2] for fill in fills(trader)] == [100, 100, 50, 100]
        blocked = [
            (symbol, cause) for symbol, outcome, cause in outcomes(trader) if outcome == "blocked"
        ]
        assert blocked == [("D", "sector_cap"), ("F", "sector_cap")]
        rows = trader.results.report()["blocked"]
        assert [(row["change"], row["count"]) for row in rows] == [("blocked", 2), ("shrunk", 1)]


def test_the_kit_builds_a_guards_moment_in_a_market():
    bars = flat_bars(30)
    market = make_market(
        {"ACME": bars, "XLK": bars}, day=DAYS[9], watch=["XLK"], sectors={"ACME": "xlk"}
    )
    held = Holding(Decimal(200), Decimal(100), None, DAYS[0])
    moment = make_moment(bars[:10], position=held, cash=80_000, curve=[1, 2, 1], market=market)
    assert (market.symbols, len(market.bars("xlk")), moment.book.peak) == (("ACME",), 10, 200_000)
    shrunk = SectorCap(SectorCap.Config(pct=25)).review(moment, BUY)
    assert (round(shrunk.size_pct), shrunk.reason[:14]) == (50, "XLK has 20.0% ")


def test_a_drawdown_pauses_entries_and_the_peak_then_starts_again(trader):
    trader.bars["A"] = make_bars([100, 100, 90, 78, 78, 78, 78, 78, 78])
    trader.bars.update({symbol: flat_bars(9) for symbol in "BCDEFG"})
    wanted = {(0, "A"): BUY, **dict.fromkeys(enumerate("BCDEFG", start=2), BUY)}
    follow(trader, wanted, "[guards.max_drawdown]\npct = 2\npause_days = 3")
    for _ in both_ways(trader):
        assert [day for day, _, _ in changes(trader)] == ISO[3:6]


def test_a_withdrawal_is_no_drawdown(project):
    project.prices(A=make_bars([100] * 30 + [110]))
    project.configure('[books.a]\nstrategy = "turtle"\n[guards.max_drawdown]\npct = 5')
    project.run(DAYS[29])
    project("withdraw", 50_000)
    project.run(DAYS[30])
    assert project.json("decisions")[-1]["outcome"] == "pending"


def test_volatility_sizes_a_buy_and_the_prompt_says_so(trader):
    closes = np.full(30, 100.0)
    trader.bars["A"] = make_bars(closes, high=closes + 2, low=closes - 2)
    trader.bars["B"] = trader.bars["A"][-5:]
    trader.model.script = lambda request: answer("buy")
    trader.configure(f"{LLM}[guards.volatility_size]\nrisk_pct = 0.2")
    trader.run()
    assert [(d["quantity"], d["detail"]) for d in trader.decisions()] == [
        ("50", None),
        (None, "volatility_size"),
    ]
    a, b = sorted(request.user for request in trader.model.requests)
    assert 'cuts a buy to 50% of the usual size: "One ATR is 4.00' in a
    assert "Buying: blocked (the guard volatility_size)" in b
    assert 'volatility_size blocks a buy: "It has too few bars' in b


def test_a_books_own_keys_go_on_top_and_a_change_starts_a_segment(project):
    project.prices(A=flat_bars(3))
    books = (
        '[books.a]\nstrategy = "turtle"\n[books.b]\nlike = "a"\nguards.max_drawdown.pct = 5\n'
        '[books.c]\nlike = "a"\nguards = { max_drawdown = false }'
    )
    for day, days in zip(DAYS, (7, 9), strict=False):
        project.configure(books, f"[guards.max_drawdown]\npause_days = {days}")
        project.run(day)
    report = project.json("compare")
    assert [(s["book"], s["changed"]) for s in report["segments"] if s["changed"] != "start"] == [
        ("a", "guards max_drawdown@1 (pause_days 7) -> max_drawdown@1 (pause_days 9)"),
        (
            "b",
            "guards max_drawdown@1 (pause_days 7, pct 5) -> max_drawdown@1 (pause_days 9, pct 5)",
        ),
    ]
    assert (
        "c has other guards than a: none, against max_drawdown@1 (pause_days 9)." in report["notes"]
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[guards.trailing_stp]", "Did you mean 'trailing_stop'?"),
        ("[guards.trailing_stop]\npercent = 5", "guards.trailing_stop.percent: unknown key"),
        ("[books.a.guards.take_profit]\npct = -1", "books.a.guards.take_profit.pct: this should"),
        ('[universe]\nsymbols = ["A"]\nwatch = ["a"]', "A is among the symbols"),
        ('[universe]\nsectors = "sector.csv"', "universe.sectors: there is no file"),
        ("[universe]\nsectors = { A = 5 }", "universe.sectors.A: this should"),
    ],
)
def test_a_mistake_is_named(project, table, message):
    project.prices(A=flat_bars(3))
    project.configure('[books.a]\nstrategy = "turtle"', table)
    assert message in project.run(DAYS[0], exits=2).stderr


@pytest.mark.parametrize("strategy_says", [{}, {2: SELL}], ids=["hold", "sell"])
def test_no_minimum_hold_blocks_a_guards_sale(trader, strategy_says):
    trader.bars["A"] = make_bars([100, 100, 130, 130])
    follow(trader, {0: BUY, **strategy_says}, "[limits]\nmin_hold_days = 9\n[guards.take_profit]")
    for _ in both_ways(trader):
        assert fills(trader)[-1][:3] == (ISO[3], "sell", 100)


def test_volatility_size_bounds_a_position_however_often_it_is_rebalanced(trader):
    trader.bars["A"] = Bars(DAYS[:30], *np.outer([100, 102, 98, 100, 1e7], np.ones(30)))
    book = '[books.a]\nstrategy = "fixed_weights"\nweights = { A = 90 }\nrebalance = "daily"'
    trader.configure(f"{book}\n[guards.volatility_size]")
    trader.backtest()
    assert [fill[1:3] for fill in fills(trader)] == [("buy", 50)]
