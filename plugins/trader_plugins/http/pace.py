"""Find the rate that a service accepts, where its limit is not known beforehand."""

import math
import random
import threading
import time

from trader_plugins.http.limits import Deadline

_FIRST_GAP_SECONDS, _LONGEST_GAP_SECONDS, _NO_GAP_SECONDS = 0.25, 2.0, 0.02
_SPEED_UP = 0.9
_chance = random.Random()


def jittered(seconds: float) -> float:
    """Lengthen a pause by up to a quarter, so that clients do not come back in step."""
    return seconds * _chance.uniform(1, 1.25)


class Pace:
    """The gap between requests: none at first, wider when the service is busy, then narrower."""

    def __init__(self) -> None:
        self._gap = 0.0
        self._next_turn = self._widened = -math.inf
        self._waiting: list[float] = []
        self._changed = threading.Condition()

    def take_turn(self, deadline: Deadline) -> bool:
        """Wait for a turn, and tell whether it came in time. The oldest call goes first."""
        with self._changed:
            self._waiting.append(deadline.end)
            try:
                while max(now := time.monotonic(), self._next_turn) < deadline.end:
                    is_first = deadline.end == min(self._waiting)
                    if is_first and now >= self._next_turn:
                        self._next_turn = now + jittered(self._gap)
                        return True
                    self._changed.wait((self._next_turn if is_first else deadline.end) - now)
                return False
            finally:
                self._waiting.remove(deadline.end)
                self._changed.notify_all()

    def slow_down(self, sent: float, at_least: float) -> None:
        """Hold all requests back. Those that were `sent` at an earlier pace widen no gap."""
        with self._changed:
            now = time.monotonic()
            if sent >= self._widened:
                self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
                self._widened = now
            self._next_turn = max(self._next_turn, now + jittered(max(self._gap, at_least)))

    def speed_up(self) -> None:
        with self._changed:
            self._gap = self._gap * _SPEED_UP if self._gap > _NO_GAP_SECONDS else 0
