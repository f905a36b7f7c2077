"""Corrects a book's past marks for events that are booked late."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal

from trader_core.books.book import CENT, ZERO, Book, Event
from trader_core.journal.journal import Journal


def revalue(
    journal: Journal,
    name: str,
    book: Book,
    events: Sequence[Event],
    price: Callable[[str, date], float],
    holdings: Callable[[date], Mapping[str, Decimal]] | None = None,
) -> None:
    """Add events that are dated in the past to the book's marks of their days and since.

    A stale price may be of before the event, so such a mark is made anew from its `holdings`.
    """
    first = min(event.day for event in events)
    marks = {mark.day: mark for mark in [*journal.books.marks_since(name, first), *book.marks]}
    for day, mark in sorted(marks.items()):
        if not (due := [event for event in events if event.day <= day]):
            continue
        base, shares = mark.equity, [(str(e.symbol), e.shares) for e in due if e.shares]
        if mark.stale and holdings:
            base, shares = mark.cash, list(holdings(day).items())
        cash = sum(event.cash for event in due)
        worth = sum(float(n) * price(s, day) * book.rates.factor(s, day) for s, n in shares)
        equity = (base + cash + Decimal(f"{worth:.4f}")).quantize(CENT)
        moved = mark.transfer + sum(e.transfer or ZERO for e in due if e.day == day)
        book.add_mark(mark._replace(cash=mark.cash + cash, equity=equity, transfer=moved))
