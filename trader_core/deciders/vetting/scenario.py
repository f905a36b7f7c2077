"""Asks a strategy or a guard about chosen days of one symbol, with a made-up book."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from trader_core.api.allocation import PortfolioStrategy, sources_of
from trader_core.api.bars import Bars, Series
from trader_core.api.decision import Decision, Holding, Limits
from trader_core.api.errors import ServiceError
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.guard import Guard
from trader_core.api.market import Market
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy
from trader_core.books.book import ZERO, Book, Position
from trader_core.books.limits import Restrictions
from trader_core.books.session import to_price
from trader_core.common.own_data import refuse_a_known_caller
from trader_core.deciders.allocation import (
    BookAllocation,
    allocate,
    gives_own_outlooks,
    own_outlooks,
)
from trader_core.deciders.decider import NO_SIGNAL, BookDay, SourceDay
from trader_core.deciders.guards import ask_guard
from trader_core.deciders.moment import BookMoment, decide, read_column
from trader_core.deciders.studies import Readings, read_study
from trader_core.market.view import MarketView

Case = tuple[int, bool]
"""A row of the bars, and whether the symbol is held."""

_CASH = Decimal(100_000)
_SHARES = Decimal(10)
_DAYS_HELD = 5
_COST_FACTORS = (1, 1, 1, 1.6, 0.6)
"""What a made-up holding cost, over the close then. So a plugin also meets a loss and a gain."""
_MOST_OTHER_SYMBOLS = 3
_PORTFOLIO_DAYS = 20
"""An allocation is about several symbols, and so gets fewer days."""
_SHARES_WITHOUT_A_VIEW = (0, 0, 0, 0.4, 1)
_USUAL_LIMITS = Limits.model_construct()
_BUY = Decision("buy", "A made-up decision.", 0.8)


class Scenario(NamedTuple):
    """One symbol's bars and the market around them, on which a strategy or a guard is tried."""

    symbol: str
    bars: Bars
    days: Mapping[date, object]
    """The days on which `market_on` works."""
    market_on: Callable[[date], MarketView]
    depth: int | None = None
    """The plugin sees only this many earlier bars, of any symbol."""

    def with_bars(self, bars: Bars) -> Self:
        """Return a copy with other bars for the symbol."""
        return self._replace(bars=bars)

    def study(self, plugin: Strategy | Guard) -> Readings:
        """Run the plugin's study on the bars. A guard gets one that flags every day."""
        refuse_a_known_caller(type(plugin))
        return read_study(plugin if isinstance(plugin, Strategy) else Strategy(), self.bars)

    def cases(self, plugin: object, study: Readings, most: int, first: int = 0) -> list[Case]:
        """Return (row, held) pairs: days on which the core would ask the plugin, given its study.

        They are spread evenly from row `first` on. There are at most `most` with the symbol held,
        and as many without. A forecast holds nothing.
        """
        if isinstance(plugin, PortfolioStrategy):
            most = min(most, _PORTFOLIO_DAYS)
        start, end = min(self.days), max(self.days)
        cases: list[Case] = []
        masks = {False: study.entries}
        if not isinstance(plugin, ForecastStrategy):
            masks[True] = study.exits
        for held, mask in masks.items():
            rows = first + np.flatnonzero(mask[first:])
            dates = self.bars.dates[rows]
            rows = rows[(dates >= np.datetime64(start)) & (dates <= np.datetime64(end))]
            rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
            cases += [(row, held) for row in rows.tolist() if self._is_usable(row)]
        return cases

    def _is_usable(self, row: int) -> bool:
        """Tell whether that row's day has a market, and any exchange rate that the symbol needs."""
        day = self.bars.day(row)
        return day in self.days and not self.market_on(day).snapshot.rates.lacks(self.symbol, day)

    def answers(
        self, plugin: Strategy | Guard, study: Readings, cases: Sequence[Case]
    ) -> list[list[Decision]]:
        """Ask the plugin about each (row, held) pair, and return a list of decisions for each.

        The list has one decision, or a whole portfolio's.
        """
        moments = (
            self.moment(study.columns, row, held, _advice(plugin, self.bars.day(row)))
            for row, held in cases
        )
        if isinstance(plugin, PortfolioStrategy):
            return [_ask_to_allocate(plugin, moment, self.depth) for moment in moments]
        return [[_ask(plugin, moment)] for moment in moments]

    def moment(
        self, columns: Mapping[str, Series], row: int, held: bool, advice: Decision = _BUY
    ) -> "_ScenarioMoment":
        """Return what a plugin gets on that row's day, from a book that holds the symbol or not."""
        bars = self.bars
        close = bars.close.item(row)
        entered = max(row - _DAYS_HELD, 0)
        paid = to_price(bars.close.item(entered) * _COST_FACTORS[row % len(_COST_FACTORS)])
        positions = {self.symbol: (Holding(_SHARES, paid, None, bars.day(entered)), close)}
        market = self.market_on(bars.day(row))
        day = made_up_day(market, [self.symbol], positions if held else {}, _CASH)
        moment = _ScenarioMoment(day, self.symbol, close, columns, row, advice)
        first = 0 if self.depth is None else max(row - self.depth, 0)
        moment.shown = bars[first : row + 1]
        moment.shown_market = day.market.cut(bars.day(first) if first else None)
        return moment


class _ScenarioMoment(BookMoment):
    """A moment whose bars and market are set from outside, so that a check can cut them short."""

    shown: Bars
    shown_market: Market

    @property
    def book_day(self) -> BookDay:
        """The made-up book on this day."""
        return self._day

    @property
    def market(self) -> Market:
        """The market, as far back as the check lets the plugin see."""
        return self.shown_market

    @property
    def bars(self) -> Bars:
        """The symbol's bars, as far back as the check lets the plugin see."""
        return self.shown


def method_of(plugin: Strategy | Guard) -> str:
    """Return the method that gives the plugin's decisions, in backticks for a message."""
    if gives_own_outlooks(plugin):
        return "`allocate` or `own_outlooks`"
    if isinstance(plugin, PortfolioStrategy):
        return "`allocate`"
    return "`decide`" if isinstance(plugin, Strategy) else "`review`"


def made_up_day(
    market: MarketView,
    symbols: Collection[str],
    held: Mapping[str, tuple[Holding, float]],
    cash: Decimal,
) -> BookDay:
    """Return the market's day for a made-up book with default limits, which may buy `symbols`.

    `held` has each symbol's holding and its close.
    """
    day = market.day
    rates = market.snapshot.rates
    book = Book(cash, rates=rates)
    for symbol, ((quantity, paid, stop, opened), close) in held.items():
        position = Position(
            quantity, paid, stop, opened, decision=None, net_cash=ZERO, price=close, priced_on=day
        )
        book.hold(symbol, position)
    worth = [float(p.quantity) * p.price * rates.factor(s, day) for s, p in book.positions.items()]
    book.mark_at(day, sum(filter(math.isfinite, worth)), 0)
    restrictions = Restrictions(_USUAL_LIMITS, day, market.dataset.calendar.number, symbols)
    return BookDay("test", book, restrictions, market, np.zeros(0, dtype=bool), ())


def _advice(plugin: Strategy | Guard, day: date) -> Decision:
    """Return what a model is made to have said: a buy or, for a forecast, an outlook."""
    if isinstance(plugin, ForecastStrategy):
        return Decision("hold", "A made-up outlook.", outlook=float(day.toordinal() % 11 - 5))
    return _BUY


def _made_up_source(market: MarketView, number: int) -> SourceDay:
    """Return the views of a strategy's source of that number, which are the same for a day.

    As with a real source, some symbols have none, and on some days none has.
    """
    random = np.random.default_rng([market.day.toordinal(), number])
    count = len(market.snapshot.symbols)
    views = random.uniform(-0.5, 0.5, count)
    views[random.random(count) < random.choice(_SHARES_WITHOUT_A_VIEW)] = np.nan
    return SourceDay(views)


def _ask_to_allocate(
    plugin: PortfolioStrategy, moment: _ScenarioMoment, depth: int | None
) -> list[Decision]:
    """Have a strategy allocate among the moment's symbol and a few others; return its decisions.

    Each reason starts with its symbol, and each of its `own_outlooks` comes as one more HOLD. The
    others are studied only if the strategy reads them. With a `depth`, the market shows no earlier
    day than the moment's bars do.
    """
    refuse_a_known_caller(type(plugin))
    day = moment.book_day
    symbols = dict.fromkeys([moment.symbol, *islice(day.market.universe, _MOST_OTHER_SYMBOLS)])
    restrictions = day.restrictions._replace(universe=symbols, by_weight=True)
    day = day._replace(market=day.market.within(symbols), restrictions=restrictions)
    sources = {name: _made_up_source(day.market, n) for n, name in enumerate(sources_of(plugin))}
    day = day._replace(sources=sources)

    def reading(symbol: str, column: str) -> float:
        """Return a symbol's latest value in a column of its study, or NaN if it has no bars."""
        if symbol == moment.symbol:
            return moment[column]
        bars = moment.market.bars(symbol)
        if not len(bars):
            return math.nan
        return read_column(read_study(plugin, bars).columns, column, -1)

    portfolio = BookAllocation(day, reading, dict.fromkeys(symbols, _BUY._replace(weight_pct=10)))
    portfolio.market = day.market.cut(moment.bars.day(0) if depth else None)
    try:
        outlooks = own_outlooks(plugin, portfolio)
    except ServiceError as error:
        return [Decision.faulted("strategy_error", str(error))]
    decisions = allocate(plugin, portfolio) or {}
    return [
        *(one._replace(reason=f"{symbol}: {one.reason}") for symbol, one in decisions.items()),
        *(Decision("hold", symbol, outlook=outlook) for symbol, outlook in outlooks.items()),
    ]


def _ask(plugin: Strategy | Guard, moment: BookMoment) -> Decision:
    """Return a strategy's decision, or a guard's review of a made-up one. An error is a fault."""
    refuse_a_known_caller(type(plugin))
    if isinstance(plugin, Strategy):
        return decide(plugin, moment)
    try:
        return ask_guard(plugin, moment, NO_SIGNAL if moment.position else _BUY)
    except (Exception, SystemExit) as error:
        return Decision.faulted("strategy_error", f"{plugin.stamp()} failed: {describe(error)}")
