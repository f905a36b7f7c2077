"""Made-up markets, and the contexts and moments that plugins get in them."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trader_core.api.allocation import PortfolioMoment
from trader_core.api.bars import Bars, History
from trader_core.api.decision import Decision, Holding
from trader_core.api.errors import NoCoverage
from trader_core.api.feed import AsOf, Feed, Headline, Ratings
from trader_core.api.market import Market
from trader_core.api.plugin import Settings
from trader_core.api.section import BookView, Context
from trader_core.api.strategy import Moment
from trader_core.deciders.allocation import BookAllocation
from trader_core.deciders.decider import SourceDay
from trader_core.deciders.moment import BookMoment
from trader_core.deciders.vetting.scenario import Scenario, made_up_day
from trader_core.market.feeds import DayFeeds, Sources
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot
from trader_core.market.view import CutMarket, Dataset, MarketView
from trader_core.testing.builders import close_of, new_york, random_walk

SYMBOL = "ACME"
_INDEX = "INDEX"
_SECTOR = "SECTOR"
_CASH = 100_000


@dataclass(slots=True)
class MadeUpData:
    """What the feed `made_up` serves, by symbol or by the name of the table."""

    bars: dict[str, Bars | History] = field(default_factory=dict)
    news: dict[str, Sequence[Headline]] = field(default_factory=dict)
    ratings: dict[str, Ratings] = field(default_factory=dict)
    earnings: dict[str, Sequence[date]] = field(default_factory=dict)
    tables: dict[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)

    def feed(self) -> type[Feed]:
        """Return a feed plugin that serves this data, as it is when it is asked."""
        data = self

        class MadeUp(Feed):
            """Serves a test's made-up data."""

            name, version = "made_up", "1"

            class Config(Settings):
                tables: tuple[str, ...] = ()

            def symbols(self) -> Sequence[str]:
                return list(data.bars)

            def bars(self, symbol: str, start: date) -> History:
                if symbol not in data.bars:
                    raise NoCoverage("none were made up")
                bars = data.bars[symbol]
                return bars if isinstance(bars, History) else History(bars, "adjusted")

            def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
                return data.news.get(symbol, ())

            def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
                if symbol not in data.ratings:
                    raise NoCoverage("none were made up")
                return data.ratings[symbol]

            def earnings(self, symbol: str, as_of: AsOf) -> Sequence[date]:
                return data.earnings.get(symbol, ())

            def table(self, name: str) -> Sequence[Mapping[str, Any]]:
                return data.tables[name]

        return MadeUp


def _views(
    data: MadeUpData,
    bars: Mapping[str, Bars],
    benchmark: str | None = None,
    watch: Sequence[str] = (),
    sectors: Mapping[str, str] | None = None,
) -> Callable[[date], MarketView]:
    """Return a function that gives the market of these bars at the close of a day."""
    days = sorted({day for one in bars.values() for day in one.dates.tolist()})
    calendar = new_york(days[0].year, days[-1].year)
    feed = data.feed()()
    snapshot = Snapshot(days, bars, {symbol: Prices(one, {}) for symbol, one in bars.items()})
    universe = [symbol for symbol in snapshot.symbols if symbol not in (benchmark, *watch)]
    dataset = Dataset(snapshot, calendar, universe, benchmark, tuple(watch))
    sources = Sources(lambda kind: [feed], sectors, dict.fromkeys(data.tables, feed), watch)
    return lambda day: MarketView(dataset, DayFeeds(sources, replace(close_of(day), day=day)))


def make_market(
    bars: Mapping[str, Bars],
    *,
    day: date | None = None,
    benchmark: str | None = None,
    watch: Sequence[str] = (),
    sectors: Mapping[str, str] | None = None,
    tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
) -> Market:
    """Return the market of these bars, cut at the close of `day`; by default their last."""
    views = _views(MadeUpData(tables=dict(tables or {})), bars, benchmark, watch, sectors)
    return views(day or max(one.day(-1) for one in bars.values())).for_strategies


def _view_of_acme(
    bars: Bars,
    benchmark: Bars | None,
    news: Sequence[Headline],
    ratings: Ratings | None,
    earnings: Sequence[date],
    market: Market | None,
) -> MarketView:
    """Return the market of the symbol ACME at its last close. Plugins see `market`, if given."""
    data = MadeUpData(news={SYMBOL: news}, earnings={SYMBOL: earnings})
    if ratings:
        data.ratings[SYMBOL] = ratings
    if benchmark:
        views = _views(data, {SYMBOL: bars, _INDEX: benchmark}, _INDEX)
    else:
        views = _views(data, {SYMBOL: bars})
    view = views(bars.day(-1))
    if market:
        view.for_sections = view.for_strategies = market
    return view


def make_context(
    bars: Bars,
    *,
    benchmark: Bars | None = None,
    news: Sequence[Headline] = (),
    ratings: Ratings | None = None,
    earnings: Sequence[date] = (),
    book: BookView | None = None,
    market: Market | None = None,
) -> Context:
    """Return what a section gets for the symbol ACME at its last close. The book holds nothing."""
    view = _view_of_acme(bars, benchmark, news, ratings, earnings, market)
    return view.context(SYMBOL, book or new_book(view, SYMBOL))


def new_book(view: MarketView, symbol: str) -> BookView:
    """Return what a section sees of a book that has only cash."""
    day = made_up_day(view, [symbol], {}, Decimal(_CASH))
    return BookView(None, day.permissions(symbol), (), day.portfolio())


def make_moment(
    bars: Bars,
    *,
    readings: Mapping[str, float] | None = None,
    position: Holding | None = None,
    cash: float = _CASH,
    curve: ArrayLike = (1,),
    news: Sequence[Headline] = (),
    ratings: Ratings | None = None,
    earnings: Sequence[date] = (),
    market: Market | None = None,
    advice: Decision | None = None,
) -> Moment:
    """Return what a strategy or a guard gets for the symbol ACME at its last close.

    `readings` stand for that day's values of `study`, so {"rsi": 25} makes `moment["rsi"]` 25.
    `curve` is the shape of the book's equity so far, on any scale. `advice` is a model's answer.
    """
    view = _view_of_acme(bars, None, news, ratings, earnings, market)
    close = bars.close.item(-1)
    day = made_up_day(
        view, [SYMBOL], {SYMBOL: (position, close)} if position else {}, Decimal(str(cash))
    )
    columns = {name: np.array([value], float) for name, value in (readings or {}).items()}
    day = day._replace(growth=lambda: np.array(curve, float))
    return BookMoment(day, SYMBOL, close, columns, advice=advice)


def make_portfolio(
    bars: Mapping[str, Bars],
    *,
    holdings: Mapping[str, Holding] | None = None,
    cash: float = _CASH,
    readings: Mapping[str, Mapping[str, float]] | None = None,
    outlooks: Mapping[str, Mapping[str, float]] | None = None,
    last_allocated: date | None = None,
    benchmark: str | None = None,
    watch: Sequence[str] = (),
) -> PortfolioMoment:
    """Return what `allocate` gets at the last close of these bars.

    `readings` stand for that day's values of `study`, by symbol: {"ACME": {"rsi": 25}}.
    `outlooks` stand for the views of its sources, by book: {"reader": {"ACME": 0.3}}.
    """
    view = _views(MadeUpData(), bars, benchmark, watch)(max(one.day(-1) for one in bars.values()))
    held = {symbol: (one, view.close(symbol)) for symbol, one in (holdings or {}).items()}
    day = made_up_day(view, view.universe, held, Decimal(str(cash)))
    day.book.allocated = last_allocated
    sources = {
        book: SourceDay(np.array([views.get(s, np.nan) for s in view.snapshot.symbols], float))
        for book, views in (outlooks or {}).items()
    }
    day = day._replace(restrictions=day.restrictions._replace(by_weight=True), sources=sources)
    return BookAllocation(day, lambda s, column: (readings or {}).get(s, {}).get(column, np.nan))


class _InventedMarket(CutMarket):
    """A market that makes up bars for any symbol that a plugin names. Unknown tables are empty."""

    @property
    def benchmark(self) -> str:
        """The symbol of a made-up index."""
        return _INDEX

    @property
    def watched(self) -> Sequence[str]:
        """One made-up symbol, which has the name of the only sector."""
        return (_SECTOR,)

    def bars(self, symbol: str) -> Bars:
        """Return ACME's own bars or, for any other symbol, a random walk of as many days."""
        own = super().bars(SYMBOL)
        if symbol == SYMBOL:
            return own
        whole = self._view.snapshot.prices[SYMBOL].bars
        return _walk_of(len(whole), symbol).until(self._view.day)[-len(own) :]

    def sector(self, symbol: str) -> str:
        """Return the same made-up sector for every symbol."""
        return _SECTOR

    def table(self, name: str, symbol: str | None = None) -> Sequence[Mapping[str, Any]]:
        """Return a table's known rows, or none if no feed has it. Note that it was asked for."""
        sources = self._view.feeds.sources
        sources.tables_asked.add(name)
        return super().table(name, symbol) if name in sources.table_feeds else ()


@cache
def _walk_of(days: int, symbol: str) -> Bars:
    """Return a random walk that is always the same for that symbol."""
    return random_walk(days, seed=zlib.crc32(symbol.encode()))


class _ViewWithAnySymbol(MarketView):
    """A view that gives plugins an `_InventedMarket`."""

    def cut(self, first: date | None) -> Market:
        """Return an `_InventedMarket` with the bars from `first`, or the start, to this day."""
        return _InventedMarket(self, first)


def _with_any_symbol(view: MarketView) -> MarketView:
    """Return a view of the same day's market, in which any symbol has made-up bars."""
    return _ViewWithAnySymbol(view.dataset, view.feeds)


def _made_up_ratings(day: date, target_price: float) -> Ratings:
    """Return fixed analyst ratings, with a mean of 2.2, for that day and price target."""
    return Ratings(
        day, strong_buy=3, buy=8, hold=5, sell=1, strong_sell=0, mean=2.2, target_price=target_price
    )


def made_up_scenarios(
    days: int,
    count: int,
    others: Sequence[str] = (),
    tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
) -> list[Scenario]:
    """Return `count` scenarios, each a random walk of ACME, in a market with `others`.

    ACME has news each month, ratings and quarterly earnings.
    """
    walks = [random_walk(days, seed=seed) for seed in range(count)]
    bars = {SYMBOL: walks[0], **{symbol: _walk_of(days, symbol) for symbol in others}}
    dates = walks[0].dates.tolist()
    noons = [datetime.combine(day, time(12), UTC) for day in dates[::21]]
    data = MadeUpData(
        news={SYMBOL: [Headline("A made-up headline", noon, "Sample") for noon in noons[::-1]]},
        ratings={SYMBOL: _made_up_ratings(dates[0], 110)},
        earnings={SYMBOL: dates[30::63]},
        tables=dict(tables or {}),
    )
    views = _views(data, bars)
    usable = dict.fromkeys(dates)
    market_on = cache(lambda day: _with_any_symbol(views(day)))
    return [Scenario(SYMBOL, bars, usable, market_on) for bars in walks]


def context_for_checks(bars: Bars, *, full: bool = False) -> Context:
    """Return a section's context for these bars, in a market that has any symbol.

    If `full`, it also has a benchmark, news, ratings and an earnings date.
    """
    day = bars.day(-1)
    view = _view_of_acme(bars, None, (), None, (), None)
    if full:
        view = _view_of_acme(
            bars,
            random_walk(len(bars), seed=1),
            [Headline("A made-up headline", close_of(day).time - timedelta(hours=2), "Sample")],
            _made_up_ratings(day, float(bars.close[-1]) * 1.1),
            [day + timedelta(days=30)],
            None,
        )
    return _with_any_symbol(view).context(SYMBOL, new_book(view, SYMBOL))
