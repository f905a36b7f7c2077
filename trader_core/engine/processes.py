"""Gives the rule books of a large backtest a process each. They share nothing but the bars."""

import gc
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from trader_core.api.cycle import Problem
from trader_core.common.problems import FatalError
from trader_core.journal.drafts import Draft, drop_indexes, merge, new_part, restore_indexes
from trader_core.journal.journal import Journal

Simulate = Callable[[Journal, Sequence[str]], list[Problem]]
"""Takes the named books through all days, writing to that journal."""

_BARS_WORTH_A_PROCESS = 200_000


def share_out(books: Sequence[str], bars: int) -> list[Sequence[str]]:
    """Return the books of each process, in order. Only on Linux is forking safe and cheap."""
    count, total = 1, len(books)
    if sys.platform == "linux" and bars >= _BARS_WORTH_A_PROCESS:
        count = min(total, 2 * len(os.sched_getaffinity(0)) - 1)
    return [books[n * total // count : (n + 1) * total // count] for n in range(count)]


def simulate_shares(
    draft: Draft, shares: Sequence[Sequence[str]], simulate: Simulate
) -> list[Problem]:
    """Simulate the first share here and each other in a child, and gather all in the draft."""
    own, *others = shares
    if not others:
        return simulate(draft, own)
    indexes = drop_indexes(draft)
    draft.commit()
    with ExitStack() as stack:
        gc.freeze()  # Or each process would copy every page that its collector looks at.
        stack.callback(gc.unfreeze)
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="trader-")))
        parts = {folder / f"{number}.db": books for number, books in enumerate(others)}
        pipes = [_fork(stack, simulate, books, part, draft) for part, books in parts.items()]
        problems = simulate(draft, own)
        for (part, books), pipe in zip(parts.items(), pipes, strict=True):
            try:
                found = pipe.recv()
            except (EOFError, OSError):
                found = FatalError(
                    f"The process that simulated {', '.join(books)} died, perhaps for lack of "
                    "memory. Earlier results are unchanged."
                )
            if isinstance(found, FatalError):
                raise found
            problems += found
            merge(draft, part)
        restore_indexes(draft, indexes)
    return problems


def _fork(
    stack: ExitStack, simulate: Simulate, books: Sequence[str], part: Path, draft: Draft
) -> Connection:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def clear_up_after_a_kill() -> None:
        """Remove the files of a parent that was killed, and let go of the journal's lock."""
        if parent := multiprocessing.parent_process():
            parent.join()
            draft.remove_file()
            shutil.rmtree(part.parent, ignore_errors=True)
            os._exit(1)

    def work() -> None:
        os.setpgid(0, 0)  # A signal to the whole command then leaves this time to clear up.
        Thread(target=clear_up_after_a_kill).start()  # It keeps the child until it is killed.
        try:
            with closing(new_part(part)) as journal:
                problems = simulate(journal, books)
            sender.send(problems)
        except FatalError as error:
            sender.send(error)
        finally:
            sender.close()

    process = context.Process(target=work, daemon=True)
    process.start()
    sender.close()
    for cleanup in (process.join, process.kill, receiver.close):
        stack.callback(cleanup)
    return receiver
