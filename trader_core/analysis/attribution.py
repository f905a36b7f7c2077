"""Which symbols made the gap between two books."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from trader_core.analysis.metrics import growth_curve
from trader_core.analysis.pairs import Pair
from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.journal.journal import Journal


def gap_by_symbol(journal: Journal, prices: RecordedPrices, pair: Pair) -> dict[str, Any]:
    """Split the shadow's total return less the reference's into each symbol's part.

    The result is `{"book": shadow, "symbols": [{"symbol": ..., "gap": ...}]}`, the largest gain or
    loss first. The parts add up to the whole gap.
    """
    first, last = pair.days[0], pair.days[-1]
    ours, theirs = (
        _return_by_symbol(journal, prices, t, first, last) for t in (pair.shadow, pair.reference)
    )
    gaps = {symbol: ours[symbol] - theirs[symbol] for symbol in sorted({*ours, *theirs})}
    ranked = sorted(gaps.items(), key=lambda item: -abs(item[1]))
    symbols = [{"symbol": symbol, "gap": gap} for symbol, gap in ranked if abs(gap) > 1e-9]
    return {"book": pair.shadow.name, "symbols": symbols}


def _return_by_symbol(
    journal: Journal, prices: RecordedPrices, book: Performance, first: str, last: str
) -> dict[str, float]:
    """Return each symbol's part of the book's total return. Transfers in or out do not count."""
    rows = book.rows(first, last)
    days, equity = book.days[rows], book.equity[rows]
    growth = growth_curve(book.returns(first, last))
    breaks = sorted({0, *np.flatnonzero(book.transfer[rows]).tolist(), len(days) - 1})
    origins = journal.events.origins(book.name, ("rename", "merger", "spin_off"))
    parts: dict[str, float] = defaultdict(float)
    for start, end in pairwise(breaks):
        for symbol, gain in _gains_by_symbol(
            journal, prices, book.name, days[start], days[end]
        ).items():
            parts[_original_symbol(symbol, origins)] += float(gain / equity[start] * growth[start])
    return parts


def _original_symbol(symbol: str, origins: Mapping[str, str]) -> str:
    """Follow renames, mergers and spin-offs back to the symbol that a holding began as."""
    seen = {symbol}
    while origins.get(symbol, symbol) not in seen:
        symbol = origins[symbol]
        seen.add(symbol)
    return symbol


def _gains_by_symbol(
    journal: Journal, prices: RecordedPrices, book: str, first: str, last: str
) -> dict[str, float]:
    """Return each symbol's gain between two closes, realised or not."""

    def worth(symbol: str, shares: float, day: str) -> float:
        close = prices.share_value(symbol, day) if abs(shares) > 1e-9 else None
        return shares * close if close else 0.0

    gains: dict[str, float] = defaultdict(float)
    for symbol, cash, at_first, at_last in journal.events.flows(book, first, last):
        gains[symbol] = cash + worth(symbol, at_last, last) - worth(symbol, at_first, first)
    for moved in journal.events.handovers(book, first, last):
        gains[str(moved.symbol)] -= worth(str(moved.symbol), float(moved.shares), moved.day)
    return gains
