"""The orders that this journal has at the broker, and the booking of what they report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import count

from trader_core.api.broker import OrderStatus
from trader_core.books.book import Book, Order
from trader_core.books.session import to_price
from trader_core.common.problems import Problems
from trader_core.journal.broker import AccountState, BrokerOrder, Kind, resting_stops, unprotected
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar


@dataclass(frozen=True, slots=True)
class Fill:
    """The shares of a broker order that have filled since its last report."""

    broker_order: BrokerOrder
    day: date
    quantity: Decimal
    price: Decimal
    fee: Decimal


class OrderStore:
    """The journal's open orders at the broker, and the book that they belong to.

    A `broker_order` is an order at the broker, and an `order` is the book's that it carries out. A
    probe is the first share of a larger buy, which is sent alone to learn the price. A leg is a
    stop that is sent as a part of its buy.
    """

    def __init__(
        self, journal: Journal, account: AccountState, calendar: Calendar, problems: Problems
    ) -> None:
        self.journal, self.account, self.calendar = journal, account, calendar
        self.orders = journal.broker.open_orders()
        self._problems = problems
        self._released: set[str] = set()
        self.attach("", Book(), lambda: None)

    def attach(self, name: str, book: Book, save_book: Callable[[], None]) -> None:
        """Book everything to this book from now on."""
        self._name, self.book, self._save_book = name, book, save_book

    def fault(self, code: str, message: str, symbol: str | None = None) -> None:
        """Report a fault of the live book in this symbol."""
        self._problems.fault(code, message, self._name, symbol)

    def warn(self, code: str, message: str, symbol: str) -> None:
        """Report a warning about the live book in this symbol."""
        self._problems.warn(code, message, self._name, symbol)

    def open_for(self, symbol: str, *kinds: Kind) -> list[BrokerOrder]:
        """Return the symbol's open broker orders of these kinds."""
        return [
            one for one in self.orders if one.open and one.symbol == symbol and one.kind in kinds
        ]

    def resting_stops(self, symbol: str) -> list[BrokerOrder]:
        """Return the stops that are open at the broker for a symbol."""
        return resting_stops(self.orders, symbol)

    def is_probe(self, buy: BrokerOrder) -> bool:
        """Tell whether this is the one share of a larger pending buy, sent to learn the price."""
        order = self.book.buys.get(buy.symbol)
        return bool(order and order.decision == buy.decision and buy.quantity == 1 < order.quantity)

    def filled_probe(self, symbol: str) -> BrokerOrder | None:
        """Return the ended broker order that has bought a part of the symbol's pending buy, if any.

        That is the first share, which was sent to learn the price. Only this run's orders count.
        """
        order = self.book.buys.get(symbol)
        ended = (one for one in self.orders if one.kind == "buy" and one.filled and not one.open)
        return next((one for one in ended if order and one.decision == order.decision), None)

    def end_order(self, broker_order: BrokerOrder, day: date) -> None:
        """Remove the book's order behind a broker order: as cancelled, unless a part has filled."""
        symbol = broker_order.symbol
        held = self.book.positions.get(symbol)
        opened_it = held is not None and held.decision == broker_order.decision
        if broker_order.kind == "buy" and (opened_it or self.filled_probe(symbol)):
            del self.book.buys[symbol]
        else:
            self.book.cancel(day, symbol)

    def stop_was_raised(self, resting: BrokerOrder) -> bool:
        """Tell whether the book has raised the symbol's stop since this one was sent."""
        return self.journal.guards.has_raised(self._name, resting.symbol, resting.day)

    def unprotected(self) -> list[str]:
        """Return the holdings that should have a stop or a sale at the broker, and lack it."""
        return unprotected(self.book, self.orders)

    def unused_id(self, wanted: str) -> str:
        """Return the wanted client id, with a number after it if the journal has used it before.

        A broker never takes an id twice, not even after it has refused the first order.
        """
        choices = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(choice for choice in choices if not self._find(choice))

    def save(self) -> None:
        """Put the orders and the account's state into the journal's open transaction."""
        self.journal.broker.save(self.account, self.orders)

    def commit(self) -> None:
        """Commit the book, the orders and the account's state as one."""
        self._save_book()
        self.save()
        self.journal.commit()

    def apply_status(
        self, broker_order: BrokerOrder, status: OrderStatus, today: date
    ) -> Iterator[Fill]:
        """Update a broker order from the broker's report of it, and yield each new fill.

        The stop that is attached to it, and any order that has replaced it, are updated too.
        """
        if broker_order.parent and status.client_id and (successor := self._find(status.client_id)):
            broker_order.open = False  # The broker shows the leg's replacement in its place.
            broker_order = self._track(successor)
        broker_order.order_id = status.id
        if status.cancelling is not None:
            broker_order.cancelling = status.cancelling
        broker_order.quantity = status.quantity
        broker_order.expires = status.expires
        if broker_order.kind == "stop":
            broker_order.stop = status.stop or broker_order.stop
        new = status.filled - broker_order.filled
        if new > 0 and status.average_price is None:
            return  # The price will come; until then the fill cannot be booked.
        broker_order.open = not status.final
        if new > 0 and status.average_price is not None:
            notional = status.filled * status.average_price
            price = to_price(float((notional - broker_order.notional) / new))
            day = self._day_of_fill(broker_order, status, today)
            yield Fill(broker_order, day, new, price, status.fees - broker_order.fees)
            broker_order.filled, broker_order.notional, broker_order.fees = (
                status.filled,
                notional,
                status.fees,
            )
        if status.leg:
            yield from self.apply_status(self._leg_of(broker_order), status.leg, today)
        replacement = status.replaced_by
        if replacement and replacement.client_id:
            successor = self._find(replacement.client_id) or BrokerOrder(
                client_id=replacement.client_id,
                kind=broker_order.kind,
                symbol=broker_order.symbol,
                day=broker_order.day,
                quantity=replacement.quantity,
                stop=replacement.stop,
                decision=broker_order.decision,
                replaces=broker_order.client_id,
                was_a_leg=broker_order.is_leg,
            )
            yield from self.apply_status(self._track(successor), replacement, today)

    def book_fill(self, fill: Fill, market_price: Decimal | None = None) -> None:
        """Book a fill as a buy, a sale or a stop.

        `market_price` is the price at which the simulator would have filled it, before slippage.
        """
        broker_order, book = fill.broker_order, self.book
        symbol = broker_order.symbol
        self.account.booked_through = max(self.account.booked_through, fill.day)
        order = Order(
            broker_order.decision or 0,
            broker_order.day,
            broker_order.quantity,
            float(fill.price),
            broker_order.stop,
        )
        if broker_order.kind == "buy":
            if (pending := book.buys.get(symbol)) and pending.decision == broker_order.decision:
                order = pending
            elif not (broker_order.decision or broker_order.stop):
                order.stop = self._stop_sent_after(broker_order)
            book.record_buy(
                fill.day,
                symbol,
                order,
                fill.quantity,
                fill.price,
                fee=fill.fee,
                market_price=market_price,
            )
        elif position := book.positions.get(symbol):
            quantity = min(fill.quantity, position.quantity)
            book.record_sale(
                fill.day,
                symbol,
                order if broker_order.kind == "sell" else None,
                quantity,
                fill.price,
                fee=fill.fee,
                market_price=market_price,
            )

    def release_orders(self, day: date) -> None:
        """Remove from the book each order whose broker order has ended. Warn of unfilled ones.

        A sale that never reached the broker stays. So does the rest of a buy whose first share was
        sent alone, and the rest of a sale whose shares have since grown by a split.
        """
        book = self.book
        for broker_order in self.orders:
            if broker_order.open or broker_order.client_id in self._released:
                continue
            self._released.add(broker_order.client_id)
            orders = {"buy": book.buys, "sell": book.sells}.get(broker_order.kind, {})
            order = orders.get(broker_order.symbol)
            never_sent = broker_order.kind == "sell" and not broker_order.order_id
            if not order or order.decision != broker_order.decision or never_sent:
                continue
            rest = order.quantity - broker_order.filled
            if (
                broker_order.kind == "sell"
                and not broker_order.unfilled
                and rest > 0
                and broker_order.symbol in book.positions
            ):
                order.quantity = rest  # Shares of a split, which came after the sale.
                order.day = day
            elif broker_order.kind == "buy" and broker_order.filled and self.is_probe(broker_order):
                order.quantity = rest
            elif broker_order.filled:
                del orders[broker_order.symbol]
            else:
                self.end_order(broker_order, day)
            halted = (
                broker_order.kind == "buy" and not broker_order.filled and self.journal.halted_since
            )
            if broker_order.order_id and broker_order.unfilled > 0 and not halted:
                message = (
                    f"The {broker_order.kind} of {broker_order.quantity} ended with "
                    f"{broker_order.filled} filled."
                )
                self.warn("unfilled", message, broker_order.symbol)

    def _stop_sent_after(self, buy: BrokerOrder) -> Decimal | None:
        """Return the price of the stop that was the symbol's next order after this buy, or None.

        It is for a buy that `trader recover` took back from the account, and that had no stop
        attached.
        """
        later = (
            one for one in self.orders[self.orders.index(buy) + 1 :] if one.symbol == buy.symbol
        )
        following = next(later, None)
        return following.stop if following and following.kind == "stop" else None

    def _day_of_fill(self, broker_order: BrokerOrder, status: OrderStatus, today: date) -> date:
        """Return a fill's reported date, or else the order's first session; for a stop, today.

        This machine's clock may be behind, so a date up to the next session is believed.
        """
        if status.filled_at:
            day = status.filled_at.astimezone(self.calendar.zone).date()
            return day if day <= self.calendar.after(today) else today
        if broker_order.kind == "stop":
            return today
        return min(self.calendar.after(broker_order.day), today)

    def _leg_of(self, buy: BrokerOrder) -> BrokerOrder:
        """Return the stop order that is attached to a buy, and record it if it is new."""
        client_id = f"{buy.client_id}/stop"
        leg = self._find(client_id) or BrokerOrder(
            client_id, "stop", buy.symbol, buy.day, buy.quantity, buy.stop, parent=buy.client_id
        )
        return self._track(leg)

    def _find(self, client_id: str) -> BrokerOrder | None:
        """Return the order with this client id, from this run's or from the journal's."""
        loaded = next(
            (broker_order for broker_order in self.orders if broker_order.client_id == client_id),
            None,
        )
        return loaded or self.journal.broker.order(client_id)

    def _track(self, broker_order: BrokerOrder) -> BrokerOrder:
        """Add a broker order to those that this run follows and saves, and return it."""
        if not any(broker_order is other for other in self.orders):
            self.orders.append(broker_order)
        return broker_order
