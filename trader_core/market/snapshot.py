"""The prices of every symbol over a range of sessions, frozen, and shared by all books."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, Series
from trader_core.books.rates import Rates
from trader_core.books.session import ALL_COLUMNS, ExDate, Session
from trader_core.market.adjustment import days_of
from trader_core.market.prices import Prices
from trader_core.market.stretches import Stretches

SESSIONS_UNTIL_GONE = 20
_SYMBOLS_AT_ONCE = 32
_SHARE_OF_VOLUME = 0.25
_LIMIT_MOVE = 0.0495  # A limit of 5% is rounded to the tick.


class Liquidity:
    """How many shares of one symbol each day's market could have filled, going by its bar.

    It knows halts, days locked at a price limit, and volumes. No day's answer rests on a later bar.
    """

    def __init__(self, prices: Prices) -> None:
        bars = prices.bars
        self._volume = bars.volume
        traded = bars.volume > 0
        self._closed_to: dict[int, tuple[int, ...]] = {}
        flat = bars.high == bars.low
        if flat.any():
            # A fund or an index has one price and no volume every day, and is not halted.
            had_volume, had_range = np.logical_or.accumulate([traded, ~flat], axis=1)
            moves = prices.growth() - 1
            repeated = np.append(False, bars.close[1:] == bars.close[:-1])
            halted = flat & ~traded & (had_volume | (had_range & repeated))
            locked = flat & (traded | had_range)
            for rows, sides in (
                (locked & (moves >= _LIMIT_MOVE), (+1,)),
                (locked & (moves <= -_LIMIT_MOVE), (-1,)),
                (halted, (+1, -1)),
            ):
                self._closed_to |= dict.fromkeys(np.flatnonzero(rows).tolist(), sides)
        least = np.where(traded, bars.volume, 1e18).min(initial=1e18)
        self.always = Decimal(0 if self._closed_to else int(least * _SHARE_OF_VOLUME))
        """An order of up to this many shares fills on any of its days."""

    def is_halted(self, row: int) -> bool:
        """Tell whether neither side could trade on the bar in that row."""
        return len(self._closed_to.get(row, ())) == 2

    def shares(self, row: int, direction: int) -> float | None:
        """Return the most shares that a buy (+1) or a sale (-1) can fill on the bar in `row`.

        That is a quarter of its volume, or infinity if it gives no volume. None means that this
        side cannot trade.
        """
        if direction in self._closed_to.get(row, ()):
            return None
        volume = self._volume.item(row)
        return math.floor(volume * _SHARE_OF_VOLUME) if 0 < volume < math.inf else math.inf


class Span(NamedTuple):
    """Which of one symbol's bars fall on which sessions. What has no gap is a slice, for speed."""

    sessions: slice | NDArray[np.intp]
    first: int
    last: int
    """Both are rows of its bars."""
    rows: slice | NDArray[np.intp]
    """The bar of each of those sessions, counted from `first`."""

    @classmethod
    def of(cls, rows: NDArray[np.integer], since: int) -> "Span | None":
        """Build the span of the sessions from index `since` on; None if they have no bar.

        `rows` has, for each session, the row of the symbol's bar, or -1 if it has none.
        """
        sessions = since + np.flatnonzero(rows[since:] >= 0)
        if not len(sessions):
            return None
        own = rows[sessions].astype(np.intp)
        return cls(
            _slice_if_consecutive(sessions),
            int(own[0]),
            int(own[-1]),
            _slice_if_consecutive(own - own[0]),
        )


def _slice_if_consecutive(rising: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """Return rising indices as a slice if they have no gap, and otherwise as they are."""
    first, last = int(rising[0]), int(rising[-1])
    return slice(first, last + 1) if last - first < len(rising) else rising


def _lowest_prices(bars: Bars) -> Series:
    """Return each bar's low, or its open or close where that is lower still."""
    return np.minimum(bars.low, np.minimum(bars.open, bars.close))


class Snapshot:
    """All symbols' prices, in tables with a row for each session and a column for each symbol."""

    def __init__(
        self,
        days: Sequence[date],
        symbols: Iterable[str],
        prices: Mapping[str, Prices],
        unanswered: Collection[str] = (),
        rates: Rates | None = None,
    ) -> None:
        """Lay the prices out on the sessions in `days`.

        `unanswered` has the symbols whose fetch failed, so that they are not taken to have ended.
        """
        self.days = days
        self.prices = prices
        self.rates = rates or Rates()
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
        self._index_symbols(days_of(days))
        self._index_endings()
        self._fill(self.open, lambda symbol: prices[symbol].bars.open)
        self._fill(self.low, lambda symbol: _lowest_prices(prices[symbol].bars))
        self._fill(self.close, lambda symbol: prices[symbol].bars.close)
        self.rows.flags.writeable = False

    @cached_property
    def growth(self) -> Series:
        """Return the table of total returns since each symbol's last session, as factors."""
        return self._fill(np.empty(self.rows.shape), self._session_growth)

    def growth_on(self, day: date) -> Series:
        """Return each symbol's total return on one session, as a factor such as 1.02.

        For a company that merged or was renamed that day and has no bar, it is what its holders got
        in cash and new shares, over its last close.
        """
        index = self.index[day]
        growth: Series = self.growth[index]
        for symbol, ex in self._ex_dates.get(index, {}).items():
            if ex.payout is None:
                continue
            last = self.prices[symbol].last_close(day - timedelta(days=1))
            if last and self.row(symbol, day) is None:
                closes = [(n, self._last_close(new, day)) for new, n in ex.new_shares]
                worth = ex.payout + ex.dividend + sum(n * close for n, close in closes)
                growth = growth.copy()
                growth[self.column[symbol]] = worth * ex.shares / last[0]
        return growth

    def _last_close(self, symbol: str, day: date) -> float:
        """Return a symbol's last close up to a day, or NaN."""
        last = self.prices[symbol].last_close(day) if symbol in self.prices else None
        return last[0] if last else np.nan

    def span(self, symbol: str, since: int = 0) -> Span | None:
        """Return which of a symbol's bars fall on which sessions, from session number `since`.

        None means that it has no bar there.
        """
        span = self._spans.get(symbol)
        if span is None or not since:
            return span
        return Span.of(self.rows[:, self.column[symbol]], since)

    def _fill(self, table: Series, values_of: Callable[[str], Series]) -> Series:
        """Fill a table with each symbol's values, NaN where it has no bar, and make it read-only.

        It goes by a few symbols at a time, as the table is laid out to be read by day.
        """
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
        """Return each bar's total return as a factor, counted from the last session with a bar.

        So a bar on a day that is no session counts towards the next that is.
        """
        growth = self.prices[symbol].growth()
        span = self._spans[symbol]
        if not isinstance(span.rows, slice):
            rows = span.first + span.rows
            for gap in np.flatnonzero(np.diff(rows) > 1) + 1:
                growth[rows[gap]] = growth[rows[gap - 1] + 1 : rows[gap] + 1].prod()
        return growth

    def _index_symbols(self, sessions: NDArray[np.datetime64]) -> None:
        """Match each symbol's bars to the sessions, and index its events.

        Most symbols have the same dates as the one before, whose match is then reused.
        """
        self._spans: dict[str, Span] = {}
        dates = sessions[:0]
        rows = self.rows[:, :0]
        span = None
        for column, symbol in enumerate(self.symbols):
            if symbol not in self.prices or not len(self.prices[symbol].bars):
                continue
            bars = self.prices[symbol].bars
            if not np.array_equal(bars.dates.view(np.int64), dates.view(np.int64)):
                dates = bars.dates
                nearest = dates.view(np.int64).searchsorted(sessions.view(np.int64))
                nearest = nearest.clip(max=len(bars) - 1)
                rows = np.where(dates[nearest] == sessions, nearest, -1)
                span = Span.of(rows, 0)
            if span:
                self.rows[:, column] = rows
                self._spans[symbol] = span
                self._index_events(symbol, span)

    def _index_events(self, symbol: str, span: Span) -> None:
        """Record a symbol's liquidity, and by session its ex-dates and its pauses in buying."""
        prices = self.prices[symbol]
        self.liquidity[symbol] = Liquidity(prices)
        for day in prices.paused:
            self.paused.setdefault(day, set()).add(symbol)
        if not isinstance(span.rows, slice):
            self.off_calendar.append(symbol)
        events = {r: ex for r, ex in prices.ex_dates.items() if span.first <= r <= span.last}
        if events:
            rows = np.maximum.accumulate(self.rows[:, self.column[symbol]])
            for index, ex in zip(
                rows.searchsorted(list(events)).tolist(), events.values(), strict=True
            ):
                same_open = self._ex_dates.setdefault(index, {})
                same_open[symbol] = same_open[symbol].then(ex) if symbol in same_open else ex

    def _index_endings(self) -> None:
        """Record each merger and rename under its session, after that session's other events."""
        for symbol in self.symbols:
            for index, ex in self._endings_of(symbol):
                self._ex_dates.setdefault(index, {})[symbol] = ex

    def _endings_of(self, symbol: str) -> list[tuple[int, ExDate]]:
        """Return a symbol's mergers and renames within these days, each with its session's row."""
        if symbol not in self.prices or not self.days:
            return []
        return [
            (bisect_left(self.days, day), ex)
            for day, ex in self.prices[symbol].endings.items()
            if self.days[0] <= day <= self.days[-1]
        ]

    def session(self, day: date) -> Session:
        """Return a day's prices and ex-dates for all symbols. It is built once, for all books."""
        if (session := self._sessions.get(day)) is None:
            index = self.index[day]
            opens, lows, closes = self.open[index], self.low[index], self.close[index]
            if shut := self.holidays.get(day):
                closes = closes.copy()
                closes[[self.column[symbol] for symbol in shut]] = list(shut.values())
            priced = closes > 0
            session = self._sessions[day] = Session(
                day=day,
                symbols=self.symbols,
                column=self.column,
                priced=ALL_COLUMNS if np.count_nonzero(priced) == len(priced) else priced,
                open=opens,
                low=lows,
                close=closes,
                ex_dates=self._ex_dates.get(index, {}),
            )
        return session

    def priced_days(self, symbols: Iterable[str] | None = None) -> list[date]:
        """Return all sessions from the first bar of any of the symbols to the last bar of any.

        None means all symbols. The day of a merger or rename counts as a bar, and so do the bars of
        the symbol that follows from it.
        """
        chosen = list(self.symbols if symbols is None else symbols)
        ends = []
        for symbol in chosen:  # It grows meanwhile.
            for index, ex in self._endings_of(symbol):
                ends.append(index)
                chosen += [new for new, _ in ex.new_shares if new not in chosen]
        columns = [self.column[symbol] for symbol in chosen if symbol in self.column]
        priced = [*np.flatnonzero((self.rows >= 0)[:, columns].any(axis=1)).tolist(), *ends]
        return list(self.days[min(priced) : max(priced) + 1]) if priced else []

    def former_names(self, day: date) -> dict[str, str]:
        """Return, by new symbol, the old one of each company that has been renamed by that day."""
        return {
            ex.new_shares[0][0]: symbol
            for symbol, prices in self.prices.items()
            for renamed, ex in prices.endings.items()
            if renamed <= day and ex.is_rename
        }

    def is_halted(self, symbol: str, day: date) -> bool:
        """Tell whether the symbol's bar of that day shows that nobody could trade it."""
        row = self.row(symbol, day) if day in self.index else None
        return row is not None and self.liquidity[symbol].is_halted(row)

    def is_gone(self, symbol: str, priced_on: date, day: date) -> bool:
        """Tell whether a symbol last priced on `priced_on` counts as delisted by `day`.

        It does after `SESSIONS_UNTIL_GONE` sessions without a price, unless the reason is that its
        fetch failed, or that the checks dropped its latest bars.
        """
        if self.index[day] - bisect_right(self.days, priced_on) + 1 < SESSIONS_UNTIL_GONE:
            return False
        prices = self.prices.get(symbol)
        refused = prices and any(n.kind == "bad_bars" and n.day <= day for n in prices.notices)
        return not refused and symbol not in self._unanswered

    def row(self, symbol: str, day: date) -> int | None:
        """Return which of a symbol's bars belongs to a session; None if none does."""
        row: int = self.rows.item(self.index[day], self.column[symbol])
        return None if row < 0 else row

    def bars(self, symbol: str, day: date) -> Bars | None:
        """Return a symbol's bars up to a day, adjusted as of that day; None if there are none."""
        prices = self.prices.get(symbol)
        if not prices:
            return None
        row = self.row(symbol, day)
        if row is not None:
            return prices.until(row)
        known = len(prices.bars.until(day))
        return prices.until(known - 1) if known else None

    def last_bar(self, symbol: str, day: date) -> date | None:
        """Return the date of a symbol's last bar up to a day; None if there is none."""
        prices = self.prices.get(symbol)
        known = prices.bars.until(day) if prices else None
        return known.day(-1) if known else None
