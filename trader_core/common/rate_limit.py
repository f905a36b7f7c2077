"""Waits for a service's rate limit, outside every deadline."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from trader_core.api.errors import RateLimited
from trader_core.common.deadlines import outside_deadlines

T = TypeVar("T")
log = logging.getLogger(__name__)

_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10
_ALL_TOPICS = None


class RateLimit:
    """Keeps all threads to a number of requests a minute, and holds them back after a 429.

    `most_seconds` bounds the wait for a 429 to end: that of one call, and that of a topic or of
    the whole service since it last answered. So one that never ends is waited for only once.
    Any other error is an answer, as a 404 is, unless it is one of `outages`.
    """

    def __init__(
        self,
        per_minute: int,
        most_seconds: float = 90,
        first_pause_seconds: float = 0.5,
        *,
        outages: tuple[type[Exception], ...] = (TimeoutError, ConnectionError),
    ) -> None:
        if per_minute < 1:
            raise ValueError(f"per_minute must be at least 1, not {per_minute}")
        self._turns: deque[float] = deque(maxlen=per_minute)
        self._most_seconds = most_seconds
        self._first_pause = max(first_pause_seconds, _SHORTEST_PAUSE_SECONDS)
        self._outages = outages
        self._paused_until = 0.0
        self._paused_in_all = 0.0
        """The length of all pauses so far, to the end of the present one."""
        self._refused_at: dict[str | None, float] = {}
        """For each topic that is being refused, the seconds paused before its first refusal."""
        self._lock = threading.Lock()

    def wait(self) -> None:
        """Wait until one more request may be sent. Turns are given in the order of asking."""
        _sleep_until(self._paused_until)
        with self._lock:
            now = time.monotonic()
            is_full = len(self._turns) == self._turns.maxlen
            turn = max(now, self._turns[0] + 60) if is_full else now
            self._turns.append(turn)
        _sleep_until(turn)

    def call(self, fetch: Callable[[], T], topic: str = "", *, repeat: bool = True) -> T:
        """Return the result of `fetch`. While it raises `RateLimited`, pause and call it again.

        `topic` names a kind of request that the service may refuse while it answers others. Without
        `repeat`, as for an order, the error is raised and only later requests wait.
        """
        began = self._paused_in_all
        while True:
            _sleep_until(self._paused_until)
            try:
                result = fetch()
            except RateLimited as refusal:
                has_paused = self._pause(refusal, topic, began)
                if not (has_paused and repeat):
                    raise
            except Exception as error:
                if not isinstance(error, self._outages):
                    self._note_answer(topic)
                raise
            else:
                self._note_answer(topic)
                return result

    def _note_answer(self, topic: str) -> None:
        """Forget how long this topic and the whole service have been refused."""
        with self._lock:
            self._refused_at.pop(topic, None)
            self._refused_at.pop(_ALL_TOPICS, None)

    def _pause(self, refusal: RateLimited, topic: str, began: float) -> bool:
        """Hold all requests back after a 429. Return False if that would pass `most_seconds`.

        `began` is the length of all pauses when this call began. Where the service names no time,
        each pause is as long as all before it.
        """
        with self._lock:
            now = time.monotonic()
            pending = max(self._paused_until - now, 0)
            paused = self._paused_in_all - pending
            since = [self._refused_at.setdefault(key, paused) for key in (topic, _ALL_TOPICS)]
            waited = paused - min(began, *since)
            left = self._most_seconds - waited
            if left <= 0 or (refusal.retry_after or 0) > left:
                return False
            if pending and not refusal.retry_after:
                return True
            wanted = refusal.retry_after or min(waited, _LONGEST_PAUSE_SECONDS, left)
            seconds = max(wanted, self._first_pause, pending)
            self._paused_until = now + seconds
            self._paused_in_all = paused + seconds
        if not pending:
            log.info("%s. Waiting %.1f seconds.", refusal, seconds)
        return True


def _sleep_until(moment: float) -> None:
    """Sleep until that time of `time.monotonic`, with all deadlines paused."""
    if (seconds := moment - time.monotonic()) > 0:
        with outside_deadlines():
            time.sleep(seconds)
