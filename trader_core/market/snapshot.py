"""The prices of every symbol over a range of sessions, frozen, and shared by all books."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, Series
from trader_core.books.rates import Rates
from trader_core.books.session import ExDate, Session
from trader_core.market.adjustment import days_of
from trader_core.market.liquidity import Liquidity
from trader_core.market.prices import Prices
from trader_core.market.stretches import Stretches

SESSIONS_UNTIL_GONE = 20
_SYMBOLS_AT_ONCE = 32


class Span(NamedTuple):
    """Where one symbol's bars meet the sessions. What has no gap is a slice, for speed."""

    sessions: slice | NDArray[np.intp]
    first: int
    last: int
    """Both are rows of its bars."""
    rows: slice | NDArray[np.intp]
    """The bar of each of those sessions, counted from `first`."""

    @classmethod
    def of(cls, rows: NDArray[np.integer], since: int) -> "Span | None":
        """`rows` has a bar, or -1, for each session."""
        if not len(sessions := since + np.flatnonzero(rows[since:] >= 0)):
            return None
        own = rows[sessions].astype(np.intp)
        return cls(_sliced(sessions), int(own[0]), int(own[-1]), _sliced(own - own[0]))


def _sliced(rising: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    first, last = int(rising[0]), int(rising[-1])
    return slice(first, last + 1) if last - first < len(rising) else rising


def _lowest(bars: Bars) -> Series:
    return np.minimum(bars.low, np.minimum(bars.open, bars.close))


class Snapshot:
    """Tables with a row for each session and a column for each symbol."""

    def __init__(
        self,
        days: Sequence[date],
        symbols: Iterable[str],
        prices: Mapping[str, Prices],
        unanswered: Collection[str] = (),
        rates: Rates | None = None,
    ) -> None:
        """Of the `unanswered` symbols, the feed has not said whether they still have prices."""
        self.days, self.prices, self.rates = days, prices, rates or Rates()
        self.stretches = Stretches(prices)
        self.symbols = sorted(set(symbols))
        self.index = {day: index for index, day in enumerate(days)}
        self.column = {symbol: column for column, symbol in enumerate(self.symbols)}
        shape = len(days), len(self.symbols)
        self.rows = np.full(shape, -1, dtype=np.int32, order="F")
        """Which of a symbol's bars belongs to a session; -1 if none does."""
        self.open, self.low, self.close = (np.empty(shape) for _ in range(3))
        self.off_calendar: list[str] = []
        """Symbols with bars on days that are no sessions."""
        self._ex_dates: dict[int, dict[str, ExDate]] = {}
        self.liquidity: dict[str, Liquidity] = {}
        self.paused: dict[date, set[str]] = {}
        """The symbols that are closed to entries, by day."""
        self.abroad = {s: one.abroad for s, one in prices.items() if one.abroad}
        self.holidays: dict[date, dict[str, float]] = {}
        """By day, the last close of each symbol whose own market is shut."""
        for symbol, abroad in self.abroad.items():
            for day, close in abroad.holidays.items():
                self.holidays.setdefault(day, {})[symbol] = close
        self._unanswered = unanswered
        self._sessions: dict[date, Session] = {}
        self._place_all(days_of(days))
        for symbol in self.symbols:  # After all others: what an ending brings has none of those.
            for day, ex in prices[symbol].endings.items() if symbol in prices else ():
                if days and days[0] <= day <= days[-1]:
                    self._ex_dates.setdefault(bisect_left(days, day), {})[symbol] = ex
        self._fill(self.open, lambda symbol: prices[symbol].bars.open)
        self._fill(self.low, lambda symbol: _lowest(prices[symbol].bars))
        self._fill(self.close, lambda symbol: prices[symbol].bars.close)
        self.rows.flags.writeable = False

    @cached_property
    def growth(self) -> Series:
        """What holding since a symbol's last session multiplied a stake by."""
        return self._fill(np.empty(self.rows.shape), self._session_growth)

    def growth_on(self, day: date) -> Series:
        """Return a session's `growth`, with what the holders of a company that has ended got."""
        index = self.index[day]
        growth: Series = self.growth[index]
        for symbol, ex in self._ex_dates.get(index, {}).items():
            last = ex.payout is not None and self.prices[symbol].last_close(day - timedelta(days=1))
            if last and self.row(symbol, day) is None:
                closes = [(n, self._last_close(new, day)) for new, n in ex.new_shares]
                worth = (ex.payout or 0) + ex.dividend + sum(n * close for n, close in closes)
                growth = growth.copy()
                growth[self.column[symbol]] = worth * ex.shares / last[0]
        return growth

    def _last_close(self, symbol: str, day: date) -> float:
        last = self.prices[symbol].last_close(day) if symbol in self.prices else None
        return last[0] if last else np.nan

    def span(self, symbol: str, since: int = 0) -> Span | None:
        """Return where its bars are, from that session on; None if it has none there."""
        if (span := self._spans.get(symbol)) is None or not since:
            return span
        return Span.of(self.rows[:, self.column[symbol]], since)

    def _fill(self, table: Series, values_of: Callable[[str], Series]) -> Series:
        """Go by a few symbols at a time, as the table is laid out to be read by day."""
        for start in range(0, len(self.symbols), _SYMBOLS_AT_ONCE):
            symbols = self.symbols[start : start + _SYMBOLS_AT_ONCE]
            block = np.full((len(symbols), len(self.days)), np.nan)
            for row, symbol in zip(block, symbols, strict=True):
                if span := self._spans.get(symbol):
                    row[span.sessions] = values_of(symbol)[span.first :][span.rows]
            table[:, start : start + len(symbols)] = block.T
        table.flags.writeable = False
        return table

    def _session_growth(self, symbol: str) -> Series:
        """A bar on a day that is no session counts towards the next that is."""
        growth, span = self.prices[symbol].growth(), self._spans[symbol]
        if not isinstance(span.rows, slice):
            rows = span.first + span.rows
            for gap in np.flatnonzero(np.diff(rows) > 1) + 1:
                growth[rows[gap]] = growth[rows[gap - 1] + 1 : rows[gap] + 1].prod()
        return growth

    def _place_all(self, sessions: NDArray[np.datetime64]) -> None:
        """Most symbols have the same dates as the one before."""
        self._spans: dict[str, Span] = {}
        dates, rows, span = sessions[:0], self.rows[:, :0], None
        for column, symbol in enumerate(self.symbols):
            if symbol not in self.prices or not len(bars := self.prices[symbol].bars):
                continue
            if not np.array_equal(bars.dates.view(np.int64), dates.view(np.int64)):
                dates = bars.dates
                nearest = dates.view(np.int64).searchsorted(sessions.view(np.int64))
                nearest = nearest.clip(max=len(bars) - 1)
                rows = np.where(dates[nearest] == sessions, nearest, -1)
                span = Span.of(rows, 0)
            if span:
                self.rows[:, column], self._spans[symbol] = rows, span
                self._place(symbol, span)

    def _place(self, symbol: str, span: Span) -> None:
        prices = self.prices[symbol]
        self.liquidity[symbol] = Liquidity(prices)
        for day in prices.paused:
            self.paused.setdefault(day, set()).add(symbol)
        if not isinstance(span.rows, slice):
            self.off_calendar.append(symbol)
        if events := {r: ex for r, ex in prices.ex_dates.items() if span.first <= r <= span.last}:
            rows = np.maximum.accumulate(self.rows[:, self.column[symbol]])
            for index, ex in zip(
                rows.searchsorted(list(events)).tolist(), events.values(), strict=True
            ):
                same_open = self._ex_dates.setdefault(index, {})
                same_open[symbol] = same_open[symbol].then(ex) if symbol in same_open else ex

    def session(self, day: date) -> Session:
        """It is made once, since each book asks for it."""
        if (session := self._sessions.get(day)) is None:
            index = self.index[day]
            opens, lows, closes = self.open[index], self.low[index], self.close[index]
            if shut := self.holidays.get(day):
                closes = closes.copy()
                closes[[self.column[symbol] for symbol in shut]] = list(shut.values())
            unpriced = np.isnan(closes)
            session = self._sessions[day] = Session(
                day, self.symbols, self.column, unpriced if np.count_nonzero(unpriced) else None,
                opens, lows, closes,
                self._ex_dates.get(index, {}),
            )  # fmt: skip
        return session

    def priced_days(self, symbols: Iterable[str] | None = None) -> list[date]:
        """Return the sessions from the first on which any of the symbols has a bar to the last.

        A company's end, and the days of what it has turned into, count as its own.
        """
        chosen = list(self.symbols if symbols is None else symbols)
        ends = []
        for symbol in chosen:  # It grows meanwhile.
            for day, ex in self.prices[symbol].endings.items() if symbol in self.prices else ():
                if self.days and self.days[0] <= day <= self.days[-1]:
                    ends.append(bisect_left(self.days, day))
                    chosen += [new for new, _ in ex.new_shares if new not in chosen]
        columns = [self.column[symbol] for symbol in chosen if symbol in self.column]
        priced = [*np.flatnonzero((self.rows >= 0)[:, columns].any(axis=1)).tolist(), *ends]
        return list(self.days[min(priced) : max(priced) + 1]) if priced else []

    def former_names(self, day: date) -> dict[str, str]:
        """Return the old symbol of each company that has been renamed by that day."""
        return {
            ex.new_shares[0][0]: symbol
            for symbol, prices in self.prices.items()
            for renamed, ex in prices.endings.items()
            if renamed <= day and ex.is_rename
        }

    def is_halted(self, symbol: str, day: date) -> bool:
        row = self.row(symbol, day) if day in self.index else None
        return row is not None and self.liquidity[symbol].is_halted(row)

    def is_gone(self, symbol: str, priced_on: date, day: date) -> bool:
        """Tell whether the feed has answered without a symbol for so long that it has ended."""
        if self.index[day] - bisect_right(self.days, priced_on) + 1 < SESSIONS_UNTIL_GONE:
            return False
        prices = self.prices.get(symbol)
        refused = prices and any(n.kind == "bad_bars" and n.day <= day for n in prices.notices)
        return not refused and symbol not in self._unanswered

    def row(self, symbol: str, day: date) -> int | None:
        row: int = self.rows.item(self.index[day], self.column[symbol])
        return None if row < 0 else row

    def bars(self, symbol: str, day: date) -> Bars | None:
        """Return what a strategy or section may see on a day; None if there is nothing."""
        prices = self.prices.get(symbol)
        if prices and (row := self.row(symbol, day)) is not None:
            return prices.until(row)
        known = len(prices.bars.until(day)) if prices else 0
        return prices.until(known - 1) if prices and known else None

    def last_bar(self, symbol: str, day: date) -> date | None:
        prices = self.prices.get(symbol)
        known = prices.bars.until(day) if prices else None
        return known.day(-1) if known else None
