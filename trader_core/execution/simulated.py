"""The simulated broker: fills at the open, stops on the low, splits and dividends."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from trader_core.books.book import CENT, ZERO, Book, Order, scale_price, split_shares
from trader_core.books.session import ExDate, Session, to_price
from trader_core.books.valuation import Watch

_BUY_PATIENCE = timedelta(days=14)  # After this long without a price, a buy frees its slot.
_LARGEST_DIVIDEND = 1.15


@dataclass(frozen=True, slots=True)
class Costs:
    slippage: float
    commission: Decimal
    """Both as fractions of the amount traded."""

    def fee(self, quantity: Decimal, price: Decimal) -> Decimal:
        return (quantity * price * self.commission).quantize(CENT) if self.commission else ZERO

    def prices(self, market: float, direction: int) -> tuple[Decimal, Decimal]:
        """The price that a buy (+1) or a sale (-1) gets, and the market's."""
        quoted = to_price(market)
        if not self.slippage:
            return quoted, quoted
        return to_price(market * (1 + direction * self.slippage)), quoted


class Simulator:
    """Takes one book through sessions. Its positions' last prices are in `watch` meanwhile."""

    def __init__(self, book: Book, column: Mapping[str, int], costs: Costs) -> None:
        self._book, self._costs, self.watch = book, costs, Watch(book, column)

    def trade(self, session: Session) -> None:
        """Positions and orders each remember the last bar they met, so a session can be given
        again: only a symbol whose bar arrived late is then touched."""
        book, day, column, opens = self._book, session.day, session.column, session.open
        for symbol, ex in session.ex_dates.items():
            self._cross(day, symbol, ex)
        for symbol, order in list(book.sells.items()):
            if order.day < day and (market := opens.item(column[symbol])) > 0:
                del book.sells[symbol]
                self._sell(day, symbol, order, market)
        for symbol, order in list(book.buys.items()):
            if order.day < day and (market := opens.item(column[symbol])) > 0:
                self._buy(day, symbol, order, market)
            elif day - order.day > _BUY_PATIENCE:
                book.cancel(day, symbol)
        for at in self.watch.reprice(session):
            symbol = session.symbols[at]
            stop = float(book.positions[symbol].stop or 0)
            self._sell(day, symbol, None, min(opens.item(at), stop))

    def _cross(self, day: date, symbol: str, ex: ExDate) -> None:
        if position := self._book.positions.get(symbol):
            self.watch.store(symbol)
            if position.priced_on < day:
                self._book.cross_ex_date(day, symbol, ex)
                self.watch.follow(symbol)
        if (order := self._book.buys.get(symbol)) and order.day < day:
            carry_buy(order, ex)

    def _buy(self, day: date, symbol: str, order: Order, market: float) -> None:
        book, costs, quantity = self._book, self._costs, order.quantity
        price, quoted = costs.prices(market, +1)
        fee = costs.fee(quantity, price)
        if quantity * price + fee > book.cash:
            quantity = book.cash // (price * (1 + costs.commission))
            if quantity * price + costs.fee(quantity, price) > book.cash:  # The fee rounded up.
                quantity -= 1
            fee = costs.fee(quantity, price)
        if quantity > 0:
            del book.buys[symbol]
            book.bought(day, symbol, order, quantity, price, fee, quoted)
            self.watch.follow(symbol)
        else:
            book.cancel(day, symbol)

    def _sell(self, day: date, symbol: str, order: Order | None, market: float) -> None:
        book, held = self._book, self._book.positions[symbol].quantity
        quantity = order.quantity if order and order.quantity < held else held
        price, quoted = self._costs.prices(market, -1)
        book.sold(day, symbol, order, quantity, price, self._costs.fee(quantity, price), quoted)
        self.watch.follow(symbol)
        if symbol in book.sells and symbol not in book.positions:
            book.cancel(day, symbol)


def carry_buy(order: Order, ex: ExDate) -> None:
    factor = ex.scale(order.close)
    order.quantity = Decimal(int(split_shares(order.quantity, ex)))
    order.stop, order.close = scale_price(order.stop, factor), order.close * factor


def restatement(then: float, now: float) -> ExDate | None:
    """The event that explains why an adjusted feed now shows a close of `then` as `now`."""
    ratio = then / now
    if abs(ratio - 1) < 1e-4:
        return None
    return ExDate(dividend=then - now) if 1 < ratio < _LARGEST_DIVIDEND else ExDate(split=ratio)
