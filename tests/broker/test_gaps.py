"""A buy that waits for the run after the open never overdraws the account, whatever the gap."""

import os
import random
import signal
from datetime import date, timedelta
from decimal import Decimal
from itertools import count

import pytest

from support.alpaca_account import Order
from support.alpaca_server import Fault, PartialFill
from support.floor import at, faults

MON, TUE, WED, THU, FRI = (date(2024, 6, 3) + timedelta(days=n) for n in range(5))
SYMBOLS = ("AAA", "BBB", "CCC")
LIVE = '[books.main]\nstrategy = "timetable"'
PLAIN_BROKER = """
from trader_core import Broker, OrderRequest, hookimpl
from trader_plugins.alpaca.broker import AlpacaBroker

class Plain(AlpacaBroker):
    last_price = Broker.last_price

    def submit(self, request):
        known = request.client_id, request.symbol, request.side, request.quantity, request.stop
        return super().submit(OrderRequest(*known))

trader_brokers = hookimpl(lambda: [Plain])
"""


def to(action, weight):
    return {"action": action, "weight_pct": weight}


def evening(floor, day, prices=None, **plan):
    floor.session(day, **dict.fromkeys(SYMBOLS, 100) | (prices or {}))
    floor.plan(**plan)
    return floor.run()


def morning(floor, day, **prices):
    floor.open(day, **dict.fromkeys(SYMBOLS, 100) | prices)
    return floor.run(at(day, 9, 35))


def set_up(floor, prices="given", broker=""):
    floor.configure(
        SYMBOLS, books=LIVE, limits="stop_loss_pct = 10\nmax_positions = 3", broker=broker
    )
    if prices == "no limits and no prices":
        floor.project.write("plain.py", PLAIN_BROKER)
        config = floor.project.folder / "trader.toml"
        config.write_text(config.read_text().replace('.py"]', '.py", "plain.py"]'))
    elif prices == "failing":
        floor.server.fail(Fault(503), on="trades/latest")
    elif prices == "stale":
        floor.server.latest_trades = dict.fromkeys(SYMBOLS, (at(MON, 15), 100))
    return floor


@pytest.fixture(params=["given", "failing", "stale", "no limits and no prices"])
def any_broker(floor, request):
    return set_up(floor, request.param)


def paid_for_by_a_sale(floor):
    evening(floor, MON, BBB=to("buy", 90))
    evening(floor, TUE, BBB=to("sell", 0), AAA=to("buy", 90))
    return 100


def an_add(floor):
    evening(floor, MON, AAA=to("buy", 20))
    evening(floor, TUE, AAA=to("buy", 90))
    return 100


def on_the_eve_of_a_split(floor):
    config = floor.project.folder / "trader.toml"
    config.write_text(config.read_text().replace("max_positions = 3", "max_positions = 1"))
    floor.server.market.add_split("AAA", WED, 2)
    evening(floor, TUE, AAA="buy")
    return 50


def assert_whole_and_protected(floor):
    assert floor.account.cash >= 0
    assert {s: floor.account.protected(s) for s in floor.held()} == floor.account.positions
    assert Decimal(floor.book()["cash"]) == floor.account.cash
    floor.assert_equal_to_the_broker()


@pytest.mark.parametrize(
    ("waits", "unmoved", "after_a_gap"),
    [(paid_for_by_a_sale, 90, 73), (an_add, 90, 78), (on_the_eve_of_a_split, 190, 146)],
)
@pytest.mark.parametrize("rise", [1, 1.3])
def test_it_is_cut_to_the_cash_at_the_present_price(any_broker, waits, unmoved, after_a_gap, rise):
    cycle = morning(any_broker, WED, AAA=waits(any_broker) * rise)
    assert any_broker.held() == {"AAA": unmoved if rise == 1 else after_a_gap}
    assert [problem.code for problem in cycle.problems] == ([] if rise == 1 else ["buy_cut"])
    assert_whole_and_protected(any_broker)
    assert any_broker.project.json("decisions", "--symbol", "AAA")[-1]["outcome"] == "filled"


@pytest.mark.parametrize("seed", range(3))
def test_several_buys_share_the_cash_whatever_their_gaps_and_fills(any_broker, seed):
    floor, rng = any_broker, random.Random(seed)
    evening(floor, MON, **dict.fromkeys(SYMBOLS, to("buy", 5)))
    evening(floor, TUE, **dict.fromkeys(SYMBOLS, to("buy", 33)))
    floor.account.fill_price = lambda order, price: round(price * Decimal("1.02"), 2)
    floor.account.partial_fill = lambda order: (
        PartialFill(order.remaining // 2, "partially_filled") if rng.random() < 0.2 else None
    )
    assert faults(morning(floor, WED, **{s: rng.randrange(110, 250) for s in SYMBOLS})) == []
    assert sum(floor.held().values()) > 15
    assert_whole_and_protected(floor)


@pytest.mark.parametrize("waits", [paid_for_by_a_sale, an_add])
def test_a_price_that_runs_away_after_it_was_read_is_not_paid(floor, waits):
    waits(set_up(floor))
    floor.server.latest_trades["AAA"] = at(WED, 9, 31), 100
    assert [problem.code for problem in morning(floor, WED, AAA=130).problems] == ["unfilled"]
    assert floor.orders("buy")[-1].status == "canceled"
    assert_whole_and_protected(floor)


@pytest.mark.parametrize("shared", ["false", "true"])
def test_an_open_buy_of_someone_elses_counts_at_the_present_price(floor, shared):
    an_add(set_up(floor, broker=f"shared = {shared}"))
    floor.account.accept(theirs := Order("by-hand", "CCC", "buy", Decimal(20), "day", TUE))
    floor.account.partial_fill = lambda order: (
        PartialFill(0, "partially_filled") if order is theirs else None
    )
    morning(floor, WED, CCC=200)
    floor.account.fill(theirs, 200)
    assert (floor.held(), floor.account.cash) == ({"AAA": 56}, 400)


def test_with_no_run_after_the_open_it_is_sized_on_that_days_close(floor):
    on_the_eve_of_a_split(set_up(floor))
    assert "late" in str(evening(floor, WED, {"AAA": 65}).problems)
    assert faults(evening(floor, THU, {"AAA": 65})) == []
    assert floor.held() == {"AAA": 146}
    assert_whole_and_protected(floor)


def test_without_a_price_a_small_buy_is_one_order_and_the_last_cash_is_not_risked(floor):
    set_up(floor, "no limits and no prices")
    evening(floor, MON, AAA=to("buy", 20))
    evening(floor, TUE, AAA=to("buy", 30))
    morning(floor, WED)
    assert [order.quantity for order in floor.orders("buy")] == [20, 10]
    floor.tonight(to("buy", 40))
    floor.account.cash = Decimal(140)
    assert "gives no present price" in str(morning(floor, THU, AAA=145).problems)
    assert (floor.account.cash, floor.stops()) == (140, [(30, 90)])


def stall_cancels_of_buys(floor):
    def hook(request):
        floor.account.cancel_polls = 1000 * any(buy.is_open for buy in floor.orders("buy"))

    floor.server.fault = hook


def fail_cancels_of_buys(floor):
    floor.server.fault = lambda request: (
        Fault(503) if request.method == "DELETE" and open_buys(floor) else None
    )


def open_buys(floor):
    return [buy for buy in floor.orders("buy") if buy.is_open]


def limit_under_the_market(floor):
    floor.server.latest_trades["AAA"] = at(WED, 9, 31), 100
    return morning(floor, WED, AAA=105)


@pytest.mark.parametrize("trouble", [stall_cancels_of_buys, fail_cancels_of_buys])
def test_an_add_that_cannot_be_cancelled_is_a_fault_until_the_stop_is_back(floor, trouble):
    an_add(set_up(floor))
    trouble(floor)
    assert "unprotected" in faults(limit_under_the_market(floor))
    assert "unprotected" in faults(floor.run(at(WED, 9, 40)))
    floor.server.fault, floor.account.cancel_polls = None, 0
    open_buys(floor)[0].polls_until_cancelled = 0
    assert faults(floor.run(at(WED, 9, 55))) == []
    assert floor.stops() == [(20, 90)]


def test_the_stop_goes_back_beside_such_an_add_if_the_broker_takes_it(floor):
    an_add(set_up(floor))
    floor.account.refuses_wash_trades = False
    fail_cancels_of_buys(floor)
    assert set(faults(limit_under_the_market(floor))) == {"order_failed"}
    assert floor.stops() == [(20, 90)]
    assert floor.project.json("status")["unprotected"] == []
    floor.account.fill(open_buys(floor)[0], 104)
    assert faults(floor.run(at(WED, 9, 40))) == []
    assert_whole_and_protected(floor)


def test_a_limit_buy_that_cannot_be_cancelled_ends_with_its_session(floor):
    paid_for_by_a_sale(set_up(floor))
    fail_cancels_of_buys(floor)
    assert faults(limit_under_the_market(floor)) == ["order_failed"]
    floor.close()
    floor.session(THU, AAA=95)
    assert (floor.account.positions, floor.account.open_orders()) == ({}, [])


def test_an_open_below_the_stop_buys_nothing_and_says_so(any_broker):
    paid_for_by_a_sale(any_broker)
    assert faults(morning(any_broker, WED, AAA=85)) == ["order_failed"]
    assert [fill for fill in any_broker.account.fills if fill.symbol == "AAA"] == []


@pytest.fixture
def plain(floor):
    return set_up(floor, "no limits and no prices")


def delay_buys(floor, over=0):
    """Buys of more shares than that rest until the test fills them."""
    floor.account.partial_fill = lambda order: (
        PartialFill(0, "partially_filled")
        if order.side == "buy" and order.quantity > over
        else None
    )


def fill_buys(floor):
    for buy in open_buys(floor):
        floor.account.fill(buy, floor.account.prices[buy.symbol])


@pytest.mark.parametrize(("price", "shares"), [(50, 190), (65, 146)])
@pytest.mark.parametrize("slow", ["the first share", "the rest"])
def test_without_a_price_a_slow_buy_is_still_made_that_morning(plain, slow, price, shares):
    on_the_eve_of_a_split(plain)
    delay_buys(plain, over=slow == "the rest")
    looks = count()

    def fill_late(request):
        if slow == "the first share" and "by_client" in request.path and next(looks) == 50:
            fill_buys(plain)

    plain.server.fault = fill_late
    assert faults(morning(plain, WED, AAA=price)) == ["unprotected"]
    fill_buys(plain)
    assert plain.account.positions == {"AAA": shares}
    assert plain.account.protected("AAA") == shares - 1
    assert faults(plain.tonight()) == []
    assert_whole_and_protected(plain)


@pytest.mark.parametrize(("price", "shares"), [(50, 190), (65, 146)])
@pytest.mark.parametrize("next_run", ["morning", "evening"])
def test_a_first_share_that_outlasts_the_run_leaves_the_rest_to_the_next(
    plain, next_run, price, shares
):
    on_the_eve_of_a_split(plain)
    delay_buys(plain)
    assert faults(morning(plain, WED, AAA=price)) == ["buy_waits"]
    fill_buys(plain)
    assert plain.account.protected("AAA") == 1
    if next_run == "morning":
        plain.run(at(WED, 9, 40))
        fill_buys(plain)
    plain.account.partial_fill = lambda order: None
    plain.tonight()
    assert faults(morning(plain, THU, AAA=price)) == []
    assert plain.held() == {"AAA": shares}
    assert_whole_and_protected(plain)


def test_without_a_price_slow_buys_do_not_crowd_each_other_out(plain):
    evening(plain, MON, CCC=to("buy", 90))
    evening(plain, TUE, CCC=to("sell", 0), AAA=to("buy", 30), BBB=to("buy", 60))
    delay_buys(plain, over=1)
    morning(plain, WED)
    fill_buys(plain)
    assert plain.account.positions == {"AAA": 30, "BBB": 60}


@pytest.mark.parametrize(
    ("close", "opens", "that_day", "next_day"),
    [(4000, 4000, 2, 2), (4000, 5200, 1, 1), (8000, 8000, 0, 1), (8000, 10_400, 0, 0)],
)
def test_without_a_price_dear_shares_are_bought_as_far_as_is_safe(
    plain, close, opens, that_day, next_day
):
    evening(plain, MON, {"AAA": close}, BBB=to("buy", 90))
    evening(plain, TUE, {"AAA": close}, BBB=to("sell", 0), AAA=to("buy", 90))
    assert faults(morning(plain, WED, AAA=opens)) == []
    assert plain.account.positions.get("AAA", 0) == that_day
    plain.tonight()
    morning(plain, THU, AAA=opens)
    assert plain.account.positions.get("AAA", 0) == next_day
    assert_whole_and_protected(plain)


def test_ctrl_c_does_not_wait_for_the_reads_before_a_buy(floor):
    an_add(set_up(floor))

    def interrupt(request):
        if "trades/latest" in request.path:
            os.kill(os.getpid(), signal.SIGINT)

    floor.server.fault = interrupt
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            morning(floor, WED)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (floor.account.positions, floor.stops()) == ({"AAA": 20}, [(20, 90)])


def test_a_lost_journal_gets_back_the_stop_of_a_buy_after_the_open(any_broker):
    paid_for_by_a_sale(any_broker)
    morning(any_broker, WED)
    any_broker.tonight()
    any_broker.project.journal.unlink()
    any_broker.project("recover", "--yes")
    assert faults(morning(any_broker, THU)) == []
    assert any_broker.stops() == [(90, 90)]
