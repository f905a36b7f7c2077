"""Gives the rule books of a large backtest a process each. They share nothing but the bars."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from threading import Thread

from trader_core.api.cycle import Problem
from trader_core.common.problems import FatalError
from trader_core.journal.drafts import CAN_BE_SENT, merge, new_part, serialized
from trader_core.journal.journal import Journal

Simulate = Callable[[Journal, Sequence[str]], list[Problem]]
"""Takes the named books through all days, writing to that journal."""

_BARS_WORTH_A_PROCESS = 200_000


def share_out(books: Sequence[str], bars: int) -> list[Sequence[str]]:
    """Return the books of each process, in order. Only on Linux is forking safe and cheap."""
    count, total = 1, len(books)
    if sys.platform == "linux" and CAN_BE_SENT and bars >= _BARS_WORTH_A_PROCESS:
        count = min(total, 2 * len(os.sched_getaffinity(0)) - 1)
    return [books[n * total // count : (n + 1) * total // count] for n in range(count)]


def simulate_shares(
    journal: Journal, shares: Sequence[Sequence[str]], simulate: Simulate
) -> list[Problem]:
    """Simulate the first share here and each other in a child, and gather all in `journal`."""
    own, *others = shares
    with ExitStack() as stack:
        gc.freeze()  # Or each process would copy every page that its collector looks at.
        stack.callback(gc.unfreeze)
        pipes = [_fork(stack, books, simulate) for books in others]
        problems = simulate(journal, own)
        for books, pipe in zip(others, pipes, strict=True):
            try:
                with suppress(BrokenPipeError):  # It may have sent an error, and ended.
                    pipe.send("ready")
                if isinstance(found := pipe.recv(), FatalError):
                    raise found
                merge(journal, pipe.recv_bytes())
            except (EOFError, OSError):
                raise FatalError(
                    f"The process that simulated {', '.join(books)} died, perhaps for lack of "
                    "memory. Earlier results are unchanged."
                ) from None
            problems += found
    return problems


def _fork(stack: ExitStack, books: Sequence[str], simulate: Simulate) -> Connection:
    context = multiprocessing.get_context("fork")
    parents_end, pipe = context.Pipe()

    def work() -> None:
        Thread(target=_exit_with_parent, daemon=True).start()
        with suppress(KeyboardInterrupt, EOFError):
            try:
                problems = simulate(part := new_part(), books)
                pipe.recv()  # The copy takes memory, so it waits until the parent is done.
                data = serialized(part)
            except FatalError as error:
                pipe.send(error)
            else:
                pipe.send(problems)
                pipe.send_bytes(data)

    process = context.Process(target=work, daemon=True)
    process.start()
    pipe.close()
    for cleanup in (process.join, process.kill, parents_end.close):
        stack.callback(cleanup)
    return parents_end


def _exit_with_parent() -> None:
    """A child shares the journal's lock, and must not keep it after its parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
