"""Lets a piece of work finish before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handling_interrupts(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread gets signals, so in any other this does nothing."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    received: list[int] = []
    try:
        with handling_interrupts(lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
