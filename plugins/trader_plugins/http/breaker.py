"""Stop asking a service that is down."""

import math
import threading
import time

from trader_core import ServiceError


class CircuitOpen(ServiceError):
    """The service was not asked, because it is down."""


class CircuitBreaker:
    """Opens when a call runs out of retries and `threshold` calls have failed with no answer since.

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
        with self._lock:
            if time.monotonic() < self._open_until:
                raise CircuitOpen(self._cause)

    def answered(self) -> None:
        with self._lock:
            self._failing_calls = 0
            self._open_until = -math.inf

    def call_failed(self) -> None:
        with self._lock:
            self._failing_calls += 1

    def call_gave_up(self, cause: str) -> None:
        with self._lock:
            if self._failing_calls >= self._threshold:
                self._open_until = time.monotonic() + self._pause_seconds
                self._cause = cause
