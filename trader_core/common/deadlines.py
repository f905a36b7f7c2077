"""Time limits for code that may never return, such as a plugin's.

Each limit is a `Countdown`, and ends in `DeadlinePassed`. The work runs on a daemon thread while
the caller checks the deadline. Work that passes it is abandoned, and does not hold up the exit.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from threading import Lock, Thread
from time import monotonic
from typing import TypeVar

from trader_core.api.errors import ServiceError
from trader_core.common.own_data import for_the_caller

T = TypeVar("T")
Job = tuple[float, Callable[[], T]]
"""The seconds that some work may take, and that work."""


class DeadlinePassed(ServiceError, TimeoutError):
    """Some work took too long. `per_call` is true if the limit was that of `within_each_call`."""

    def __init__(self, seconds: float, per_call: bool = False) -> None:
        super().__init__(f"no answer within {seconds:g} seconds")
        self.per_call = per_call


class Countdown:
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
        self.outer = current_deadline.get()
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
current_deadline = ContextVar[Countdown | None]("deadline", default=None)
"""The innermost deadline that this thread works under."""


def within(seconds: float, work: Callable[[], T]) -> T:
    """Return the result of `work`, or stop waiting for it and raise `TimeoutError`."""
    return run_on_a_thread(Countdown(seconds), for_the_caller(work))


def each_within(jobs: Sequence[Job[T]]) -> list[T | Exception]:
    """Run the jobs in turn, each with its own limit, and return the result or error of each."""
    outcomes: list[T | Exception] = []
    while len(outcomes) < len(jobs):
        remaining = [(Countdown(seconds), work) for seconds, work in jobs[len(outcomes) :]]
        outcomes += _run_until_one_hangs(remaining)
    return outcomes


@contextmanager
def outside_deadlines() -> Iterator[None]:
    """Pause all time limits that the caller is under during the block, to wait for a rate limit.

    Nothing interrupts the block, so it must bound its own wait.
    """
    paused = []
    try:
        deadline = current_deadline.get()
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
    deadline = current_deadline.get()

    def run() -> None:
        outcome = outcome_of(work, deadline)
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    _hand_to_a_thread(run)
    return future


def seconds_between_checks(limit: float) -> float:
    """Return how often to check a deadline: four times in its limit, or once a second."""
    return limit / 4 if limit < 4 else 1.0


def run_on_a_thread(deadline: Countdown, work: Callable[[], T]) -> T:
    """Return the result of `work`, or raise its error or `DeadlinePassed`."""
    # The list tells an exception that `work` returns from one that it raises.
    [outcome] = _run_until_one_hangs([(deadline, lambda: [work()])])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


def _run_until_one_hangs(jobs: Sequence[tuple[Countdown, Callable[[], T]]]) -> list[T | Exception]:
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
                outcomes.append(outcome_of(work, deadline))
        running.release()

    interval = seconds_between_checks(min(deadline.seconds for deadline, _ in jobs))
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


def outcome_of(work: Callable[[], T], deadline: Countdown | None) -> T | Exception:
    """Put this thread under `deadline`, and return what `work` returns or raises."""
    current_deadline.set(deadline)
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
