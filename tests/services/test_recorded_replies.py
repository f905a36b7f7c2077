"""The adapters against replies that the real services gave, and the SDK's own examples."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from support.http import Fault
from support.real_data import DATA, needs_data
from trader_core import Account, AsOf, NoCoverage, OrderRejected, OrderRequest, Ratings

pytestmark = needs_data

DAY = date(2025, 2, 24)
LIVE = AsOf(DAY, datetime(2025, 2, 24, 22, tzinfo=UTC), live=True)
BUY = OrderRequest("id-1", "AAPL", "buy", Decimal(5))


@pytest.fixture
def replaying(yahoo, yahoo_feed):
    def feed(pattern):
        files = list((DATA / "responses/yahoo").glob(pattern))
        assert files
        yahoo.replay(*files)
        return yahoo_feed()

    return feed


def test_yahoo_bars_with_a_split_and_a_dividend(replaying):
    history = replaying("chart-AAPL-2020-08-31*").bars("AAPL", date(2020, 8, 31))
    assert (len(history.bars), history.bars.close[0]) == (49, pytest.approx(129.04))
    assert history.splits == {date(2020, 8, 31): 4}
    assert history.dividends == {date(2020, 11, 6): 0.205}


def test_yahoo_closes_are_not_adjusted_for_dividends(replaying):
    history = replaying("*MSFT-dividends*").bars("MSFT", date(2021, 2, 1))
    assert history.bars.close[0] == pytest.approx(239.65)
    assert list(history.dividends.values()) == [0.56, 0.56, 0.56, 0.62]


def test_yahoo_bars_from_germany(replaying):
    history = replaying("chart-WSU.DE*").bars("WSU.DE", date(2023, 8, 4))
    assert history.bars.dates.tolist() == [date(2023, 8, 4), date(2023, 8, 7), date(2023, 8, 8)]
    assert history.currency == "EUR"


def test_yahoo_ratings_and_earnings(replaying):
    feed = replaying("quoteSummary-*")
    assert feed.analyst("AAPL", LIVE) == Ratings(DAY, 7, 21, 14, 2, 2, 2.06522, 252.22575)
    assert feed.analyst("BFLY", LIVE) == Ratings(DAY, 0, 3, 0, 0, 0, None, 4.83333)
    assert feed.earnings("AAPL", LIVE) == [date(2025, 4, 30), date(2025, 5, 5)]


@pytest.mark.parametrize("symbol", ["QQQ", "ADH"])
def test_yahoo_404s_are_no_coverage(replaying, symbol):
    feed = replaying(f"quoteSummary-*-{symbol}.json")
    for ask in (feed.analyst, feed.earnings):
        with pytest.raises(NoCoverage):
            ask(symbol, LIVE)


def recorded(name):
    (file,) = (DATA / "responses/alpaca/recorded").glob(f"{name}*")
    (record,) = json.loads(file.read_text())
    return Fault(record["status"], record["body"])


def example(name):
    return Fault(200, json.loads((DATA / f"responses/alpaca/sdk-examples/{name}.json").read_text()))


def test_alpaca_account_and_positions(alpaca, broker):
    alpaca.fail(recorded("account__"))
    assert broker.account() == Account("<ID>", Decimal(103160))
    alpaca.fail(example("get_account"))
    assert broker.account().cash == Decimal("-23140.2")
    alpaca.fail(recorded("positions__"))
    assert broker.positions() == {"FB": -100}


def test_alpaca_orders(alpaca, broker):
    alpaca.fail(recorded("new_order__supports_bracket"))
    leg = broker.submit(BUY).leg
    assert (leg.stop, leg.quantity, leg.final) == (315, 5, False)
    alpaca.fail(recorded("new_order__supports_fraction"))
    assert broker.submit(BUY).quantity == Decimal("1.8")
    alpaca.fail(example("market_order"))
    assert broker.submit(BUY).fees == Decimal("1.25")
    alpaca.fail(recorded("order__returns"))
    found = broker.find("any")
    assert (found.final, found.filled, found.average_price) == (True, 500, Decimal("25.07"))
    alpaca.fail(recorded("order__raises"))
    assert broker.find("any") is None
    alpaca.fail(recorded("cancel_order__cancels"))
    broker.cancel("any")


@pytest.mark.parametrize(
    "name", ["new_order__*buying_power", "new_order__*required_parameters", "generic_errors"]
)
def test_alpaca_rejections(alpaca, broker, name):
    alpaca.fail(recorded(name))
    with pytest.raises(OrderRejected):
        broker.submit(BUY)


def test_alpaca_bars_and_news(alpaca, alpaca_feed):
    feed = alpaca_feed()
    alpaca.fail(example("multisymbol_get_bars"), on="/bars")
    bars = feed.bars("TSLA", date(2022, 3, 9)).bars
    assert (bars.day(0), bars.close[0], bars.volume[0]) == (date(2022, 3, 9), 858.97, 19227323)
    alpaca.fail(example("get_bars_multi_empty_response"))
    with pytest.raises(NoCoverage):
        feed.bars("TSLA", date(2022, 3, 9))
    alpaca.fail(example("get_news2"))
    (headline,) = feed.news("CWAN", LIVE, 5)
    assert headline.published == datetime(2024, 11, 7, 9, 16, 41, tzinfo=UTC)
