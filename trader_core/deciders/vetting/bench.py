"""Puts a strategy or a guard before chosen days of one symbol, with a made-up book."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

import numpy as np

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Bars, Series
from trader_core.api.decision import Decision, Holding, Limits
from trader_core.api.guard import Guard
from trader_core.api.market import Market
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy
from trader_core.books.book import ZERO, Book, Position
from trader_core.books.limits import Restrictions
from trader_core.books.session import to_price
from trader_core.deciders.allocation import BookAllocation, allocate
from trader_core.deciders.decider import NO_SIGNAL, BookDay
from trader_core.deciders.guards import ask_guard
from trader_core.deciders.moment import BookMoment, decide, read
from trader_core.deciders.studies import Readings, read_study
from trader_core.market.view import MarketView

Case = tuple[int, bool]
"""A row of the bars, and whether the symbol is held."""

_CASH, _SHARES, _HELD_FOR = Decimal(100_000), Decimal(10), 5
_PAID = (1, 1, 1, 1.6, 0.6)
"""By turns, so that the plugin also meets a large loss and a large gain."""
_MOST_OTHERS, _PORTFOLIO_DAYS = 3, 20
"""An allocation is about several symbols, and so gets fewer days."""
_USUAL_LIMITS = Limits.model_construct()
_BUY = Decision("buy", "A made-up decision.", 0.8)


class Bench(NamedTuple):
    symbol: str
    bars: Bars
    days: Mapping[date, object]
    """The days on which `market_on` works."""
    market_on: Callable[[date], MarketView]
    depth: int | None = None
    """The plugin sees only this many earlier bars, of any symbol."""

    def with_bars(self, bars: Bars) -> "Bench":
        return self._replace(bars=bars)

    def study(self, plugin: Strategy | Guard) -> Readings:
        """A guard has no study, and sees every day."""
        return read_study(plugin if isinstance(plugin, Strategy) else Strategy(), self.bars)

    def cases(self, plugin: object, study: Readings, most: int, first: int = 0) -> list[Case]:
        """Return days on which the core would ask, flat and held, spread from row `first` on."""
        most = min(most, _PORTFOLIO_DAYS) if isinstance(plugin, PortfolioStrategy) else most
        cases, start, end = list[Case](), min(self.days), max(self.days)
        for held, mask in ((False, study.entries), (True, study.exits)):
            rows = first + np.flatnonzero(mask[first:])
            dates = self.bars.dates[rows]
            rows = rows[(dates >= np.datetime64(start)) & (dates <= np.datetime64(end))]
            rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
            cases += [(row, held) for row in rows.tolist() if self._is_usable(row)]
        return cases

    def _is_usable(self, row: int) -> bool:
        day = self.bars.day(row)
        return day in self.days and not self.market_on(day).snapshot.rates.lacks(self.symbol, day)

    def answers(
        self, plugin: Strategy | Guard, study: Readings, cases: Sequence[Case]
    ) -> list[list[Decision]]:
        """Return, for each case, one decision or those of a whole portfolio."""
        moments = (self.moment(study.columns, *case) for case in cases)
        if isinstance(plugin, PortfolioStrategy):
            return [_allocation(plugin, moment, self.depth) for moment in moments]
        return [[_answer(plugin, moment)] for moment in moments]

    def moment(self, columns: Mapping[str, Series], row: int, held: bool) -> "BenchMoment":
        bars, close, entered = self.bars, self.bars.close.item(row), max(row - _HELD_FOR, 0)
        paid = to_price(bars.close.item(entered) * _PAID[row % len(_PAID)])
        positions = {self.symbol: (Holding(_SHARES, paid, None, bars.day(entered)), close)}
        market = self.market_on(bars.day(row))
        day = made_up_day(market, [self.symbol], positions if held else {}, _CASH)
        moment = BenchMoment(day, self.symbol, close, columns, row, _BUY)
        first = 0 if self.depth is None else max(row - self.depth, 0)
        moment.shown = bars[first : row + 1]
        moment.shown_market = day.market.cut(bars.day(first) if first else None)
        return moment


class BenchMoment(BookMoment):
    shown: Bars
    shown_market: Market

    @property
    def book_day(self) -> BookDay:
        return self._day

    @property
    def market(self) -> Market:
        return self.shown_market

    @property
    def bars(self) -> Bars:
        return self.shown


def method_of(plugin: Strategy | Guard) -> str:
    if isinstance(plugin, Strategy):
        return "allocate" if isinstance(plugin, PortfolioStrategy) else "decide"
    return "review"


def made_up_day(
    market: MarketView,
    symbols: Collection[str],
    held: Mapping[str, tuple[Holding, float]],
    cash: Decimal,
) -> BookDay:
    """Return the day of a book with usual limits. Each holding comes with its close."""
    book, day, rates = Book(cash, rates=market.snapshot.rates), market.day, market.snapshot.rates
    for symbol, ((quantity, paid, stop, opened), close) in held.items():
        book.hold(symbol, Position(quantity, paid, stop, opened, None, ZERO, close, day))
    worth = [float(p.quantity) * p.price * rates.factor(s, day) for s, p in book.positions.items()]
    book.mark_at(day, sum(filter(math.isfinite, worth)), 0)
    restrictions = Restrictions(_USUAL_LIMITS, day, market.dataset.calendar.number, symbols)
    return BookDay("test", book, restrictions, market, np.zeros(0, dtype=bool), ())


def _allocation(
    plugin: PortfolioStrategy, moment: BenchMoment, depth: int | None
) -> list[Decision]:
    """The bench's symbol has the readings of its study, and the others get theirs on demand."""
    day = moment.book_day
    symbols = dict.fromkeys([moment.symbol, *islice(day.market.universe, _MOST_OTHERS)])
    restrictions = day.restrictions._replace(universe=symbols, by_weight=True)
    day = day._replace(market=day.market.within(symbols), restrictions=restrictions)

    def reading(symbol: str, column: str) -> float:
        if symbol == moment.symbol:
            return moment[column]
        if not len(bars := moment.market.bars(symbol)):
            return math.nan
        return read(read_study(plugin, bars).columns, column, -1)

    portfolio = BookAllocation(day, reading, dict.fromkeys(symbols, _BUY._replace(weight_pct=10)))
    portfolio.market = day.market.cut(moment.bars.day(0) if depth else None)
    decisions = allocate(plugin, portfolio) or {}
    return [one._replace(reason=f"{symbol}: {one.reason}") for symbol, one in decisions.items()]


def _answer(plugin: Strategy | Guard, moment: BookMoment) -> Decision:
    if isinstance(plugin, Strategy):
        return decide(plugin, moment)
    try:
        return ask_guard(plugin, moment, NO_SIGNAL if moment.position else _BUY)
    except (Exception, SystemExit) as error:
        return Decision.faulted("strategy_error", f"{plugin.stamp()} failed: {describe(error)}")
