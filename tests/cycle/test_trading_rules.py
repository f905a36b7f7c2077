"""The trading rules, on made-up bars. Bar 0 is Thursday 2020-01-02, and bar 2 a Monday."""

from decimal import Decimal

import numpy as np
import pytest

from support.project import assert_books_equal_their_events
from support.scripts import BUY, SELL, fills, follow, outcomes
from trader_core import Bars, Decision, History
from trader_core.testing import flat_bars, make_bars

DAYS = flat_bars(30).dates.tolist()
ISO = [str(day) for day in DAYS]


def equities(trader, book="main"):
    return [Decimal(mark["equity"]) for mark in trader.results.records("equity", books=book)]


def test_an_order_is_sized_at_the_close_and_fills_at_the_next_open(trader):
    trader.bars["A"] = make_bars([30, 40, 50, 60], open=[30, 33, 44, 55])
    follow(trader, {0: BUY, 2: SELL})
    trader.backtest()
    assert fills(trader) == [(ISO[1], "buy", 333, 33), (ISO[3], "sell", 333, 55)]


def test_slippage_and_commission_work_against_both_sides(trader):
    trader.bars["A"] = flat_bars(3)
    follow(trader, {0: BUY, 1: SELL}, "[account]\nslippage_bps = 10\ncommission_bps = 20")
    trader.backtest()
    assert [(t["price"], t["fee"]) for t in trader.trades()] == [
        ("100.1000", "20.02"),
        ("99.9000", "19.98"),
    ]
    assert equities(trader)[-1] == 100_000 - 20 - 40


def test_a_buy_leaves_a_cushion_and_is_trimmed_to_the_cash(trader):
    trader.bars["A"] = make_bars([100, 126], open=[100, 125])
    follow(trader, {0: BUY}, "[limits]\nmax_positions = 1")
    trader.backtest()
    assert trader.decisions()[0]["quantity"] == "952"
    assert fills(trader) == [(ISO[1], "buy", 800, 125)]


def test_size_pct_takes_a_share_of_the_slice_and_of_the_position(trader):
    trader.bars["A"] = flat_bars(3)
    follow(trader, {0: BUY._replace(size_pct=50), 1: SELL._replace(size_pct=25)})
    trader.backtest()
    assert [fill[2] for fill in fills(trader)] == [50, 12]


def test_buying_what_is_held_and_selling_what_is_not_trade_nothing(trader):
    trader.bars["A"] = flat_bars(4)
    follow(trader, {0: SELL, 1: BUY, 2: BUY})
    trader.backtest()
    assert outcomes(trader) == [
        ("A", "no_trade", "not_held"),
        ("A", "filled", None),
        ("A", "no_trade", "already_held"),
    ]


def test_a_slot_is_free_only_once_its_sale_has_filled(trader):
    trader.bars.update(A=flat_bars(4), B=flat_bars(4))
    timetable = {(0, "A"): BUY, (1, "A"): SELL, (1, "B"): BUY, (2, "B"): BUY}
    follow(trader, timetable, "[limits]\nmax_positions = 1")
    trader.backtest()
    assert outcomes(trader)[2:] == [("B", "blocked", "max_positions"), ("B", "filled", None)]


@pytest.mark.parametrize(
    ("a", "b", "winner"),
    [
        ({"priority": 1, "confidence": 0.9}, {"priority": 2, "confidence": 0.1}, "B"),
        ({"confidence": 0.7}, {"confidence": 0.8}, "B"),
        ({}, {}, "A"),
    ],
)
def test_competing_buys_are_ranked_and_the_rest_outranked(trader, a, b, winner):
    trader.bars.update(A=flat_bars(2), B=flat_bars(2))
    follow(
        trader,
        {(0, "A"): BUY._replace(**a), (0, "B"): BUY._replace(**b)},
        "[limits]\nmax_positions = 1",
    )
    trader.backtest()
    assert {s: outcome for s, outcome, _ in outcomes(trader)} == {
        "A": "outranked",
        "B": "outranked",
        winner: "filled",
    }


@pytest.mark.parametrize(
    ("own_stop", "opened", "low", "price"),
    [
        (None, 100, 90, 90),
        (95, 100, 80, 95),
        (85, 100, 80, 90),
        (None, 70, 70, 70),
        (None, 100, 90.01, None),
    ],
)
def test_the_tighter_stop_rests_from_the_entry_on(trader, own_stop, opened, low, price):
    trader.bars["A"] = make_bars([100, 100], open=[100, opened], low=[100, low])
    follow(
        trader, {0: BUY._replace(stop=own_stop)}, "[limits]\nstop_loss_pct = 10\nmin_hold_days = 5"
    )
    trader.backtest()
    assert fills(trader)[1:] == ([(ISO[1], "sell", 100, price)] if price else [])


def test_min_hold_and_cooldown_count_trading_days(trader):
    trader.bars["A"] = flat_bars(12)
    timetable = {0: BUY, 3: SELL, 4: SELL, 6: BUY, 7: BUY}
    follow(trader, timetable, "[limits]\nmin_hold_days = 3\ncooldown_days = 2")
    trader.backtest()
    assert [detail for _, _, detail in outcomes(trader)] == [
        None,
        "min_hold_days",
        None,
        "cooldown_days",
        None,
    ]


def test_weekly_trades_count_sales_but_block_only_buys_and_reset_on_monday(trader):
    trader.bars.update(A=flat_bars(9), B=flat_bars(9))
    timetable = {(2, "A"): BUY, (3, "A"): SELL, (4, "B"): BUY, (6, "B"): BUY, (7, "B"): BUY}
    follow(trader, timetable, "[limits]\nweekly_trades = 1")
    trader.backtest()
    assert [outcome for _, outcome, _ in outcomes(trader)] == [
        "filled",
        "filled",
        "blocked",
        "blocked",
        "filled",
    ]


def test_a_stop_does_not_use_up_the_week(trader):
    trader.bars["A"] = make_bars([100] * 6, low=[100, 100, 100, 50, 100, 100])
    follow(trader, {2: BUY, 3: BUY}, "[limits]\nweekly_trades = 2\nstop_loss_pct = 10")
    trader.backtest()
    assert [fill[1] for fill in fills(trader)] == ["buy", "sell", "buy"]


def test_a_confidence_of_zero_is_an_opinion_that_the_limit_blocks(trader):
    trader.bars["A"] = flat_bars(3)
    follow(trader, {0: BUY._replace(confidence=0), 1: BUY}, "[limits]\nmin_confidence = 0.6")
    trader.backtest()
    assert outcomes(trader) == [("A", "blocked", "min_confidence"), ("A", "filled", None)]


SPLIT_THEN_DIVIDEND = {
    "as_traded": [300, 300, 100, 99, 99],
    "split_adjusted": [100, 100, 100, 99, 99],
    "adjusted": [99, 99, 99, 99, 99],
}


@pytest.mark.parametrize("basis", SPLIT_THEN_DIVIDEND)
def test_a_split_and_a_dividend_change_no_value_and_fire_no_stop(trader, basis):
    prices = SPLIT_THEN_DIVIDEND[basis]
    trader.bars["A"] = History(make_bars(prices, open=prices), basis, {DAYS[2]: 3}, {DAYS[3]: 1})
    follow(
        trader,
        {0: BUY, 3: SELL},
        "[account]\ncash = 30000\nslippage_bps = 0\n[limits]\nstop_loss_pct = 0.5",
    )
    trader.backtest()
    assert fills(trader) == [(ISO[1], "buy", 10, 300), (ISO[4], "sell", 30, 99)]
    assert set(equities(trader)) == {30_000}


def test_pending_orders_are_rescaled_on_the_ex_date(trader):
    prices = [100, 25, 75]
    trader.bars["A"] = History(
        make_bars(prices, open=prices), "as_traded", {DAYS[1]: 4, DAYS[2]: 0.333333}
    )
    follow(trader, {0: BUY, 1: SELL}, "[limits]\nstop_loss_pct = 5")
    trader.backtest()
    assert fills(trader) == [(ISO[1], "buy", 400, 25), (ISO[2], "sell", 133.333333333, 75)]


def test_an_event_alone_gives_no_signal(trader):
    prices = [300.0] * 40 + [100.0] * 5 + [99.0] * 5
    days = flat_bars(50).dates.tolist()
    trader.bars["A"] = History(
        make_bars(prices, open=prices), "as_traded", {days[40]: 3}, {days[45]: 1}
    )
    trader.configure(
        "".join(
            f'[books.{s}]\nstrategy = "{s}"\n' for s in ("rsi_revert", "bollinger_revert", "turtle")
        )
    )
    trader.backtest()
    assert trader.decisions() == []


@pytest.mark.parametrize("factor", [0.25, 0.99])
def test_an_adjusted_file_that_is_restated_costs_nothing_and_changes_no_record(trader, factor):
    trader.bars["A"] = flat_bars(3)
    follow(trader, {0: BUY}, "[limits]\nstop_loss_pct = 0.5")
    for day in DAYS[:3]:
        trader.run(day)
    before = trader.trades()
    trader.bars["A"] = flat_bars(4, 100 * factor)
    trader.run(DAYS[3])
    assert trader.trades() == before
    assert set(equities(trader)) == {100_000}
    assert_books_equal_their_events(trader.journal)


def test_one_corrected_bar_is_not_taken_for_a_dividend(trader):
    trader.bars["A"] = flat_bars(3)
    follow(trader, {0: BUY})
    for day in DAYS[:3]:
        trader.run(day)
    trader.bars["A"] = make_bars([100, 100, 95, 100])
    trader.run(DAYS[3])
    assert equities(trader) == [100_000, 100_000, 99_500, 100_000]
    assert [event["kind"] for event in trader.results.records("events")] == ["deposit", "buy"]


def test_a_held_symbol_that_stops_trading_is_flagged_and_gets_no_decision(trader):
    trader.bars.update(A=flat_bars(2), B=flat_bars(5))
    follow(trader, {(0, "A"): BUY})
    trader.run(DAYS[0])
    cycle = trader.run(DAYS[4])
    [flag] = [problem for problem in cycle.problems if problem.code == "stale_position"]
    assert flag.symbols == ("A",)
    assert ISO[1] in flag.message
    assert [d["symbol"] for d in trader.decisions() if d["date"] == ISO[4]] == ["B"]


def test_missed_days_catch_up_without_deciding_in_hindsight(trader):
    trader.bars["A"] = make_bars([100] * 6, low=[100, 100, 100, 80, 100, 100])
    follow(trader, {0: BUY, 2: SELL}, "[limits]\nstop_loss_pct = 10")
    trader.run(DAYS[0])
    trader.run(DAYS[5])
    assert fills(trader) == [(ISO[1], "buy", 100, 100), (ISO[3], "sell", 100, 90)]
    assert [decision["date"] for decision in trader.decisions()] == [ISO[0], ISO[5]]
    assert len(equities(trader)) == 6


def test_a_bar_that_comes_late_still_fills_stops_and_is_decided_on(trader):
    whole = make_bars([100, 100, 100], low=[100, 80, 100])
    trader.bars.update(A=whole[:1], B=flat_bars(3))
    follow(trader, {(0, "A"): BUY}, "[limits]\nstop_loss_pct = 10")
    trader.run(DAYS[0])
    assert [problem.code for problem in trader.run(DAYS[1]).problems] == ["stale"]
    trader.bars["A"] = whole
    assert trader.run(DAYS[1]).problems == []
    assert fills(trader) == [(ISO[1], "buy", 100, 100), (ISO[1], "sell", 100, 90)]
    assert sorted(d["symbol"] for d in trader.decisions() if d["date"] == ISO[1]) == ["A", "B"]


def test_running_a_day_again_repeats_nothing(trader):
    trader.bars["A"] = flat_bars(2)
    follow(trader, {0: BUY})
    for day in (DAYS[0], DAYS[0], DAYS[1], DAYS[1]):
        trader.run(day)
    assert len(trader.decisions()) == 2
    assert len(trader.trades()) == 1


def test_changing_live_hands_the_account_over_and_the_old_book_goes_on(trader):
    trader.bars["A"] = make_bars([100, 100, 110, 120])
    other = '[books.idle]\nstrategy = "rsi_revert"'
    follow(trader, {0: BUY, 2: SELL}, f'live = "main"\n{other}')
    trader.run(DAYS[0])
    trader.run(DAYS[1])
    follow(trader, {0: BUY, 2: SELL}, f'live = "idle"\n{other}')
    trader.run(DAYS[2])
    books = {book.name: book for book in trader.run(DAYS[3]).books}
    assert (books["idle"].live, books["idle"].positions, books["idle"].equity) == (True, 1, 102_000)
    assert (books["main"].positions, books["main"].equity) == (0, 101_000)
    assert trader.trades("idle") == []
    assert_books_equal_their_events(trader.journal)


def test_a_last_row_with_a_volume_and_no_prices_is_no_bar(trader):
    prices = [100, 100, np.nan]
    trader.bars.update(A=Bars(DAYS[:3], prices, prices, prices, prices, [1, 1, 5]), B=flat_bars(3))
    follow(trader, {2: BUY})
    assert [str(problem) for problem in trader.run().problems] == [
        f"A: No bar for {ISO[2]}, so no decision. The last is of {ISO[1]}."
    ]
    assert outcomes(trader) == [("B", "pending", None)]


@pytest.mark.parametrize(
    "returned",
    [
        None,
        "buy",
        Decision("BUY", ""),
        BUY._replace(confidence=85),
        BUY._replace(stop=100),
        BUY._replace(size_pct=0),
        BUY._replace(priority=np.nan),
    ],
)
def test_a_malformed_decision_is_a_faulted_hold(trader, returned):
    trader.bars["A"] = flat_bars(2)
    follow(trader, {0: returned})
    trader.backtest()
    assert [(d["action"], d["fault"]) for d in trader.decisions()] == [("hold", "invalid_decision")]


@pytest.mark.parametrize(
    ("price", "splits", "dividends"), [(80, {DAYS[2]: 1.25}, {}), (97, {}, {DAYS[2]: 3})]
)
def test_an_event_that_is_listed_late_is_booked_once(trader, price, splits, dividends):
    bars = make_bars([100, 100, price, price, price])
    follow(trader, {0: BUY})
    for row, day in enumerate(DAYS[:5]):
        trader.bars["A"] = History(bars, "as_traded", *((splits, dividends) if row > 2 else ()))
        trader.run(day)
    assert equities(trader)[3:] == [100_000] * 2
    assert_books_equal_their_events(trader.journal)
