"""Gives the rule books of a large backtest a process each. They share nothing but the bars."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from threading import Thread

from trader_core.api.cycle import Problem
from trader_core.common.problems import FatalError
from trader_core.journal.drafts import (
    CAN_BE_SENT,
    Draft,
    drop_indexes,
    merge,
    restore_indexes,
    serialized,
)
from trader_core.journal.journal import Journal

Simulate = Callable[[Journal, Sequence[str]], list[Problem]]
"""Takes the named books through all days, writing to that journal."""

_BARS_WORTH_A_PROCESS = 200_000
_CHUNK_BYTES = 2**16


def share_out(books: Sequence[str], bars: int) -> list[Sequence[str]]:
    """Return the books of each process, in order. Only on Linux is forking safe and cheap."""
    count, total = 1, len(books)
    if sys.platform == "linux" and CAN_BE_SENT and bars >= _BARS_WORTH_A_PROCESS:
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
        pipes = [_fork(stack, books, simulate, draft) for books in others]
        problems = simulate(draft, own)
        # A part is sent only once all have finished, when their studies no longer take memory.
        for books, pipe in zip(others, pipes, strict=True):
            with _noticing_death(books):
                if isinstance(found := pipe.recv(), FatalError):
                    raise found
                problems += found
        for books, pipe in zip(others, pipes, strict=True):
            with _noticing_death(books):
                pipe.send("ready")
                merge(draft, _receive(pipe))
    restore_indexes(draft, indexes)
    return problems


@contextmanager
def _noticing_death(books: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise FatalError(
            f"The process that simulated {', '.join(books)} died, perhaps for lack of memory. "
            "Earlier results are unchanged."
        ) from None


def _fork(stack: ExitStack, books: Sequence[str], simulate: Simulate, draft: Draft) -> Connection:
    context = multiprocessing.get_context("fork")
    parents_end, pipe = context.Pipe()

    def work() -> None:
        os.setpgid(0, 0)  # A signal to the whole command then leaves it time to clear up.
        Thread(target=_exit_with_parent, args=[draft], daemon=True).start()
        with suppress(EOFError, BrokenPipeError):
            try:
                drop_indexes(part := Draft())
                problems = simulate(part, books)
                part.commit()
            except FatalError as error:
                pipe.send(error)
            else:
                pipe.send(problems)
                pipe.recv()
                _send(pipe, serialized(part))

    process = context.Process(target=work, daemon=True)
    process.start()
    pipe.close()
    for cleanup in (process.join, process.kill, parents_end.close):
        stack.callback(cleanup)
    return parents_end


def _send(pipe: Connection, data: bytes) -> None:
    """Send in chunks, since receiving one large message takes several times its size."""
    pipe.send(len(data))
    for start in range(0, len(data), _CHUNK_BYTES):
        pipe.send_bytes(data[start : start + _CHUNK_BYTES])


def _receive(pipe: Connection) -> bytearray:
    data = bytearray(pipe.recv())
    for start in range(0, len(data), _CHUNK_BYTES):
        pipe.recv_bytes_into(data, start)
    return data


def _exit_with_parent(draft: Draft) -> None:
    """If the parent is killed, remove its draft and let go of the journal's lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        draft.remove_file()
        os._exit(1)
