"""The `Portfolio` that plugins get. Nothing is worked out until one asks for it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from threading import Lock
from typing import Literal

import numpy as np

from trader_core.api.bars import Series
from trader_core.api.decision import Holding
from trader_core.api.portfolio import PendingOrder
from trader_core.books.book import CENT, ZERO, Book
from trader_core.books.session import to_price
from trader_core.journal.journal import Journal
from trader_core.market.view import MarketView

_SIDES: tuple[Literal["buy", "sell"], ...] = ("sell", "buy")


class EquityCurve:
    """One book's growth since its first close, from its marks: its worth at each close.

    Each day it reads only the marks that are new.
    """

    def __init__(self, journal: Journal, name: str, book: Book) -> None:
        self._journal = journal
        self._name = name
        self._book = book
        self._growth = np.zeros(0)
        self._equity = ZERO
        self._through = date.min
        """The day of the last mark that was read. `_equity` is that mark's."""
        self._lock = Lock()

    def growth(self) -> Series:
        """Return what one unit has become at each close, without deposits and withdrawals."""
        with self._lock:
            if self._book.mark and self._book.mark.day > self._through:
                self._read_new_marks()
            return self._growth

    def _read_new_marks(self) -> None:
        """Extend the curve by the closes since the last one read, saved in the journal or not."""
        first = self._through + timedelta(days=1)
        unsaved = self._book.marks
        if len(unsaved) > 1 and unsaved[-2].day == self._through:
            new = unsaved[-1:]
        else:
            new = [*self._journal.books.marks_since(self._name, first), *unsaved]
        marks = {mark.day: mark for mark in new if mark.day >= first}
        level = self._growth[-1] if len(self._growth) else 1.0
        levels = []
        for day, mark in sorted(marks.items()):
            if self._equity > 0:
                level *= float((mark.equity - mark.transfer) / self._equity)
            levels.append(level)
            self._equity = mark.equity
            self._through = day
        self._growth = np.append(self._growth, levels)


class BookPortfolio:
    """A read-only view of one book at one close."""

    def __init__(self, book: Book, market: MarketView, growth: Callable[[], Series]) -> None:
        self._book = book
        self._market = market
        self._growth = growth

    @property
    def cash(self) -> Decimal:
        """The book's cash, in the account's currency."""
        return self._book.cash

    @property
    def equity(self) -> Decimal:
        """The worth of its cash and holdings at the latest close."""
        return self._book.mark.equity if self._book.mark else self._book.cash

    @property
    def peak(self) -> Decimal:
        """The highest value in `curve`."""
        return Decimal(self.curve.max()).quantize(CENT)

    @property
    def curve(self) -> Series:
        """The equity at each close so far, scaled so that no deposit or withdrawal shows."""
        growth = self._growth()
        return np.asarray(growth / growth[-1] * float(self.equity))

    @property
    def holdings(self) -> Mapping[str, Holding]:
        """Its positions by symbol, in alphabetical order."""
        return {symbol: held.view() for symbol, held in sorted(self._book.positions.items())}

    @property
    def orders(self) -> Sequence[PendingOrder]:
        """The orders that have not filled yet, the sales first."""
        return [
            PendingOrder(symbol, side, order.quantity, self._book.worth_of(symbol, order))
            for side, orders in zip(_SIDES, (self._book.sells, self._book.buys), strict=True)
            for symbol, order in orders.items()
        ]

    def value(self, symbol: str) -> Decimal:
        """Return what a holding is worth in the account's currency, or zero if there is none."""
        shares = self._book.shares(symbol)
        if not shares:
            return ZERO
        return shares * self._book.rates.price(self.price(symbol), symbol, self._market.day)

    def price(self, symbol: str) -> Decimal:
        """Return today's close in the symbol's own currency, or else a holding's latest price."""
        close = self._market.close(symbol)
        if close > 0:
            return to_price(close)
        position = self._book.positions[symbol]
        prices = self._market.snapshot.prices.get(symbol)
        if prices and (last := prices.last_close(self._market.day)):
            last_close, day = last
            if day >= position.priced_on:
                return to_price(last_close)
        return to_price(position.price)

    def currency(self, symbol: str | None = None) -> str | None:
        """Return a symbol's currency, or the account's. None unless the book has several."""
        rates = self._book.rates
        is_mixed = any(
            foreign in self._market.universe or foreign in self._book.positions
            for foreign in rates.currencies
        )
        return rates.currencies.get(symbol or "", rates.account) if is_mixed else None
