"""One remote service, called with bounded patience."""

import logging
from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from trader_core import NoCoverage
from trader_plugins.http.breaker import CircuitBreaker
from trader_plugins.http.errors import Outage, Refusal
from trader_plugins.http.rate_limit import RateLimit
from trader_plugins.http.settings import ServiceSettings

T = TypeVar("T")
log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 30
_WHOLE_SERVICE = ""


class Service:
    """Retries calls that raise `Outage`, until a breaker opens.

    Each topic has a breaker besides the service's own: news can be down while prices are up.
    """

    def __init__(self, name: str, settings: ServiceSettings, *, down_after: int = 5) -> None:
        self.name = name
        self.settings = settings
        self.rate_limit = RateLimit(settings.requests_per_minute)
        self._down_after = down_after
        self._breakers: dict[str, CircuitBreaker] = {}

    def call(self, topic: str, fetch: Callable[[], T]) -> T:
        """Return the result of `fetch`, which asks and reads the reply, and is safe to repeat."""
        breakers = self._breaker(_WHOLE_SERVICE), self._breaker(topic)
        has_failed = False

        def attempt() -> T:
            nonlocal has_failed
            try:
                return self.call_once(topic, fetch)
            except Outage as outage:
                log.debug("%s: %s", topic, outage)
                if not has_failed:
                    has_failed = True
                    for breaker in breakers:
                        breaker.call_failed()
                raise

        retrying = Retrying(
            retry=retry_if_exception_type(Outage),
            stop=stop_after_attempt(1 + self.settings.retries),
            wait=wait_exponential(self.settings.retry_seconds, _LONGEST_BACKOFF_SECONDS),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except Outage as outage:
            for breaker in breakers:
                breaker.call_gave_up(str(outage))
            raise

    def call_once(self, topic: str, fetch: Callable[[], T]) -> T:
        breakers = self._breaker(_WHOLE_SERVICE), self._breaker(topic)
        for breaker in breakers:
            breaker.check()
        try:
            result = fetch()
        except (NoCoverage, Refusal):
            for breaker in breakers:
                breaker.answered()
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # The SDKs index into replies unchecked, so a wrong shape surfaces as any of these.
            raise Outage.unreadable(self.name) from error
        for breaker in breakers:
            breaker.answered()
        return result

    def _breaker(self, topic: str) -> CircuitBreaker:
        fresh = CircuitBreaker(self._down_after, self.settings.pause_seconds)
        return self._breakers.setdefault(topic, fresh)
