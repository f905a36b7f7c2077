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
    """One book's growth since its first close. Each day it reads only the marks that are new."""

    def __init__(self, journal: Journal, name: str, book: Book) -> None:
        self._journal, self._name, self._book = journal, name, book
        self._growth, self._equity, self._through = np.zeros(0), ZERO, date.min
        self._lock = Lock()

    def growth(self) -> Series:
        with self._lock:
            if self._book.mark and self._book.mark.day > self._through:
                self._catch_up()
            return self._growth

    def _catch_up(self) -> None:
        first, unsaved = self._through + timedelta(days=1), self._book.marks
        if len(unsaved) > 1 and unsaved[-2].day == self._through:
            new = unsaved[-1:]
        else:
            new = [*self._journal.books.marks_since(self._name, first), *unsaved]
        marks = {mark.day: mark for mark in new if mark.day >= first}
        level, levels = self._growth[-1] if len(self._growth) else 1.0, []
        for day, mark in sorted(marks.items()):
            if self._equity > 0:
                level *= float((mark.equity - mark.transfer) / self._equity)
            levels.append(level)
            self._equity, self._through = mark.equity, day
        self._growth = np.append(self._growth, levels)


class BookPortfolio:
    def __init__(self, book: Book, market: MarketView, growth: Callable[[], Series]) -> None:
        self._book, self._market, self._growth = book, market, growth

    @property
    def cash(self) -> Decimal:
        return self._book.cash

    @property
    def equity(self) -> Decimal:
        return self._book.mark.equity if self._book.mark else self._book.cash

    @property
    def peak(self) -> Decimal:
        return Decimal(self.curve.max()).quantize(CENT)

    @property
    def curve(self) -> Series:
        growth = self._growth()
        return np.asarray(growth / growth[-1] * float(self.equity))

    @property
    def holdings(self) -> Mapping[str, Holding]:
        return {symbol: held.view() for symbol, held in sorted(self._book.positions.items())}

    @property
    def orders(self) -> Sequence[PendingOrder]:
        return [
            PendingOrder(symbol, side, order.quantity, self._book.worth_of(symbol, order))
            for side, orders in zip(_SIDES, (self._book.sells, self._book.buys), strict=True)
            for symbol, order in orders.items()
        ]

    def value(self, symbol: str) -> Decimal:
        if not (shares := self._book.shares(symbol)):
            return ZERO
        return shares * self._book.rates.price(self.price(symbol), symbol, self._market.day)

    def price(self, symbol: str) -> Decimal:
        if not (price := self._market.close(symbol)) > 0:
            position, prices = (
                self._book.positions[symbol],
                self._market.snapshot.prices.get(symbol),
            )
            last = prices and prices.last_close(self._market.day)
            price = last[0] if last and last[1] >= position.priced_on else position.price
        return to_price(price)

    def currency(self, symbol: str | None = None) -> str | None:
        rates, symbols = self._book.rates, (self._market.universe, self._book.positions)
        is_mixed = any(one in some for one in rates.currencies for some in symbols)
        return rates.currencies.get(symbol or "", rates.account) if is_mixed else None
