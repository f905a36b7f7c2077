"""One remote service, called with bounded patience."""

import logging
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TypeVar

from trader_core import NoCoverage, RateLimit, RateLimited
from trader_plugins.http.breaker import CircuitBreaker, CircuitOpen
from trader_plugins.http.errors import NoAnswer, Outage, Refusal
from trader_plugins.http.retries import Backoff, retried
from trader_plugins.http.settings import ServiceSettings

T = TypeVar("T")
log = logging.getLogger(__name__)

_WHOLE_SERVICE = ""
_SHORTEST_RETRY_SECONDS = 1
_in_a_hurry = ContextVar("in_a_hurry", default=False)


class Service:
    """Retries calls that raise `Outage`, until a breaker opens. A 429 is waited for instead.

    Each topic has a breaker besides the service's own: news can be down while prices are up.
    A service that times out before it has ever answered is likely down, so those retries come at
    once and get a quarter of the timeout.
    """

    def __init__(self, name: str, settings: ServiceSettings, *, down_after: int = 5) -> None:
        self.name = name
        self.settings = settings
        self.rate_limit = RateLimit(
            settings.requests_per_minute,
            settings.rate_limit_seconds,
            settings.retry_seconds,
            outages=(Outage, CircuitOpen),
        )
        self._down_after = down_after
        self._breakers: dict[str, CircuitBreaker] = {}
        self._has_answered = False

    @property
    def request_seconds(self) -> float:
        """The time for one whole request of the attempt that this thread is making."""
        seconds = self.settings.timeout_seconds
        if _in_a_hurry.get():
            return min(seconds, max(seconds / 4, _SHORTEST_RETRY_SECONDS))
        return seconds

    def call(self, topic: str, fetch: Callable[[], T]) -> T:
        """Return the result of `fetch`, which asks and reads the reply, and is safe to repeat."""
        breakers = self._breaker(_WHOLE_SERVICE), self._breaker(topic)
        backoff = Backoff(self.settings.retries, self.settings.retry_seconds)
        has_failed = False

        def pause(outage: Outage) -> float | None:
            nonlocal has_failed
            log.debug("%s: %s", topic, outage)
            if not has_failed:
                has_failed = True
                for breaker in breakers:
                    breaker.call_failed()
            if isinstance(outage, RateLimited):  # It has been waited for as long as is allowed.
                return None
            _in_a_hurry.set(isinstance(outage, NoAnswer) and not self._has_answered)
            seconds = backoff.take()
            return 0 if seconds and _in_a_hurry.get() else seconds

        def attempt() -> T:
            return self.rate_limit.call(partial(self._ask, topic, fetch), topic)

        try:
            return copy_context().run(retried, attempt, pause)
        except Outage as outage:
            for breaker in breakers:
                breaker.call_gave_up(str(outage))
            raise

    def call_once(self, topic: str, fetch: Callable[[], T]) -> T:
        """Return the result of `fetch`, which must not be repeated. A 429 delays later calls."""
        return self.rate_limit.call(partial(self._ask, topic, fetch), topic, repeat=False)

    def _ask(self, topic: str, fetch: Callable[[], T]) -> T:
        breakers = self._breaker(_WHOLE_SERVICE), self._breaker(topic)
        for breaker in breakers:
            breaker.check()
        try:
            result = fetch()
        except (NoCoverage, Refusal):
            self._answered(breakers)
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # The SDKs index into replies unchecked, so a wrong shape surfaces as any of these.
            raise Outage.unreadable(self.name) from error
        self._answered(breakers)
        return result

    def _answered(self, breakers: Iterable[CircuitBreaker]) -> None:
        self._has_answered = True
        for breaker in breakers:
            breaker.answered()

    def _breaker(self, topic: str) -> CircuitBreaker:
        fresh = CircuitBreaker(self._down_after, self.settings.pause_seconds)
        return self._breakers.setdefault(topic, fresh)
