"""A service that bills each request, such as a model."""

import time
from collections.abc import Callable
from typing import TypeVar

from trader_core import ServiceError
from trader_plugins.http.errors import Busy, NoAnswer, Outage
from trader_plugins.http.limits import Deadline
from trader_plugins.http.pace import Pace, jittered
from trader_plugins.http.retries import Backoff, retried

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.5


class MeteredService:
    """Gives a call and its retries one deadline. A timeout may be billed, so it is final.

    A service that is `Busy` slows all calls down, and is asked until the deadline.
    """

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._pace = Pace()

    def call(self, deadline: Deadline, fetch: Callable[[], T]) -> T:
        backoff = Backoff(self._retries, _FIRST_PAUSE_SECONDS)
        cause = "the server is limiting requests"

        def attempt() -> T:
            nonlocal cause
            if not self._pace.take_turn(deadline):
                raise ServiceError(cause)
            sent = time.monotonic()
            try:
                result = fetch()
            except Outage as outage:
                cause = str(outage)
                if isinstance(outage, Busy) and (outage.retry_after or 0) < deadline.seconds_left:
                    self._pace.slow_down(sent, outage.retry_after or 0)
                raise
            self._pace.speed_up()
            return result

        def pause(outage: Outage) -> float | None:
            if isinstance(outage, NoAnswer):
                return None
            seconds = 0 if isinstance(outage, Busy) and self._retries else backoff.take()
            if seconds is None:
                return None
            return jittered(seconds) if outage.retry_after is None else outage.retry_after

        return retried(attempt, pause, deadline)
