"""A buy that waits for the run after the open never overdraws the account, whatever the gap."""

import random
from datetime import date, timedelta
from decimal import Decimal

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
    floor.account.cash = Decimal(250)
    assert "gives no present price" in str(morning(floor, THU, AAA=290).problems)
    assert (floor.account.cash, floor.stops()) == (250, [(30, 90)])
