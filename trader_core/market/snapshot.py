"""The prices of every symbol over a range of sessions, frozen, and shared by all books."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars
from trader_core.books.rates import Rates
from trader_core.books.session import ExDate, Session
from trader_core.market.liquidity import Liquidity
from trader_core.market.prices import Prices

SESSIONS_UNTIL_GONE = 20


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
        self.symbols = sorted(set(symbols))
        self.index = {day: index for index, day in enumerate(days)}
        self.column = {symbol: column for column, symbol in enumerate(self.symbols)}
        shape = len(days), len(self.symbols)
        self.rows = np.full(shape, -1, dtype=np.int32, order="F")
        """Which of a symbol's bars belongs to a session; -1 if none does."""
        self.open, self.low, self.close, self.growth = (
            np.full(shape, np.nan, order="F") for _ in range(4)
        )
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
        sessions = np.array(days, dtype="datetime64[D]")
        for symbol in self.symbols:
            if symbol in prices and len(prices[symbol].bars):
                self._place(symbol, sessions)
        for symbol in self.symbols:  # After all others: what an ending brings has none of those.
            for day, ex in prices[symbol].endings.items() if symbol in prices else ():
                if days and days[0] <= day <= days[-1]:
                    self._ex_dates.setdefault(bisect_left(days, day), {})[symbol] = ex
        self.rows.flags.writeable = False
        for name in ("open", "low", "close"):  # Filled by symbol, read by day.
            setattr(self, name, np.ascontiguousarray(getattr(self, name)))
            getattr(self, name).flags.writeable = False

    def _place(self, symbol: str, sessions: NDArray[np.datetime64]) -> None:
        prices, column = self.prices[symbol], self.column[symbol]
        bars = prices.bars
        nearest = bars.dates.view(np.int64).searchsorted(sessions.view(np.int64))
        nearest = nearest.clip(max=len(bars) - 1)
        present = np.flatnonzero(bars.dates[nearest] == sessions)
        if not len(present):
            return
        rows, growth = nearest[present], prices.growth()
        self.liquidity[symbol] = Liquidity(prices)
        for day in prices.paused:
            self.paused.setdefault(day, set()).add(symbol)
        self.rows[:, column][present] = rows
        for table, values in (
            (self.open, bars.open),
            (self.low, np.minimum(bars.low, np.minimum(bars.open, bars.close))),
            (self.close, bars.close),
        ):
            table[:, column][present] = values[rows]
        session_growth = growth[rows]
        for gap in np.flatnonzero(np.diff(rows) > 1) + 1:
            session_growth[gap] = growth[rows[gap - 1] + 1 : rows[gap] + 1].prod()
        self.growth[:, column][present] = session_growth
        if rows[-1] - rows[0] >= len(rows):
            self.off_calendar.append(symbol)
        for row, ex in prices.ex_dates.items():
            if rows[0] <= row <= rows[-1]:
                index = int(present[rows.searchsorted(row)])
                same_open = self._ex_dates.setdefault(index, {})
                same_open[symbol] = same_open[symbol].then(ex) if symbol in same_open else ex

    def session(self, day: date) -> Session:
        index = self.index[day]
        opens, lows, closes = self.open[index], self.low[index], self.close[index]
        ex_dates = self._ex_dates.get(index, {})
        if shut := self.holidays.get(day):
            closes = closes.copy()
            closes[[self.column[symbol] for symbol in shut]] = list(shut.values())
        return Session(day, self.symbols, self.column, closes > 0, opens, lows, closes, ex_dates)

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
        priced = [*np.flatnonzero((self.rows[:, columns] >= 0).any(axis=1)).tolist(), *ends]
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

    def bar(self, symbol: str, day: date) -> tuple[float, float]:
        """Return the close and the growth, or NaN where there is no bar."""
        cell = self.index[day], self.column[symbol]
        return self.close.item(cell), self.growth.item(cell)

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
