"""`trader sell` queues a sale for the live book, whatever its limits say."""

from datetime import datetime
from itertools import count
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.execution.commands import order_sales
from trader_core.journal.file import changing
from trader_core.tools.books import moment_of


def sell(path: Path, symbol: str | None, now: datetime) -> None:
    """Queue the sale of one holding or, with None, of all, for the first open after `now`."""
    with changing(path) as journal:
        header = journal.header
        book = journal.books.load().get(header.live or "")
        if not (header.live and book and book.mark):
            raise InputError(f"{path} has no live book, so there is nothing to sell.")
        timetable, moment = moment_of(journal, book, now)
        ids = count(journal.decisions.last_id() + 1)
        # Should a rehearsal end here, the next run must not sell in the past.
        sales = order_sales(journal, book, symbol, ids, timetable, moment, decided=now.timestamp())
        journal.decisions.add(header.live, sales, now.timestamp())
        journal.books.save(header.live, book)
        journal.commit()
