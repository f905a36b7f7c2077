"""Strategies that decide on the whole portfolio at once, in shares of its equity."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Literal, Protocol

from trader_core.api.decision import (
    DECISION_SCHEMA,
    OUTLOOK_SCHEMA,
    Decision,
    Permissions,
    object_schema,
)
from trader_core.api.feed import AsOf
from trader_core.api.market import Market
from trader_core.api.portfolio import Portfolio
from trader_core.api.strategy import ModelStrategy, Strategy

Period = Literal["daily", "weekly", "monthly", "quarterly"]

_ENTRY = {
    "symbol": {"type": "string"},
    "action": DECISION_SCHEMA["properties"]["action"],
    "weight_pct": {
        "anyOf": [{"type": "number"}, {"type": "null"}],
        "description": "The percent of equity to hold afterwards, or null on a hold.",
    },
    "confidence": DECISION_SCHEMA["properties"]["confidence"],
    "outlook": OUTLOOK_SCHEMA,
    "reason": {"type": "string"},
}

PORTFOLIO_SCHEMA = object_schema({"decisions": {"type": "array", "items": object_schema(_ENTRY)}})


class PortfolioMoment(Portfolio, Protocol):
    """One book at one close, with the market that it may choose from."""

    @property
    def day(self) -> date:
        """The session whose close is decided on."""

    @property
    def as_of(self) -> AsOf:
        """The moment of the decision."""

    @property
    def market(self) -> Market:
        """The bars, sectors and tables of all symbols, as known at that moment."""

    @property
    def symbols(self) -> Sequence[str]:
        """The book's symbols that have a price: today's, or the last before a holiday."""

    @property
    def last_allocated(self) -> date | None:
        """The last day on which `allocate` returned decisions; None if it never has."""

    @property
    def deposited(self) -> Decimal:
        """The cash that the user has moved in since `last_allocated`, less any moved out."""

    @property
    def advice(self) -> Mapping[str, Decision]:
        """The model's valid decisions by symbol, for a `PortfolioModelStrategy`."""

    def is_due(self, period: Period) -> bool:
        """Tell whether it is time to rebalance, for a `period` such as "monthly".

        It is if the book has never allocated, or if such a period has ended since it last did. It
        is put off for a day if a holding's bar is late or, while nothing is held, any symbol's.
        """

    def weight_pct(self, symbol: str) -> float:
        """Return the percent of equity that is in a symbol now."""

    def permissions(self, symbol: str) -> Permissions:
        """Return what the book's limits and guards permit for a symbol today."""

    def reading(self, symbol: str, column: str) -> float:
        """Return a symbol's latest value in a column that `study` gave; NaN if there is none."""

    def outlooks(self, book: str) -> Mapping[str, float]:
        """Return the view that one of the strategy's `sources` has of each of `symbols` today.

        A view is the rank of its outlooks, smoothed over recent days: from -0.5 to 0.5, and higher
        is better. A symbol with no view, or whose entry is faulted today, is left out.
        """

    def rebalance(self, weights: Mapping[str, float], reason: str) -> dict[str, Decision]:
        """Return the decisions that bring the book to these percents of equity.

        They also sell every other holding that has a price.
        """


class PortfolioStrategy(Strategy):
    """A strategy that decides on all symbols at once, in `allocate`. It keeps no state."""

    @property
    def needs(self) -> Sequence[str]:
        """The symbols that must be in its book's universe."""
        return ()

    @property
    def sources(self) -> Sequence[str]:
        """The books whose outlooks it reads. They decide before it, and run wherever it does."""
        return ()

    @property
    def most_positions(self) -> int | None:
        """How many symbols it means to hold, if it knows. A lower `max_positions` is refused."""
        return None

    def universe_warning(self, symbols: int) -> str | None:
        """Return a warning if its settings do not suit a universe of that many symbols.

        `doctor`, backtests, sweeps and runs show it.
        """
        return None

    def own_outlooks(self, portfolio: PortfolioMoment) -> Mapping[str, float] | None:
        """Return its own outlooks of the day by symbol, to be scored; None if it has none.

        It is called every day, for outlooks that `study` cannot give, such as a blend of sources.
        """
        return None

    def allocate(self, portfolio: PortfolioMoment) -> Mapping[str, Decision] | None:
        """Return a decision on each symbol that should change. None leaves everything as it is."""
        raise NotImplementedError


def sources_of(strategy: Strategy) -> tuple[str, ...]:
    """Return the books whose outlooks a strategy reads. Raise if its `sources` are no names."""
    names: object = strategy.sources if isinstance(strategy, PortfolioStrategy) else ()
    if callable(names):
        raise TypeError("sources is a method. Put @property above it")
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"sources must be a list of books' names, not {names!r:.40}")
    return tuple(dict.fromkeys(names))


class PortfolioModelStrategy(ModelStrategy, PortfolioStrategy):
    """A strategy for which the core puts all symbols into one prompt, and checks each entry.

    Whatever `allocate` returns, a symbol whose entry is faulty does not trade.
    """

    def reply_schema(self) -> Mapping[str, Any]:
        """Return the JSON schema of the reply: a list `decisions`, with one entry per symbol."""
        return PORTFOLIO_SCHEMA

    def allocate(self, portfolio: PortfolioMoment) -> Mapping[str, Decision] | None:
        """Return the model's advice as it is. Override this to check or change it."""
        return portfolio.advice
