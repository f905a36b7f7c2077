"""The closes that the journal has recorded, and the returns that followed a decision."""

from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.journal.days import recorded_symbols, unpacked
from trader_core.journal.store import Journal

HORIZONS = (1, 5, 20)


class RecordedPrices:
    def __init__(self, journal: Journal, symbols: Collection[str] | None = None) -> None:
        """All symbols, unless some are named. Days are ISO dates."""
        self._journal = journal
        self.days = [day for (day,) in journal.rows("SELECT day FROM days ORDER BY day")]
        self.row = {day: row for row, day in enumerate(self.days)}
        if symbols is None:
            symbols = recorded_symbols(journal)
        self.column = {symbol: column for column, symbol in enumerate(sorted(symbols))}
        self.benchmark: str | None = journal.get("benchmark")

    @cached_property
    def closes(self) -> Series:
        return self._table("closes")

    @cached_property
    def growth(self) -> Series:
        return self._table("growth")

    def last_close(self, symbol: str, day: str) -> float | None:
        closes = self.closes[: self.row[day] + 1, self.column[symbol]]
        known = closes[~np.isnan(closes)]
        return float(known[-1]) if len(known) else None

    def followed(self, symbol: str, first: str, last: str) -> bool:
        """Whether its bars were sought on each of these days, so that no move can be missing."""
        lists = self._journal.rows(
            "SELECT DISTINCT symbols FROM days WHERE day BETWEEN ? AND ?", first, last
        )
        return all(symbol in self._journal.kept(kept) for (kept,) in lists)

    def pending(self, day: str, horizon: int) -> bool:
        return self.row[day] + horizon >= len(self.days)

    def later(self, days: Sequence[str], symbols: Sequence[str], horizon: int) -> Series:
        """Total return over `horizon` sessions from each close; NaN if pending or unpriced."""
        start = np.array([self.row[day] for day in days], dtype=int)
        column = np.array([self.column[symbol] for symbol in symbols], dtype=int)
        end = np.minimum(start + horizon, len(self.days) - 1)
        returns = np.expm1(self._log_index[end, column] - self._log_index[start, column])
        priced = ~np.isnan(self.closes[start, column] + self.closes[end, column])
        return np.where(priced & (end == start + horizon), returns, np.nan)

    def excess(self, days: Sequence[str], symbols: Sequence[str], horizon: int) -> Series:
        """`later`, less the benchmark's where there is one."""
        returns = self.later(days, symbols, horizon)
        if self.benchmark is None:
            return returns
        return returns - self.later(days, [self.benchmark] * len(days), horizon)

    @cached_property
    def _log_index(self) -> Series:
        return np.nancumsum(np.log(self.growth), axis=0)

    def _table(self, name: str) -> Series:
        @lru_cache
        def placement(kept: int) -> NDArray[np.intp]:
            symbols = enumerate(self._journal.kept(kept))
            pairs = [(at, self.column[symbol]) for at, symbol in symbols if symbol in self.column]
            return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

        table = np.full((len(self.days), len(self.column)), np.nan)
        rows = self._journal.db.execute(f"SELECT symbols, {name} FROM days ORDER BY day")
        for row, (kept, blob) in enumerate(rows):
            source, target = placement(kept)
            table[row, target] = unpacked(blob)[source]
        return table


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def mean_of_known(values: Series) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
