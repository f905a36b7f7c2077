"""What a finished run tells its user and its observers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class Problem:
    """What went wrong in one command, or is wrong now: a fault or a warning.

    Each cause is named once, with the book and all the symbols that it affected.
    """

    code: str
    message: str
    book: str | None = None
    symbols: tuple[str, ...] = ()
    fault: bool = True
    """False for a warning, which leaves the exit code at 0."""

    def __str__(self) -> str:
        shown = ", ".join(self.symbols[:6])
        if len(self.symbols) > 6:
            shown += f" and {len(self.symbols) - 6} more"
        place = " ".join(filter(None, [self.book, shown]))
        return f"{place}: {self.message}" if place else self.message


@dataclass(frozen=True, slots=True)
class Trade:
    """A fill or, with no price, an order that waits for the next open."""

    symbol: str
    side: str
    quantity: Decimal
    price: Decimal | None = None


@dataclass(frozen=True, slots=True)
class BookSummary:
    """One book after a run: its money, its counts, and what it has traded and ordered."""

    name: str
    live: bool
    stand_in: bool
    """Whether its model, or that of a book whose outlooks it reads, only imitates one."""
    equity: Decimal | None
    cash: Decimal
    positions: int
    decisions: int
    faults: int
    fills: Sequence[Trade]
    orders: Sequence[Trade]


@dataclass(frozen=True, slots=True)
class ForecastSummary:
    """One forecast after a run: on how many symbols it has an outlook that day, or a fault."""

    name: str
    stand_in: bool
    """Whether its model only imitates one."""
    outlooks: int
    faults: int


@dataclass(frozen=True, slots=True)
class Cycle:
    """The result of one run: a summary of each book, and what went wrong."""

    day: date
    dry_run: bool
    books: Sequence[BookSummary]
    """The books that trade, with the live one first."""
    problems: Sequence[Problem]
    notes: Sequence[str]
    forecasts: Sequence[ForecastSummary] = ()
    currency: str | None = None
    """That of the books' equity and cash; None if it is not known."""
