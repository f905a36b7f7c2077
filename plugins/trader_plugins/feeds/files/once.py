"""Lazy values that threads can share."""

from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import TypeVar

T = TypeVar("T")


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """Run `compute` on first use, while other threads wait. A failure is not remembered."""
    lock, cached = Lock(), cache(compute)

    def value() -> T:
        with lock:
            return cached()

    return value
