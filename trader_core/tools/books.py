"""Chooses the books that a user's command changes, and the moment at which it acts."""

from collections.abc import Sequence
from datetime import datetime

from trader_core.analysis.timing import timetable_of
from trader_core.api.errors import InputError, suggest
from trader_core.books.book import Book
from trader_core.journal.journal import Journal
from trader_core.market.timetable import Timetable


def moment_of(journal: Journal, book: Book, now: datetime) -> tuple[Timetable, float]:
    """Return the markets' hours, and the Unix time of a command: in a rehearsal, the last close."""
    assert book.mark
    day = book.mark.day
    if journal.header.rehearsal:
        timetable = timetable_of(journal, day)
        return timetable, timetable.moment(day)
    return timetable_of(journal, max(day, now.date())), now.timestamp()


def chosen_books(journal: Journal, named: Sequence[str]) -> dict[str, Book]:
    """Return the named books or, with none named, those that took part in the last run."""
    books, span = journal.books.load(), journal.days.span()
    if not books or not span:
        raise InputError(f"{journal.path} has no books yet. The first `trader run` opens them.")
    for name in named:
        if name not in books:
            raise InputError(f"{journal.path} has no book {name!r}. {suggest(name, books)}")
    live = journal.header.live
    configured = journal.header.books or books
    running = [
        name
        for name, book in books.items()
        if name == live or (name in configured and book.mark and book.mark.day >= span[1])
    ]
    return {name: books[name] for name in named or running}
