"""`trader sell` queues a sale for the live book, past any limit."""

from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

from trader_core.api.errors import InputError, suggest
from trader_core.books.sizing import sell_for_the_user
from trader_core.journal.file import changing
from trader_core.market.calendar import calendar_of

_RUNS_LIVE = timedelta(days=5)


def sell(path: Path, symbol: str | None, now: datetime) -> None:
    """Queue the sale of one holding or, with None, of all."""
    with changing(path) as journal:
        header = journal.header
        if not header.live or not (book := journal.books.load().get(header.live)) or not book.mark:
            raise InputError(f"{path} has no live book, so there is nothing to sell.")
        if symbol and symbol not in book.positions:
            hint = suggest(symbol, book.positions)
            if symbol in book.buys:
                hint = (
                    "Its buy is pending: `trader halt` cancels that, and `trader run` books a fill."
                )
            raise InputError(f"{header.live} does not hold {symbol}. {hint}")
        day = book.mark.day
        # The simulator must not fill it at an open that is past.
        if now.date() - day <= _RUNS_LIVE:
            day = max(day, calendar_of(str(header.calendar), day, now.date()).last_opened(now))
        symbols = [symbol] if symbol else sorted(book.positions)
        ids, sent = count(journal.decisions.last_id() + 1), journal.broker.sent_decisions()
        journal.decisions.add(header.live, sell_for_the_user(book, symbols, day, ids, sent))
        journal.books.save(header.live, book)
        journal.commit()
