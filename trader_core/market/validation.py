"""Refuses bars that would make a book lose or gain money that no market moved."""

from collections.abc import Collection, Iterator
from datetime import date

import numpy as np

from trader_core.market.prices import Prices

# A 2-for-1 split halves the open, give or take that night's own move.
_OPEN_GAP, _CLOSE_GAP = 0.56, 0.7
_UNITS_GAP = 1 / 50
_NEAR_A_SPLIT = 5
_STRAY = 2  # Real feeds have closes a little outside the range; this far out, it is no price.


def flaws(symbol: str, prices: Prices, real: Collection[date], lists_splits: bool) -> list[str]:
    """Return each place that cannot be traded on, with any setting that settles it."""
    return list(_impossible(symbol, prices)) or list(_jumps(symbol, prices, real, lists_splits))


def _impossible(symbol: str, prices: Prices) -> Iterator[str]:
    bars = prices.bars
    lower, upper = np.minimum(bars.open, bars.close), np.maximum(bars.open, bars.close)
    checks = {
        "two different bars for this date": np.append(False, bars.dates[1:] == bars.dates[:-1]),
        "a price of zero or less": np.minimum(lower, bars.low) <= 0,
        "a high below the low": bars.high < bars.low,
        "an open or close far outside the day's range": (
            (lower * _STRAY < bars.low) | (upper > bars.high * _STRAY)
        ),
    }
    for flaw, rows in checks.items():
        for row in np.flatnonzero(rows).tolist():
            yield f"{symbol} {bars.day(row)}: {flaw}."
    for row, ex in prices.ex_dates.items():
        if bars.close[row - 1] > 0 and ex.scale(bars.close[row - 1]) <= 0:
            yield f"{symbol} {bars.day(row)}: a dividend of {ex.dividend:g}, above the price."


def _jumps(
    symbol: str, prices: Prices, real: Collection[date], lists_splits: bool
) -> Iterator[str]:
    bars = prices.bars
    before = bars.close[:-1].copy()
    for row, ex in prices.ex_dates.items():
        before[row - 1] *= ex.scale(before[row - 1])
    opened, closed = bars.open[1:] / before, bars.close[1:] / before
    fell = (opened <= _OPEN_GAP) & (closed <= _CLOSE_GAP)
    rose = (opened >= 1 / _OPEN_GAP) & (closed >= 1 / _CLOSE_GAP)
    split_rows = [row for row, ex in prices.ex_dates.items() if ex.split != 1]
    for row in (np.flatnonzero(fell | rose) + 1).tolist():
        day, gap = bars.day(row), float(opened[row - 1])
        if day in real:
            continue
        place = f"{symbol} {day}: the price goes from {before[row - 1]:.6g} to {bars.open[row]:.6g}"
        times = max(gap, 1 / gap)
        confirm = f'If the move was real, add "{day}" to {_key(symbol)} in [data.real_moves].'
        if near := [at for at in split_rows if abs(at - row) <= _NEAR_A_SPLIT]:
            yield (
                f"{place}, which does not fit the split recorded on {bars.day(near[0])}. "
                f"Correct the split's date or ratio. {confirm}"
            )
        elif times >= 1 / _UNITS_GAP:
            yield f"{place}, {times:.0f}-fold, like a change of units. Correct the data. {confirm}"
        elif not lists_splits:
            whole = round(times)
            name, ratio = (f"{whole}-for-1", whole) if gap < 1 else (f"1-for-{whole}", 1 / whole)
            yield (
                f"{place} (ratio {1 / gap:.2f}), like an unrecorded {name} split. If it was one, "
                f"add {day} = {ratio:.6g} to [data.splits.{_key(symbol)}]. {confirm}"
            )


def _key(symbol: str) -> str:
    return symbol if symbol.replace("-", "").isalnum() else f'"{symbol}"'
