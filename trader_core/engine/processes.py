"""Shares simulations out among processes, which have nothing in common but the bars."""

import gc
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, TypeVar

from trader_core.api.cycle import Problem
from trader_core.common.problems import FatalError
from trader_core.journal.drafts import Draft, drop_indexes, merge, new_part, restore_indexes
from trader_core.journal.journal import Journal

T = TypeVar("T")
Simulate = Callable[[Journal, Sequence[str]], list[Problem]]
"""Takes the named books through all days, writing to that journal."""

CAN_FORK = sys.platform == "linux"
"""Only there is forking safe and cheap."""
_BARS_WORTH_A_PROCESS = 350_000
"""Each bar counts once for each book."""


def is_large(bars: int) -> bool:
    return bars >= _BARS_WORTH_A_PROCESS


def processes_for(jobs: int, bars: int) -> int:
    """A few jobs get one each, even beyond the cores, since an even share would leave one idle."""
    if not CAN_FORK or not is_large(bars) or multiprocessing.current_process().daemon:
        return 1
    cores = len(os.sched_getaffinity(0))
    return min(jobs, cores if jobs > 8 * cores else 2 * cores - 1)


def share_out(books: Sequence[str], bars: int) -> list[Sequence[str]]:
    """Return the books of each process, in order."""
    count, total = processes_for(len(books), bars), len(books)
    return [books[n * total // count : (n + 1) * total // count] for n in range(count)]


def simulate_shares(
    draft: Draft, shares: Sequence[Sequence[str]], simulate: Simulate
) -> list[Problem]:
    """Simulate the first share here and each other in a child, and gather all in the draft."""
    own, *others = shares

    def in_a_part(part: Path, books: Sequence[str]) -> list[Problem]:
        with closing(new_part(part)) as journal:
            return simulate(journal, books)

    def clear_up() -> None:
        draft.remove_file()
        shutil.rmtree(folder, ignore_errors=True)

    indexes = drop_indexes(draft)
    draft.commit()
    with _frozen() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="trader-")))
        parts = {folder / f"{number}.db": books for number, books in enumerate(others)}
        pipes = [_fork(stack, partial(in_a_part, *one), clear_up) for one in parts.items()]
        problems = simulate(draft, own)
        for (part, books), pipe in zip(parts.items(), pipes, strict=True):
            problems += _received([pipe], ", ".join(books))
            merge(draft, part)
        restore_indexes(draft, indexes)
    return problems


@contextmanager
def in_processes(shares: Sequence[Callable[[], Iterable[T]]]) -> Iterator[Iterator[T]]:
    """Start each share in a child, and yield what they give, as it comes. One is done here."""
    if len(shares) == 1:
        yield chain.from_iterable(share() for share in shares)
        return
    with _frozen() as stack:
        yield _received([_fork(stack, share) for share in shares], "some settings")


@contextmanager
def _frozen() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        gc.freeze()  # Or each process would copy every page that its collector looks at.
        stack.callback(gc.unfreeze)
        yield stack


def _fork(
    stack: ExitStack, work: Callable[[], Iterable[object]], clear_up: Callable[[], object] = str
) -> Connection:
    """The child sends what `work` gives, and then None. It clears up after a killed parent."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def outlive_the_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            clear_up()
            os._exit(1)

    def send_all() -> None:
        os.setpgid(0, 0)  # A signal to the whole command then leaves this time to clear up.
        Thread(target=outlive_the_parent).start()  # It keeps the child until it is killed.
        try:
            for item in chain(work(), [None]):
                sender.send(item)
        except FatalError as error:
            sender.send(error)
        finally:
            sender.close()

    process = context.Process(target=send_all, daemon=True)
    process.start()
    sender.close()
    for cleanup in (process.join, process.kill, receiver.close):
        stack.callback(cleanup)
    return receiver


def _received(pipes: list[Connection], what: str) -> Iterator[Any]:
    while pipes:
        ready = wait(pipes)
        for pipe in [pipe for pipe in pipes if pipe in ready]:
            try:
                item = pipe.recv()
            except (EOFError, OSError):
                raise FatalError(
                    f"The process that simulated {what} died, perhaps for lack of memory. "
                    "Earlier results are unchanged."
                ) from None
            if isinstance(item, FatalError):
                raise item
            if item is None:
                pipes.remove(pipe)
            else:
                yield item
