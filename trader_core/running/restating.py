"""Keeping simulated books whole when a feed rescales the past without naming an event."""

import math
from datetime import date

from trader_core.books.book import Book
from trader_core.books.session import ExDate
from trader_core.books.simulator import carry_buy, restatement
from trader_core.journal.days import Days
from trader_core.market.snapshot import Snapshot


def follow_restatements(book: Book, snapshot: Snapshot, days: Days) -> None:
    """An adjusted file that is downloaded again after a split must not look like a crash."""
    assert book.mark
    for symbol, position in book.positions.items():
        if ex := _rescaling(symbol, position.priced_on, position.price, snapshot, days):
            book.cross_ex_date(book.mark.day, symbol, ex)
    for symbol, order in book.buys.items():
        if ex := _rescaling(symbol, order.day, order.close, snapshot, days):
            carry_buy(order, ex)


def _rescaling(
    symbol: str, day: date, close: float, snapshot: Snapshot, days: Days
) -> ExDate | None:
    recorded = days.get(day)
    if not recorded or symbol not in recorded.symbols or snapshot.row(symbol, day) is None:
        return None
    cell = snapshot.index[day], snapshot.column[symbol]
    growth_then, growth_now = recorded.growth[recorded.symbols.index(symbol)], snapshot.growth[cell]
    moved = abs(math.log(close / snapshot.close[cell]))
    if abs(math.log(growth_then / growth_now)) > moved / 4:  # One bar was corrected, not all.
        return None
    return restatement(close, float(snapshot.close[cell]))
