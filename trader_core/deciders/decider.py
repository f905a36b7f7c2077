"""The interface through which the engine gets a book's decisions, whatever makes them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple, Protocol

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
SOURCE_FAILED = "source_failed"
"""The fault of a rebalance that is put off, since a call of one of the book's sources failed."""
SOURCE_FAULT = "source_fault"
"""What blocks a trade in a symbol on which a source's entry is faulted."""


class SourceDay(NamedTuple):
    """What one book thinks on one day, for the books that read its outlooks."""

    views: Series
    """For each of the snapshot's columns, with NaN where it has no view."""
    faults: Mapping[str, str] = {}
    """By symbol, why its entry is faulted."""
    failure: str | None = None
    """Why a whole call has failed, or the book has not decided; None if all is well."""
    is_waiting: bool = False
    """It has no views yet, since its schedule has not had it decide."""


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
    sources: Mapping[str, SourceDay] = {}
    """By name, the books whose outlooks it reads."""
    overdue: Collection[str] | None = None
    """On a day off its schedule, the symbols whose decision has failed and is made now.

    A portfolio then decides on all its symbols.
    """

    def permissions(self, symbol: str) -> Permissions:
        """Return what the limits and the guards allow the book to do with a symbol."""
        permitted = permissions_for(self.restrictions, self.book, symbol)
        if self.sources and self.source_fault(symbol):
            return permitted._replace(buy_blocked_by=SOURCE_FAULT, sell_blocked_by=SOURCE_FAULT)
        if not self.foresee or (permitted.buy_blocked_by and not permitted.held):
            return permitted
        changes = tuple(self.foresee(self, symbol))
        blocker = next((one.guard for one in changes if one.change == "blocked"), None)
        return permitted._replace(
            buy_blocked_by=permitted.buy_blocked_by or blocker, guards=changes
        )

    def source_fault(self, symbol: str) -> str | None:
        """Return why a source's entry on a symbol is faulted today; None if none is."""
        for name, source in self.sources.items():
            if symbol in source.faults:
                return f"Not traded, since the entry of {name} is faulted: {source.faults[symbol]}"
        return None

    def source_failure(self) -> str | None:
        """Return why the book cannot trade on its sources today; None if none has failed."""
        for name, source in self.sources.items():
            if source.failure:
                return f"Put off until the next run, since {name} failed: {source.failure}"
        return None

    def lacks_views(self) -> bool:
        """Tell whether its sources have decided, and share no view on any of its symbols."""
        sources = self.sources.values()
        if any(source.failure or source.is_waiting for source in sources):
            return False
        views, column = sum(source.views for source in sources), self.market.snapshot.column
        return bool(np.isnan(np.take(views, [column[s] for s in self.market.universe])).all())

    def undecided(self, symbols: Iterable[str]) -> list[str]:
        """Return those of the symbols that are still to be decided on today, in the same order."""
        if self.overdue and not self.restrictions.by_weight:
            symbols = filter(self.overdue.__contains__, symbols)
        return [symbol for symbol in symbols if symbol not in self.settled]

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


class Decider(Protocol):
    """Proposes decisions for one book. It never sizes, records or trades."""

    @property
    def reads_history(self) -> bool:
        """Whether it reads the journal, which must then be up to date when it decides."""

    @property
    def idle(self) -> Decision:
        """The HOLD that a run records for a symbol on which it proposes nothing."""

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
