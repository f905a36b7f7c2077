"""A titled table of plain text, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many leading columns are text. The rest are figures."""
    caption: str = ""
    decisions: Sequence[Sequence[int]] = ()
    """For each row, the ids of the decisions behind it, which the page can open."""


def book_label(name: str, live: bool, stand_in: bool, unchecked: bool = False) -> str:
    roles = [*compress(("live", "stand-in", "unchecked"), (live, stand_in, unchecked))]
    return f"{name} ({', '.join(roles)})" if roles else name
