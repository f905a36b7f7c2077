"""Runs the jobs of a large backtest or sweep in worker processes.

A job is a function without arguments that yields its results. A worker sends each through a pipe,
and then None, or else the `FatalError` that ended the job.
"""

import gc
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from multiprocessing.connection import Connection, wait
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from trader_core.common.problems import FatalError

T = TypeVar("T")
Job = Callable[[], Iterable[T]]

CAN_FORK = sys.platform == "linux"
"""Whether workers are used at all. Only on Linux is forking safe and cheap."""
_BARS_WORTH_A_PROCESS = 350_000


def is_large(bars: int) -> bool:
    """Tell whether a simulation of that many `bars` (days x symbols x books) is worth workers."""
    return bars >= _BARS_WORTH_A_PROCESS


def processes_for(jobs: int, bars: int) -> int:
    """Return how many processes should share `jobs` books, with that many `bars` in all."""
    if not CAN_FORK or not is_large(bars) or multiprocessing.current_process().daemon:
        return 1
    cores = len(os.sched_getaffinity(0))
    if jobs > 8 * cores:
        return cores
    # A few books get a process each, even beyond the cores: an uneven share would leave one idle.
    return min(jobs, 2 * cores - 1)


@contextmanager
def in_processes(jobs: Sequence[Job[T]]) -> Iterator[Iterator[T]]:
    """Run a sweep's jobs as `in_workers` does or, if there is only one, in this process."""
    if len(jobs) == 1:
        yield chain.from_iterable(job() for job in jobs)
    else:
        with in_workers([("some settings", job) for job in jobs]) as results:
            yield results


@contextmanager
def in_workers(
    jobs: Sequence[tuple[str, Job[T]]], scratch: Path | None = None
) -> Iterator[Iterator[T]]:
    """Start a worker for each job, and yield an iterator over all results, as they arrive.

    Each job comes with the words for what it simulates, in case its worker dies. The workers end
    with the block. If this process is killed, they delete the folder `scratch`, and end too.
    """
    context = multiprocessing.get_context("fork")
    pipes = {}
    with ExitStack() as stack:
        gc.freeze()  # Or each process would copy every page that its collector looks at.
        stack.callback(gc.unfreeze)
        for subject, job in jobs:
            receiver, sender = context.Pipe(duplex=False)
            worker = context.Process(target=_run_job, args=(job, sender, scratch), daemon=True)
            worker.start()
            sender.close()
            stack.callback(worker.join)
            stack.callback(worker.kill)
            stack.callback(receiver.close)
            pipes[receiver] = subject
        yield _receive_results(pipes)


def _run_job(job: Job[object], pipe: Connection, scratch: Path | None) -> None:
    """In a worker, run the job and send its results to the parent."""
    os.setpgid(0, 0)  # A signal to the whole command then leaves the worker time to clean up.
    Thread(target=_exit_with_parent, args=(scratch,)).start()
    try:
        for result in job():
            pipe.send(result)
        pipe.send(None)
    except FatalError as error:
        pipe.send(error)
    finally:
        pipe.close()


def _exit_with_parent(scratch: Path | None) -> None:
    """Keep a worker alive until its parent dies, then delete the folder `scratch` and exit."""
    if parent := multiprocessing.parent_process():
        parent.join()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)


def _receive_results(pipes: dict[Connection, str]) -> Iterator[Any]:
    """Yield what the workers send until all are done. Raise if one fails or dies."""
    while pipes:
        ready = wait(list(pipes))
        for pipe in [pipe for pipe in pipes if pipe in ready]:
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                raise FatalError(
                    f"The process that simulated {pipes[pipe]} died, perhaps for lack of memory. "
                    "Earlier results are unchanged."
                ) from None
            if isinstance(result, FatalError):
                raise result
            if result is None:
                del pipes[pipe]
            else:
                yield result
