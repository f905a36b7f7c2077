"""Chooses the books that a user's command changes."""

from collections.abc import Sequence

from trader_core.api.errors import InputError, suggest
from trader_core.books.book import Book
from trader_core.journal.journal import Journal


def chosen_books(journal: Journal, named: Sequence[str]) -> dict[str, Book]:
    """Return the named books or, with none named, those that the last run took along."""
    books, span = journal.books.load(), journal.days.span()
    if not books or not span:
        raise InputError(f"{journal.path} has no books yet. The first `trader run` opens them.")
    for name in named:
        if name not in books:
            raise InputError(f"{journal.path} has no book {name!r}. {suggest(name, books)}")
    live, configured = journal.header.live, journal.header.books or books
    running = [
        name
        for name, book in books.items()
        if name == live or (name in configured and book.mark and book.mark.day >= span[1])
    ]
    return {name: books[name] for name in named or running}
