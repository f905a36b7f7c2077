"""The simulated broker, which fills orders at the open and stops on the low."""

from collections.abc import Sequence
from datetime import date, timedelta

from trader_core.books.book import Book, Order
from trader_core.books.costs import Costs
from trader_core.books.limits import Gate
from trader_core.books.session import ExDate, Session
from trader_core.books.valuation import Valuation
from trader_core.market.snapshot import Snapshot

_BUY_PATIENCE = timedelta(days=14)  # After this long without a price, a buy frees its slot.


class SimulatedExecutor:
    def __init__(self, book: Book, valuation: Valuation, snapshot: Snapshot, costs: Costs) -> None:
        self._book, self._valuation, self._snapshot, self._costs = book, valuation, snapshot, costs

    def settle(self, sessions: Sequence[date]) -> None:
        for day in sessions:
            self._trade(self._snapshot.session(day))
            if self._book.mark is None or day >= self._book.mark.day:
                self._valuation.mark(day)

    def restrict(self, gate: Gate) -> Gate:
        return gate

    def save(self) -> None:
        """The book is the simulator's only record."""

    def send(self) -> None:
        """Orders wait in the book until the next session is settled."""

    def _trade(self, session: Session) -> None:
        """Positions and orders remember the last bar that they met, and never meet one twice."""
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
        for at in self._valuation.reprice(session):
            symbol = session.symbols[at]
            stop = float(book.positions[symbol].stop or 0)
            self._sell(day, symbol, None, min(opens.item(at), stop))

    def _cross(self, day: date, symbol: str, ex: ExDate) -> None:
        book = self._book
        if symbol in book.positions:
            self._valuation.store_prices(symbol)
            if book.positions[symbol].priced_on < day:
                book.cross_ex_date(day, symbol, ex)
        if (order := book.buys.get(symbol)) and order.day < day:
            order.cross_ex_date(ex)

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
        else:
            book.cancel(day, symbol)

    def _sell(self, day: date, symbol: str, order: Order | None, market: float) -> None:
        book, held = self._book, self._book.positions[symbol].quantity
        quantity = order.quantity if order and order.quantity < held else held
        price, quoted = self._costs.prices(market, -1)
        book.sold(day, symbol, order, quantity, price, self._costs.fee(quantity, price), quoted)
        if symbol in book.sells and symbol not in book.positions:
            book.cancel(day, symbol)
