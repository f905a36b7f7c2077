"""Corrects a book's past marks for what is booked late."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal

from trader_core.books.book import CENT, ZERO, Book, Event, Mark
from trader_core.journal.journal import Journal


def marks_since(journal: Journal, name: str, book: Book, first: date) -> list[Mark]:
    """Return the book's marks from that day to its latest, whether they are saved or not."""
    assert book.mark
    marks = {mark.day: mark for mark in [*journal.books.marks_since(name, first), *book.marks]}
    return [mark for day, mark in sorted(marks.items()) if first <= day <= book.mark.day]


def revalue(
    journal: Journal,
    name: str,
    book: Book,
    events: Sequence[Event],
    price: Callable[[str, date], float] = lambda symbol, day: 0,
    holdings: Callable[[date], Mapping[str, Decimal]] | None = None,
    took_over: date = date.min,
) -> None:
    """Add events that are dated in the past to the book's marks of their days and since.

    A stale price may be of before the event, so such a mark is made anew from its `holdings`.
    What is dated up to the day on which the book `took_over` an account is a transfer on that day.
    """
    first = max(min(event.day for event in events), took_over)
    for mark in marks_since(journal, name, book, first):
        day = mark.day
        due = [event for event in events if event.day <= day]
        base, shares = mark.equity, [(str(e.symbol), e.shares) for e in due if e.shares]
        if mark.stale and holdings:
            base, shares = mark.cash, list(holdings(day).items())
        cash = sum(event.cash for event in due)
        worth = sum(float(n) * price(s, day) * book.rates.factor(s, day) for s, n in shares)
        equity = (base + cash + Decimal(f"{worth:.4f}")).quantize(CENT)
        moved = sum(event.transfer or ZERO for event in due if event.day == day)
        if day == took_over:
            moved = equity - mark.equity
        book.restate(
            mark._replace(cash=mark.cash + cash, equity=equity, transfer=mark.transfer + moved)
        )


def book_transfers(journal: Journal, name: str, book: Book) -> None:
    """Move the cash of each deposit and withdrawal whose close the book has reached."""
    assert book.mark
    for move in [move for move in book.transfers if move.day <= book.mark.day]:
        if not (marks := marks_since(journal, name, book, move.day)):
            continue  # A restored journal records no marks until it is recovered.
        book.transfers.remove(move)
        book.deposit(marks[0].day, move.amount)
        book.deposited = max(book.deposited + move.amount, ZERO)
        revalue(journal, name, book, [book.events[-1]._replace(transfer=move.amount)])
