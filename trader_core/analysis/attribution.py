"""Which symbols made the gap between two books."""

from collections import defaultdict
from typing import Any

from trader_core.analysis.pairs import Pair
from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.journal.journal import Journal


def gap_by_symbol(journal: Journal, prices: RecordedPrices, pair: Pair) -> dict[str, Any]:
    """Return each symbol's part of the gap in total return, largest first. They add up to it."""
    first, last = pair.days[0], pair.days[-1]
    ours, theirs = (
        _results(journal, prices, t, first, last) for t in (pair.shadow, pair.reference)
    )
    gaps = {symbol: ours[symbol] - theirs[symbol] for symbol in sorted({*ours, *theirs})}
    ranked = sorted(gaps.items(), key=lambda item: -abs(item[1]))
    symbols = [{"symbol": symbol, "gap": gap} for symbol, gap in ranked if abs(gap) > 1e-9]
    return {"book": pair.shadow.name, "symbols": symbols}


def _results(
    journal: Journal, prices: RecordedPrices, book: Performance, first: str, last: str
) -> dict[str, float]:
    """Return each symbol's gain, realised or not, as a share of the equity on the first day."""

    def worth(symbol: str, shares: float, day: str) -> float:
        close = prices.last_close(symbol, day) if abs(shares) > 1e-9 else None
        return shares * close if close else 0.0

    gains: dict[str, float] = defaultdict(float)
    for symbol, cash, at_first, at_last in journal.events.flows(book.name, first, last):
        gains[symbol] = cash + worth(symbol, at_last, last) - worth(symbol, at_first, first)
    for moved in journal.events.handovers(book.name, first, last):
        gains[str(moved.symbol)] -= worth(str(moved.symbol), float(moved.shares), moved.day)
    equity = float(book.equity[book.rows(first, last)][0])
    return defaultdict(float, {symbol: gain / equity for symbol, gain in gains.items()})
