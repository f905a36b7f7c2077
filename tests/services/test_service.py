"""Retries, the breakers and the rate limit, on a clock that only sleeping moves."""

import time

import pytest
from pydantic import ValidationError

from trader_core import NoCoverage, RateLimit, ServiceError
from trader_plugins.http import Outage, Refusal, Service, ServiceSettings
from trader_plugins.http.service import CircuitBreaker


@pytest.fixture(autouse=True)
def sleeps(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    return slept


class Fetch:
    """Gives each outcome in turn, and the last from then on."""

    def __init__(self, *outcomes):
        self.outcomes, self.calls = outcomes, 0

    def __call__(self):
        outcome = self.outcomes[min(self.calls, len(self.outcomes) - 1)]
        self.calls += 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def fail(service, topic, times):
    fetch = Fetch(Outage("down"))
    for _ in range(times):
        with pytest.raises(ServiceError, match=r"^down$"):
            service.call(topic, fetch)
    return fetch.calls


@pytest.fixture
def service():
    return Service("Test", ServiceSettings())


def test_the_wait_doubles_between_retries(service, sleeps):
    assert service.call("bars", Fetch(Outage("down"), Outage("down"), 42)) == 42
    assert sleeps == [0.5, 1]


def test_a_service_that_has_never_answered_is_retried_in_a_hurry(service, sleeps):
    def hang():
        time.sleep(service.request_seconds)
        raise Outage.timeout("Test")

    for waits in ([8, 2, 2], [8, 0.5, 8, 1, 8]):
        sleeps.clear()
        with pytest.raises(Outage):
            service.call("bars", hang)
        assert list(filter(None, sleeps)) == waits
        assert service.call("bars", lambda: service.request_seconds) == 8


@pytest.mark.parametrize("answer", [NoCoverage("none"), Refusal("Test", 403)])
def test_an_answer_is_neither_retried_nor_an_outage(service, answer):
    fetch = Fetch(answer)
    for _ in range(20):
        with pytest.raises(type(answer)):
            service.call("bars", fetch)
    assert fetch.calls == 20


def test_a_service_that_is_down_is_left_alone_and_then_tried_again(service):
    assert fail(service, "bars", 100) == 5 * 3
    assert fail(service, "news", 100) == 0
    time.sleep(60)
    assert fail(service, "bars", 100) == 3
    time.sleep(60)
    assert service.call("bars", Fetch(42)) == 42
    assert fail(service, "bars", 2) == 2 * 3


def test_one_topic_can_be_down_while_another_answers(service):
    news_requests = 0
    for _ in range(100):
        news_requests += fail(service, "news", 1)
        assert service.call("bars", Fetch(42)) == 42
    assert news_requests == 5 * 3


def test_bad_symbols_that_outlast_the_good_ones_do_not_open_the_breaker():
    breaker = CircuitBreaker(threshold=5, pause_seconds=60)
    for _ in range(8):
        breaker.call_failed()
    breaker.answered()
    for _ in range(8):
        breaker.call_gave_up("down")
    breaker.check()


def test_no_minute_holds_more_than_the_limit():
    limit, sent = RateLimit(per_minute=3), []
    for _ in range(7):
        limit.wait()
        sent.append(time.monotonic())
        time.sleep(1)
    assert sent == [0, 1, 2, 60, 61, 62, 120]


@pytest.mark.parametrize(
    "bad", [{"base_url": "localhost:80"}, {"timeout_seconds": 0}, {"requests_per_minute": 0}]
)
def test_settings_that_cannot_work_are_refused(bad):
    with pytest.raises(ValidationError):
        ServiceSettings(**bad)
