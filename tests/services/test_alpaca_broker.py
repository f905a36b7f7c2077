"""The alpaca broker through the real alpaca-py. All data here is made up."""

import threading
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pydantic import ValidationError

from support.alpaca_server import Fault
from trader_core import Account, CorporateAction, OrderRejected, OrderRequest, ServiceError
from trader_plugins.alpaca.broker import AlpacaBroker

MON, TUE = date(2024, 6, 3), date(2024, 6, 4)
BUY = OrderRequest("buy-1", "BRK-B", "buy", Decimal(10), stop=Decimal("90.10"))


@pytest.fixture(autouse=True)
def _monday_has_closed(alpaca):
    alpaca.trade_session(MON, {"BRK-B": (100, 100, 100, 100)})


@pytest.mark.parametrize(
    ("side", "quantity", "stop", "expected"),
    [
        ("buy", "1E+1", None, {"qty": "10", "type": "market", "time_in_force": "day"}),
        ("sell", "1E-9", None, {"qty": "0.000000001", "type": "market", "time_in_force": "day"}),
        (
            "sell",
            "10.0",
            "0.0700",
            {"qty": "10", "type": "stop", "time_in_force": "gtc", "stop_price": "0.07"},
        ),
        (
            "buy",
            "10",
            "90.10",
            {"qty": "10", "type": "market", "time_in_force": "gtc", "order_class": "oto"}
            | {"stop_loss": {"stop_price": "90.1"}},
        ),
    ],
)
def test_what_is_sent(alpaca, broker, side, quantity, stop, expected):
    request = OrderRequest("id-1", "BRK-B", side, Decimal(quantity), stop and Decimal(stop))
    status = broker.submit(request)
    (sent,) = alpaca.requests
    assert sent.json == {"client_order_id": "id-1", "symbol": "BRK.B", "side": side} | expected
    assert (status.final, status.quantity, status.filled) == (False, Decimal(quantity), 0)


@pytest.mark.parametrize("stop", [None, BUY.stop])
def test_a_buy_keeps_to_its_limit(alpaca, broker, stop):
    broker.submit(replace(BUY, stop=stop, limit=Decimal("104.00")))
    assert alpaca.requests[0].json.items() >= {"type": "limit", "limit_price": "104"}.items()
    alpaca.open_session(TUE, {"BRK-B": (130, 130, 130, 130)})
    [listed] = broker.orders(None)
    assert (listed.status.filled, listed.amount, bool(listed.status.leg)) == (0, 1040, bool(stop))


@pytest.mark.parametrize(
    ("trades", "price"),
    [
        ({"BRK.B": {"t": "2024-06-04T13:34:59.123456789Z", "p": 130.1}}, Decimal("130.1")),
        ({"BRK.B": {"t": "2024-06-03T19:59:59.123456789Z", "p": 100}}, None),
        ({}, None),
    ],
)
def test_the_last_price_is_of_a_trade_since_the_open(alpaca, broker, trades, price):
    alpaca.fail(Fault(200, {"trades": trades}), on="GET /v2/stocks/trades/latest")
    assert broker.last_price("BRK-B", datetime(2024, 6, 4, 13, 30, tzinfo=UTC)) == price
    assert [request.query for request in alpaca.requests] == [{"symbols": "BRK.B"}]


def test_find_shows_the_held_leg_and_then_the_fill(alpaca, broker):
    alpaca.account.commission = lambda order, quantity, price: "1.25"
    sent = broker.submit(BUY)
    assert broker.find("buy-1") == sent
    assert (sent.leg.stop, sent.leg.final) == (Decimal("90.1"), False)
    assert (sent.average_price, sent.leg.expires) == (None, date(2024, 9, 1))

    alpaca.trade_session(TUE, {"BRK-B": (101.1, 102, 99, 100)})
    found = broker.find("buy-1")
    assert (found.final, found.filled, found.average_price) == (True, 10, Decimal("101.1"))
    assert (found.fees, found.filled_at) == (1.25, datetime(2024, 6, 4, 13, 30, tzinfo=UTC))
    assert found.leg == sent.leg
    assert broker.positions() == {"BRK-B": 10}
    assert broker.account() == Account(alpaca.account.id, Decimal("98987.75"))


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        {"status": 429},
        {"status": 500},
        {"status": 504},
        {"status": 422},
        {"status": 307},
        {"status": 200, "body": "<html>"},
        {"status": 200, "body": {}},
        {"hang": True},
        {},
    ],
    ids=str,
)
def test_an_order_of_unknown_fate_was_sent_once_and_can_be_looked_up(
    alpaca, broker, make_broker, fault, after
):
    arrived = threading.Event()
    alpaca.fail(Fault(**fault, after=after, then=arrived.set), on="POST")
    with pytest.raises(ServiceError) as raised:
        make_broker(timeout_seconds=2 if fault.get("hang") else 120).submit(BUY)
    assert arrived.wait(120)
    assert not isinstance(raised.value, OrderRejected)
    assert (broker.find("buy-1") is not None) == after
    assert len(alpaca.received("POST")) == 1


def test_a_duplicate_id_is_no_rejection(broker):
    broker.submit(BUY)
    with pytest.raises(ServiceError, match="must be unique") as raised:
        broker.submit(BUY)
    assert not isinstance(raised.value, OrderRejected)


@pytest.mark.parametrize("status", [401, 403, 422])
def test_a_definite_refusal_is_a_rejection(alpaca, broker, status):
    alpaca.fail(Fault(status, {"message": "no"}))
    with pytest.raises(OrderRejected, match=f"HTTP {status}"):
        broker.submit(BUY)


@pytest.mark.parametrize(
    "fault",
    [Fault(500), Fault(404), Fault(404, {"code": 40410000, "message": "endpoint not found"})],
)
def test_only_alpacas_own_404_means_no_such_order(alpaca, broker, fault):
    assert broker.find("never-sent") is None
    alpaca.fail(fault)
    with pytest.raises(ServiceError):
        broker.find("never-sent")


def test_each_request_of_a_look_up_has_its_own_retries(alpaca, broker):
    sent = broker.submit(BUY)
    alpaca.fault = lambda request: Fault(504) if len(alpaca.received(str(request))) < 3 else None
    assert broker.find("buy-1") == sent


def test_an_order_whose_leg_cannot_be_fetched_is_not_reported_missing(alpaca, broker):
    broker.submit(BUY)
    alpaca.fail(Fault(404, {"code": 40410000, "message": "order not found"}), on="/orders/")
    with pytest.raises(ServiceError):
        broker.find("buy-1")


@pytest.mark.parametrize(
    ("status", "final"),
    [(status, True) for status in ("filled", "canceled", "expired", "rejected", "replaced")]
    + [(status, False) for status in ("done_for_day", "held", "partially_filled", "brand_new")],
)
def test_which_statuses_are_final(alpaca, broker, status, final):
    broker.submit(BUY)
    alpaca.account.orders["buy-1"].status = status
    assert broker.find("buy-1").final == final


def test_a_cancel_is_retried_and_may_find_its_work_done(alpaca, broker):
    order = broker.submit(BUY)
    alpaca.fail(Fault(504, after=True), times=1)
    broker.cancel(order.id)
    assert len(alpaca.received("DELETE")) == 2
    assert broker.find("buy-1").final
    with pytest.raises(ServiceError, match="order not found"):
        broker.cancel("unknown")


@pytest.mark.parametrize("flag", ["trading_blocked", "account_blocked", "trade_suspended_by_user"])
def test_each_flag_blocks_the_account(alpaca, broker, flag):
    alpaca.account.flags = {flag: True}
    assert broker.account().blocked


@pytest.mark.parametrize("body", [{}, {"id": "a", "cash": None}, {"id": "a", "cash": "NaN"}, ""])
def test_a_hollow_reply_is_neither_no_cash_nor_no_shares(alpaca, broker, body):
    alpaca.fail(Fault(200, body))
    for read in (broker.account, broker.positions):
        with pytest.raises(ServiceError, match="could not be read"):
            read()


def test_coins_are_no_shares(alpaca, broker):
    coin = {"symbol": "BTCUSD", "qty": "1", "asset_class": "crypto"}
    alpaca.fail(Fault(200, [coin, {"symbol": "AAA", "qty": "0.5", "asset_class": "us_equity"}]))
    assert broker.positions() == {"AAA": Decimal("0.5")}


def test_a_broker_that_is_gone_is_named(alpaca, broker):
    broker.account()
    alpaca.stop()
    with pytest.raises(ServiceError, match=r"^Alpaca could not be reached$"):
        broker.account()


def test_corporate_actions_go_by_ex_date_and_survive_an_invalid_symbol(alpaca, broker):
    alpaca.market.add_split("BRK-B", TUE, 1, old=10)
    alpaca.market.add_dividend("BRK-B", TUE, 0.5)
    alpaca.market.add_dividend("AAA", MON, 0.25)
    alpaca.market.add_dividend("AAA", date(2024, 5, 21), 9)
    assert broker.corporate_actions([], MON, TUE) == alpaca.requests == []
    assert broker.corporate_actions(["AAA", "AB-1", "BRK-B"], MON, TUE) == [
        CorporateAction("AAA", MON, dividend=0.25),
        CorporateAction("BRK-B", TUE, split=0.1, dividend=0.5),
    ]


def test_real_money_is_asked_for_by_name(make_broker):
    assert not make_broker().real_money
    assert make_broker(paper=False).real_money


@pytest.mark.parametrize(
    "url", ["https://api.alpaca.markets", "https://API.alpaca.markets.:443/v2/"]
)
def test_paper_refuses_the_live_host(url):
    with pytest.raises(ValidationError, match="real-money host"):
        AlpacaBroker.Config(base_url=url)


@pytest.mark.parametrize(
    ("settings", "trading", "data"),
    [
        ({}, "paper-api.alpaca.markets", "data.alpaca.markets"),
        ({"paper": False}, "api.alpaca.markets", "data.alpaca.markets"),
        (
            {"base_url": "https://paper-api.alpaca.markets/v2"},
            "paper-api.alpaca.markets",
            "data.alpaca.markets",
        ),
        ({"base_url": "https://a.invalid"}, "a.invalid", "a.invalid"),
        (
            {"base_url": "https://a.invalid", "data_url": "https://b.invalid"},
            "a.invalid",
            "b.invalid",
        ),
    ],
)
def test_which_hosts_the_settings_name(settings, trading, data):
    config = AlpacaBroker.Config(**settings)
    assert (config.trading_address, config.data_address) == (
        f"https://{trading}",
        f"https://{data}",
    )
