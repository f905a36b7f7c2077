"""Bounds one request: how long it may take, how large its response is, and its retries."""

import random
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from trader_core import ServiceError, within
from trader_plugins.http.errors import Outage

T = TypeVar("T")

Pause = Callable[[Outage], float | None]
"""Takes each failure in turn, and returns the seconds until the next attempt, or None to stop."""

_LONGEST_BACKOFF_SECONDS = 30
_chance = random.Random()
MAX_RESPONSE_BYTES = 8 * 2**20


class Body(bytearray):
    """A response, counted after decompression so that a small download cannot fill the memory."""

    def add(self, chunk: bytes) -> int:
        """Append a chunk and return its length. Raise `ServiceError` past the limit on size."""
        if len(self) + len(chunk) > MAX_RESPONSE_BYTES:
            raise ServiceError(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB")
        self.extend(chunk)
        return len(chunk)


class Deadline:
    """The end of a whole request. A socket's timeout starts again with each byte that arrives."""

    def __init__(self, service: str, seconds: float) -> None:
        self._service = service
        self.end = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        """Return the seconds until the deadline, and at least 0.001 even once it has passed."""
        return max(self.end - time.monotonic(), 0.001)

    def check(self) -> None:
        """Raise `NoAnswer` if the deadline has passed."""
        if time.monotonic() >= self.end:
            raise Outage.timeout(self._service)

    def run(self, request: Callable[[], T]) -> T:
        """Return the result of `request`, or stop waiting for it and raise `NoAnswer`."""
        try:
            return within(self.seconds_left, request)
        except TimeoutError:
            raise Outage.timeout(self._service) from None

    def read(self, chunks: Iterable[bytes]) -> bytes:
        """Collect a response. This also ends a request that `run` has stopped waiting for."""
        body = Body()
        for chunk in chunks:
            self.check()
            body.add(chunk)
        return bytes(body)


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
    """Return the result of `attempt`, calling it again each time that it raises `Outage`.

    `pause` is given the outage, and returns the seconds to wait. The outage is raised if that is
    None, or if the wait would reach the deadline.
    """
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
