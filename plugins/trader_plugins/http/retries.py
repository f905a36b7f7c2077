"""The one retry loop, for feeds, brokers and models."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from trader_plugins.http.errors import Outage
from trader_plugins.http.limits import Deadline

T = TypeVar("T")

Pause = Callable[[Outage], float | None]
"""Takes each failure in turn, and returns the seconds until the next attempt, or None to stop."""

_LONGEST_BACKOFF_SECONDS = 30
_chance = random.Random()


def jittered(seconds: float) -> float:
    """Lengthen a pause by up to a quarter, so that clients do not come back in step."""
    return seconds * _chance.uniform(1, 1.25)


class Backoff:
    """A number of retries, with a pause that doubles."""

    def __init__(self, retries: int, first_seconds: float) -> None:
        self._pauses = (
            min(first_seconds * 2.0**number, _LONGEST_BACKOFF_SECONDS) for number in range(retries)
        )

    def take(self) -> float | None:
        """Use up a retry and return the pause before it; None if none is left."""
        return next(self._pauses, None)


def retried(attempt: Callable[[], T], pause: Pause, deadline: Deadline | None = None) -> T:
    """Repeat `attempt` while it raises `Outage`, `pause` allows it, and there is time."""
    seconds: float | None = None

    def wait(state: RetryCallState) -> float:
        nonlocal seconds
        outage = state.outcome.exception() if state.outcome else None
        assert isinstance(outage, Outage)
        seconds = pause(outage)
        return seconds or 0

    def stop(state: RetryCallState) -> bool:
        return seconds is None or bool(deadline and time.monotonic() + seconds >= deadline.end)

    retrying = Retrying(retry=retry_if_exception_type(Outage), wait=wait, stop=stop, reraise=True)
    return retrying(attempt)
