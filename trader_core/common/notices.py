"""Dated facts that qualify a book's numbers. Commands warn of them, and reports repeat them."""

from datetime import date
from typing import NamedTuple

HALTED = "Halted: the live book makes no new entries until `trader resume`."
LEFT_OUT = ("bad_bar", "bad_bars", "bad_split", "doubtful_dividend")
OF_PRICES = (*LEFT_OUT, "feed_warning", "jump", "swing", "like_a_split")
"""The kinds that each command finds anew in the prices, and that end once they are settled."""


class Notice(NamedTuple):
    day: date
    kind: str
    text: str
    symbol: str | None = None
    book: str | None = None

    @property
    def dated(self) -> str:
        return f"{self.day}: {self.text}"
