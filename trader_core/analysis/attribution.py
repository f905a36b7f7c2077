"""Which symbols made the gap between two books."""

from collections import defaultdict
from typing import Any

from trader_core.analysis.pairs import Duel
from trader_core.analysis.performance import Track
from trader_core.analysis.prices import RecordedPrices
from trader_core.journal.store import Journal


def gap_by_symbol(journal: Journal, prices: RecordedPrices, duel: Duel) -> dict[str, Any]:
    """The parts add up to the difference in total return, largest first."""
    first, last = duel.days[0], duel.days[-1]
    ours, theirs = (
        _results(journal, prices, t, first, last) for t in (duel.shadow, duel.reference)
    )
    gaps = {symbol: ours[symbol] - theirs[symbol] for symbol in sorted({*ours, *theirs})}
    ranked = sorted(gaps.items(), key=lambda item: -abs(item[1]))
    symbols = [{"symbol": symbol, "gap": gap} for symbol, gap in ranked if abs(gap) > 1e-9]
    return {"book": duel.shadow.name, "symbols": symbols}


def _results(
    journal: Journal, prices: RecordedPrices, track: Track, first: str, last: str
) -> dict[str, float]:
    """Each symbol's gain, realised or not, as a share of the book's equity on the first day."""

    def worth(symbol: str, shares: float, day: str) -> float:
        close = prices.last_close(symbol, day) if abs(shares) > 1e-9 else None
        return shares * close if close else 0.0

    gains: dict[str, float] = defaultdict(float)
    for symbol, cash, at_first, at_last in journal.rows(
        "SELECT symbol, total(cash * (day > ?2)), total(shares * (day <= ?2)), total(shares)"
        " FROM events WHERE book = ?1 AND symbol IS NOT NULL AND day <= ?3 GROUP BY symbol",
        *(track.name, first, last),
    ):
        gains[symbol] = cash + worth(symbol, at_last, last) - worth(symbol, at_first, first)
    for symbol, shares, day in journal.rows(
        "SELECT symbol, shares + 0.0, day FROM events"
        " WHERE book = ? AND kind = 'handover' AND symbol IS NOT NULL AND day > ? AND day <= ?",
        *(track.name, first, last),
    ):
        gains[symbol] -= worth(symbol, shares, day)
    equity = float(track.equity[track.rows(first, last)][0])
    return defaultdict(float, {symbol: gain / equity for symbol, gain in gains.items()})
