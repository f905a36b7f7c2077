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
    ticket: BrokerOrder
    day: date
    quantity: Decimal
    price: Decimal
    fee: Decimal


class OrderStore:
    """The account's open orders, and the book that they belong to.

    A ticket is an order at the broker, as opposed to the book's `Order` that it carries out.
    A probe is the first share of a larger buy, which is sent alone to learn the price.
    """

    def __init__(
        self, journal: Journal, account: AccountState, calendar: Calendar, problems: Problems
    ) -> None:
        self.journal, self.account, self.calendar = journal, account, calendar
        self.orders, self._problems = journal.broker.open_orders(), problems
        self._released: set[str] = set()
        self.serve("", Book(), lambda: None)

    def serve(self, name: str, book: Book, save_book: Callable[[], None]) -> None:
        """Book everything to this book from now on."""
        self._name, self.book, self._save_book = name, book, save_book

    def fault(self, code: str, message: str, symbol: str | None = None) -> None:
        self._problems.fault(code, message, self._name, symbol)

    def warn(self, code: str, message: str, symbol: str) -> None:
        self._problems.warn(code, message, self._name, symbol)

    def open_for(self, symbol: str, *kinds: Kind) -> list[BrokerOrder]:
        return [t for t in self.orders if t.open and t.symbol == symbol and t.kind in kinds]

    def resting_stops(self, symbol: str) -> list[BrokerOrder]:
        return resting_stops(self.orders, symbol)

    def is_probe(self, buy: BrokerOrder) -> bool:
        order = self.book.buys.get(buy.symbol)
        return bool(order and order.decision == buy.decision and buy.quantity == 1 < order.quantity)

    def filled_probe(self, symbol: str) -> BrokerOrder | None:
        """Return the probe of the symbol's pending buy, if this run has seen it fill."""
        order = self.book.buys.get(symbol)
        ended = (t for t in self.orders if t.kind == "buy" and t.filled and not t.open)
        return next((t for t in ended if order and t.decision == order.decision), None)

    def end_order(self, ticket: BrokerOrder, day: date) -> None:
        """Take the ticket's order from the book, as cancelled unless a probe has begun it."""
        symbol, held = ticket.symbol, self.book.positions.get(ticket.symbol)
        opened_it = held is not None and held.decision == ticket.decision
        if ticket.kind == "buy" and (opened_it or self.filled_probe(symbol)):
            del self.book.buys[symbol]
        else:
            self.book.cancel(day, symbol)

    def stop_was_raised(self, resting: BrokerOrder) -> bool:
        return self.journal.guards.has_raised(self._name, resting.symbol, resting.day)

    def unprotected(self) -> list[str]:
        return unprotected(self.book, self.orders)

    def unused_id(self, wanted: str) -> str:
        """A broker never takes an id twice, not even after it has refused the first order."""
        choices = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(choice for choice in choices if not self._known(choice))

    def save(self) -> None:
        self.journal.broker.save(self.account, self.orders)

    def commit(self) -> None:
        """Commit the book, the orders and the account's state as one."""
        self._save_book()
        self.save()
        self.journal.commit()

    def absorb(self, ticket: BrokerOrder, status: OrderStatus, today: date) -> Iterator[Fill]:
        """Bring a ticket and its leg up to a report, and yield what has filled since the last."""
        if ticket.parent and status.client_id and (successor := self._known(status.client_id)):
            ticket.open = False  # The broker shows the leg's replacement in its place.
            ticket = self._tracked(successor)
        ticket.order_id = status.id
        if status.cancelling is not None:
            ticket.cancelling = status.cancelling
        ticket.quantity = status.quantity
        ticket.expires = status.expires
        if ticket.kind == "stop":
            ticket.stop = status.stop or ticket.stop
        new = status.filled - ticket.filled
        if new > 0 and status.average_price is None:
            return  # The price will come; until then the fill cannot be booked.
        ticket.open = not status.final
        if new > 0 and status.average_price is not None:
            notional = status.filled * status.average_price
            price = to_price(float((notional - ticket.notional) / new))
            day = self._day_of_fill(ticket, status, today)
            yield Fill(ticket, day, new, price, status.fees - ticket.fees)
            ticket.filled, ticket.notional, ticket.fees = status.filled, notional, status.fees
        if status.leg:
            yield from self.absorb(self._leg_of(ticket), status.leg, today)
        if (new_one := status.replaced_by) and new_one.client_id:
            successor = self._known(new_one.client_id) or BrokerOrder(
                new_one.client_id, ticket.kind, ticket.symbol, ticket.day, new_one.quantity,
                new_one.stop, ticket.decision, replaces=ticket.client_id, was_a_leg=ticket.is_leg,
            )  # fmt: skip
            yield from self.absorb(self._tracked(successor), new_one, today)

    def book_fill(self, fill: Fill, market_price: Decimal | None = None) -> None:
        ticket, book = fill.ticket, self.book
        symbol = ticket.symbol
        self.account.booked_through = max(self.account.booked_through, fill.day)
        order = Order(
            ticket.decision or 0, ticket.day, ticket.quantity, float(fill.price), ticket.stop
        )
        if ticket.kind == "buy":
            if (pending := book.buys.get(symbol)) and pending.decision == ticket.decision:
                order = pending
            elif not (ticket.decision or ticket.stop):
                order.stop = self._stop_sent_after(ticket)
            book.record_buy(
                fill.day, symbol, order, fill.quantity, fill.price, fill.fee, market_price
            )
        elif position := book.positions.get(symbol):
            quantity, sale = min(fill.quantity, position.quantity), ticket.kind == "sell"
            book.record_sale(
                fill.day,
                symbol,
                order if sale else None,
                quantity,
                fill.price,
                fill.fee,
                market_price,
            )

    def release_orders(self, day: date) -> None:
        """Take from the book each order whose ticket has ended.

        A sale that never got out stays, and so does the rest of a buy after its probe.
        """
        book = self.book
        for ticket in self.orders:
            if ticket.open or ticket.client_id in self._released:
                continue
            self._released.add(ticket.client_id)
            orders = {"buy": book.buys, "sell": book.sells}.get(ticket.kind, {})
            order = orders.get(ticket.symbol)
            never_sent = ticket.kind == "sell" and not ticket.order_id
            if not order or order.decision != ticket.decision or never_sent:
                continue
            rest = order.quantity - ticket.filled
            if (
                ticket.kind == "sell"
                and not ticket.unfilled
                and rest > 0
                and ticket.symbol in book.positions
            ):
                order.quantity = rest  # Shares of a split, which came after the sale.
                order.day = day
            elif ticket.kind == "buy" and ticket.filled and self.is_probe(ticket):
                order.quantity = rest
            elif ticket.filled:
                del orders[ticket.symbol]
            else:
                self.end_order(ticket, day)
            halted = ticket.kind == "buy" and not ticket.filled and self.journal.halted_since
            if ticket.order_id and ticket.unfilled > 0 and not halted:
                message = (
                    f"The {ticket.kind} of {ticket.quantity} ended with {ticket.filled} filled."
                )
                self.warn("unfilled", message, ticket.symbol)

    def _stop_sent_after(self, buy: BrokerOrder) -> Decimal | None:
        """Return the stop of a recovered buy with no leg: the symbol's next order, if a stop."""
        later = (t for t in self.orders[self.orders.index(buy) + 1 :] if t.symbol == buy.symbol)
        following = next(later, None)
        return following.stop if following and following.kind == "stop" else None

    def _day_of_fill(self, ticket: BrokerOrder, status: OrderStatus, today: date) -> date:
        """Return the broker's date, or else the order's first session; for a stop, the latest.

        This machine's clock may be behind, so a date up to the next session is believed.
        """
        if status.filled_at:
            day = status.filled_at.astimezone(self.calendar.zone).date()
            return day if day <= self.calendar.after(today) else today
        return today if ticket.kind == "stop" else min(self.calendar.after(ticket.day), today)

    def _leg_of(self, buy: BrokerOrder) -> BrokerOrder:
        client_id = f"{buy.client_id}/stop"
        leg = self._known(client_id) or BrokerOrder(
            client_id, "stop", buy.symbol, buy.day, buy.quantity, buy.stop, parent=buy.client_id
        )
        return self._tracked(leg)

    def _known(self, client_id: str) -> BrokerOrder | None:
        loaded = next((ticket for ticket in self.orders if ticket.client_id == client_id), None)
        return loaded or self.journal.broker.order(client_id)

    def _tracked(self, ticket: BrokerOrder) -> BrokerOrder:
        if not any(ticket is other for other in self.orders):
            self.orders.append(ticket)
        return ticket
