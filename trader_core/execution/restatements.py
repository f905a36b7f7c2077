"""Keeps simulated books whole when a feed changes what it says about past days."""

import math
from collections.abc import Sequence
from datetime import date

from trader_core.books.book import Book
from trader_core.books.session import ExDate
from trader_core.journal.days import Days
from trader_core.market.snapshot import Snapshot

_LARGEST_DIVIDEND = 1.15


def follow_restatements(books: Sequence[Book], snapshot: Snapshot, days: Days) -> None:
    for book in books:
        assert book.mark
        for symbol, position in list(book.positions.items()):
            if ex := _rescaling(symbol, position.priced_on, position.price, snapshot, days):
                book.cross_ex_date(book.mark.day, symbol, ex)
        for symbol, order in book.buys.items():
            if ex := _rescaling(symbol, order.day, order.close, snapshot, days):
                order.cross_ex_date(ex)
    for day in snapshot.days:
        for symbol, ex in snapshot.session(day).ex_dates.items():
            if _listed_late(symbol, day, ex, snapshot, days):
                days.correct_growth(day, symbol, snapshot.bar(symbol, day)[1])
                for book in books:
                    _cross_late(book, symbol, day, ex)


def _rescaling(
    symbol: str, day: date, carried: float, snapshot: Snapshot, days: Days
) -> ExDate | None:
    """Return the event that explains why an adjusted feed now shows another close for a day.

    A file that is downloaded again after a split must not look like a crash.
    """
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


def _listed_late(symbol: str, day: date, ex: ExDate, snapshot: Snapshot, days: Days) -> bool:
    """Tell whether the day's return was recorded as it would be without this event."""
    recorded, (close, growth) = days.bar(symbol, day)[1], snapshot.bar(symbol, day)
    without = growth * close / (close + ex.dividend) / float(ex.ratio)
    return abs(recorded - without) < abs(recorded - growth) / 10


def _cross_late(book: Book, symbol: str, day: date, ex: ExDate) -> None:
    position = book.positions.get(symbol)
    if book.mark and position and position.held_before(day) and position.priced_on >= day:
        book.cross_ex_date(book.mark.day, symbol, ex, priced_since=True)
