"""The daily pass over all of a book's positions, done on arrays."""

from collections.abc import Mapping
from datetime import date

import numpy as np

from trader_core.books.book import Book, Mark
from trader_core.books.session import Session

_NOT_HELD = date.max.toordinal()


class Watch:
    """Shares, stops and last prices by column.

    Tell it of a changed position with `follow`. The prices that it takes from sessions reach the
    positions with `store`.
    """

    def __init__(self, book: Book, column: Mapping[str, int]) -> None:
        self._book, self._column = book, column
        self._shares, self._stops, self._prices = np.zeros((3, len(column)))
        self._priced_on = np.full(len(column), _NOT_HELD)
        self.held = np.zeros(len(column), dtype=bool)
        for symbol in book.positions:
            self.follow(symbol)

    def follow(self, symbol: str) -> None:
        at, position = self._column[symbol], self._book.positions.get(symbol)
        self.held[at] = position is not None
        if position:
            self._shares[at], self._stops[at] = float(position.quantity), float(position.stop or 0)
            self._prices[at], self._priced_on[at] = position.price, position.priced_on.toordinal()
        else:
            self._shares[at], self._priced_on[at] = 0, _NOT_HELD

    def store(self, *symbols: str) -> None:
        """Of all positions, unless some are named."""
        for symbol in symbols or self._book.positions:
            at, position = self._column[symbol], self._book.positions[symbol]
            position.price = self._prices.item(at)
            position.priced_on = date.fromordinal(self._priced_on.item(at))

    def reprice(self, session: Session) -> list[int]:
        """Take the session's closes, and return the columns whose stop its low touched."""
        today = session.day.toordinal()
        new = (self._priced_on < today) & session.priced
        np.copyto(self._prices, session.close, where=new)
        np.copyto(self._priced_on, today, where=new)
        stopped: list[int] = (new & (session.low <= self._stops)).nonzero()[0].tolist()
        return stopped

    def mark(self, day: date) -> Mark:
        stale = np.count_nonzero(self._priced_on < day.toordinal())
        return self._book.mark_at(day, float(self._shares @ self._prices), int(stale))
