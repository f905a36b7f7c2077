"""Checks the bars and the other feeds, by asking them."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from trader_core.api.errors import ServiceError
from trader_core.api.feed import AsOf, Feed
from trader_core.api.strategy import MIN_WARMUP
from trader_core.books.session import to_price
from trader_core.common.deadlines import within
from trader_core.common.fair_order import fair_order
from trader_core.config.build import Builder
from trader_core.config.setup import MarketSetup
from trader_core.engine.abroad import join_markets
from trader_core.engine.market_data import find_day, window_of
from trader_core.engine.members import naming_past_members, set_aside_unpriced_members
from trader_core.journal.journal import Journal
from trader_core.market.cache import Window
from trader_core.market.calendar import Calendar, calendar_ending, calendar_of
from trader_core.market.loading import Loaded
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot
from trader_core.tools.doctor.checks import SECONDS, Checks, CheckWarning, first_few

# A service that takes a request for each symbol is asked about a sample, if they are more.
_MOST_ASKED_SINGLY = 150
_SAMPLE = 30


class DataChecks:
    """Checks the feeds, and keeps what later checks need to know of the data."""

    def __init__(self, builder: Builder, checks: Checks, now: datetime) -> None:
        self._builder, self._checks, self._now = builder, checks, now
        self._feeds: list[Feed] = []
        self.symbols: list[dict[str, Any]] = []
        """A summary of each checked symbol's bars."""
        self.closes: dict[str, Decimal] = {}
        """Their last closes, in the account's currency."""
        self.sectors: dict[str, str | None] = {}
        self.span: tuple[date, date] | None = None
        """The first and the last day that a backtest can have bars for. None if none loaded."""

    def check_bars(self, journal: Journal) -> str:
        """Check that every configured symbol, and each member, has bars up to the last session.

        This also checks the other feeds, and records the warnings on the data.
        """
        builder, tables = self._builder, self._builder.tables
        feed = builder.bar_feed
        recorded = journal.days.span() or ()
        today, as_of = find_day(tables.universe.calendar, feed.delay, recorded, None, self._now)
        market = builder.market_of_bars()
        wanted = market.configured | market.universe_between(as_of.day, as_of.day)
        symbols = sorted(wanted)
        if feed.remote and not feed.supplies_in_bulk("bars"):
            symbols = sorted({*_sample(wanted, as_of.day), *filter(None, [market.benchmark])})
        window = window_of(today, (as_of.day, as_of.day), MIN_WARMUP, self._now)
        window = naming_past_members(market, window)
        loaded = self._load_bars(symbols, window)
        is_a_sample = len(symbols) < len(wanted)
        for warning in set_aside_unpriced_members(market, loaded):
            self._checks.add("members", "warning", warning)
        symbols = sorted({*loaded.prices, *loaded.failures})
        self._feeds.append(feed)
        priced = {symbol: prices for symbol, prices in loaded.prices.items() if len(prices.bars)}
        self._sum_up(market, priced, as_of.day)

        self._check_other_feeds(as_of, next(iter(builder.symbols), "AAPL"))
        for symbol, prices in priced.items():
            for notice in prices.notices[-3:]:
                self._checks.add(f"prices of {symbol}", "warning", notice.dated)
        if ending := calendar_ending(tables.universe.calendar, today, as_of.day):
            self._checks.add("calendar", "warning", ending)
        for warning in dict.fromkeys(text for one in self._feeds for text in one.warnings()):
            self._checks.add("data", "warning", warning)

        loaded.refuse_bad_input(symbols)
        markets = join_markets(market, replace(loaded, window=window), [as_of.day], journal)
        for gap in markets.gaps:
            self._checks.add("rates", "warning", gap.text)
        self.closes = {
            symbol: markets.rates.price(to_price(prices.bars.close[-1]), symbol, as_of.day)
            for symbol, prices in priced.items()
            if not markets.rates.lacks(symbol, as_of.day)
        }
        if loaded.failures:
            symbol, failure = next(iter(loaded.failures.items()))
            raise ServiceError(f"{len(loaded.failures)} failed. {symbol}: {failure.message}")

        checked = f"{len(symbols)} symbols"
        if is_a_sample:
            checked += f" (a sample of the {len(wanted):,})"
        snapshot = Snapshot([as_of.day], symbols, markets.prices)
        shut = snapshot.holidays.get(as_of.day, ())
        if stale := [s for s in symbols if snapshot.row(s, as_of.day) is None and s not in shut]:
            raise CheckWarning(f"{len(stale)} of {checked} have no bar for {as_of.day}")
        return f"{checked} from {tables.data.bars}, up to {as_of.day}"

    def _sum_up(self, market: MarketSetup, priced: dict[str, Prices], last: date) -> None:
        """Fill `symbols` and `span`, from the prices that have bars. `last` is the last session."""
        if not priced:
            return
        first = min(prices.bars.day(0) for prices in priced.values())
        first = max(first, last - timedelta(days=20_000))
        calendar_for = partial(calendar_of, first=first, last=last)
        venues = market.exchanges.venues({s: prices.currency for s, prices in priced.items()})
        self.symbols = [
            _describe_bars(symbol, prices, calendar_for(str(venues[symbol].calendar)))
            for symbol, prices in priced.items()
        ]
        if market.feed.remote:  # It was asked for recent bars only.
            self.span = date.min, last
        else:
            traded = [prices for symbol, prices in priced.items() if symbol != market.benchmark]
            self.span = first, max((prices.bars.day(-1) for prices in traded), default=last)

    def _load_bars(self, symbols: list[str], window: Window) -> Loaded:
        """Load bars without writing the cache: a remote feed's for the window, and files whole.

        An error in a file that lies before the window is only a warning, as no run would meet it.
        """
        loader = self._builder.bar_loader(write_cache=False)
        if self._builder.bar_feed.remote:
            return loader.load(symbols, window)
        loaded = loader.load(symbols, replace(window, start=date.min))
        for symbol, prices in loader.load(list(loaded.failures), window).prices.items():
            if len(prices.bars) and prices.bars.day(-1) >= window.start:
                self._checks.add(
                    f"old prices of {symbol}", "warning", loaded.failures.pop(symbol).message
                )
                loaded.prices[symbol] = prices
        return loaded

    def _check_other_feeds(self, as_of: AsOf, symbol: str) -> None:
        """Check the feeds of news, analysts, earnings, sectors, tables and screens by asking them.

        Those that need a symbol are asked about this one.
        """
        data, discovery = self._builder.tables.data, self._builder.tables.discovery

        def ask(name: str, kind: str, *arguments: object) -> str:
            feed: Feed = self._builder.feed(name, kind)
            self._feeds.append(feed)
            within(SECONDS, lambda: getattr(feed, kind)(*arguments))
            return f"{name} answers"

        for name in data.news:
            self._checks.run("news", partial(ask, name, "news", symbol, as_of, 1))
        for kind, chosen in (("analyst", data.analyst), ("earnings", data.earnings)):
            if chosen:
                self._checks.run(kind, partial(ask, chosen, kind, symbol, as_of))
        if self._builder.tables.universe.sectors:
            self._checks.run("sectors", partial(self._check_sectors, as_of.day))
        for name in self._builder.table_feeds():
            self._checks.run(f"table {name}", partial(self._check_table, name, as_of))
        if discovery:
            for screen in discovery.screens:
                ask_screen = partial(ask, discovery.feed, "screen", screen, as_of)
                self._checks.run(f"screen {screen}", ask_screen)

    def _check_sectors(self, day: date) -> str:
        """Fill `sectors`, and warn of the symbols of the universe that have none."""
        builder = self._builder
        symbols, named = builder.symbols, builder.tables.universe.sectors
        is_a_feed = isinstance(named, str) and named in builder.registry.names("feed")
        if is_a_feed and builder.feed(named, "sector").remote:
            symbols = _sample(symbols, day)
        sectors = {s: within(SECONDS, partial(builder.sources.sector, s)) for s in symbols}
        checked = f"{len(symbols):,}"
        if len(symbols) < len(builder.symbols):
            checked += " sampled"
        else:
            self.sectors = sectors
        if lacking := [symbol for symbol in symbols if not sectors[symbol]]:
            raise CheckWarning(f"{len(lacking):,} of {checked} have none: {first_few(lacking)}")
        return f"all {checked} symbols have one"

    def _check_table(self, name: str, as_of: AsOf) -> str:
        """Check that a user's table can be read, and warn if no row was known by `as_of`."""
        rows = self._builder.sources.table(name, as_of.time.tzinfo).known(as_of.time, None)
        if not rows:
            raise CheckWarning("no row is known so far")
        return f"{len(rows):,} rows, the last known at {rows[-1]['known_at']:%Y-%m-%d %H:%M}"


def _sample(symbols: Collection[str], day: date) -> list[str]:
    """Return, sorted, all the symbols or, if they are many, a sample that changes each day."""
    if len(symbols) <= _MOST_ASKED_SINGLY:
        return sorted(symbols)
    return sorted(fair_order(symbols, day)[:_SAMPLE])


def _describe_bars(symbol: str, prices: Prices, calendar: Calendar) -> dict[str, Any]:
    """Return a dict that sums up one symbol's bars for the report.

    It has their span, number and last close, the weekend rows left out, the sessions without a bar,
    how the prices are adjusted (`basis`), and the counts of splits and dividends.
    """
    bars = prices.bars
    present = set(bars.dates.tolist())
    gaps = [day for day in calendar.between(bars.day(0), bars.day(-1)) if day not in present]
    return {
        "symbol": symbol,
        "from": bars.day(0),
        "to": bars.day(-1),
        "bars": len(bars),
        "last_close": str(to_price(bars.close[-1])),
        "left_out": prices.strays,
        "gaps": len(gaps),
        "latest_gaps": gaps[-5:],
        "basis": prices.basis,
        "splits": sum(ex.split != 1 for ex in prices.ex_dates.values()),
        "dividends": sum(ex.dividend > 0 for ex in prices.ex_dates.values()),
    }
