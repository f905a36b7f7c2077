"""What each book said about each symbol and day."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from trader_core.analysis.performance import Track
from trader_core.analysis.prices import RecordedPrices
from trader_core.journal.store import Journal

Key = tuple[str, str]
"""A day and a symbol."""


class Said(NamedTuple):
    action: str
    id: int | None = None
    confidence: float | None = None
    outcome: str = "hold"
    detail: str | None = None

    @property
    def lean(self) -> int:
        return {"buy": 1, "hold": 0, "sell": -1}[self.action]


@dataclass(frozen=True, slots=True)
class Opinions:
    stored: Mapping[Key, Said]
    holds_implied_until: str
    """A backtest does not store a rule's HOLDs, so up to this day silence is one."""

    @classmethod
    def load(cls, journal: Journal, track: Track, first: str, last: str) -> Self:
        rows = journal.db.execute(
            "SELECT day, symbol, action, id, confidence, outcome, detail FROM decisions"
            " WHERE +book = ? AND day BETWEEN ? AND ? AND NOT retried",
            (track.name, first, last),
        )
        until = last if journal.get("kind") == "backtest" else journal.get("began_as_backtest")
        is_rule = not track.setup_on(first).get("model")
        return cls({(r[0], r[1]): Said(*r[2:]) for r in rows}, (until or "") if is_rule else "")

    def on(self, key: Key) -> Said | None:
        """None where the book has no opinion: it was not asked, or it faulted."""
        said = self.stored.get(key)
        if said is None:
            return _HOLD if key[0] <= self.holds_implied_until else None
        return None if said.outcome == "faulted" else said


_HOLD = Said("hold")


def occasions(journal: Journal, prices: RecordedPrices, first: str, last: str) -> int:
    """How many symbols of the universe had a bar, summed over the days that were decided."""
    columns = lru_cache(lambda kept: [prices.column[symbol] for symbol in journal.kept(kept)])
    sql = "SELECT day, universe FROM days WHERE universe IS NOT NULL AND day BETWEEN ? AND ?"
    return sum(
        int(np.isfinite(prices.closes[prices.row[day], columns(kept)]).sum())
        for day, kept in journal.rows(sql, first, last)
    )
