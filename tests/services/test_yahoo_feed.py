"""The yahoo feed through the real yfinance. All data here is made up."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from curl_cffi.requests import Session

from support import curl_guard
from support.yahoo_server import Fault
from trader_core import AsOf, Headline, InputError, NoCoverage, Ratings, ServiceError

MON, TUE, WED = date(2024, 6, 3), date(2024, 6, 4), date(2024, 6, 5)
NOW = datetime(2024, 6, 6, 8, tzinfo=ZoneInfo("America/New_York"))
LIVE, PAST = AsOf(WED, NOW, live=True), AsOf(WED, NOW, live=False)
BARS = {MON: (10, 12, 9, 11, 500), TUE: (11, 13, 10, 12, 600), WED: (12, 14, 11, 13, 700)}
CALLS = {
    "bars": lambda feed, symbol="AAA": feed.bars(symbol, MON),
    "news": lambda feed, symbol="AAA": feed.news(symbol, LIVE, 10),
    "analyst": lambda feed, symbol="AAA": feed.analyst(symbol, LIVE),
    "earnings": lambda feed, symbol="AAA": feed.earnings(symbol, LIVE),
    "screen": lambda feed, symbol="AAA": feed.screen("movers", LIVE),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def feed(yahoo, yahoo_feed):
    yahoo.add_chart("AAA", BARS)
    yahoo.add_ratings("AAA", (1, 2, 3, 4, 5), mean=3.7, target=20.5)
    yahoo.add_earnings("AAA", date(2024, 8, 1))
    yahoo.add_news("AAA", NOW, "Made-up news")
    yahoo.movers = {"AAA": 5}
    return yahoo_feed()


def test_bars_come_with_their_events_in_one_request(yahoo, feed):
    events = {"splits": {TUE: 4}, "dividends": {WED: 0.25}, "capital_gains": {MON: 1, WED: 0.5}}
    yahoo.add_chart("BRK-B", BARS, **events)
    history = feed.bars("BRK-B", MON)
    assert history.bars.dates.tolist() == [MON, TUE, WED]
    assert np.column_stack(history.bars.columns()).tolist() == [list(bar) for bar in BARS.values()]
    assert (history.basis, history.lists_splits, history.currency) == (
        "split_adjusted",
        True,
        "USD",
    )
    assert history.splits == {TUE: 4}
    assert history.dividends == {MON: 1, WED: 0.75}
    assert len(yahoo.received("/chart/")) == 1


@pytest.mark.parametrize(
    ("currency", "zone"), [("GBp", "Europe/London"), ("NZD", "Pacific/Auckland")]
)
def test_other_exchanges_keep_their_dates_and_units(yahoo, feed, currency, zone):
    yahoo.add_chart("FAR.X", BARS, currency=currency, zone=zone, dividends={TUE: 2})
    history = feed.bars("FAR.X", TUE)
    assert history.bars.dates.tolist()[-2:] == [TUE, WED]
    assert (history.bars.close[-1], history.currency, history.dividends) == (13, currency, {TUE: 2})


@pytest.mark.parametrize(
    ("priced", "paid", "amount", "expected"),
    [
        ("GBp", "GBP", 0.07, 7),
        ("GBP", "GBp", 50, 0.5),
        ("GBp", "GBX", 2, 2),
        ("ZAc", "ZAR", 0.5, 50),
        ("ILA", "ILS", 0.5, 50),
        ("USD", "USD", 0.5, 0.5),
        ("USD", "", 0.5, 0.5),
    ],
)
def test_a_dividend_is_put_in_the_unit_of_the_price(yahoo, feed, priced, paid, amount, expected):
    dividends = {"dividends": {TUE: amount, WED: 1}, "dividend_currencies": {TUE: paid}}
    yahoo.add_chart("FAR.L", BARS, currency=priced, **dividends)
    history = feed.bars("FAR.L", MON)
    assert (history.dividends, history.warnings) == ({TUE: expected, WED: 1}, {})


def test_a_dividend_in_another_currency_is_left_out_with_a_warning(yahoo, feed):
    dividends = {"dividends": {TUE: 0.5, WED: 1}, "dividend_currencies": {TUE: "USD"}}
    yahoo.add_chart("FAR.L", BARS, currency="GBp", zone="Europe/London", **dividends)
    history = feed.bars("FAR.L", MON)
    assert history.dividends == {WED: 1}
    assert history.warnings == {
        TUE: "Yahoo states a dividend of 0.5 USD, but prices in GBp, so it is not credited."
    }
    assert len(yahoo.received("/chart/")) == 1


@pytest.mark.parametrize("stated", [{}, {TUE: "USD"}])
@pytest.mark.parametrize(
    ("dividend", "gains", "paid"),
    [(7.857, 6.42, 7.857), (6.42, 6.42, 6.42), (6.42, 6.4204, 6.42), (0.5, 6, 6.5)],
)
def test_a_funds_capital_gains_count_once(yahoo, feed, stated, dividend, gains, paid):
    events = {"dividends": {TUE: dividend}, "capital_gains": {TUE: gains}}
    yahoo.add_chart("FUND", BARS, dividend_currencies=stated, **events)
    assert feed.bars("FUND", MON).dividends == {TUE: paid}


def test_a_bar_is_not_complete_until_delayed_quotes_have_caught_up(feed):
    assert timedelta(minutes=20) < feed.delay < timedelta(hours=1)


def test_a_story_keeps_its_summary(yahoo, feed):
    yahoo.add_news("BBB", NOW, "Q&amp;A", summary="Made-up de\xadtails")
    assert feed.news("BBB", LIVE, 1) == [Headline("Q&A", NOW, summary="Made-up details")]


def test_missing_values_stay_missing(yahoo, feed):
    yahoo.add_chart("AAA", BARS | {TUE: (11, 13, 10, 12, None), WED: (None,) * 4 + (700,)})
    bars = feed.bars("AAA", MON).bars
    np.testing.assert_equal(bars.close, [11, 12, np.nan])
    np.testing.assert_equal(bars.volume, [500, np.nan, 700])


def test_an_unknown_symbol_or_an_empty_span_has_no_coverage(yahoo, feed):
    with pytest.raises(NoCoverage):
        feed.bars("NONE", MON)
    with pytest.raises(NoCoverage):
        feed.bars("AAA", date(2025, 1, 1))
    error = {"code": "Bad Request", "description": "Data doesn't exist for startDate = 1"}
    yahoo.fail(Fault(400, {"chart": {"result": None, "error": error}}), on="/chart/")
    with pytest.raises(NoCoverage):
        feed.bars("AAA", MON)


def test_news_keeps_what_is_missing_as_none_and_leaves_out_the_future(yahoo, feed):
    earlier = NOW - timedelta(hours=1)
    yahoo.add_news("BBB", earlier, "Earlier", "Made-up Wire", "https://news.example/1")
    yahoo.add_news("BBB", NOW + timedelta(hours=1), "Later")
    yahoo.add_news("BBB", None, "Undated")
    assert feed.news("BBB", LIVE, 10) == [
        Headline("Earlier", earlier, "Made-up Wire", "https://news.example/1"),
        Headline("Undated", None),
    ]
    assert feed.news("QUIET", LIVE, 10) == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"counts": (1, 2, 3, 0, 5), "mean": 3.5, "target": 20.5}, (1, 2, 3, 0, 5, 3.5, 20.5)),
        ({"counts": (1, 2, 3, 0, 5)}, (1, 2, 3, 0, 5)),
        ({"mean": 2.0}, (*[None] * 5, 2.0)),
        ({"counts": (0, 0, 0, 0, 0), "target": 9}, (*[None] * 6, 9)),
    ],
)
def test_one_missing_part_of_the_ratings_hides_no_other(yahoo, feed, given, expected):
    yahoo.add_ratings("BBB", **given)
    assert feed.analyst("BBB", LIVE) == Ratings(date(2024, 6, 6), *expected)


def test_earnings_dates(yahoo, feed):
    yahoo.add_earnings("BBB")
    assert feed.earnings("AAA", LIVE) == [date(2024, 8, 1)]
    assert feed.earnings("BBB", LIVE) == []


@pytest.mark.parametrize("call", [CALLS["analyst"], CALLS["earnings"]])
def test_a_fund_has_no_coverage(feed, call):
    with pytest.raises(NoCoverage):
        call(feed, "FUND")


def test_screens(yahoo, feed):
    yahoo.most_active = ["BBB", "BRK-B", "not a symbol", "BBB"]
    yahoo.movers = {"UP": 4, "CRASH": -20, "SOAR": 9}
    assert feed.screen("most_active", LIVE) == ["BBB", "BRK-B"]
    assert feed.screen("movers", LIVE) == ["CRASH", "SOAR", "UP"]
    with pytest.raises(InputError, match="Did you mean 'most_active'"):
        feed.screen("most_actives", LIVE)


def test_a_past_date_has_no_coverage_and_sends_nothing(yahoo, feed):
    for method, *arguments in [
        (feed.news, "AAA", PAST, 10),
        (feed.analyst, "AAA", PAST),
        (feed.earnings, "AAA", PAST),
        (feed.screen, "movers", PAST),
    ]:
        with pytest.raises(NoCoverage):
            method(*arguments)
    assert yahoo.requests == []


@every_call
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Fault(500), "Yahoo failed (HTTP 500)"),
        (Fault(429, "Too Many Requests"), "Yahoo is limiting requests (HTTP 429)"),
        (Fault(404, "<html>"), "Yahoo refused the request (HTTP 404)"),
        (Fault(401, {"finance": {"error": {}}}), "Yahoo refused the request (HTTP 401)"),
        (Fault(200, "<html>Will be right back"), "Yahoo sent a reply that could not be read"),
        (Fault(200, {"errors": [{"message": "oops"}]}), "Yahoo answered with an error"),
        (Fault(200, {"data": {}, "errors": ["oops"]}), "Yahoo answered with an error"),
        (Fault(), "Yahoo could not be reached"),
    ],
)
@pytest.mark.usefixtures("feed")
def test_a_failure_is_named_and_not_remembered(yahoo, yahoo_feed, call, fault, message):
    feed = yahoo_feed(rate_limit_seconds=0.1)
    yahoo.fail(fault)
    with pytest.raises(ServiceError) as raised:
        call(feed)
    assert str(raised.value) == message
    yahoo.fault = None
    assert call(feed)


@every_call
def test_every_call_times_out(yahoo, yahoo_feed, call):
    yahoo.fail(Fault(hang=True))
    with pytest.raises(ServiceError, match=r"^Yahoo did not answer in time$"):
        call(yahoo_feed(timeout_seconds=0.05, retries=0))


def test_a_blip_is_retried(yahoo, feed):
    yahoo.fail(Fault(503), on="/chart/", times=2)
    assert len(feed.bars("AAA", MON).bars) == 3


def test_a_stale_crumb_is_renewed(yahoo, feed):
    feed.analyst("AAA", LIVE)
    yahoo.crumb = "a-new-crumb"
    assert feed.analyst("AAA", LIVE).target_price == 20.5


@pytest.fixture
def no_crumb_yet(monkeypatch):
    from yfinance.data import SingletonMeta

    monkeypatch.setattr(SingletonMeta, "_instances", {})


@pytest.mark.usefixtures("no_crumb_yet", "feed")
def test_a_slow_handshake_gets_the_whole_timeout_once(yahoo, yahoo_feed):
    yahoo.handshake_seconds = 0.6
    slow = yahoo_feed(timeout_seconds=1, retries=0)
    with ThreadPoolExecutor(8) as pool:
        targets = list(pool.map(lambda _: slow.analyst("AAA", LIVE).target_price, range(16)))
    assert targets == [20.5] * 16
    assert [r.path for r in yahoo.requests if "AAA" not in r.path] == ["/", "/v1/test/getcrumb"]


@pytest.mark.usefixtures("no_crumb_yet")
def test_a_handshake_that_hangs_costs_one_timeout(yahoo, yahoo_feed):
    yahoo.fail(Fault(hang=True))
    fetch_all(yahoo_feed(timeout_seconds=0.1), [f"S{n}" for n in range(100)])
    assert len(yahoo.requests) - len(yahoo.received("/chart/")) == 1


@pytest.mark.usefixtures("no_crumb_yet", "feed")
def test_a_handshake_that_is_slow_to_fail_is_given_up(yahoo, yahoo_feed):
    slow_failure = Fault(500, then=lambda: time.sleep(0.3))
    yahoo.fault = lambda request: None if "/chart/" in request.path else slow_failure
    assert fetch_all(yahoo_feed(timeout_seconds=0.5), ["AAA"] * 30) == [3] * 30
    assert len(yahoo.requests) - len(yahoo.received("/chart/")) <= 4


@pytest.mark.usefixtures("no_crumb_yet")
def test_bars_need_no_handshake(yahoo, feed, yahoo_feed):
    yahoo.fault = lambda request: None if "/chart/" in request.path else Fault(hang=True)
    assert len(yahoo_feed(timeout_seconds=1).bars("AAA", MON).bars) == 3
    assert "crumb" not in yahoo.received("/chart/")[0].query


def fetch_all(feed, symbols):
    def outcome(symbol):
        try:
            return len(feed.bars(symbol, MON).bars)
        except ServiceError as error:
            return str(error)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(outcome, symbols))


def test_a_bad_symbol_costs_only_itself(yahoo, feed):
    yahoo.fail(Fault(500), on="/chart/BAD")
    assert fetch_all(feed, ["BAD", *["AAA"] * 20]) == ["Yahoo failed (HTTP 500)", *[3] * 20]


def test_a_hundred_symbols_give_up_together(yahoo, yahoo_feed):
    yahoo.fail(Fault(hang=True))
    outcomes = fetch_all(yahoo_feed(timeout_seconds=0.1), [f"S{n}" for n in range(100)])
    assert set(outcomes) == {"Yahoo did not answer in time"}
    assert len(yahoo.received("/chart/")) <= 2 * 8 * 3


def test_a_patched_session_sees_every_request(yahoo, feed, monkeypatch):
    seen, request = [], Session.request

    def spy(session, method, url, **options):
        seen.append(url)
        return request(session, method, url, **options)

    monkeypatch.setattr(Session, "request", spy)
    feed.analyst("AAA", LIVE)
    assert len(seen) == len(yahoo.requests) > 0


def test_the_guard_sees_every_address_that_curl_is_given(yahoo, feed, monkeypatch):
    with pytest.raises(pytest.fail.Exception):
        curl_guard.require_loopback("https://made-up.invalid/")
    seen = []
    monkeypatch.setattr(curl_guard, "require_loopback", seen.append)
    feed.bars("AAA", MON)
    assert len(seen) == len(yahoo.requests) > 0
