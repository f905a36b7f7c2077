"""The simulated broker: fills at the open, stops on the low, splits and dividends."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from trader_core.books.book import CENT, ZERO, Book, Order, scale_price, split_shares
from trader_core.books.session import ExDate, Session, to_price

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


def simulate(book: Book, session: Session, costs: Costs) -> None:
    """Take a book through a session.

    Positions and orders each remember the last bar they met, so a session can be given again:
    only a symbol whose bar arrived late is then touched.
    """
    day, column, opens = session.day, session.column, session.open
    for symbol, ex in session.ex_dates.items():
        if (position := book.positions.get(symbol)) and position.priced_on < day:
            book.cross_ex_date(day, symbol, ex)
        if (order := book.buys.get(symbol)) and order.day < day:
            carry_buy(order, ex)

    for symbol, order in list(book.sells.items()):
        if order.day < day and (market := opens[column[symbol]]) > 0:
            del book.sells[symbol]
            _sell(book, session, symbol, order, market, costs)
    for symbol, order in list(book.buys.items()):
        if order.day < day and (market := opens[column[symbol]]) > 0:
            _buy(book, session, symbol, order, market, costs)
        elif day - order.day > _BUY_PATIENCE:
            book.cancel(day, symbol)

    for symbol in reprice(book, session):
        market = min(opens[column[symbol]], book.positions[symbol].trigger)
        _sell(book, session, symbol, None, market, costs)


def reprice(book: Book, session: Session) -> list[str]:
    """Give each position the session's close, and name those whose stop the low touched."""
    day, column, lows, closes = session.day, session.column, session.low, session.close
    stopped = []
    for symbol, position in book.positions.items():
        at = column[symbol]
        if (close := closes[at]) > 0 and position.priced_on < day:
            position.price, position.priced_on = close, day
            if lows[at] <= position.trigger:
                stopped.append(symbol)
    return stopped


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


def _buy(
    book: Book, session: Session, symbol: str, order: Order, market: float, costs: Costs
) -> None:
    price, quoted = costs.prices(market, +1)
    quantity = order.quantity
    fee = costs.fee(quantity, price)
    if quantity * price + fee > book.cash:
        quantity = book.cash // (price * (1 + costs.commission))
        if quantity * price + costs.fee(quantity, price) > book.cash:  # The fee rounded up.
            quantity -= 1
        fee = costs.fee(quantity, price)
    if quantity > 0:
        del book.buys[symbol]
        book.bought(session.day, symbol, order, quantity, price, fee, quoted)
    else:
        book.cancel(session.day, symbol)


def _sell(
    book: Book, session: Session, symbol: str, order: Order | None, market: float, costs: Costs
) -> None:
    held = book.positions[symbol].quantity
    quantity = min(order.quantity, held) if order else held
    price, quoted = costs.prices(market, -1)
    book.sold(session.day, symbol, order, quantity, price, costs.fee(quantity, price), quoted)
    if symbol in book.sells and symbol not in book.positions:
        book.cancel(session.day, symbol)
