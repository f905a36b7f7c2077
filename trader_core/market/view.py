"""The market as it is known at one moment of decision."""

from collections.abc import Collection
from datetime import date
from functools import cached_property, partial

from trader_core.api.bars import Bars
from trader_core.api.feed import AsOf
from trader_core.api.section import Benchmark, BookView, Context
from trader_core.market.adjustment import row_of
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import Snapshot


class MarketView:
    """All books that decide on a day share one, so each feed is asked once for a symbol."""

    def __init__(
        self,
        snapshot: Snapshot,
        feeds: DayFeeds,
        universe: Collection[str],
        benchmark: str | None,
        shown_from: date | None = None,
    ) -> None:
        self.snapshot, self.feeds, self.universe = snapshot, feeds, universe
        self.as_of: AsOf = feeds.as_of
        self.day: date = feeds.as_of.day
        self.index = snapshot.index[self.day]
        """The day's row in the snapshot's tables."""
        self._benchmark_symbol, self._shown_from = benchmark, shown_from

    def has_bar(self, symbol: str) -> bool:
        return self.snapshot.row(symbol, self.day) is not None

    def context(self, symbol: str, book: BookView) -> Context:
        """Return what a section may know about a symbol that has a bar on this day."""
        prices, row = self.snapshot.prices[symbol], self.snapshot.row(symbol, self.day)
        assert row is not None
        feeds = self.feeds.of(symbol)
        feeds.splits_since = partial(prices.splits_since, row=row)
        return Context(
            symbol, self.as_of, self._shown(prices.seen_on(row)), self._benchmark, feeds, book
        )

    @cached_property
    def _benchmark(self) -> Benchmark | None:
        symbol = self._benchmark_symbol
        bars = self.snapshot.bars(symbol, self.day) if symbol else None
        return Benchmark(symbol, self._shown(bars)) if symbol and bars else None

    def _shown(self, bars: Bars) -> Bars:
        return (
            bars[min(row_of(bars, self._shown_from), len(bars) - 1) :] if self._shown_from else bars
        )
