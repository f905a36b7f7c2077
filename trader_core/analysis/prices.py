"""The closes that the journal has recorded, and the returns that followed a decision."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from trader_core.api.bars import Series
from trader_core.journal.journal import Journal

HORIZONS = (1, 5, 20)


class RecordedPrices:
    def __init__(self, journal: Journal, symbols: Collection[str] | None = None) -> None:
        """Read all symbols, unless some are named. Days are ISO dates."""
        self._journal = journal
        self.days = journal.days.all()
        self.row = {day: row for row, day in enumerate(self.days)}
        if symbols is None:
            symbols = journal.days.symbols()
        self.column = {symbol: column for column, symbol in enumerate(sorted(symbols))}
        self.benchmark: str | None = journal.header.benchmark

    @cached_property
    def closes(self) -> Series:
        return self._journal.days.table("closes", self.column)

    @cached_property
    def growth(self) -> Series:
        return self._journal.days.table("growth", self.column)

    @cached_property
    def last_closes(self) -> Series:
        """Like `closes`, but a day without a bar has the close before it."""
        rows = np.arange(len(self.days))[:, None] * ~np.isnan(self.closes)
        return np.take_along_axis(self.closes, np.maximum.accumulate(rows, axis=0), axis=0)

    def last_close(self, symbol: str, day: str) -> float | None:
        return known(self.last_closes[self.row[day], self.column[symbol]])

    def followed(self, symbol: str, first: str, last: str) -> bool:
        """Tell whether its bars were sought on each of these days, so that no move is missing."""
        return all(symbol in symbols for symbols in self._journal.days.symbol_lists(first, last))

    def pending(self, day: str, horizon: int) -> bool:
        return self.row[day] + horizon >= len(self.days)

    def later(self, days: Sequence[str], symbols: Sequence[str], horizon: int) -> Series:
        """Return the total return over `horizon` sessions from each close, or NaN if unknown."""
        start = np.array([self.row[day] for day in days], dtype=int)
        column = np.array([self.column[symbol] for symbol in symbols], dtype=int)
        end = np.minimum(start + horizon, len(self.days) - 1)
        returns = np.expm1(self._log_index[end, column] - self._log_index[start, column])
        priced = ~np.isnan(self.closes[start, column] + self.closes[end, column])
        return np.where(priced & (end == start + horizon), returns, np.nan)

    def excess(self, days: Sequence[str], symbols: Sequence[str], horizon: int) -> Series:
        """Return `later`, less the benchmark's where there is one."""
        returns = self.later(days, symbols, horizon)
        if self.benchmark is None:
            return returns
        return returns - self.later(days, [self.benchmark] * len(days), horizon)

    @cached_property
    def _log_index(self) -> Series:
        return np.nancumsum(np.log(self.growth), axis=0)


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def mean_of_known(values: Series) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
