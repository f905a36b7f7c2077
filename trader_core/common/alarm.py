"""The time limit on each call of a strategy or a guard.

They are called very often, and may hold things that belong to one thread, such as a SQLite
connection. So they run on the main thread itself where the system allows it, and an alarm signal
checks the deadline and interrupts them.
"""

import signal
from _signal import SIG_DFL, getsignal  # type: ignore[import-not-found]
from _thread import interrupt_main
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from threading import get_ident, main_thread
from time import monotonic
from types import FrameType
from typing import TypeVar

from trader_core.common.deadlines import (
    Countdown,
    DeadlinePassed,
    current_deadline,
    run_on_a_thread,
    seconds_between_checks,
)

T = TypeVar("T")

_HAS_ALARM = hasattr(signal, "setitimer")


class _Interrupt(BaseException):
    """Unwinds work on the main thread. A plugin's `except Exception` does not catch it."""


_under_the_alarm: list[Countdown] = []
"""The deadlines of the work that the main thread is doing itself, the innermost last."""
_keeps_the_alarm = ContextVar("keeps_the_alarm", default=False)


def within_each_call(seconds: float, work: Callable[..., T], *arguments: object) -> T:
    """Return `work(*arguments)`, giving each call of a plugin in it `seconds` to answer.

    `work` may call a strategy or a guard many times, and calls `restart_deadline` before each.
    `DeadlinePassed` is raised if one takes too long. When a strategy asks what its guards allow,
    their time does not count against the strategy.
    """
    deadline = Countdown(seconds, True)
    asker = deadline.outer if deadline.outer and deadline.outer.per_call else None
    if asker:
        asker.pause()
    try:
        if _start_alarm(seconds):
            return _run_under_the_alarm(deadline, work, arguments)
        return run_on_a_thread(deadline, partial(work, *arguments))
    finally:
        if asker:
            asker.resume()


def restart_deadline() -> None:
    """Give the next call of a plugin the full time of the `within_each_call` that it is under."""
    deadline = current_deadline.get()
    if deadline is not None and deadline.per_call:
        deadline.ends_at = monotonic() + deadline.seconds  # `start`, without the cost of a call.


@contextmanager
def keeping_the_alarm() -> Iterator[None]:
    """Leave the timer that checks deadlines (SIGALRM) running until the block ends.

    That saves setting it for each call of a plugin.
    """
    token = _keeps_the_alarm.set(True)
    try:
        yield
    finally:
        _keeps_the_alarm.reset(token)
        if _gets_signals() and getsignal(signal.SIGALRM) is _on_alarm and not _under_the_alarm:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _gets_signals() -> bool:
    """Tell whether this is the main thread, on a system that can send it SIGALRM on a timer."""
    return _HAS_ALARM and get_ident() == main_thread().ident


def _start_alarm(limit: float) -> bool:
    """Have SIGALRM check a deadline of `limit` seconds. Return False if this thread cannot.

    That is so on Windows, off the main thread, and if the program has its own use for the signal.
    """
    if not _gets_signals():
        return False
    handler = getsignal(signal.SIGALRM)  # `signal.getsignal` takes longer than most strategies do.
    if handler is not _on_alarm:
        if handler != SIG_DFL or signal.getitimer(signal.ITIMER_REAL)[0]:
            return False
        signal.signal(signal.SIGALRM, _on_alarm)
    if not _under_the_alarm:
        interval = seconds_between_checks(limit)
        if signal.getitimer(signal.ITIMER_REAL)[1] != interval:
            signal.setitimer(signal.ITIMER_REAL, interval, interval)
    return True


def _run_under_the_alarm(
    deadline: Countdown, work: Callable[..., T], arguments: Sequence[object]
) -> T:
    """Run `work` on this thread. Return its result, or raise its error or `DeadlinePassed`."""
    token = current_deadline.set(deadline)
    deadline.start()
    _under_the_alarm.append(deadline)
    try:
        return work(*arguments)
    finally:
        _under_the_alarm.pop()
        current_deadline.reset(token)
        if not (_under_the_alarm or _keeps_the_alarm.get()):
            signal.setitimer(signal.ITIMER_REAL, 0)
        if deadline.interrupted_at is not None:  # Also if the plugin caught that, and answered.
            raise DeadlinePassed(deadline.seconds, per_call=True) from None


def _on_alarm(number: int, frame: FrameType | None) -> None:
    """Interrupt the main thread's innermost work, if it has passed its deadline."""
    if not _under_the_alarm or frame is None or frame.f_code is _run_under_the_alarm.__code__:
        return
    deadline = _under_the_alarm[-1]
    place = (frame.f_code, frame.f_lasti)
    if deadline.interrupted_at is None:
        if deadline.seconds_left() <= 0:
            deadline.interrupted_at = place
            raise _Interrupt
        return
    # The plugin has caught the interrupt. Leave another signal pending, so that it is interrupted
    # again as soon as it leaves its `except`, until it has left them all. Python handles pending
    # signals after each direct call, so this call is made through `map`. Python 3.12 counts the
    # end of an `except` as part of its `try`, so a place where it was just caught is skipped once.
    was_caught_here = place == deadline.interrupted_at
    deadline.interrupted_at = () if was_caught_here else place
    [_] = map(interrupt_main, [signal.SIGALRM])
    if not was_caught_here:
        raise _Interrupt
