"""How long work reports its progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Tick = Callable[[], None]
Progress = Callable[[str, int], AbstractContextManager[Tick]]
"""Takes a label and a number of steps, and yields the function to call after each."""


def silently(label: str, steps: int) -> AbstractContextManager[Tick]:
    """Show no progress. This is the `Progress` for work that nobody watches."""
    return nullcontext(lambda: None)
