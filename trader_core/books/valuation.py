"""Values all of a book's positions at once, and finds those whose stop was touched."""

from collections.abc import Mapping
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.books.book import Book, Mark
from trader_core.books.session import Session

_NOT_HELD = date.max.toordinal()


class Valuation:
    """A book's positions as arrays by column. A book has one at a time.

    It follows every change of a position by itself. The closes that it takes from sessions reach
    the positions only with `store_prices`.
    """

    def __init__(self, book: Book, column: Mapping[str, int]) -> None:
        self._book, self._column = book, column
        self._shares, self._stops, self._prices = np.zeros((3, len(column)))
        self._priced_on = np.full(len(column), _NOT_HELD)
        self._held = np.zeros(len(column), dtype=bool)
        book.changed.update(book.positions)

    def held(self) -> NDArray[np.bool_]:
        self._follow_changes()
        return self._held

    def reprice(self, session: Session) -> list[int]:
        """Take the session's closes, and return the columns whose stop its low touched."""
        self._follow_changes()
        today = session.day.toordinal()
        new = (self._priced_on < today) & session.priced
        np.copyto(self._prices, session.close, where=new)
        np.copyto(self._priced_on, today, where=new)
        stopped: list[int] = (new & (session.low <= self._stops)).nonzero()[0].tolist()
        return stopped

    def mark(self, day: date) -> Mark:
        self._follow_changes()
        book, stale, prices = self._book, self._priced_on < day.toordinal(), self._prices
        if book.rates.currencies:
            prices = prices.copy()
            for symbol in book.positions.keys() & book.rates.currencies.keys():
                prices[self._column[symbol]] *= book.rates.factor(symbol, day)
                stale[self._column[symbol]] |= book.rates.lacks(symbol, day)
        return book.mark_at(day, float(self._shares @ prices), int(np.count_nonzero(stale)))

    def unpriced(self, day: date) -> list[tuple[str, date]]:
        """Return the positions that have no price of that day, each with the date of its last."""
        self._follow_changes()
        symbols = list(self._column)
        stale = np.flatnonzero(self._priced_on < day.toordinal()).tolist()
        return [(symbols[at], date.fromordinal(self._priced_on.item(at))) for at in stale]

    def store_prices(self, *symbols: str) -> None:
        """Give these positions, or all of them, their last price."""
        self._follow_changes()
        book = self._book
        for symbol in symbols or list(book.positions):
            at = self._column[symbol]
            price, day = self._prices.item(at), date.fromordinal(self._priced_on.item(at))
            book.hold(symbol, book.positions[symbol]._replace(price=price, priced_on=day))
        book.changed.clear()

    def _follow_changes(self) -> None:
        book = self._book
        while book.changed:
            symbol = book.changed.pop()
            at, position = self._column[symbol], book.positions.get(symbol)
            if position is None:
                self._held[at], self._shares[at], self._priced_on[at] = False, 0, _NOT_HELD
                continue
            priced_on = position.priced_on.toordinal()
            if not self._held[at] or priced_on >= self._priced_on[at]:
                self._held[at], self._prices[at] = True, position.price
                self._priced_on[at] = priced_on
            self._shares[at], self._stops[at] = float(position.quantity), float(position.stop or 0)
