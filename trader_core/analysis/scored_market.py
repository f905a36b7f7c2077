"""The market of a journal as outlooks are scored on it: outcomes, controls and sectors."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from trader_core.analysis.controls import (
    LOOK_BACK,
    controls,
    has_stale_opens,
    outcomes,
    past_return,
)
from trader_core.analysis.prices import RecordedPrices, carried_forward
from trader_core.analysis.scoring import Scorer, Sectors
from trader_core.analysis.timing import Delays, delayed, same_delays
from trader_core.api.bars import Series
from trader_core.common.views import Renames
from trader_core.journal.database import IsoDay
from trader_core.journal.journal import Journal


class ScoredMarket:
    """Gives the scorers of a journal's days. Their rows are `days`, and their columns `column`."""

    def __init__(self, journal: Journal, prices: RecordedPrices, last: IsoDay) -> None:
        """No price after the day `last` is used."""
        self._journal = journal
        self._prices = prices
        self.days = prices.days[: prices.row[last] + 1]
        self.column = prices.column
        self.sector_numbers: dict[str | None, int] = {None: 0}
        """The number that each sector has in the scorers that were given so far."""
        self._latest: tuple[Delays, Scorer] | None = None

    def scorer_for(self, books: Collection[str]) -> Scorer:
        """Return a scorer whose returns start at the first opens after these books decided."""
        delays = self._prices.delays(books)
        if self._latest is None or not same_delays(delays, self._latest[0]):
            on_time, traits = self._outcomes_and_controls
            returns = delayed(on_time, delays, each_once=True)
            self._latest = delays, Scorer(returns, traits, self._sectors(), self._renames())
        return self._latest[1]

    @cached_property
    def _outcomes_and_controls(self) -> tuple[Series, list[Series]]:
        """The returns that outlooks are scored on, and the tables of `controls`."""
        opens, closes, growth = self._prices_with_history()
        is_stale = has_stale_opens(opens, closes)
        # Between two corporate actions a factor stays exactly the same, so equal returns stay tied.
        growth[1:] /= closes[1:] / carried_forward(closes)[:-1]
        growth[0] = 1
        factors = np.nancumprod(growth, axis=0, dtype=float)
        opens *= factors
        closes *= factors
        returns = outcomes(opens[LOOK_BACK:], closes[LOOK_BACK:], is_stale[LOOK_BACK:])
        traits = controls(closes, self._market_returns(closes))
        return returns, [trait[LOOK_BACK:] for trait in traits]

    def _prices_with_history(self) -> list[Series]:
        """Return the opens, closes and growth as traded, with `LOOK_BACK` earlier sessions."""
        prices = self._prices
        tables = [
            np.pad(table, ((LOOK_BACK, 0), (0, 0)), constant_values=np.nan)
            for table in (prices.opens, prices.closes, prices.growth)
        ]
        for history in self._journal.days.histories():
            end, column = LOOK_BACK + prices.row[history.day], prices.column[history.symbol]
            is_unknown = np.isnan(tables[1][:end, column])
            earlier = history.opens, history.closes, history.growth
            for table, values in zip(tables, earlier, strict=True):
                rows = slice(end - len(values), end)
                np.copyto(table[rows, column], values, where=is_unknown[rows])
        return [table[: LOOK_BACK + len(self.days)] for table in tables]

    def _market_returns(self, closes: Series) -> Series:
        """Return the market's daily returns: the benchmark's, or else the mean of the universe."""
        prices = self._prices
        if prices.benchmark in prices.column:
            return past_return(closes[:, prices.column[prices.benchmark]], 1)
        returns = past_return(closes, 1)
        decided = np.flatnonzero(prices.in_universe.any(axis=1))
        latest = decided.searchsorted(np.arange(len(closes)) - LOOK_BACK, "right") - 1
        members = prices.in_universe[decided[latest.clip(min=0)]] & ~np.isnan(returns)
        counts = np.where(members.any(axis=1), members.sum(axis=1), np.nan)
        return np.asarray(returns.sum(axis=1, where=members) / counts)

    def _sectors(self) -> Sectors:
        """Return each symbol's sector on each day. A day without a record has the last one's."""
        table = np.zeros((len(self.days), len(self.column)), np.int32)
        numbers = self.sector_numbers
        for day, sectors in self._journal.days.sector_changes():
            named = map(sectors.get, self.column)
            table[self._prices.row[day] :] = [numbers.setdefault(n, len(numbers)) for n in named]
        return table

    def _renames(self) -> Renames:
        """Return the old and the new column of each renamed member, by the new one's first row."""
        rows: dict[tuple[str, str], int] = {}
        for day, membership in self._prices.memberships.items():
            for tickers in membership.renamed.items():
                rows.setdefault(tickers, self._prices.row[day])
        renames: dict[int, list[tuple[int, int]]] = {}
        for (old, new), row in rows.items():
            if old in self.column and new in self.column:
                renames.setdefault(row, []).append((self.column[old], self.column[new]))
        return renames
