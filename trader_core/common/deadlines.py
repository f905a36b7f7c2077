"""Calls plugin code that may never return. Daemon threads cannot keep the process from ending."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from types import FrameType
from typing import Any, TypeVar

from trader_core.api.errors import ServiceError

T = TypeVar("T")
Job = tuple[float, Callable[[], T]]
"""The seconds that some work may take, and that work."""

_IDLE_SECONDS = 0.5
_LOOK_SECONDS, _BRISK_PER_LOOK = 0.025, 4


class DeadlinePassed(ServiceError, TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} seconds")


class Stopwatch:
    """The time of some work under a deadline, without what it spends `outside_deadlines`."""

    __slots__ = ("_state", "outer")

    def __init__(self) -> None:
        self.outer = running_under.get()
        """That of the enclosing deadline, for as long as that waits for this work."""
        self._state = (0, 0.0, 0.0)
        """Threads that wait, since when, and earlier waits. A signal handler reads it unlocked."""

    def waited(self) -> float:
        waiting, since, earlier = self._state
        return earlier + (time.monotonic() - since if waiting else 0)

    def now(self) -> float:
        return time.monotonic() - self.waited()

    def add_waiting(self, threads: int) -> None:
        with _stopping:
            self._state = (self._state[0] + threads, time.monotonic(), self.waited())


running_under = ContextVar[Stopwatch | None]("running_under", default=None)
"""The innermost deadline's stopwatch. Work that this module starts on a thread inherits it."""
_stopping = Lock()


@contextmanager
def outside_deadlines() -> Iterator[None]:
    """Stop the clock of every deadline over this code, while it waits for a rate limit.

    Nothing interrupts the block, so it must bound its own wait.
    """
    stopped = []
    try:
        stopwatch = running_under.get()
        while stopwatch:
            stopwatch.add_waiting(1)
            stopped.append(stopwatch)
            stopwatch = stopwatch.outer
        yield
    finally:
        for stopwatch in stopped:
            stopwatch.add_waiting(-1)


def timed_by(stopwatch: Stopwatch | None, work: Callable[[], T]) -> T:
    token = running_under.set(stopwatch)
    try:
        return work()
    finally:
        running_under.reset(token)


def in_background(work: Callable[[], T], future: Future[T] | None = None) -> Future[T]:
    """Start the work, and return the future that gets its outcome."""
    future = future or Future()

    def run() -> None:
        if isinstance(outcome := _outcome_of(work), Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    _start(run, running_under.get())
    return future


def within(seconds: float, work: Callable[[], T]) -> T:
    """Return the result of `work`, or stop waiting for it and raise `TimeoutError`."""
    [outcome] = each_within([(seconds, lambda: [work()])])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


def each_within(jobs: Sequence[Job[T]]) -> list[T | Exception]:
    """Run jobs in turn on one thread, or on another after a hang. Return each result or error."""
    outcomes: list[T | Exception] = []
    while len(outcomes) < len(jobs):
        outcomes += _until_one_hangs(jobs[len(outcomes) :])
    return outcomes


def overlapping(work: Callable[[int], T], count: int, most_threads: int) -> list[T]:
    """Return `work` of each number below `count`.

    One thread does all while that is brisk, since several would only get in each other's way.
    """
    numbers, results = iter(range(count)), dict[int, T]()

    def drain() -> None:
        for number in numbers:
            results[number] = work(number)

    try:
        running, done = [in_background(drain)], 0
        while len(running) == 1 and not wait(running, _LOOK_SECONDS).done:
            if len(results) < done + _BRISK_PER_LOOK:
                running += [in_background(drain) for _ in range(most_threads - 1)]
            done = len(results)
        for future in running:
            future.result()
    finally:
        deque(numbers, maxlen=0)
    return [results[number] for number in range(count)]


def _until_one_hangs(jobs: Sequence[Job[T]]) -> list[T | Exception]:
    outcomes: list[T | Exception] = []
    stopwatch = Stopwatch()
    starts, waiting, busy = [stopwatch.now()], iter(jobs), Lock()

    def run() -> None:
        for _, work in waiting:
            outcome = _outcome_of(work)
            starts.append(stopwatch.now())
            outcomes.append(outcome)
        busy.release()

    busy.acquire()
    _start(run, stopwatch)
    shortest = min(seconds for seconds, _ in jobs)
    while (ended := len(outcomes)) < len(jobs):
        seconds = jobs[ended][0]
        if (left := starts[ended] + seconds - stopwatch.now()) <= 0:
            deque(waiting, maxlen=0)
            stopwatch.outer = None
            return [*outcomes[:ended], DeadlinePassed(seconds)]
        busy.acquire(timeout=max(min(left, shortest), _LOOK_SECONDS))
    return outcomes


def _outcome_of(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except Exception as error:
        return error
    except BaseException as error:
        return RuntimeError(f"the plugin raised {error!r}")


_idle: list[SimpleQueue[Callable[[], None]]] = []
"""The inboxes of threads that wait for more work. Starting one takes longer than most work does."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _start(work: Callable[[], None], stopwatch: Stopwatch | None) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        Thread(target=_serve, args=[inbox := SimpleQueue()], daemon=True).start()
    inbox.put(partial(timed_by, stopwatch, work))


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
            _idle.append(inbox)
        except Empty:
            with suppress(ValueError):  # It has just been taken, and its work is on the way.
                _idle.remove(inbox)
                return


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
