"""The prices that the journal has recorded, and the returns that followed a decision."""

from collections.abc import Collection, Iterable
from datetime import date
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis.timing import Delays, delayed, delays_of
from trader_core.api.bars import Series
from trader_core.journal.days import Membership
from trader_core.journal.journal import Journal
from trader_core.market.snapshot import SESSIONS_UNTIL_GONE

HORIZONS = (1, 5, 20)


class RecordedPrices:
    """The journal's prices, as tables with a row for each day and a column for each symbol.

    Each table is read on first use, and has NaN where there is no value.
    """

    def __init__(self, journal: Journal, symbols: Collection[str] | None = None) -> None:
        """Read all symbols, unless some are named. Days are ISO dates."""
        self._journal = journal
        self.days = journal.days.all()
        self.row = {day: row for row, day in enumerate(self.days)}
        if symbols is None:
            symbols = journal.days.symbols()
        self.column = {symbol: column for column, symbol in enumerate(sorted(symbols))}
        self._shape = len(self.days), len(self.column)
        self.benchmark: str | None = journal.header.benchmark

    @cached_property
    def closes(self) -> Series:
        """The closes as traded, by day and symbol; NaN where there is no bar."""
        return self._journal.days.table("closes", self.column)

    @cached_property
    def opens(self) -> Series:
        """The opens as traded, by day and symbol; NaN where none is recorded."""
        return self._journal.days.table("opens", self.column)

    @cached_property
    def without_opens(self) -> NDArray[np.bool_]:
        """Tell for each day whether some close lacks its open, as in old journals (format 1)."""
        return np.asarray((np.isnan(self.opens) & (self.closes > 0)).any(axis=1))

    @cached_property
    def in_universe(self) -> NDArray[np.bool_]:
        """Tell which symbols were in each day's universe. A day without decisions has none."""
        members = np.zeros(self._shape, dtype=bool)
        previous = None
        columns = np.zeros(0, int)
        for day, universe in self._journal.days.universes():
            if universe is not previous:
                previous = universe
                columns = np.array([self.column[s] for s in universe], dtype=int)
            members[self.row[day], columns] = True
        return members

    @cached_property
    def memberships(self) -> dict[str, Membership]:
        """What is recorded of each day whose universe went by a list of members."""
        return self._journal.days.memberships()

    @cached_property
    def excluded(self) -> NDArray[np.bool_]:
        """Tell which symbols a list of members kept from every book, by day and symbol.

        Those are the ones that it names and that were no members. Without a list there are none.
        """
        excluded = np.zeros(self._shape, dtype=bool)
        if not self.memberships:
            return excluded
        rows = [self.row[day] for day in self.memberships]
        in_universe = self.in_universe[rows]
        excluded[rows] = in_universe.any(axis=0) & ~in_universe
        for row, membership in zip(rows, self.memberships.values(), strict=True):
            for symbol, is_member in membership.of_own_symbols.items():
                if symbol in self.column:
                    excluded[row, self.column[symbol]] = not is_member
        return excluded

    @cached_property
    def growth(self) -> Series:
        """Each day's total return as a factor, with dividends and splits."""
        return self._journal.days.table("growth", self.column)

    @cached_property
    def last_closes(self) -> Series:
        """The closes, with the last one carried over each day without a bar."""
        return carried_forward(self.closes)

    @cached_property
    def share_values(self) -> Series:
        """What one share is worth in the account's currency, at its last close."""
        return self.last_closes if self._rates is None else self.last_closes * self._rates

    @cached_property
    def account_growth(self) -> Series:
        """Each day's total return as a factor, in the account's currency.

        An exchange rate also moves it on a day without a bar.
        """
        if self._rates is None:
            return self.growth
        moves = np.concatenate([self._rates[:1] * np.nan, self._rates[1:] / self._rates[:-1]])
        is_followed = np.isnan(self.growth) & (moves != 1) & (self.last_closes > 0)
        return np.asarray(np.where(is_followed, 1, self.growth) * moves)

    @cached_property
    def _rates(self) -> Series | None:
        """The exchange rates to the account's currency, by day and symbol; None if not needed."""
        rates = self._journal.rates.load()
        foreign = {rates.currencies[s]: s for s in self.column if s in rates.currencies}
        if not foreign:
            return None
        days = list(map(date.fromisoformat, self.days))
        table = np.ones(self._shape)
        by_day = {unit: [rates.factor(s, day) for day in days] for unit, s in foreign.items()}
        for symbol in self.column.keys() & rates.currencies.keys():
            table[:, self.column[symbol]] = by_day[rates.currencies[symbol]]
        return table

    def priced_on(self, day: str) -> NDArray[np.bool_]:
        """Tell which symbols have a price on a day.

        In a journal with foreign currencies an earlier close counts, as after a holiday abroad.
        """
        if self._rates is not None:
            return np.asarray(self.share_values[self.row[day]] > 0)
        bars = self._journal.days.get(date.fromisoformat(day))
        return self.columns_of(compress(bars.symbols, bars.closes > 0) if bars else ())

    def columns_of(self, symbols: Iterable[str]) -> NDArray[np.bool_]:
        """Tell for each column whether its symbol is one of these."""
        return np.fromiter(map(set(symbols).__contains__, self.column), bool, len(self.column))

    def holding(
        self, symbols: NDArray[np.bool_], first: str, last: str
    ) -> tuple[Series, int] | None:
        """Return the daily returns of holding these symbols, and how many of them had prices.

        None means that none had. They are bought in equal parts at the close of `first`, at no
        cost, and dividends are reinvested. One that lists later gets an equal part then, which the
        others give up. What one leaves when its prices end goes to the others, in proportion.
        """
        start, end = self.row[first], self.row[last]
        joining = {0: np.flatnonzero(symbols & self.priced_on(first)).tolist()}
        if len(joining[0]) < symbols.sum():
            values = self.closes if self._rates is None else self.share_values
            for at in set(np.flatnonzero(symbols).tolist()).difference(joining[0]):
                priced = np.flatnonzero(values[start : end + 1, at] > 0)
                if len(priced):
                    joining.setdefault(int(priced[0]), []).append(at)
        leaving = self.ended_columns(start, end)
        settled = self.settlements(start, end)
        stakes = np.zeros(len(symbols))
        count = 0
        worth = np.ones(end - start + 1)
        for row, growth in enumerate(self.account_growth[start : end + 1]):
            if count:
                for column, factor in settled.get(row, ()):
                    stakes[column] *= factor
                worth[row] = np.multiply(stakes, growth, out=stakes, where=growth >= 0).sum()
            if new := joining.get(row):
                held = np.count_nonzero(stakes)
                stakes *= held / (held + len(new))
                stakes[new] = worth[row] / (held + len(new))
                count += len(new)
            ended = leaving.get(row)
            rest = np.delete(stakes, ended).sum() if ended else 0
            if rest:
                stakes *= worth[row] / rest
                stakes[ended] = 0
        return (worth[1:] / worth[:-1] - 1, count) if count else None

    def settlements(self, start: int, end: int) -> dict[int, list[tuple[int, float]]]:
        """Return how the price that `trader settle` gave a symbol differs from its last close.

        The result is `{row: [(column, settled price / last close)]}`. The row is the one after that
        close, counted from `start`.
        """
        prices = {
            self.column[event.symbol]: event
            for event in self._journal.events.of_kinds(("settlement", "correction"), "", "9999")
            if event.price and event.symbol in self.column and not event.transfer
        }
        settled: dict[int, list[tuple[int, float]]] = {}
        for column, event in prices.items():
            last = int(np.flatnonzero(self.closes[:, column] > 0).max(initial=-1))
            is_paid = (self.growth[last + 1 :, column] >= 0).any()
            if start <= last < end and self.days[last] < event.day and not is_paid:
                factor = float(event.price or 0) / self.closes[last, column]
                settled.setdefault(last + 1 - start, []).append((column, factor))
        return settled

    def ended_columns(self, start: int, end: int) -> dict[int, list[int]]:
        """Return the columns of the symbols that count as delisted by row `end`, for lack of bars.

        They are listed under the row after their last bar, counted from `start` and at least 0.
        """
        has_bar = self.growth[: end + 1] >= 0
        has_bar[0] = True  # A symbol's very first bar has no growth.
        last_rows = end - has_bar[::-1].argmax(axis=0)
        ended: dict[int, list[int]] = {}
        for column in np.flatnonzero(last_rows <= end - SESSIONS_UNTIL_GONE).tolist():
            ended.setdefault(max(int(last_rows[column]) + 1 - start, 0), []).append(column)
        return ended

    def share_value(self, symbol: str, day: str) -> float | None:
        """Return what one share is worth on a day, in the account's currency; None if unknown."""
        return known(self.share_values[self.row[day], self.column[symbol]])

    def followed(self, symbol: str, first: str, last: str) -> bool:
        """Tell whether a symbol's bars were asked for on each of these days, so none is missed."""
        return all(symbol in symbols for symbols in self._journal.days.symbol_lists(first, last))

    def pending(self, day: str, horizon: int) -> bool:
        """Tell whether the session `horizon` sessions after that day is not yet recorded."""
        return self.row[day] + horizon >= len(self.days)

    def later(self, horizon: int) -> Series:
        """Return, by day and symbol, the total return from the next open to `horizon` closes later.

        So a horizon of 1 is the next day's open to its close. Where the journal has no opens for
        the next day, it runs from the day's own close.
        """
        index = np.where(self.closes > 0, np.nancumprod(self.growth, axis=0), np.nan)
        entries = index[1:] * self.opens[1:] / self.closes[1:]
        entries[self.without_opens[1:]] = index[:-1][self.without_opens[1:]]
        returns = np.full(index.shape, np.nan)
        count = max(len(index) - horizon, 0)
        returns[:count] = index[horizon:] / entries[:count] - 1
        return delayed(returns, self._delays)

    @cached_property
    def _delays(self) -> Delays:
        """The result of `delays` for all of the journal's books."""
        return self.delays(self._journal.books.names())

    def delays(self, books: Collection[str]) -> Delays:
        """Return how many sessions late each symbol first opens after these books' decisions.

        It has an array by day for each column that is ever late, as only a symbol on another
        exchange's calendar can be. 0 means the next session.
        """
        return delays_of(self._journal, books, self.days, self.column)

    def excess(self, horizon: int) -> Series:
        """Return each symbol's return over the next `horizon` sessions, less any benchmark's.

        The table is by day and symbol, and the returns run from the next open, as in `later`.
        """
        returns = self.later(horizon)
        return returns - returns[:, [self.column[self.benchmark]]] if self.benchmark else returns

    def last_without_opens(self, first: str, last: str) -> str | None:
        """Return the last of these days whose next day has no opens; None if there is none."""
        rows = np.flatnonzero(self.without_opens[1:]).tolist()
        return max((self.days[r] for r in rows if first <= self.days[r] <= last), default=None)


def carried_forward(closes: Series) -> Series:
    """Return the table with each NaN replaced by the last value above it, if there is one."""
    rows = np.where(np.isnan(closes), 0, np.arange(len(closes))[:, None])
    return np.take_along_axis(closes, np.maximum.accumulate(rows, axis=0), axis=0)


def known(value: float) -> float | None:
    """Return the value as a plain float, or None for NaN."""
    return None if np.isnan(value) else float(value)


def mean_of_known(values: Series) -> float | None:
    """Return the mean of the values that are not NaN; None if there are none."""
    return None if np.isnan(values).all() else float(np.nanmean(values))
