"""`trader deposit` and `trader withdraw` change the books' cash, and none of their returns."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.books.book import CENT, ZERO, Book, Transfer
from trader_core.execution.commands import last_opened
from trader_core.execution.revaluation import book_transfers
from trader_core.journal.file import changing
from trader_core.journal.journal import Journal
from trader_core.tools.books import chosen_books, moment_of


def transfer(path: Path, amount: Decimal, named: Sequence[str], now: datetime) -> list[str]:
    """Move cash into the named books, or all that are running. Below zero, it is taken out.

    It moves at the close of the last session to have opened, so no earlier order can spend it.
    """
    if not amount or amount != amount.quantize(CENT):
        raise InputError("Name an amount above zero, in whole cents.")
    with changing(path) as journal:
        books = chosen_books(journal, named)
        header = journal.header
        done = []
        free = {name: _free_cash(journal, name, book) for name, book in books.items()}
        short = [name for name, book in books.items() if _is_short(book, free[name], amount)]
        for name in short:
            spare = max(free[name], ZERO)
            lack = f"{name} can spare {spare:,.2f} in cash, and cannot be left with no equity"
            if named or name == header.live or len(short) == len(books):
                raise InputError(f"{lack}. Withdraw less, or wait until it has sold.")
            done.append(f"{lack}, so it stays as it is. Its returns still compare.")
        for name, book in books.items():
            if name not in short:
                done.append(_move(journal, name, book, amount, now))
        journal.commit()
    if header.live in books and header.broker != "sim":
        done.append(f"No money has moved at {header.broker}. Do that there.")
    return done


def _move(journal: Journal, name: str, book: Book, amount: Decimal, now: datetime) -> str:
    """Queue one book's transfer, book it if its day is reached, and return a line that says so."""
    assert book.mark
    day = max(book.mark.day, last_opened(*moment_of(journal, book, now)))
    book.transfers.append(Transfer(day, amount))
    book_transfers(journal, name, book)
    journal.books.save(name, book)
    if day > book.mark.day:
        verb = "gets" if amount > 0 else "gives up"
        return f"{name} {verb} {abs(amount):,.2f} at the close of {day}, once a run has reached it."
    return f"{name} now has {book.cash:,.2f} in cash."


def _is_short(book: Book, free: Decimal, amount: Decimal) -> bool:
    """Tell whether this is a withdrawal of more than the `free` cash, or of all the equity."""
    assert book.mark
    return amount < 0 and (free + amount < 0 or book.mark.equity + amount <= book.withdrawing)


def _free_cash(journal: Journal, name: str, book: Book) -> Decimal:
    """Return the cash after waiting transfers, less pending buys and unpaid dividends."""
    account = journal.broker.account() if name == journal.header.live else None
    unpaid = account.unpaid_total() if account else ZERO
    return book.cash + sum(move.amount for move in book.transfers) - book.committed - unpaid
