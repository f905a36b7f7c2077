"""The market as it is known at one moment of decision."""

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from trader_core.api.bars import Bars, Series
from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.api.market import Market
from trader_core.api.section import Benchmark, BookView, Context
from trader_core.api.symbols import canonical_symbol
from trader_core.market.adjustment import row_of
from trader_core.market.calendar import Calendar
from trader_core.market.dated_universe import DatedUniverse
from trader_core.market.feeds import DayFeeds, SymbolFeeds
from trader_core.market.snapshot import Snapshot

_NO_BARS = Bars([], [], [], [], [], [])
_MOST_SESSIONS_AHEAD = 250


class Dataset(NamedTuple):
    """The prices, calendar and symbols that stay the same on all days of a command."""

    snapshot: Snapshot
    calendar: Calendar
    universe: Collection[str]
    """With `dated`, it has every symbol that is a member on any of those days."""
    benchmark: str | None = None
    watched: Sequence[str] = ()
    shown_from: date | None = None
    """Sections see no bar before this day."""
    dated: DatedUniverse | None = None


class MarketView:
    """The prices and feeds as they are known on one day.

    All books that decide on that day share one, so each feed is asked once for a symbol.
    """

    def __init__(self, dataset: Dataset, feeds: DayFeeds) -> None:
        self.dataset = dataset
        self.feeds = feeds
        self.snapshot = dataset.snapshot
        self.as_of: AsOf = feeds.as_of
        self.day: date = feeds.as_of.day
        self.index = self.snapshot.index[self.day]
        """The day's row in the snapshot's tables."""
        self.universe = dataset.universe
        """The symbols to decide on. With a list of members, only those of this day."""
        self.excluded: Collection[str] = ()
        """The symbols that the list of members names, and that are none on this day."""
        self.leaving: Collection[str] = ()
        """The members on their last day in. A buy of one would fill on its first day out."""
        if dated := dataset.dated:
            self.universe = dated.among(dataset.universe, self.day)
            self.excluded = dated.excluded(self.day)
            self.leaving = dated.leaving(self.day, dataset.calendar.after(self.day))

    def within(self, universe: Collection[str] | None) -> "MarketView":
        """Return this view with a book's own `universe`, if it has one, in place of the shared one.

        The `Market` that sections get still has the shared universe.
        """
        if not universe:
            return self
        view = type(self)(self.dataset._replace(universe=universe), self.feeds)
        view.for_sections = self.for_sections
        return view

    def members_only(self, values: Series) -> Series:
        """Return values in the order of the snapshot's symbols, with NaN for the `excluded`."""
        if not (dated := self.dataset.dated):
            return values
        return np.where(dated.excluded_columns(self.snapshot.symbols, self.day), np.nan, values)

    def close(self, symbol: str) -> float:
        """Return a symbol's close on this day or, if its own market has a holiday, its last close.

        It is NaN if the symbol has no bar for any other reason.
        """
        snapshot = self.snapshot
        if symbol not in snapshot.column:
            return math.nan
        close = snapshot.close.item(self.index, snapshot.column[symbol])
        return close if close > 0 else snapshot.holidays.get(self.day, {}).get(symbol, math.nan)

    def has_bar(self, symbol: str) -> bool:
        """Tell whether the symbol has a bar on this day."""
        return self.snapshot.row(symbol, self.day) is not None

    @cached_property
    def for_strategies(self) -> Market:
        """Return the `Market` that strategies get, with all bars up to this day."""
        return self.cut(None)

    @cached_property
    def for_sections(self) -> Market:
        """Return the `Market` that sections get, with no bar before the dataset's `shown_from`."""
        return self.cut(self.dataset.shown_from)

    def cut(self, first: date | None) -> Market:
        """Return a `Market` with the bars from `first`, or from the start, up to this day."""
        return CutMarket(self, first)

    def feeds_of(self, symbol: str) -> SymbolFeeds:
        """Return a symbol's news, ratings and earnings, set to adjust price targets for splits."""
        feeds = self.feeds.of(symbol)
        if symbol in self.snapshot.prices and (row := self.snapshot.row(symbol, self.day)):
            feeds.splits_since = partial(self.snapshot.prices[symbol].splits_since, row=row)
        return feeds

    def context(
        self,
        symbol: str | None,
        book: BookView | None = None,
        books: Mapping[str, BookView] | None = None,
    ) -> Context:
        """Return the `Context` from which a section writes about a symbol.

        With None it is about the day as a whole, and has the benchmark's symbol and bars. `book` is
        what the section sees of the book, and `books` has such a view for each symbol of a
        portfolio.
        """
        symbol = symbol or self.dataset.benchmark or ""
        if not books:
            books = {symbol: book} if book else {}
        return Context(
            symbol=symbol,
            as_of=self.as_of,
            bars=self.bars(symbol, self.dataset.shown_from),
            benchmark=self._benchmark,
            feeds=self.feeds_of(symbol),
            book=book,
            market=self.for_sections,
            books=books,
        )

    def bars(self, symbol: str, first: date | None) -> Bars:
        """Return a symbol's adjusted bars from `first` up to this day, and at least the last one.

        They are empty if it has none so far.
        """
        bars = self.snapshot.bars(symbol, self.day) or _NO_BARS
        if first is None or not bars:
            return bars
        return bars[min(row_of(bars, first), len(bars) - 1) :]

    @cached_property
    def _benchmark(self) -> Benchmark | None:
        """Return the benchmark's bars as sections see them; None if there are none."""
        symbol = self.dataset.benchmark
        bars = self.bars(symbol, self.dataset.shown_from) if symbol else None
        return Benchmark(symbol, bars) if symbol and bars else None


class CutMarket:
    """The `Market` that plugins get, which shows nothing after the day of decision."""

    def __init__(self, view: MarketView, shown_from: date | None) -> None:
        self._view, self._shown_from = view, shown_from

    @cached_property
    def symbols(self) -> Sequence[str]:
        """Return the symbols of the universe that have a bar today."""
        view = self._view
        rows = view.snapshot.rows[view.index].tolist()
        column = view.snapshot.column
        return tuple(symbol for symbol in view.universe if rows[column[symbol]] >= 0)

    @property
    def benchmark(self) -> str | None:
        """The benchmark's symbol; None if the config names none."""
        return self._view.dataset.benchmark

    @property
    def watched(self) -> Sequence[str]:
        """The symbols whose bars plugins may read, and that are never traded."""
        return self._view.dataset.watched

    def bars(self, symbol: str) -> Bars:
        """Return a symbol's adjusted bars up to today. Raise `InputError` if it is not loaded."""
        loaded = self._view.snapshot.column
        symbol = symbol if symbol in loaded else canonical_symbol(symbol)
        if symbol not in loaded and symbol != self.benchmark and symbol not in self.watched:
            raise InputError(f'{symbol} is not loaded. Add watch = ["{symbol}"] to [universe].')
        return self._view.bars(symbol, self._shown_from)

    def sector(self, symbol: str) -> str | None:
        """Return a symbol's sector; None if it has none. If the feed fails, this raises."""
        return self._view.feeds.sources.sector(canonical_symbol(symbol), self._view.snapshot.column)

    def table(self, name: str, symbol: str | None = None) -> Sequence[Mapping[str, Any]]:
        """Return the rows of a user's table that are known by now, for one symbol or for all."""
        now = self._view.as_of.time
        table = self._view.feeds.sources.table(name, now.tzinfo)
        return table.known(now, symbol and canonical_symbol(symbol), self._view.snapshot.column)

    def sessions_until(self, day: date) -> int:
        """Count the sessions after today up to `day`: 0 for a past day, and 250 at most."""
        calendar = self._view.dataset.calendar
        ahead = bisect_right(calendar.days, day) - 1 - calendar.number[self._view.day]
        return min(max(ahead, 0), _MOST_SESSIONS_AHEAD)
