"""What each book said about each symbol and day."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.journal.decisions import Opinion
from trader_core.journal.journal import Journal

Key = tuple[str, str]
"""A day and a symbol."""

_HOLD = Opinion("hold")


@dataclass(frozen=True, slots=True)
class Opinions:
    stored: Mapping[Key, Opinion]
    holds_implied_until: str
    """A backtest does not store a rule's HOLDs, so up to this day no record means a HOLD."""

    @classmethod
    def load(cls, journal: Journal, book: Performance, first: str, last: str) -> Self:
        header = journal.header
        until = last if header.kind == "backtest" else header.began_as_backtest
        is_rule = not book.setup_on(first).get("model")
        return cls(journal.decisions.opinions(book.name, first, last), (until or "") * is_rule)

    def on(self, key: Key) -> Opinion | None:
        """Return None where the book has no opinion: it was not asked, or it faulted."""
        said = self.stored.get(key)
        if said is None:
            return _HOLD if key[0] <= self.holds_implied_until else None
        return None if said.outcome == "faulted" else said


def occasions(journal: Journal, prices: RecordedPrices, first: str, last: str) -> int:
    """Count the symbols of the universe that had a bar, over the days that were decided."""
    total, known, columns = 0, None, []
    for day, universe in journal.days.universes():
        if first <= day <= last:
            if universe is not known:
                known, columns = universe, [prices.column[symbol] for symbol in universe]
            total += int(np.isfinite(prices.closes[prices.row[day], columns]).sum())
    return total
