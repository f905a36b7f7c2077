"""The interface through which the engine gets a book's decisions, whatever makes them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.api.decision import Decision, GuardChange, Permissions
from trader_core.api.portfolio import Portfolio
from trader_core.books.book import Book
from trader_core.books.limits import Restrictions, permissions_for
from trader_core.books.sizing import Proposal
from trader_core.deciders.portfolio_view import BookPortfolio
from trader_core.market.view import MarketView

NO_SIGNAL = Decision("hold", "No signal")


class BookDay(NamedTuple):
    """All that deciding needs about one book on one day: its state, its limits and the market."""

    name: str
    book: Book
    restrictions: Restrictions
    market: MarketView
    held: NDArray[np.bool_]
    """Which of the snapshot's columns the book holds."""
    settled: Collection[str]
    """The symbols whose decision stands from an earlier run of this day."""
    growth: Callable[[], Series] = partial(np.ones, 1)
    """Returns what one unit has become in the book, at each close so far."""
    foresee: "Callable[[BookDay, str], Sequence[GuardChange]] | None" = None
    """Returns what the book's guards would do to a buy of a symbol or, if it is held, to a hold."""
    budget: Decimal | None = None
    """The most that the buy which the guards are reviewing may spend."""

    def permissions(self, symbol: str) -> Permissions:
        """Return what the limits and the guards allow the book to do with a symbol."""
        permitted = permissions_for(self.restrictions, self.book, symbol)
        if not self.foresee or (permitted.buy_blocked_by and not permitted.held):
            return permitted
        changes = tuple(self.foresee(self, symbol))
        blocker = next((one.guard for one in changes if one.change == "blocked"), None)
        return permitted._replace(
            buy_blocked_by=permitted.buy_blocked_by or blocker, guards=changes
        )

    def priced_symbols(self) -> list[str]:
        """Return the symbols of the universe and the holdings that have a price, sorted."""
        symbols = sorted({*self.market.universe, *self.book.positions})
        return [symbol for symbol in symbols if self.market.close(symbol) > 0]

    def portfolio(self) -> Portfolio:
        """Return the book as plugins see it."""
        return BookPortfolio(self.book, self.market, self.growth)


class Advice(NamedTuple):
    """A model's decisions of one day by symbol, with the id of the call behind each."""

    decisions: Mapping[str, Decision]
    """By symbol. One that is a fault stands, whatever the strategy says."""
    calls: Mapping[str, int | None]
    """The journal's id of the model call behind each; None where no call was made."""


NO_ADVICE = Advice({}, {})


class Advisor(Protocol):
    """Gives a book's strategy its advice, as a model does."""

    def advise(self, day: BookDay) -> Advice:
        """Return a suggested decision on each symbol in the decider's `symbols_to_advise`."""

    def describe(self) -> dict[str, Any]:
        """Return the stamps and settings of the strategy, prompt and model, for the journal."""


class Decider(Protocol):
    """Proposes decisions for one book. It never sizes, records or trades."""

    @property
    def reads_history(self) -> bool:
        """Whether it reads the journal, which must then be up to date when it decides."""

    def symbols_to_advise(self, day: BookDay) -> Sequence[str]:
        """Return the symbols on which it wants advice today. This may run the strategy's study."""

    def propose(self, day: BookDay) -> list[Proposal]:
        """Return the strategy's decisions of the day, checked. It may leave symbols out."""

    def outlooks(self, day: BookDay, proposals: Sequence[Proposal]) -> Series | None:
        """Return the day's outlook on each loaded symbol, or NaN; None if the book gives none.

        They are in the order of `day.market.snapshot.symbols`.
        """

    def readings(self, day: BookDay, symbol: str) -> Mapping[str, float]:
        """Return the numbers behind a decision, by name: the symbol's close and study values."""

    def describe(self) -> dict[str, Any]:
        """Return the stamps and settings of the strategy and any model, for the journal.

        A change in them starts a segment.
        """
