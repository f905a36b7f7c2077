"""A titled table of plain text, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many leading columns are text. The rest are figures."""
    caption: str = ""


def book_label(name: str, live: bool, stand_in: bool) -> str:
    roles = [role for role, has in (("live", live), ("stand-in", stand_in)) if has]
    return f"{name} ({', '.join(roles)})" if roles else name
