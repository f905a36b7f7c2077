"""Time limits for code that may never return, such as a plugin's.

Each limit is a `_Countdown`, and ends in `DeadlinePassed`. The work runs on a daemon thread while
the caller checks the deadline. Work that passes it is abandoned, and does not hold up the exit.

Strategies and guards are the exception, where the system allows it. They are called very often, and
may hold things that belong to one thread, such as a SQLite connection. So `within_each_call` runs
them on the main thread itself, and an alarm signal checks the deadline and interrupts them.
"""

import math
import os
import signal
from _signal import SIG_DFL, getsignal  # type: ignore[import-not-found]
from _thread import interrupt_main
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread, get_ident, main_thread
from time import monotonic
from types import FrameType
from typing import Any, Generic, TypeVar

from trader_core.api.errors import ServiceError
from trader_core.common.own_data import for_the_caller

T = TypeVar("T")
Job = tuple[float, Callable[[], T]]
"""The seconds that some work may take, and that work."""

_HAS_ALARM = hasattr(signal, "setitimer")
_PACE_SECONDS = 0.025
_FEWEST_RESULTS_AT_PACE = 4
"""`overlapping` adds threads once fewer results than this arrive in `_PACE_SECONDS`."""


class DeadlinePassed(ServiceError, TimeoutError):
    """Some work took too long. `per_call` is true if the limit was that of `within_each_call`."""

    def __init__(self, seconds: float, per_call: bool = False) -> None:
        super().__init__(f"no answer within {seconds:g} seconds")
        self.per_call = per_call


class _Countdown:
    """A countdown for one piece of work, which any thread may pause."""

    __slots__ = (
        "_paused_at",
        "_pauses",
        "ends_at",
        "interrupted_at",
        "outer",
        "per_call",
        "seconds",
    )

    def __init__(self, seconds: float, per_call: bool = False) -> None:
        self.seconds = seconds
        self.per_call = per_call
        self.outer = _current.get()
        """The deadline that the caller is under, for as long as the caller waits for this work."""
        self.interrupted_at: tuple[object, ...] | None = None
        """The code and instruction at which the alarm last interrupted it. None if it never has."""
        self.ends_at = math.inf
        self._pauses = 0
        self._paused_at = 0.0

    def start(self) -> None:
        """Count down from the full time, even if some of it has been used."""
        self.ends_at = monotonic() + self.seconds

    def pause(self) -> None:
        """Stop the countdown until the matching `resume`."""
        with _pausing:
            if self._pauses == 0:
                self._paused_at = monotonic()
            self._pauses += 1

    def resume(self) -> None:
        """End one pause. The countdown goes on once all have ended."""
        with _pausing:
            if self._pauses == 1:
                self.ends_at += monotonic() - self._paused_at
            self._pauses -= 1

    def seconds_left(self) -> float:
        """Return the time that is left, or infinity before the start and during a pause.

        It takes no lock, since the alarm calls it.
        """
        return math.inf if self._pauses else self.ends_at - monotonic()


_pausing = Lock()
_current = ContextVar[_Countdown | None]("deadline", default=None)
"""The innermost deadline that this thread works under."""


def within(seconds: float, work: Callable[[], T]) -> T:
    """Return the result of `work`, or stop waiting for it and raise `TimeoutError`."""
    return _run_on_a_thread(_Countdown(seconds), for_the_caller(work))


def each_within(jobs: Sequence[Job[T]]) -> list[T | Exception]:
    """Run the jobs in turn, each with its own limit, and return the result or error of each."""
    outcomes: list[T | Exception] = []
    while len(outcomes) < len(jobs):
        remaining = [(_Countdown(seconds), work) for seconds, work in jobs[len(outcomes) :]]
        outcomes += _run_until_one_hangs(remaining)
    return outcomes


def within_each_call(seconds: float, work: Callable[..., T], *arguments: object) -> T:
    """Return `work(*arguments)`, giving each call of a plugin in it `seconds` to answer.

    `work` may call a strategy or a guard many times, and calls `restart_deadline` before each.
    `DeadlinePassed` is raised if one takes too long. When a strategy asks what its guards allow,
    their time does not count against the strategy.
    """
    deadline = _Countdown(seconds, True)
    asker = deadline.outer if deadline.outer and deadline.outer.per_call else None
    if asker:
        asker.pause()
    try:
        if _start_alarm(seconds):
            return _run_under_the_alarm(deadline, work, arguments)
        return _run_on_a_thread(deadline, partial(work, *arguments))
    finally:
        if asker:
            asker.resume()


def restart_deadline() -> None:
    """Give the next call of a plugin the full time of the `within_each_call` that it is under."""
    deadline = _current.get()
    if deadline is not None and deadline.per_call:
        deadline.ends_at = monotonic() + deadline.seconds  # `start`, without the cost of a call.


@contextmanager
def outside_deadlines() -> Iterator[None]:
    """Pause all time limits that the caller is under during the block, to wait for a rate limit.

    Nothing interrupts the block, so it must bound its own wait.
    """
    paused = []
    try:
        deadline = _current.get()
        while deadline:
            deadline.pause()
            paused.append(deadline)
            deadline = deadline.outer
        yield
    finally:
        for deadline in paused:
            deadline.resume()


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start `work` on another thread, and return the future that gets its result or error.

    It has no limit of its own. Its waits `outside_deadlines` pause the caller's deadlines.
    """
    future = Future[T]()
    deadline = _current.get()

    def run() -> None:
        outcome = _outcome_of(work, deadline)
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    _hand_to_a_thread(run)
    return future


class Task(Generic[T]):
    """Jobs to run in turn, each with its own limit, and what to make of their results or errors."""

    def __init__(self, jobs: Sequence[Job[Any]], finish: Callable[[list[Any]], T]) -> None:
        self.jobs = jobs
        self.finish = finish
        self.outcomes: list[Any] = []


def overlapping(task_of: Callable[[int], Task[T]], count: int, most_threads: int) -> list[T]:
    """Return the results of `task_of(0)` to `task_of(count - 1)`, on several threads if slow.

    While results come quickly one thread does all, since more would only slow each other down. The
    caller checks the deadlines. A thread whose job passes its own is left behind, and another goes
    on with that task.
    """
    tasks = _Tasks(task_of, count)
    try:
        workers = [_Worker(tasks)]
        counted = 0
        while wait([one.future for one in workers], _PACE_SECONDS, FIRST_EXCEPTION).not_done:
            for worker in workers:
                if worker.future.done():
                    worker.future.result()
            workers = [worker.or_a_successor() for worker in workers]
            if len(tasks.results) - counted < _FEWEST_RESULTS_AT_PACE:
                workers += [_Worker(tasks) for _ in range(most_threads - len(workers))]
            counted = len(tasks.results)
        for worker in workers:
            worker.future.result()
    finally:
        tasks.are_wanted = False
    return [tasks.results[number] for number in range(count)]


class _Tasks(Generic[T]):
    """The tasks of `overlapping` that no thread has taken yet, and the results so far."""

    def __init__(self, task_of: Callable[[int], Task[T]], count: int) -> None:
        self._task_of = task_of
        self._numbers = iter(range(count))
        self.results: dict[int, T] = {}
        self.are_wanted = True

    def take(self) -> tuple[int, Task[T]] | None:
        """Return the next task with its number, or None if there is none."""
        number = next(self._numbers, None) if self.are_wanted else None
        return None if number is None else (number, self._task_of(number))


class _Worker(Generic[T]):
    """A thread that works through tasks, running their jobs itself."""

    def __init__(self, tasks: _Tasks[T], begun: tuple[int, Task[T]] | None = None) -> None:
        """It first finishes the task that has been `begun`, if any."""
        self._tasks = tasks
        self._taken = begun
        self._deadline: _Countdown | None = None
        self._is_left_behind = False
        self._lock = Lock()
        self.future = in_background(self._work)

    def or_a_successor(self) -> "_Worker[T]":
        """Return this worker or, if its job has passed its deadline, one that takes its place."""
        with self._lock:
            deadline = self._deadline
            if not (self._taken and deadline and deadline.seconds_left() <= 0):
                return self
            self._is_left_behind = True
            deadline.outer = None
            self._taken[1].outcomes.append(DeadlinePassed(deadline.seconds))
            return _Worker(self._tasks, self._taken)

    def _work(self) -> None:
        """Finish task after task, until there is none or this thread has been left behind."""
        outer = _current.get()
        self._taken = self._taken or self._tasks.take()
        while self._taken:
            number, task = self._taken
            for seconds, work in task.jobs[len(task.outcomes) :]:
                self._deadline = deadline = _Countdown(seconds)
                deadline.start()
                outcome = _outcome_of(work, deadline)
                _current.set(outer)
                with self._lock:
                    if self._is_left_behind or not self._tasks.are_wanted:
                        return
                    self._deadline = None
                    task.outcomes.append(outcome)
            self._tasks.results[number] = task.finish(task.outcomes)
            self._taken = self._tasks.take()


def _seconds_between_checks(limit: float) -> float:
    """Return how often to check a deadline: four times in its limit, or once a second."""
    return limit / 4 if limit < 4 else 1.0


def _run_on_a_thread(deadline: _Countdown, work: Callable[[], T]) -> T:
    """Return the result of `work`, or raise its error or `DeadlinePassed`."""
    # The list tells an exception that `work` returns from one that it raises.
    [outcome] = _run_until_one_hangs([(deadline, lambda: [work()])])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


def _run_until_one_hangs(jobs: Sequence[tuple[_Countdown, Callable[[], T]]]) -> list[T | Exception]:
    """Run the jobs in turn on one other thread, and return the result or error of each.

    If one passes its deadline, the thread is abandoned, and the list ends with `DeadlinePassed`.
    """
    outcomes: list[T | Exception] = []
    is_wanted = True
    running = Lock()

    def run_jobs() -> None:
        for deadline, work in jobs:
            if is_wanted:
                deadline.start()
                outcomes.append(_outcome_of(work, deadline))
        running.release()

    interval = _seconds_between_checks(min(deadline.seconds for deadline, _ in jobs))
    running.acquire()
    _hand_to_a_thread(run_jobs)
    try:
        while (finished := len(outcomes)) < len(jobs):
            deadline, _ = jobs[finished]
            seconds_left = deadline.seconds_left()
            if seconds_left <= 0:
                deadline.outer = None
                return [*outcomes[:finished], DeadlinePassed(deadline.seconds, deadline.per_call)]
            running.acquire(timeout=min(seconds_left, interval))
    finally:
        is_wanted = False
    return outcomes


def _outcome_of(work: Callable[[], T], deadline: _Countdown | None) -> T | Exception:
    """Put this thread under `deadline`, and return what `work` returns or raises."""
    _current.set(deadline)
    try:
        return work()
    except Exception as error:
        return error
    except BaseException as error:
        return RuntimeError(f"the plugin raised {error!r}")


_idle_threads: list[SimpleQueue[Callable[[], None]]] = []
"""The inbox of each thread that has finished its work, and waits for more."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)


def _hand_to_a_thread(work: Callable[[], None]) -> None:
    """Start `work` at once, on an idle daemon thread or else on a new one.

    New threads alone would slow each call of a model, and those of a `ThreadPoolExecutor` keep the
    process alive when they hang.
    """
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        Thread(target=_work_through, args=[inbox], daemon=True).start()
    inbox.put(work)


def _work_through(inbox: SimpleQueue[Callable[[], None]]) -> None:
    """Run each piece of work that arrives, and list this thread as idle after it."""
    while True:
        inbox.get()()
        _idle_threads.append(inbox)


class _Interrupt(BaseException):
    """Unwinds work on the main thread. A plugin's `except Exception` does not catch it."""


_under_the_alarm: list[_Countdown] = []
"""The deadlines of the work that the main thread is doing itself, the innermost last."""
_keeps_the_alarm = ContextVar("keeps_the_alarm", default=False)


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
        interval = _seconds_between_checks(limit)
        if signal.getitimer(signal.ITIMER_REAL)[1] != interval:
            signal.setitimer(signal.ITIMER_REAL, interval, interval)
    return True


def _run_under_the_alarm(
    deadline: _Countdown, work: Callable[..., T], arguments: Sequence[object]
) -> T:
    """Run `work` on this thread. Return its result, or raise its error or `DeadlinePassed`."""
    token = _current.set(deadline)
    deadline.start()
    _under_the_alarm.append(deadline)
    try:
        return work(*arguments)
    finally:
        _under_the_alarm.pop()
        _current.reset(token)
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
