"""One symbol's as-traded bars, and the adjusted view that strategies and sections get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from trader_core.api.bars import Bars, Basis, History, Series
from trader_core.books.session import ExDate
from trader_core.market.adjustment import row_of

_MOST_STRAYS = 0.05  # Any more, and it is an exchange that trades at weekends.


@dataclass(frozen=True, slots=True)
class Prices:
    bars: Bars
    ex_dates: Mapping[int, ExDate]
    """By row, in rising order."""
    currency: str | None = None
    basis: Basis = "as_traded"
    """`adjusted` where the feed listed no events to undo its adjustments with."""
    strays: Sequence[date] = ()
    """Weekend rows without a volume, as some vendors' files have a few of. They are no bars."""

    @classmethod
    def until(cls, history: History, last: date) -> Self:
        bars, strays = history.bars.until(last), []
        if not (traded := bars.volume > 0).all():
            stray = ~traded & ~np.is_busday(bars.dates)
            if 0 < stray.sum() < _MOST_STRAYS * len(bars):
                bars, strays = bars[~stray], bars.dates[stray].tolist()
        events: dict[int, ExDate] = {}
        for day in sorted({*history.splits, *history.dividends}):
            if 0 < (row := row_of(bars, day)) < len(bars):
                earlier = events.get(row, ExDate())
                split = history.splits.get(day, 1.0)
                dividend = earlier.dividend / split + history.dividends.get(day, 0.0)
                events[row] = ExDate(earlier.split * split, dividend)
        return cls(bars, events, history.currency, history.basis, strays)

    def seen_on(self, row: int, first: int = 0) -> Bars:
        """Return rows `first` to `row`, adjusted for the events up to `row` and no later."""
        bars = self.bars[first : row + 1]
        past = [(at, ex) for at, ex in self.ex_dates.items() if first < at <= row]
        if not past:
            return bars
        price_steps, share_steps = np.ones(len(bars)), np.ones(len(bars))
        for at, ex in past:
            price_steps[at - first - 1] = ex.scale(self.bars.close[at - 1])
            share_steps[at - first - 1] = ex.split
        factor, shares = (steps[::-1].cumprod()[::-1] for steps in (price_steps, share_steps))

        def adjusted(column: Series) -> Series:
            # Rounded, or float noise would make an unchanged price a new high.
            return np.where(factor == 1, column, np.round(column * factor, 8))

        return Bars(
            bars.dates,
            adjusted(bars.open),
            adjusted(bars.high),
            adjusted(bars.low),
            adjusted(bars.close),
            bars.volume * shares,
        )

    def growth(self) -> Series:
        """Return each day's total return as a factor, with dividends."""
        close = self.bars.close
        growth = np.append(np.nan, close[1:] / close[:-1])[: len(close)]
        for row, ex in self.ex_dates.items():
            growth[row] = (close[row] + ex.dividend) * float(ex.ratio) / close[row - 1]
        return growth

    def splits_since(self, day: date, row: int) -> float:
        """Return how many shares one share of `day` had become by `row`."""
        first = len(self.bars.until(day))
        return float(np.prod([ex.split for at, ex in self.ex_dates.items() if first <= at <= row]))
