"""Recovers the prices that traded from a feed's adjusted ones."""

from dataclasses import replace
from datetime import date

import numpy as np

from trader_core.api.bars import Bars, History


def row_of(bars: Bars, day: date) -> int:
    """Return the first row on or after a day."""
    return int(bars.dates.searchsorted(np.datetime64(day)))


def tidy(history: History) -> History:
    """Sort the bars, and drop exact repeats, rows that lack a price, and events with no effect."""
    bars = history.bars
    priced = np.isfinite(bars.open + bars.high + bars.low + bars.close)
    if not priced.all():
        bars = bars[priced]
    if not (bars.dates[1:] > bars.dates[:-1]).all():
        bars = bars[bars.dates.argsort(kind="stable")]
        repeat = bars.dates[1:] == bars.dates[:-1]
        for column in bars.columns():
            repeat &= np.isclose(column[1:], column[:-1], rtol=0, atol=0, equal_nan=True)
        bars = bars[np.append(True, ~repeat)]
    return replace(
        history,
        bars=bars,
        splits={day: float(n) for day, n in history.splits.items() if 0 < n < np.inf and n != 1},
        dividends={day: float(n) for day, n in history.dividends.items() if 0 < n < np.inf},
    )


def as_traded(history: History) -> History:
    """Undo a tidy history's adjustments. One that is adjusted without events trades as given."""
    if history.basis == "as_traded":
        return history
    if not history.splits and not history.dividends:
        return history if history.basis == "adjusted" else replace(history, basis="as_traded")
    bars = history.bars
    for_dividends, for_splits = np.ones(len(bars)), np.ones(len(bars) + 1)
    if history.basis == "adjusted":
        for day, cash in sorted(history.dividends.items(), reverse=True):
            if row := row_of(bars, day):
                less_dividend = bars.close[row - 1] * for_dividends[row - 1]
                for_dividends[:row] *= (less_dividend + cash) / less_dividend
    for day, ratio in history.splits.items():
        for_splits[: row_of(bars, day)] *= ratio
    factor = for_dividends * for_splits[:-1]
    prices = (np.round(column * factor, 8) for column in bars.columns()[:4])
    return replace(
        history,
        basis="as_traded",
        bars=Bars(bars.dates, *prices, bars.volume / for_splits[:-1]),  # type: ignore[call-arg]
        dividends={
            day: cash * float(for_splits[row_of(bars, day)])
            for day, cash in history.dividends.items()
        },
    )
