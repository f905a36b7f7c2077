"""Calls a remote service, with retries and a rate limit, and stops asking one that is down."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from trader_core import NoCoverage, RateLimit, RateLimited, ServiceError, Settings
from trader_plugins.http.errors import NoAnswer, Outage, Refusal
from trader_plugins.http.limits import Backoff, retried


def _base_url(url: str) -> str:
    """Return an HTTP address without its final slash, or raise `ValueError`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an address that starts with http:// or https://")
    return url.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class ServiceSettings(Settings):
    """The keys that the table of every remote feed or broker takes."""

    base_url: BaseUrl | None = Field(
        default=None, description="An address to use in place of the service's own."
    )
    timeout_seconds: float = Field(default=8, gt=0, description="The time limit for one request.")
    retries: int = Field(
        default=2,
        ge=0,
        le=10,
        description="How often a failed request is tried again, if it is safe to repeat.",
    )
    retry_seconds: float = Field(
        default=0.5,
        ge=0,
        description="The wait before the first retry. It doubles for each further one.",
    )
    requests_per_minute: int = Field(
        default=180, gt=0, description="The most requests to send in a minute."
    )
    rate_limit_seconds: float = Field(
        default=90,
        ge=0,
        le=86_400,
        description="The longest wait for the service's rate limit (HTTP 429) to end.",
    )
    pause_seconds: float = Field(
        default=60, ge=0, description="How long a service that is down is left alone."
    )


class CircuitOpen(ServiceError):
    """The service was not asked, because it is down."""


class CircuitBreaker:
    """Stops calls to a service that seems down, for `pause_seconds`. It is then called *open*.

    It opens when a call runs out of retries, and `threshold` calls have failed since the service
    last answered.

    A call counts once, on its first failure, so that the retries of a few bad symbols never add up
    to an outage. Nothing opens before retries run out, so that a blip does not either.
    """

    def __init__(self, threshold: int, pause_seconds: float) -> None:
        self._threshold = threshold
        self._pause_seconds = pause_seconds
        self._failing_calls = 0
        self._open_until = -math.inf
        self._cause = ""
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raise `CircuitOpen` while the service is being left alone."""
        with self._lock:
            if time.monotonic() < self._open_until:
                raise CircuitOpen(self._cause)

    def answered(self) -> None:
        """Close the breaker, since the service has answered."""
        with self._lock:
            self._failing_calls = 0
            self._open_until = -math.inf

    def call_failed(self) -> None:
        """Count a call whose first attempt has failed."""
        with self._lock:
            self._failing_calls += 1

    def call_gave_up(self, cause: str) -> None:
        """Note that a call has run out of retries, and open if enough calls have failed."""
        with self._lock:
            if self._failing_calls >= self._threshold:
                self._open_until = time.monotonic() + self._pause_seconds
                self._cause = cause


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
        """The timeout for a request that this thread sends now.

        It is `timeout_seconds`, or less on a retry after a timeout if the service has never
        answered.
        """
        seconds = self.settings.timeout_seconds
        if _in_a_hurry.get():
            return min(seconds, max(seconds / 4, _SHORTEST_RETRY_SECONDS))
        return seconds

    def call(self, topic: str, fetch: Callable[[], T]) -> T:
        """Return the result of `fetch`, retrying it after an `Outage`. It must be safe to repeat.

        `fetch` both asks and reads the reply. `topic` names the kind of request, such as "news":
        one kind that keeps failing is paused without the others.
        """
        breakers = self._breaker(_WHOLE_SERVICE), self._breaker(topic)
        backoff = Backoff(self.settings.retries, self.settings.retry_seconds)
        has_failed = False

        def pause(outage: Outage) -> float | None:
            """Count the call as failing, and return the seconds until its retry, or None."""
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
            return self.rate_limit.call(partial(self._attempt, topic, fetch), topic)

        try:
            return copy_context().run(retried, attempt, pause)
        except Outage as outage:
            for breaker in breakers:
                breaker.call_gave_up(str(outage))
            raise

    def call_once(self, topic: str, fetch: Callable[[], T]) -> T:
        """Return the result of `fetch`, which must not be repeated. A 429 delays later calls."""
        return self.rate_limit.call(partial(self._attempt, topic, fetch), topic, repeat=False)

    def _attempt(self, topic: str, fetch: Callable[[], T]) -> T:
        """Call `fetch` once, or raise `CircuitOpen` if the service or topic is taken to be down.

        An unreadable reply is raised as an `Outage`.
        """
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
        """Note that the service has answered, and close these breakers."""
        self._has_answered = True
        for breaker in breakers:
            breaker.answered()

    def _breaker(self, topic: str) -> CircuitBreaker:
        """Return the topic's breaker, which is made on first use."""
        fresh = CircuitBreaker(self._down_after, self.settings.pause_seconds)
        return self._breakers.setdefault(topic, fresh)
