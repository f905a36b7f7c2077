"""Keeps simulated books whole when a feed changes what it says about past days."""

import math
from datetime import date

from trader_core.books.actions import cross, post
from trader_core.books.book import Book
from trader_core.books.session import ExDate
from trader_core.execution.ledger import RESTATED, Ledger, Listing
from trader_core.journal.days import Days
from trader_core.market.snapshot import Snapshot

_LARGEST_DIVIDEND = 1.15


def follow_rescaling(book: Book, snapshot: Snapshot, days: Days) -> None:
    """A file that is downloaded again after a split must not look like a crash."""
    assert book.mark
    for symbol, position in list(book.positions.items()):
        if ex := _rescaling(symbol, position.priced_on, position.price, snapshot, days):
            post(book, symbol, cross(book.mark.day, symbol, position, ex, cause=RESTATED))
    for symbol, order in book.buys.items():
        if ex := _rescaling(symbol, order.day, order.close, snapshot, days):
            order.rescale(ex)


def follow_corrected_closes(book: Book, snapshot: Snapshot) -> None:
    """When the last day is run again, value the book at that day's closes as they are now."""
    for symbol, position in list(book.positions.items()):
        if [position.priced_on] == snapshot.days[-1:]:
            close = snapshot.bar(symbol, position.priced_on)[0]
            if close > 0 and close != position.price:
                book.hold(symbol, position._replace(price=close))


def follow_late_actions(book: Book, ledger: Ledger, listing: Listing) -> None:
    """Book what is new about the days that the book has been through."""
    assert book.mark
    for day, symbol in ledger.keys(listing.actions):
        ex, position = listing.actions.get((day, symbol)), book.positions.get(symbol)
        if day > book.mark.day:
            return
        # The simulator has yet to meet a bar that comes late, and books its ex-date then.
        unmet = position and position.priced_on < day and ex and ex.payout is None
        if not unmet:
            ledger.follow(day, symbol, ex)


def _rescaling(
    symbol: str, day: date, carried: float, snapshot: Snapshot, days: Days
) -> ExDate | None:
    """Return the event that explains why an adjusted feed now shows another close for a day."""
    close_then, growth_then = days.bar(symbol, day)
    if not math.isclose(carried, close_then) or snapshot.row(symbol, day) is None:
        return None
    close, growth = snapshot.bar(symbol, day)
    if abs(math.log(growth_then / growth)) > abs(math.log(close_then / close)) / 4:
        return None  # One bar was corrected, not all.
    if abs((ratio := close_then / close) - 1) < 1e-4:
        return None
    is_dividend = 1 < ratio < _LARGEST_DIVIDEND
    return ExDate(dividend=close_then - close) if is_dividend else ExDate(split=ratio)
