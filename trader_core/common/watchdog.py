"""Ends work in which one call into a plugin takes too long, however many calls there are.

In the main thread an alarm interrupts the plugin, which costs a backtest next to nothing.
Elsewhere, and on Windows, the work gets a thread, which is left behind if it hangs.
"""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from trader_core.api.errors import ServiceError
from trader_core.common.deadlines import in_background

T = TypeVar("T")
_LOOKS = 4


class Hung(ServiceError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"one call had no answer within {seconds:g} seconds")


class _Interrupt(BaseException):
    """A plugin's `except Exception` does not stop it."""


class _Pulse:
    """Whatever calls a plugin adds to `calls` first."""

    calls = 0


pulse = _Pulse()


class _Watch:
    def __init__(self) -> None:
        self._calls, self._looks = pulse.calls, 0

    def has_stalled(self) -> bool:
        self._looks = self._looks + 1 if pulse.calls == self._calls else 0
        self._calls = pulse.calls
        return self._looks >= _LOOKS


_alarmed: list[_Watch] = []


def watched(seconds: float, work: Callable[[], T]) -> T:
    """Return the result of `work`, or raise `Hung` once `pulse` has stood still for that long."""
    watch, every = _Watch(), seconds / _LOOKS
    if not _has_the_alarm():
        future = in_background(work)
        while not wait([future], every).done:
            if watch.has_stalled():
                raise Hung(seconds)
        return future.result()
    if _alarmed:
        return work()
    try:
        _alarmed.append(watch)
        signal.setitimer(signal.ITIMER_REAL, every, every)
        try:
            return work()
        finally:
            _alarmed.clear()
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Interrupt:
        raise Hung(seconds) from None


def _has_the_alarm() -> bool:
    """Take the alarm, unless the program that runs trader has its own use for it."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        return False
    if not _alarmed and signal.getitimer(signal.ITIMER_REAL)[0]:
        return False
    handler = signal.getsignal(signal.SIGALRM)
    if handler is signal.SIG_DFL:
        signal.signal(signal.SIGALRM, _ring)
    return handler is _ring or handler is signal.SIG_DFL


def _ring(*_: object) -> None:
    if _alarmed and _alarmed[0].has_stalled():
        raise _Interrupt
