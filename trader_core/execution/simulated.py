"""The simulated broker, which fills orders at the open and stops on the low."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from operator import itemgetter

from trader_core.books.actions import cross, post
from trader_core.books.book import ZERO, Book, Order
from trader_core.books.costs import Costs
from trader_core.books.limits import Gate
from trader_core.books.rates import converted
from trader_core.books.session import ExDate, Session, to_price
from trader_core.books.valuation import Valuation
from trader_core.market.calendar import Calendar
from trader_core.market.snapshot import Snapshot

_BUY_PATIENCE = timedelta(days=14)  # After this long without a price, a buy frees its slot.


def buys_were_due(book: Book, calendar: Calendar, time: datetime) -> bool:
    """Tell whether a market would have filled the book's buys by then, though no run has yet."""
    assert book.mark
    return calendar.last_opened(time) > book.mark.day


class SimulatedExecutor:
    def __init__(self, book: Book, valuation: Valuation, snapshot: Snapshot, costs: Costs) -> None:
        self._book, self._valuation, self._snapshot, self._costs = book, valuation, snapshot, costs
        self._sold_today: dict[str, Decimal] = {}
        """Of the positions that a sale has left open, and whose stop may fire on the same day."""

    def settle(self, sessions: Sequence[date]) -> None:
        for day in sessions:
            self._trade(self._snapshot.session(day))
            marked = self._book.mark
            if (marked is None or day >= marked.day) and self._valuation.mark(day).stale:
                self._close_what_is_gone(day)

    def restrict(self, gate: Gate) -> Gate:
        return gate

    def save(self) -> None:
        """The book is the simulator's only record."""

    def protect(self) -> None:
        """Stops rest in the book."""

    def send(self) -> None:
        """Orders wait in the book until the next session is settled."""

    def _trade(self, session: Session) -> None:
        """Positions and orders remember the last bar that they met, and never meet one twice."""
        book, day = self._book, session.day
        for symbol, ex in session.ex_dates.items():
            if symbol in book.positions or symbol in book.buys:
                self._cross(session, symbol, ex)
        self._sold_today.clear()
        if book.sells or book.buys:
            self._fill_orders(session)
        for at in self._valuation.reprice(session):
            self._stop_out(day, session.symbols[at], session.open.item(at))

    def _fill_orders(self, session: Session) -> None:
        """Go from one market's open to the next. At each, the sales come first."""
        book, day, abroad = self._book, session.day, self._snapshot.abroad
        column, opens, paused = session.column, session.open, self._snapshot.paused.get(day, ())
        for symbol, order in list(book.buys.items()) if paused or book.rates.currencies else ():
            if order.day < day and (symbol in paused or book.rates.lacks(symbol, day)):
                book.cancel(day, symbol)
        due = []
        for fill, orders in ((self._sell, book.sells), (self._buy, book.buys)):
            for symbol, order in orders.items():
                if order.day < day and symbol in abroad:
                    due.append((*abroad[symbol].opening(order.day, day), fill, symbol, order))
                elif order.day < day:
                    due.append((0, opens.item(column[symbol]), fill, symbol, order))
        if abroad:
            due.sort(key=itemgetter(0))
        for _, market, fill, symbol, order in due:
            if market > 0:
                fill(day, symbol, order, market)
        for symbol, order in list(book.buys.items()) if book.buys else ():
            if day - order.day > _BUY_PATIENCE:
                book.cancel(day, symbol)

    def _cross(self, session: Session, symbol: str, ex: ExDate) -> None:
        book, day = self._book, session.day

        def opening_price(new: str) -> float | None:
            price = session.open.item(session.column[new])
            return price if price > 0 else None

        if symbol in book.positions:
            self._valuation.store_prices(symbol)
            position = book.positions[symbol]
            if position.priced_on < day:
                rate = book.rates.of(symbol, day)
                crossing = cross(day, symbol, position, ex, opening_price=opening_price, rate=rate)
                post(book, symbol, crossing)
        if order := book.buys.get(symbol):
            if ex.payout is None:
                order.cross_ex_date(day, ex)
            elif order.day < day:
                book.cancel(day, symbol)

    def _fillable(self, day: date, symbol: str, wanted: Decimal, direction: int) -> Decimal | None:
        """Return how much of an order the day's market takes; None if it is closed to that side."""
        liquidity = self._snapshot.liquidity[symbol]
        if wanted <= liquidity.always and not self._sold_today:
            return wanted
        shares = liquidity.shares(self._snapshot.row(symbol, day) or 0, direction)
        return (
            None
            if shares is None
            else min(wanted, Decimal(shares) - self._sold_today.get(symbol, 0))
        )

    def _buy(self, day: date, symbol: str, order: Order, market: float) -> None:
        book, costs = self._book, self._costs
        if (quantity := self._fillable(day, symbol, order.quantity, +1)) is None:
            return
        price, quoted = costs.prices(market, +1)
        rate, each = book.rates.of(symbol, day), book.rates.price(price, symbol, day)
        fee = costs.fee(quantity, each)
        while quantity > ZERO and converted(quantity * price, rate) + fee > book.cash:
            quantity = min(book.cash // (each * (1 + costs.commission)), (quantity - 1) // 1)
            fee = costs.fee(quantity, each)
        if quantity > ZERO:
            del book.buys[symbol]
            book.bought(day, symbol, order, quantity, price, fee, quoted)
        else:
            book.cancel(day, symbol)

    def _sell(self, day: date, symbol: str, order: Order, market: float) -> None:
        """What the market does not take waits for the next open."""
        book = self._book
        wanted = min(order.quantity, book.positions[symbol].quantity)
        if quantity := self._fillable(day, symbol, wanted, -1):
            price, quoted = self._costs.prices(market, -1)
            fee = self._costs.fee(quantity, book.rates.price(price, symbol, day))
            book.sold(day, symbol, order, quantity, price, fee, quoted)
            if symbol in book.positions:
                self._sold_today[symbol] = quantity
        if quantity == wanted:
            del book.sells[symbol]
        else:
            order.quantity, order.day = wanted - (quantity or ZERO), day

    def _stop_out(self, day: date, symbol: str, opened: float) -> None:
        book, position = self._book, self._book.positions[symbol]
        if not self._snapshot.is_halted(symbol, day):
            if symbol in book.sells:
                book.cancel(day, symbol)
            stop = position.stop
            order = book.sells[symbol] = Order(
                position.decision or 0, day, position.quantity, opened, stop
            )
            self._sell(day, symbol, order, min(opened, float(stop or 0)))

    def _close_what_is_gone(self, day: date) -> None:
        book, valuation = self._book, self._valuation
        for symbol, priced_on in valuation.unpriced(day):
            if self._snapshot.is_gone(symbol, priced_on, day):
                valuation.store_prices(symbol)
                position = book.positions[symbol]
                book.write_off(
                    day, symbol, position.quantity, to_price(position.price), "delisting"
                )
                valuation.mark(day)
