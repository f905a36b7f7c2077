"""The alpaca feed through the real alpaca-py. All data here is made up."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from support.alpaca_server import KEYS, Fault
from trader_core import AsOf, Headline, InputError, NoCoverage, ServiceError

MON, TUE, WED = date(2024, 6, 3), date(2024, 6, 4), date(2024, 6, 5)
CLOSE = datetime(2024, 6, 5, 20, tzinfo=UTC)
LIVE, PAST = AsOf(WED, CLOSE, live=True), AsOf(WED, CLOSE, live=False)
BARS = {MON: (40, 48, 36, 44, 500), TUE: (11, 13, 10, 12, 600), WED: (12, 14, 11, 13, 700)}
HOUR = timedelta(hours=1)


@pytest.fixture
def feed(alpaca, alpaca_feed):
    alpaca.market.bars["BRK-B"] = dict(BARS)
    return alpaca_feed()


def test_bars_are_as_traded_with_the_events_of_their_span(alpaca, feed):
    market = alpaca.market
    market.page_size = 2
    market.add_split("BRK-B", TUE, 4)
    market.add_split("BRK-B", date(2024, 6, 6), 2)
    market.add_dividend("BRK-B", date(2024, 5, 31), 9)
    market.add_dividend("BRK-B", WED, 0.25)
    market.add_dividend("BRK-B", WED, 1)
    history = feed.bars("BRK-B", MON)
    assert history.bars.dates.tolist() == [MON, TUE, WED]
    assert np.column_stack(history.bars.columns()).tolist() == [list(bar) for bar in BARS.values()]
    assert (history.basis, history.lists_splits, history.currency) == ("as_traded", True, "USD")
    assert (history.splits, history.dividends) == ({TUE: 4}, {WED: 1.25})
    query = alpaca.received("/bars")[0].query
    assert (query["symbols"], query["adjustment"], query["feed"]) == ("BRK.B", "raw", "sip")


def test_bars_without_their_events_are_a_failure(alpaca, feed):
    alpaca.fail(Fault(500), on="corporate-actions")
    with pytest.raises(ServiceError):
        feed.bars("BRK-B", MON)


@pytest.mark.parametrize("symbol", ["NONE", "MC.PA", "^GSPC", "AB-1"])
def test_what_alpaca_does_not_list_has_no_coverage(feed, symbol):
    with pytest.raises(NoCoverage):
        feed.bars(symbol, MON)


def test_news_is_the_latest_known_at_the_time_however_old(alpaca, feed):
    old = CLOSE - timedelta(days=400)
    for published, title in [(old - HOUR, "Oldest"), (old, "Q&amp;A"), (CLOSE + HOUR, "Later")]:
        alpaca.market.add_news("BRK-B", published, title)
    assert feed.news("BRK-B", PAST, 1) == [
        Headline("Q&A", old, "benzinga", "https://news.example/1")
    ]
    assert feed.news("BRK-B", PAST, 0) == []
    assert feed.news("QUIET", PAST, 5) == []


def test_news_stops_paging_at_the_limit(alpaca, feed):
    for age in range(200):
        alpaca.market.add_news("AAA", CLOSE - age * HOUR, str(age))
    assert [one.title for one in feed.news("AAA", PAST, 60)] == [str(age) for age in range(60)]
    assert len(alpaca.requests) == 2


def test_present_news_is_ordered_by_publication_not_by_update(alpaca, feed):
    now = datetime.now(UTC)
    alpaca.market.add_news("AAA", now - 9 * HOUR, "Edited", updated=now - HOUR)
    alpaca.market.add_news("AAA", now - 2 * HOUR, "Newer")
    headlines = feed.news("AAA", AsOf(now.date(), now, live=True), 5)
    assert [one.title for one in headlines] == ["Newer", "Edited"]
    assert "end" not in alpaca.requests[0].query


@pytest.mark.parametrize("selected_by", ["created_at", "updated_at"])
def test_a_story_is_known_from_its_last_edit(alpaca, feed, selected_by):
    alpaca.market.news_selected_by = selected_by
    alpaca.market.add_news("AAA", CLOSE - 9 * HOUR, "Edited in time", updated=CLOSE)
    for age in range(1, 4):
        alpaca.market.add_news("AAA", CLOSE - age * HOUR, "With hindsight", updated=CLOSE + HOUR)
    [known] = feed.news("AAA", PAST, 2)
    assert (known.title, known.published) == ("Edited in time", CLOSE - 9 * HOUR)
    assert len(feed.news("AAA", AsOf(WED, CLOSE + HOUR, live=False), 5)) == 4


def test_news_before_the_archive_has_no_coverage(feed):
    with pytest.raises(NoCoverage):
        feed.news("AAA", AsOf(date(2014, 6, 5), CLOSE.replace(year=2014), live=False), 5)


def test_screens(alpaca, feed):
    alpaca.market.most_active = ["BBB", "BRK-B"]
    alpaca.market.movers = {"UP": 4, "CRASH": -20, "SOAR": 9}
    assert feed.screen("most_active", LIVE) == ["BBB", "BRK-B"]
    assert feed.screen("movers", LIVE) == ["CRASH", "SOAR", "UP"]
    with pytest.raises(NoCoverage):
        feed.screen("movers", PAST)
    assert len(alpaca.requests) == 2


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        (Fault(504), "Alpaca failed (HTTP 504)", 3),
        (
            Fault(429, headers=(("Retry-After", "3600"),)),
            "Alpaca is limiting requests (HTTP 429)",
            1,
        ),
        (Fault(), "Alpaca could not be reached", 3),
        (Fault(200, "<html>"), "Alpaca sent a reply that could not be read", 3),
        (Fault(200, {}), "Alpaca sent a reply that could not be read", 3),
        (Fault(403, "<html>"), "Alpaca refused the request (HTTP 403)", 1),
        (Fault(403, {"message": "no"}), "Alpaca refused the request (HTTP 403): no", 1),
    ],
)
def test_a_failure_is_named(alpaca, feed, fault, message, requests):
    alpaca.fail(fault)
    with pytest.raises(ServiceError) as raised:
        feed.bars("BRK-B", MON)
    assert (str(raised.value), len(alpaca.requests)) == (message, requests)


def test_a_hundred_symbols_give_up_together(alpaca, alpaca_feed):
    alpaca.fail(Fault(hang=True))
    feed = alpaca_feed(timeout_seconds=0.1)
    with ThreadPoolExecutor(8) as pool:
        fetches = [pool.submit(feed.bars, f"S{n}", MON) for n in range(100)]
    assert {str(fetch.exception()) for fetch in fetches} == {"Alpaca did not answer in time"}
    assert len(alpaca.requests) <= 2 * 8 * 3


def test_a_missing_or_wrong_key_is_named(alpaca_feed, monkeypatch):
    monkeypatch.setenv("APCA_API_SECRET_KEY", "a-wrong-secret")
    with pytest.raises(ServiceError, match="check APCA_API_KEY_ID and APCA_API_SECRET_KEY"):
        alpaca_feed().bars("AAA", MON)
    monkeypatch.delenv("APCA_API_SECRET_KEY")
    with pytest.raises(InputError, match="APCA_API_SECRET_KEY is not set"):
        alpaca_feed()


def test_a_key_that_the_server_echoes_is_not_repeated(alpaca, feed, caplog):
    caplog.set_level("DEBUG")
    alpaca.fail(Fault(403, {"message": " ".join(KEYS.values())}))
    with pytest.raises(ServiceError, match=r": \[redacted\] \[redacted\]$"):
        feed.bars("AAA", MON)
    assert not any(key in caplog.text for key in KEYS.values())
