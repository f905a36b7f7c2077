"""Ends work in which one call into a plugin takes too long, however many calls there are.

In the main thread an alarm interrupts the plugin, which costs a backtest next to nothing.
Elsewhere, and on Windows, the work gets a thread, which is left behind if it hangs.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from trader_core.api.errors import ServiceError
from trader_core.common.deadlines import Stopwatch, in_background, running_under, timed_by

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


class _Watch(Stopwatch):
    __slots__ = ("_calls", "_every", "_looks", "_waited_before", "has_rung")

    def __init__(self, every: float) -> None:
        super().__init__()
        self._calls, self._looks, self.has_rung = pulse.calls, 0, False
        self._every, self._waited_before = every, 0.0

    def has_stalled(self) -> bool:
        """Look at the pulse. A call gets more looks for the time that it waits for a rate limit."""
        if pulse.calls != self._calls:
            self._calls, self._looks, self._waited_before = pulse.calls, 0, self.waited()
            return False
        self._looks += 1
        return self._looks >= _LOOKS + (self.waited() - self._waited_before) / self._every


class _Alarm:
    every = 0.0
    kept_by: int | None = None
    """The thread that lets it run on between calls."""

    def set(self, every: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, every, every)
        self.every = every


_alarm = _Alarm()
_alarmed: list[_Watch] = []


@contextmanager
def keeping_the_alarm() -> Iterator[None]:
    """Let it run on between calls, since setting it takes longer than most of those do."""
    if _alarmed or _alarm.kept_by or not _has_the_alarm():
        yield
        return
    _alarm.kept_by = threading.get_ident()
    try:
        yield
    finally:
        _alarm.kept_by = None
        _alarm.set(0)


def watched(seconds: float, work: Callable[..., T], *arguments: object) -> T:
    """Return the result of `work`, or raise `Hung` once `pulse` has stood still for that long."""
    every = seconds / _LOOKS
    watch = _Watch(every)
    if _alarm.kept_by and _alarm.every and not signal.getitimer(signal.ITIMER_REAL)[1]:
        _alarm.kept_by, _alarm.every = None, 0  # A plugin has used the alarm itself.
    if _alarm.kept_by != threading.get_ident() and not _has_the_alarm():
        future = in_background(partial(timed_by, watch, partial(work, *arguments)))
        while not wait([future], every).done:
            if watch.has_stalled():
                watch.outer = None
                raise Hung(seconds)
        return future.result()
    tracer, token = sys.gettrace(), running_under.set(watch)
    try:
        _alarmed.append(watch)
        if _alarm.every != every and len(_alarmed) == 1:
            _alarm.set(every)
        try:
            result = work(*arguments)
        finally:
            _alarmed.pop()
            if not (_alarmed or _alarm.kept_by):
                _alarm.set(0)
    except _Interrupt:
        watch.has_rung = True
    finally:
        running_under.reset(token)
    if watch.has_rung:  # Also if the plugin has caught the interrupt, and answered after all.
        sys.settrace(tracer)
        raise Hung(seconds)
    return result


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


def _ring(_: int, frame: FrameType | None) -> None:
    """The innermost work is to blame, as when a strategy asks what its guards allow."""
    if not _alarmed:
        return
    watch = _alarmed[-1]
    if watch.has_rung:  # A bare `except` has caught the last one, so interrupt that clause too.
        sys.settrace(lambda *_: None)
        while frame and frame.f_code is not watched.__code__:
            frame.f_trace, frame = _interrupt_the_next_line, frame.f_back
    if watch.has_rung or watch.has_stalled():
        watch.has_rung = True
        raise _Interrupt


def _interrupt_the_next_line(frame: FrameType, event: str, _: object) -> Any:
    if event == "line" and not frame.f_globals.get("__name__", "").startswith("trader_core."):
        raise _Interrupt
    return _interrupt_the_next_line
