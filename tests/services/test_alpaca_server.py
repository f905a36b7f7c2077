"""The loopback server keeps the order rules that other tests rely on. All data is made up."""

from datetime import date, timedelta
from decimal import Decimal
from itertools import count

import pytest

from support.alpaca_server import Fault, PartialFill
from trader_core import OrderRejected, OrderRequest, ServiceError

MON, TUE, WED = date(2024, 6, 3), date(2024, 6, 4), date(2024, 6, 5)
FLAT = {"AAA": (100, 100, 100, 100)}


@pytest.fixture
def account(alpaca):
    alpaca.trade_session(MON, FLAT)
    return alpaca.account


@pytest.fixture
def send(broker, account):
    """Orders get the client ids "1", "2" and so on."""
    ids = map(str, count(1))

    def submit(side, quantity, stop=None):
        stop = stop and Decimal(stop)
        return broker.submit(OrderRequest(next(ids), "AAA", side, Decimal(quantity), stop))

    return submit


@pytest.fixture
def stop(alpaca, send):
    """The stop at 90 that protects 10 shares bought at 100."""
    order = send("buy", 10, stop=90)
    alpaca.trade_session(TUE, FLAT)
    return order.leg


@pytest.mark.parametrize(("bar", "price"), [((95, 96, 90, 94), 90), ((80, 99, 79, 98), 80)])
def test_a_stop_fills_at_its_price_or_a_lower_open(alpaca, account, broker, stop, bar, price):
    assert account.protected("AAA") == 10
    alpaca.trade_session(WED, {"AAA": bar})
    leg = broker.find("1").leg
    assert (leg.final, leg.average_price, leg.filled_at.date()) == (True, price, WED)
    assert (account.positions, account.cash) == ({}, 99_000 + 10 * price)


def test_a_stop_can_fire_on_the_day_of_the_entry(alpaca, account, send):
    account.fill_price = lambda order, price: price + (1 if order.side == "buy" else -1)
    send("buy", 10, stop=90)
    assert account.positions == {}
    alpaca.trade_session(TUE, {"AAA": (100, 100, 85, 88)})
    assert [(fill.side, fill.price) for fill in account.fills] == [("buy", 101), ("sell", 89)]


@pytest.mark.parametrize(
    ("order", "reason"),
    [
        (("sell", 1), "insufficient qty"),
        (("buy", 1), "wash trade"),
        (("sell", 1, "89.999"), "sub-penny"),
        (("sell", 1, 100), "base_price"),
        (("sell", "0.5", 90), "must be DAY"),
        (("buy", "0.5", 90), "must be simple"),
        (("sell", -1), "qty must be > 0"),
    ],
)
def test_refusals_under_a_resting_stop(send, stop, order, reason):
    with pytest.raises(OrderRejected, match=reason):
        send(*order)


def test_open_buys_use_up_margin_and_bar_a_plain_stop(send):
    send("buy", 1900)
    with pytest.raises(OrderRejected, match="buying power"):
        send("buy", 100)
    with pytest.raises(OrderRejected, match="wash trade"):
        send("sell", 10, stop=90)


def test_overselling_is_recorded(alpaca, account, broker, send):
    account.buy_by_hand("AAA", 4, 100)
    send("sell", 10)
    alpaca.trade_session(TUE, FLAT)
    assert (broker.positions(), len(account.shorts)) == ({"AAA": -6}, 1)


def test_a_cancel_can_take_polls(account, broker, send, stop):
    account.cancel_polls = 2
    broker.cancel(stop.id)
    with pytest.raises(OrderRejected):
        send("sell", 10)
    assert [broker.find("1").leg.final for _ in range(3)] == [False, False, True]
    send("sell", 10)


def test_a_stop_can_fill_while_it_is_being_cancelled(account, broker, stop):
    account.cancel_polls = 2
    account.while_cancelling = lambda order: account.fill(order, 90)
    broker.cancel(stop.id)
    assert (broker.find("1").leg.filled, broker.positions()) == (10, {})


@pytest.mark.parametrize(("then", "final"), [("canceled", True), ("partially_filled", False)])
def test_a_partial_fill_arms_no_stop(alpaca, account, broker, send, then, final):
    account.partial_fill = lambda order: PartialFill(4, then)
    send("buy", 10, stop=90)
    alpaca.trade_session(TUE, {"AAA": (100, 100, 80, 100)})
    found = broker.find("1")
    assert (found.filled, found.final, found.leg.final) == (4, final, final)
    assert (account.positions, account.protected("AAA")) == ({"AAA": 4}, 0)


def test_the_rest_of_a_partial_fill_averages_in(alpaca, account, broker, send):
    account.partial_fill = lambda order: (
        None if order.filled else PartialFill(4, "partially_filled")
    )
    send("buy", 10, stop=90)
    alpaca.trade_session(TUE, FLAT)
    alpaca.trade_session(WED, {"AAA": (110, 110, 110, 110)})
    assert (broker.find("1").average_price, account.protected("AAA")) == (106, 10)


def test_a_split_moves_the_position_but_not_the_stop(alpaca, account, stop):
    alpaca.market.add_split("AAA", WED, 2)
    alpaca.trade_session(WED, {"AAA": (50, 50, 50, 50)})
    assert (account.positions, account.fills[-1].price) == ({"AAA": 10}, 50)


@pytest.mark.parametrize(("pays", "cash"), [(False, 99_000), (True, 99_005)])
def test_dividends_are_optional(alpaca, account, stop, pays, cash):
    account.pays_dividends = pays
    alpaca.market.add_dividend("AAA", WED, 0.5)
    alpaca.trade_session(WED, FLAT)
    assert account.cash == cash


def test_a_stop_lasts_ninety_days(alpaca, account, stop):
    alpaca.trade_session(MON + timedelta(days=89), FLAT)
    assert account.protected("AAA") == 10
    alpaca.trade_session(MON + timedelta(days=91), FLAT)
    assert account.protected("AAA") == 0


def test_a_fault_can_act_between_the_effect_and_the_reply(alpaca, account, send):
    seen = []
    alpaca.fail(Fault(after=True, then=lambda: seen.extend(account.orders)))
    with pytest.raises(ServiceError):
        send("buy", 1)
    assert seen == ["1"]
