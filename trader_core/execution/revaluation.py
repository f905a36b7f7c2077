"""Corrects a book's past marks for late events, prices, rates and transfers.

A mark is the record of a book's cash and equity at one close. A transfer is value that moves in or
out, and is no part of the return.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from decimal import Decimal

from trader_core.books.book import CENT, ZERO, Book, Event, Mark
from trader_core.journal.decisions import Filter
from trader_core.journal.journal import Journal


def marks_since(journal: Journal, name: str, book: Book, first: date) -> list[Mark]:
    """Return the book's cash and equity at each close from `first` on, whether saved or not."""
    assert book.mark
    marks = {mark.day: mark for mark in [*journal.books.marks_since(name, first), *book.marks]}
    return [mark for day, mark in sorted(marks.items()) if first <= day <= book.mark.day]


def revalue(
    journal: Journal,
    name: str,
    book: Book,
    events: Sequence[Event],
    *,
    price: Callable[[str, date], float] = lambda symbol, day: 0,
    holdings: Callable[[date], Mapping[str, Decimal]] | None = None,
    took_over: date = date.min,
) -> None:
    """Add events that are dated in the past to the cash and equity recorded for each close since.

    `price` values a share on a day. A close at which some position had only an older price, which
    may be of before the event, is valued anew from that day's `holdings`. What is dated up to the
    day on which the book `took_over` an account counts on that day, and not as a return.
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


def revalue_at_new_prices(
    journal: Journal,
    name: str,
    book: Book,
    symbols: Collection[str],
    first: date,
    *,
    change: Callable[[str, date], float],
    is_rated_now: Callable[[str, date], bool] = lambda symbol, day: False,
) -> None:
    """Correct the equity recorded from `first` on, given the `change` in a share's worth each day.

    It reaches back past the days on which the book took over the account, where the change in the
    shares that it got or gave up is no part of the return. `is_rated_now` tells whether a symbol
    has got the exchange rate that it lacked on a day.
    """
    if not symbols:
        return
    held = defaultdict[str, Decimal](Decimal)
    events = journal.events.find(Filter([name], list(symbols)))
    event = next(events, None)
    for mark in marks_since(journal, name, book, first):
        day, handed_over = mark.day, defaultdict[str, Decimal](Decimal)
        while event and event.day <= str(day):
            held[str(event.symbol)] += Decimal(event.shares)
            if event.kind == "handover" and event.day == str(day):
                handed_over[str(event.symbol)] += Decimal(event.shares)
            event = next(events, None)
        equity, transfer, stale = mark.equity, mark.transfer, mark.stale
        for symbol, shares in held.items():
            if shares or handed_over[symbol]:
                each = Decimal(change(symbol, day))
                equity += shares * each
                transfer += handed_over[symbol] * each
            if shares and is_rated_now(symbol, day):
                stale = max(stale - 1, 0)
        if (equity, transfer, stale) != (mark.equity, mark.transfer, mark.stale):
            book.restate(
                Mark(day, mark.cash, equity.quantize(CENT), stale, transfer.quantize(CENT))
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
