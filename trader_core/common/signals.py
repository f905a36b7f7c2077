"""Lets a piece of work finish before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handling_interrupts(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Send Ctrl-C and SIGTERM to `handler` during the block. Off the main thread, do nothing."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block has ended."""
    received: list[int] = []
    try:
        with handling_interrupts(lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
