"""Runs many tasks under time limits, on one thread while they are quick and on more if not."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from threading import Lock
from typing import Any, Generic, TypeVar

from trader_core.common.deadlines import (
    Countdown,
    DeadlinePassed,
    Job,
    current_deadline,
    in_background,
    outcome_of,
)

T = TypeVar("T")

_PACE_SECONDS = 0.025
_FEWEST_RESULTS_AT_PACE = 4
"""`overlapping` adds threads once fewer results than this arrive in `_PACE_SECONDS`."""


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
        self._deadline: Countdown | None = None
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
        outer = current_deadline.get()
        self._taken = self._taken or self._tasks.take()
        while self._taken:
            number, task = self._taken
            for seconds, work in task.jobs[len(task.outcomes) :]:
                self._deadline = deadline = Countdown(seconds)
                deadline.start()
                outcome = outcome_of(work, deadline)
                current_deadline.set(outer)
                with self._lock:
                    if self._is_left_behind or not self._tasks.are_wanted:
                        return
                    self._deadline = None
                    task.outcomes.append(outcome)
            self._tasks.results[number] = task.finish(task.outcomes)
            self._taken = self._tasks.take()
