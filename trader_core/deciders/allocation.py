"""Calls a strategy's `allocate`, and turns whatever goes wrong there into HOLDs."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cached_property

from trader_core.api.allocation import Period, PortfolioStrategy
from trader_core.api.decision import Decision, Permissions
from trader_core.api.errors import ServiceError, suggest
from trader_core.api.feed import AsOf
from trader_core.api.market import Market
from trader_core.api.secrets import describe
from trader_core.api.symbols import canonical_symbol
from trader_core.books.book import week_of
from trader_core.common.alarm import restart_deadline
from trader_core.deciders.decider import BookDay
from trader_core.deciders.moment import BookMoment, validated_or_faulted
from trader_core.deciders.portfolio_view import BookPortfolio

Reader = Callable[[str, str], float]
"""Returns a symbol's latest value in a column of its study."""

_PERIODS: Mapping[str, Callable[[date], object]] = {
    "daily": date.toordinal,
    "weekly": week_of,
    "monthly": lambda day: (day.year, day.month),
    "quarterly": lambda day: (day.year, (day.month - 1) // 3),
}


class BookAllocation(BookPortfolio):
    """What a strategy's `allocate` is given: the book and the market on one day.

    It implements `PortfolioMoment`.
    """

    def __init__(
        self, day: BookDay, reading: Reader, advice: Mapping[str, Decision] | None = None
    ) -> None:
        super().__init__(day.book, day.market, day.growth)
        self._day = day
        self.reading = reading
        self.advice: Mapping[str, Decision] = dict(advice or {})
        self.day: date = day.market.day
        self.as_of: AsOf = day.market.as_of
        self.market: Market = day.market.for_strategies
        self.last_allocated = day.book.allocated
        self.deposited = day.book.deposited
        self.has_read_outlooks = False

    @cached_property
    def symbols(self) -> Sequence[str]:
        """The universe's symbols that have a price today."""
        session = self._market.snapshot.session(self.day)
        priced = (session.close > 0).tolist()
        column = session.column
        return tuple(symbol for symbol in self._market.universe if priced[column[symbol]])

    def is_due(self, period: Period) -> bool:
        """Tell whether the book has never allocated, or a period has ended since it last did.

        It waits a day if a holding's bar is late or, while nothing is held, any symbol's.
        """
        if period not in _PERIODS:
            raise ValueError(f"there is no period {period!r}. {suggest(period, _PERIODS)}")
        period_of = _PERIODS[period]
        next_session = self._market.dataset.calendar.after
        last = self._book.allocated
        if last is not None and period_of(next_session(last)) == period_of(next_session(self.day)):
            return False
        needed = self._book.positions or self._market.universe
        return not any(map(self._bar_is_late, needed))

    def _bar_is_late(self, symbol: str) -> bool:
        """Tell whether the symbol had a bar on the last session, and has none today."""
        market = self._market
        if market.close(symbol) > 0:
            return False
        last = market.snapshot.last_bar(symbol, self.day)
        return last is not None and market.dataset.calendar.after(last) == self.day

    def weight_pct(self, symbol: str) -> float:
        """Return a holding's percent of equity, or NaN if there is no equity."""
        return float(self.value(symbol) / self.equity) * 100 if self.equity > 0 else math.nan

    def permissions(self, symbol: str) -> Permissions:
        """Return what the limits and the guards allow the book to do with a symbol."""
        return self._day.permissions(symbol)

    def outlooks(self, book: str) -> Mapping[str, float]:
        """Return a source's view of each symbol that has one, and whose entry is not faulted."""
        if book not in self._day.sources:
            raise LookupError(f"{book!r} is not among the strategy's `sources`")
        self.has_read_outlooks = True
        source, column = self._day.sources[book], self._market.snapshot.column
        views = source.views.tolist()
        return {
            symbol: views[column[symbol]]
            for symbol in self.symbols
            if not math.isnan(views[column[symbol]]) and symbol not in source.faults
        }

    def rebalance(self, weights: Mapping[str, float], reason: str) -> dict[str, Decision]:
        """Return the decisions that lead to these percents of equity.

        Any other symbol that is held, being bought or has a target weight goes to zero, unless it
        is in the universe and has no price today. So does a holding that is no longer a member.
        """
        book = self._book
        wanted = {canonical_symbol(symbol): weight for symbol, weight in weights.items()}
        wanted |= {symbol: 0.0 for symbol in book.positions if symbol in self._market.excluded}
        others = {
            symbol: 0.0
            for symbol in sorted({*book.positions, *book.buys, *book.targets})
            if self._market.close(symbol) > 0 or symbol not in self._market.universe
        }
        return {
            symbol: Decision(
                "buy" if weight > self.weight_pct(symbol) else "sell", reason, weight_pct=weight
            )
            for symbol, weight in (others | wanted).items()
        }

    def moment(self, symbol: str) -> BookMoment:
        """Return today's view of one symbol, without study columns, to check a decision against."""
        return BookMoment(self._day, symbol, self._market.close(symbol), {})

    def faulted(self, fault: str, reason: str) -> dict[str, Decision]:
        """Return a faulted HOLD for each symbol on which the book could have decided."""
        held = (symbol for symbol in self._book.positions if self._market.close(symbol) > 0)
        return dict.fromkeys([*held, *self.symbols], Decision.faulted(fault, reason))


def allocate(strategy: PortfolioStrategy, portfolio: BookAllocation) -> dict[str, Decision] | None:
    """Ask the strategy for its decisions by symbol, and check them. None means no change.

    If it raises, or returns something else, every symbol gets a faulted HOLD.
    """
    restart_deadline()
    try:
        answer: object = strategy.allocate(portfolio)
    except (Exception, SystemExit) as error:
        reason = f"{strategy.stamp()} failed in allocate: {describe(error)}"
        return portfolio.faulted("strategy_error", reason)
    try:
        decisions = _by_canonical_symbol(answer)
    except ValueError as error:
        return portfolio.faulted("invalid_decision", f"{strategy.stamp()} returned {error}.")
    if decisions is None:
        return None
    return {
        symbol: validated_or_faulted(strategy, decision, portfolio.moment(symbol))
        for symbol, decision in decisions.items()
    }


def gives_own_outlooks(plugin: object) -> bool:
    """Tell whether the plugin is a portfolio that has its own `own_outlooks`."""
    if not isinstance(plugin, PortfolioStrategy):
        return False
    return type(plugin).own_outlooks is not PortfolioStrategy.own_outlooks


def own_outlooks(strategy: PortfolioStrategy, portfolio: BookAllocation) -> dict[str, float]:
    """Ask the strategy for its own outlooks, and return the finite ones on its symbols."""
    restart_deadline()
    try:
        given = strategy.own_outlooks(portfolio) or {}
        outlooks = {canonical_symbol(symbol): float(value) for symbol, value in given.items()}
    except (Exception, SystemExit) as error:
        raise ServiceError(
            f"{strategy.stamp()} failed in own_outlooks: {describe(error)}"
        ) from None
    return {s: outlooks[s] for s in portfolio.symbols if math.isfinite(outlooks.get(s, math.nan))}


def _by_canonical_symbol(answer: object) -> dict[str, Decision] | None:
    """Return what `allocate` answered with its symbols normalised; None stays None.

    Raise ValueError unless it is a mapping whose keys are different symbols.
    """
    if answer is None:
        return None
    if not isinstance(answer, Mapping):
        raise ValueError(f"{type(answer).__name__}, not a dict of Decisions or None")
    try:
        decisions = {canonical_symbol(symbol): decision for symbol, decision in answer.items()}
    except (AttributeError, ValueError):
        raise ValueError("a key that is not a symbol") from None
    if len(decisions) < len(answer):
        raise ValueError("two spellings of one symbol")
    return decisions
