"""Recovers the prices that traded from a feed's adjusted ones."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Bars, History
from trader_core.api.symbols import canonical_symbol

_EPOCH = date(1970, 1, 1).toordinal()


@dataclass(frozen=True, slots=True)
class Recovered(History):
    """A history whose unadjusted prices were worked out from a feed's adjusted ones.

    They are only as right as the splits that the feed lists.
    """

    @classmethod
    def of(cls, history: History) -> Self:
        """Return the same history, marked as worked out from adjusted prices."""
        return cls(*(getattr(history, part.name) for part in fields(History)))


def row_of(bars: Bars, day: date) -> int:
    """Return the first row on or after a day."""
    return int(bars.dates.searchsorted(np.datetime64(day)))


def days_of(days: Sequence[date]) -> NDArray[np.datetime64]:
    """Convert dates to a numpy array, twenty times as fast as numpy's own conversion."""
    return (np.array([day.toordinal() for day in days], np.int64) - _EPOCH).view("datetime64[D]")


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
        actions=[_checked_action(action) for action in history.actions],
    )


def _close_before(bars: Bars, row: int) -> float:
    """Return the last close above zero before a row, or infinity if there is none."""
    return float(next((close for close in bars.close[row - 1 :: -1] if close > 0), np.inf))


def _checked_action(action: CorporateAction) -> CorporateAction:
    """Return the action with its new symbol in canonical form. Raise if an amount is impossible."""
    amounts = (action.dividend, action.new_shares, action.payout or 0)
    if not (0 < action.split < np.inf and all(0 <= amount < np.inf for amount in amounts)):
        raise ValueError(f"the corporate action of {action.ex_date} has an impossible amount")
    return replace(action, new_symbol=action.new_symbol and canonical_symbol(action.new_symbol))


def as_traded(history: History) -> History:
    """Undo the adjustments for splits and dividends in a history that `tidy` has returned.

    An adjusted history that lists no events is returned as it is.
    """
    if history.basis == "as_traded":
        return history
    if not history.splits and not history.dividends:
        return history if history.basis == "adjusted" else replace(history, basis="as_traded")
    bars = history.bars
    for_dividends, for_splits = np.ones(len(bars)), np.ones(len(bars) + 1)
    if history.basis == "adjusted":
        for day, cash in sorted(history.dividends.items(), reverse=True):
            if row := row_of(bars, day):
                less_dividend = _close_before(bars, row) * for_dividends[row - 1]
                for_dividends[:row] *= 1 + cash / less_dividend
    for day, ratio in history.splits.items():
        for_splits[: row_of(bars, day)] *= ratio
    factor = for_dividends * for_splits[:-1]
    prices = (np.round(column * factor, 8) for column in bars.columns()[:4])
    return replace(
        Recovered.of(history),
        basis="as_traded",
        bars=Bars(bars.dates, *prices, bars.volume / for_splits[:-1]),  # type: ignore[call-arg]
        dividends={
            day: cash * float(for_splits[row_of(bars, day)])
            for day, cash in history.dividends.items()
        },
    )
