"""Waiting for a rate limit is no failure, and counts against no deadline. All data is made up."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from requests import HTTPError

from support.floor import at, faults, run_at
from support.http import Fault, refusing
from trader_core import (
    AsOf,
    NoCoverage,
    OrderRequest,
    RateLimit,
    RateLimited,
    ServiceError,
    outside_deadlines,
    within,
)
from trader_core.testing import flat_bars
from trader_plugins.http import Outage, Refusal, Service, ServiceSettings

DAY = date(2024, 6, 3)
LIVE = AsOf(DAY, at(DAY, 18), live=True)
BARS = {DAY: (10, 12, 9, 11)}
NOON = "Mon, 03 Jun 2024 12:00:00 GMT"  # 1717416000


@pytest.fixture
def sleeps(monkeypatch):
    """A clock that only sleeping moves."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    return slept


def refused_until(moment, retry_after=None):
    def fetch():
        if time.monotonic() < moment:
            raise RateLimited("limited", retry_after)
        return "answer"

    return fetch


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "Mon, 03 Jun 2024 12:00:20 GMT", "date": NOON}, 20),
        ({"X-RateLimit-Reset": "1717416005", "Date": NOON}, 5),
        ({"X-Ratelimit-Reset": "12.5"}, 12.5),
        ({"Retry-After": "soon", "X-RateLimit-Reset": "3"}, 3),
        ({"X-RateLimit-Reset": "1717415000", "Date": NOON}, None),
        ({"Retry-After": "nan", "X-RateLimit-Reset": "inf"}, None),
        ({}, None),
    ],
)
def test_the_wait_is_read_from_the_headers_by_the_services_clock(headers, seconds):
    assert RateLimited.from_headers("limited", headers).retry_after == seconds


VALUES = st.text("0123456789 -+.:,eGMTJun") | st.floats().map(str) | st.just(NOON)


@given(st.dictionaries(st.sampled_from(["Date", "Retry-After", "X-RateLimit-Reset"]), VALUES))
def test_any_header_gives_a_wait_or_none(headers):
    seconds = RateLimited.from_headers("limited", headers).retry_after
    assert seconds is None or 0 < seconds < float("inf")


def test_it_waits_as_long_as_it_is_told_or_else_ever_longer(sleeps):
    assert RateLimit(60).call(refused_until(40, retry_after=40)) == "answer"
    assert sleeps == [40]
    sleeps.clear()
    assert RateLimit(60).call(refused_until(30)) == "answer"
    assert sleeps == [0.5, 0.5, 1, 2, 4, 8, 10, 10]


@pytest.mark.parametrize(("retry_after", "waited"), [(None, 90), (20, 80), (3600, 0)])
def test_a_429_that_never_ends_is_waited_for_once(sleeps, retry_after, waited):
    limit = RateLimit(60)
    for number in range(100):
        with pytest.raises(RateLimited):
            limit.call(refused_until(1e9, retry_after), topic=str(number % 3))
    assert sum(sleeps) == waited
    assert limit.call(lambda: "answer", topic="0") == "answer"
    assert limit.call(refused_until(waited + 5), topic="0") == "answer"


def test_answers_on_one_topic_buy_another_no_more_time(sleeps):
    limit = RateLimit(60)
    for _ in range(100):
        assert limit.call(lambda: "answer", "bars") == "answer"
        with pytest.raises(RateLimited):
            limit.call(refused_until(1e9), "news")
    assert sum(sleeps) == 90


def failing_after(moment, error):
    def fetch():
        refused_until(moment)()
        raise error

    return fetch


@pytest.mark.parametrize(
    "error",
    [NoCoverage("nothing"), Refusal("Acme", 404), Refusal("Acme", 422), HTTPError("404")],
    ids=str,
)
def test_a_no_is_an_answer(sleeps, error):
    for call in (RateLimit(60).call, partial(Service("Acme", ServiceSettings()).call, "orders")):
        for _ in range(3):
            with pytest.raises(type(error)):
                call(failing_after(time.monotonic() + 60, error))


def test_neither_an_outage_nor_an_open_breaker_is_an_answer(sleeps):
    service = Service("Acme", ServiceSettings(retries=0))
    for _ in range(20):
        for fetch in (refused_until(1e9), failing_after(0, Outage.timeout("Acme"))):
            with pytest.raises(ServiceError):
                service.call("bars", fetch)
    time.sleep(100)
    with pytest.raises(RateLimited):
        service.call("bars", refused_until(1e9))
    assert sum(sleeps) == 90 + 100


def test_a_wait_stops_every_deadline_above_it_and_a_hang_after_it_is_still_caught():
    over = threading.Event()

    def wait_and(then):
        with outside_deadlines():
            time.sleep(1.2)
        return then()

    assert within(1, lambda: within(1, lambda: wait_and(lambda: 42))) == 42
    try:
        with pytest.raises(TimeoutError):
            within(0.1, lambda: wait_and(over.wait))
    finally:
        over.set()


def test_work_that_was_given_up_on_stops_no_deadline():
    over, given_up = threading.Event(), threading.Event()

    def left_behind():
        given_up.wait()
        with outside_deadlines():
            over.wait(20)
        over.set()

    def hang():
        with suppress(TimeoutError):
            within(0.05, left_behind)
        given_up.set()
        over.wait()

    try:
        with pytest.raises(TimeoutError):
            within(0.5, hang)
        assert not over.is_set()
    finally:
        over.set()


PLUGIN = """
from datetime import date
from trader_core import Decision, Feed, RateLimit, RateLimited, Strategy, hookimpl

class Slow(Feed):
    name, version, remote = "slow", "1", True
    limit, refused = RateLimit(per_minute=60), set()

    def earnings(self, symbol, as_of):
        def fetch():
            self.limit.wait()
            if symbol not in self.refused:
                self.refused.add(symbol)
                raise RateLimited.from_headers("Slow is limiting requests", {"Retry-After": "2"})
            return [date(2030, 1, 1)]

        return self.limit.call(fetch)

class Asking(Strategy):
    name, version = "asking", "1"

    def decide(self, moment):
        return Decision("buy", str(moment.feeds.earnings()[0]) if ASKS else "No need to ask.")

trader_feeds = hookimpl(lambda: [Slow])
trader_strategies = hookimpl(lambda: [Asking])
"""


@pytest.mark.parametrize("in_the_main_thread", [True, False])
@pytest.mark.parametrize("asker", ["strategy", "guard"])
def test_a_plugins_feed_waits_outside_the_deadline_of_a_strategy_or_guard(
    project, asker, in_the_main_thread
):
    project.prices(A=(bars := flat_bars(3)))
    project.write("slow.py", PLUGIN.replace("ASKS", str(asker == "strategy")))
    project.configure(
        'plugins = ["slow.py"]\n[data]\nbars = "files"\nearnings = "slow"',
        '[feeds.files]\nbars = "prices"',
        '[books.a]\nstrategy = "asking"\ntimeout_seconds = 1\n[books.a.guards.earnings_blackout]',
    )
    arguments = project.folder, at(bars.day(-1), 18)
    with ThreadPoolExecutor(1) as pool:
        cycle = (
            run_at(*arguments) if in_the_main_thread else pool.submit(run_at, *arguments).result()
        )
    assert faults(cycle) == []
    [decision] = project.json("decisions")
    assert (decision["action"], Decimal(decision["quantity"]) > 0) == ("buy", True)


def test_alpaca_is_left_alone_until_its_reset(alpaca, alpaca_feed):
    alpaca.market.bars["AAA"] = BARS
    alpaca.fault = refusing(1, says_until=True)
    assert len(alpaca_feed(retries=0).bars("AAA", DAY).bars) == 1
    assert len(alpaca.received("/bars")) == 2


def test_an_order_is_not_repeated_but_the_next_request_waits(alpaca, broker):
    order = OrderRequest("buy-1", "AAA", "buy", Decimal(1))
    alpaca.trade_session(DAY, {"AAA": BARS[DAY]})
    alpaca.fault = refusing(1, on="POST", says_until=True)
    with pytest.raises(ServiceError, match="limiting requests"):
        broker.submit(order)
    assert broker.find("buy-1") is None
    assert broker.submit(order).quantity == 1
    assert len(alpaca.received("POST")) == 2


@pytest.mark.parametrize("on", ["", "getcrumb"])
def test_yahoo_is_waited_for_also_if_it_refuses_the_crumb(yahoo, yahoo_feed, monkeypatch, on):
    from yfinance.data import SingletonMeta

    monkeypatch.setattr(SingletonMeta, "_instances", {})
    yahoo.add_ratings("AAA", target=20)
    yahoo.fault = refusing(1, on=on)
    feed = yahoo_feed(retry_seconds=0.02)
    with ThreadPoolExecutor(8) as pool:
        targets = list(pool.map(lambda _: feed.analyst("AAA", LIVE).target_price, range(24)))
    assert targets == [20] * 24


def test_a_hundred_symbols_give_up_together_on_a_429_that_never_ends(alpaca, alpaca_feed):
    alpaca.fail(Fault(429))
    feed = alpaca_feed(rate_limit_seconds=0.4)
    with ThreadPoolExecutor(8) as pool:
        fetches = [pool.submit(feed.bars, f"S{number}", DAY) for number in range(100)]
    causes = {str(fetch.exception()) for fetch in fetches}
    assert causes == {"Alpaca is limiting requests (HTTP 429)"}
    assert len(alpaca.requests) < 100
