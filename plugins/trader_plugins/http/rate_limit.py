"""Stay within a number of requests per minute."""

import threading
import time
from collections import deque


class RateLimit:
    """A sliding window: a small run is never slowed, and no minute holds more than the limit."""

    def __init__(self, per_minute: int) -> None:
        self._turns: deque[float] = deque(maxlen=per_minute)
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            full = len(self._turns) == self._turns.maxlen
            turn = max(now, self._turns[0] + 60) if full else now
            self._turns.append(turn)
        if turn > now:
            time.sleep(turn - now)
