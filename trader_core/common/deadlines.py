"""Calls plugin code that may never return. Daemon threads cannot keep the process from ending."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

from trader_core.api.errors import ServiceError

T = TypeVar("T")


class DeadlinePassed(ServiceError, TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} seconds")


def in_background(work: Callable[[], T]) -> Future[T]:
    return _in_turn([work])[0]


def within(seconds: float, work: Callable[[], T]) -> T:
    """Return the result of `work`, or stop waiting for it and raise `TimeoutError`."""
    return next(each_within([(seconds, work)])).result()


def each_within(jobs: Sequence[tuple[float, Callable[[], T]]]) -> Iterator[Future[T]]:
    """Run jobs in turn on one thread, or on a new one after a hang, and yield each one's future."""
    futures = _in_turn([work for _, work in jobs])
    for index, ((seconds, _), future) in enumerate(zip(jobs, futures, strict=True)):
        if future.done() or wait([future], seconds).done:
            yield future
            continue
        for later in futures[index + 1 :]:
            later.cancel()
        late: Future[T] = Future()
        late.set_exception(DeadlinePassed(seconds))
        yield late
        yield from each_within(jobs[index + 1 :])
        return


def _in_turn(works: Sequence[Callable[[], T]]) -> list[Future[T]]:
    futures: list[Future[T]] = [Future() for _ in works]

    def run() -> None:
        for work, future in zip(works, futures, strict=True):
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            except BaseException as error:
                future.set_exception(RuntimeError(f"the plugin raised {error!r}"))

    Thread(target=run, daemon=True).start()
    return futures
