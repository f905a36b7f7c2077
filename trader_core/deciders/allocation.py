"""Calls a strategy's `allocate`, and turns whatever goes wrong there into HOLDs."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cached_property

from trader_core.api.allocation import Period, PortfolioStrategy
from trader_core.api.decision import Decision, Permissions
from trader_core.api.errors import suggest
from trader_core.api.feed import AsOf
from trader_core.api.market import Market
from trader_core.api.secrets import describe
from trader_core.api.symbols import canonical_symbol
from trader_core.books.book import week_of
from trader_core.common.deadlines import restart_deadline
from trader_core.deciders.decider import BookDay
from trader_core.deciders.moment import BookMoment, checked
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
    """The `PortfolioMoment` that strategies get."""

    def __init__(
        self, day: BookDay, reading: Reader, advice: Mapping[str, Decision] | None = None
    ) -> None:
        super().__init__(day.book, day.market, day.growth)
        self._day, self.reading = day, reading
        self.advice: Mapping[str, Decision] = dict(advice or {})
        self.day: date = day.market.day
        self.as_of: AsOf = day.market.as_of
        self.market: Market = day.market.for_strategies
        self.last_allocated, self.deposited = day.book.allocated, day.book.deposited

    @cached_property
    def symbols(self) -> Sequence[str]:
        session = self._market.snapshot.session(self.day)
        priced, column = (session.close > 0).tolist(), session.column
        return tuple(symbol for symbol in self._market.universe if priced[column[symbol]])

    def is_due(self, period: Period) -> bool:
        if period not in _PERIODS:
            raise ValueError(f"there is no period {period!r}. {suggest(period, _PERIODS)}")
        last, number, after = (
            self._book.allocated,
            _PERIODS[period],
            self._market.dataset.calendar.after,
        )
        has_ended = last is None or number(after(last)) != number(after(self.day))
        return has_ended and not any(
            map(self._is_late, self._book.positions or self._market.universe)
        )

    def _is_late(self, symbol: str) -> bool:
        """Tell whether today is the first day for which it lacks a bar."""
        market = self._market
        last = None if market.close(symbol) > 0 else market.snapshot.last_bar(symbol, self.day)
        return last is not None and market.dataset.calendar.after(last) == self.day

    def weight_pct(self, symbol: str) -> float:
        return float(self.value(symbol) / self.equity) * 100 if self.equity > 0 else math.nan

    def permissions(self, symbol: str) -> Permissions:
        return self._day.permissions(symbol)

    def rebalance(self, weights: Mapping[str, float], reason: str) -> dict[str, Decision]:
        book, wanted = self._book, {canonical_symbol(s): weight for s, weight in weights.items()}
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
        return BookMoment(self._day, symbol, self._market.close(symbol), {})

    def faulted(self, fault: str, reason: str) -> dict[str, Decision]:
        """Return that fault for each symbol on which the book could have decided."""
        held = (symbol for symbol in self._book.positions if self._market.close(symbol) > 0)
        return dict.fromkeys([*held, *self.symbols], Decision.faulted(fault, reason))


def allocate(strategy: PortfolioStrategy, portfolio: BookAllocation) -> dict[str, Decision] | None:
    restart_deadline()
    try:
        answer: object = strategy.allocate(portfolio)
    except (Exception, SystemExit) as error:
        reason = f"{strategy.stamp()} failed in allocate: {describe(error)}"
        return portfolio.faulted("strategy_error", reason)
    try:
        decisions = _by_symbol(answer)
    except ValueError as error:
        return portfolio.faulted("invalid_decision", f"{strategy.stamp()} returned {error}.")
    return decisions and {
        symbol: checked(strategy, decision, portfolio.moment(symbol))
        for symbol, decision in decisions.items()
    }


def _by_symbol(answer: object) -> dict[str, Decision] | None:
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
