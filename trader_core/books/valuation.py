"""Values all of a book's positions at once, and finds those whose stop was touched."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trader_core.books.book import Book, Mark
from trader_core.books.session import ALL_COLUMNS, Session


class Valuation:
    """Values a book's positions, which it keeps in arrays with a column for each symbol.

    A book has one at a time. It follows every change of a position by itself. The closes that it
    takes from sessions reach the positions only with `store_prices`.
    """

    def __init__(self, book: Book, column: Mapping[str, int]) -> None:
        self._book, self._column = book, column
        self._shares, self._stops, self._prices = np.zeros((3, len(column)))
        self._priced_on = np.zeros(len(column), dtype=np.int64)
        self._held = np.zeros(len(column), dtype=bool)
        """A symbol that is not held has no shares and no stop, and its price means nothing."""
        arrays = self._held, self._shares, self._stops, self._prices, self._priced_on
        self._cells: list[Any] = [array.data for array in arrays]
        self._earliest = 0
        """No position is priced on a day before this one."""
        self._latest = 0
        """No symbol is priced on a day after this one."""
        self._has_had_stops = False
        book.changed.update(book.positions)

    def held(self) -> NDArray[np.bool_]:
        """Return, for each column, whether the book holds that symbol."""
        if self._book.changed:
            self._copy_changed_positions()
        return self._held

    def reprice(self, session: Session) -> list[int]:
        """Take the session's closes, and return the columns whose stop its low touched.

        A position is left out if it has no bar, or already has a price of that day or a later one.
        """
        if self._book.changed:
            self._copy_changed_positions()
        today = session.day.toordinal()
        columns = session.priced
        if columns is ALL_COLUMNS:
            self._earliest = today
        if self._latest >= today:
            columns = (self._priced_on < today) & (session.close > 0)
        else:
            self._latest = today
        self._prices[columns] = session.close[columns]
        self._priced_on[columns] = today
        if not self._has_had_stops:
            return []
        is_touched = session.low <= self._stops
        if columns is not ALL_COLUMNS:
            is_touched &= np.asarray(columns)
        touched: list[int] = is_touched.nonzero()[0].tolist()
        return touched

    def mark(self, day: date) -> Mark:
        """Record the book's worth on that day at the latest prices, and return the mark."""
        if self._book.changed:
            self._copy_changed_positions()
        book, prices = self._book, self._prices
        stale = self._stale_columns(day) if self._earliest < day.toordinal() else []
        if book.rates.currencies:
            prices = prices.copy()
            foreign = book.positions.keys() & book.rates.currencies.keys()
            for symbol in foreign:
                prices[self._column[symbol]] *= book.rates.factor(symbol, day)
            unrated = (self._column[symbol] for symbol in foreign if book.rates.lacks(symbol, day))
            stale = list({*stale, *unrated})
        return book.mark_at(day, float(self._shares.dot(prices)), len(stale))

    def unpriced(self, day: date) -> list[tuple[str, date]]:
        """Return the positions that have no price of that day, each with the date of its last."""
        symbols = list(self._column)
        return [
            (symbols[at], date.fromordinal(self._priced_on.item(at)))
            for at in self._stale_columns(day)
        ]

    def store_prices(self, *symbols: str) -> None:
        """Write the latest price into these positions of the book, or into all of them."""
        self._copy_changed_positions()
        book = self._book
        for symbol in symbols or list(book.positions):
            at = self._column[symbol]
            price, day = self._prices.item(at), date.fromordinal(self._priced_on.item(at))
            book.hold(symbol, book.positions[symbol].at_price(price, day))
        book.changed.clear()

    def _stale_columns(self, day: date) -> list[int]:
        """Return the columns of the positions whose last price is of before that day."""
        is_stale = self.held() & (self._priced_on < day.toordinal())
        columns: list[int] = is_stale.nonzero()[0].tolist()
        return columns

    def _copy_changed_positions(self) -> None:
        """Bring the arrays up to date with the positions that the book has changed."""
        changed, positions, column = self._book.changed, self._book.positions, self._column
        # Python writes one number into a memoryview in half the time that numpy takes.
        held, shares, stops, prices, days = self._cells
        for symbol in changed:
            at, position = column[symbol], positions.get(symbol)
            if position is None:
                held[at], shares[at], stops[at] = False, 0.0, 0.0
                continue
            priced_on = position.priced_on.toordinal()
            if not held[at] or priced_on >= days[at]:
                held[at], prices[at], days[at] = True, position.price, priced_on
                if priced_on < self._earliest:
                    self._earliest = priced_on
                if priced_on > self._latest:
                    self._latest = priced_on
            shares[at], stops[at] = float(position.quantity), float(position.stop or 0)
            if position.stop:
                self._has_had_stops = True
        changed.clear()
