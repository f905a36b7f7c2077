"""The orders that this journal has at the broker, and the booking of what they report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import TypeAdapter

from trader_core.api.broker import CorporateAction, OrderStatus
from trader_core.books.book import ZERO, Order
from trader_core.books.session import to_price
from trader_core.common.problems import Problems
from trader_core.deciders.rules import Desk
from trader_core.journal.store import Journal
from trader_core.market.calendar import Calendar

Kind = Literal["buy", "sell", "stop", "stop_sale"]
"""A stop sale is a market sale of shares whose price is already through their stop."""


@dataclass(slots=True)
class Ticket:
    """One order. It is an intent until the broker has given it an `order_id`."""

    client_id: str
    kind: Kind
    symbol: str
    day: date
    quantity: Decimal
    stop: Decimal | None = None
    decision: int | None = None
    parent: str | None = None
    """For the stop that is a leg of a buy, that buy's client id."""
    order_id: str | None = None
    open: bool = True
    filled: Decimal = ZERO
    notional: Decimal = ZERO
    fees: Decimal = ZERO
    expires: date | None = None

    @property
    def unfilled(self) -> Decimal:
        return self.quantity - self.filled

    def status(self, find: Callable[[str], OrderStatus | None]) -> OrderStatus | None:
        """A leg is found through its buy."""
        found = find(self.parent or self.client_id)
        return found.leg if found and self.parent else found


@dataclass(frozen=True, slots=True)
class Fill:
    ticket: Ticket
    day: date
    quantity: Decimal
    price: Decimal
    fee: Decimal


@dataclass(slots=True)
class AccountState:
    id: str
    tag: str
    """Sets this journal's client ids apart from another's on the same account."""
    others: dict[str, Decimal] = field(default_factory=dict)
    """Shares in the account that are not the book's."""
    actions: list[CorporateAction] = field(default_factory=list)
    """The recent and announced ones that the broker last listed."""
    settled_splits: dict[str, tuple[date, float]] = field(default_factory=dict)
    """Those that the user has booked, which a source may yet list."""
    crossed: list[tuple[str, date]] = field(default_factory=list)
    """Recent ex-dates that have been booked."""
    unpaid: list[tuple[str, date, Decimal]] = field(default_factory=list)
    """Dividends that the book has been credited and the account has not."""
    booked_through: date = date.min

    def unpaid_total(self) -> Decimal:
        return sum((amount for _, _, amount in self.unpaid), Decimal(0))


_TICKET, _STATE = TypeAdapter(Ticket), TypeAdapter(AccountState)


def open_tickets(journal: Journal) -> list[Ticket]:
    rows = journal.rows("SELECT ticket FROM tickets WHERE open ORDER BY rowid")
    return [_TICKET.validate_json(ticket) for (ticket,) in rows]


def account_state(journal: Journal) -> AccountState | None:
    stored = journal.get("account")
    return _STATE.validate_python(stored) if stored else None


class Ledger:
    def __init__(
        self,
        journal: Journal,
        desk: Desk,
        state: AccountState,
        calendar: Calendar,
        problems: Problems,
    ) -> None:
        self.journal, self.desk, self.state, self.calendar = journal, desk, state, calendar
        self.tickets, self._problems = open_tickets(journal), problems

    def fault(self, code: str, message: str, symbol: str | None = None) -> None:
        self._problems.fault(code, message, self.desk.name, symbol)

    def open_for(self, symbol: str, *kinds: Kind) -> list[Ticket]:
        return [t for t in self.tickets if t.open and t.symbol == symbol and t.kind in kinds]

    def save(self) -> None:
        """Commit the book, the tickets and the account's state as one."""
        self.desk.recorder.write()
        self.journal.set("account", self.state)
        self.journal.db.executemany(
            "INSERT INTO tickets VALUES (?, ?, ?) ON CONFLICT (client_id)"
            " DO UPDATE SET open = excluded.open, ticket = excluded.ticket",
            [(t.client_id, t.open, _TICKET.dump_json(t).decode()) for t in self.tickets],
        )
        self.journal.commit()

    def absorb(self, ticket: Ticket, status: OrderStatus, today: date) -> Iterator[Fill]:
        """Bring a ticket and its leg up to a report, and yield what has filled since the last."""
        ticket.order_id = status.id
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
            day = today if ticket.kind == "stop" else self.calendar.after(ticket.day)
            if status.filled_at:
                day = status.filled_at.astimezone(self.calendar.zone).date()
            yield Fill(ticket, min(day, today), new, price, status.fees - ticket.fees)
            ticket.filled, ticket.notional, ticket.fees = status.filled, notional, status.fees
        if status.leg:
            yield from self.absorb(self._leg_of(ticket), status.leg, today)

    def book(self, fill: Fill, market_price: Decimal | None = None) -> None:
        ticket, book = fill.ticket, self.desk.book
        symbol = ticket.symbol
        self.state.booked_through = max(self.state.booked_through, fill.day)
        order = Order(
            ticket.decision or 0, ticket.day, ticket.quantity, float(fill.price), ticket.stop
        )
        if ticket.kind == "buy":
            order = book.buys.get(symbol, order)
            book.bought(fill.day, symbol, order, fill.quantity, fill.price, fill.fee, market_price)
        elif position := book.positions.get(symbol):
            quantity, sale = min(fill.quantity, position.quantity), ticket.kind == "sell"
            book.sold(
                fill.day,
                symbol,
                order if sale else None,
                quantity,
                fill.price,
                fill.fee,
                market_price,
            )

    def release_orders(self, day: date) -> None:
        """Take from the book each order whose ticket has ended."""
        book = self.desk.book
        for ticket in self.tickets:
            orders = book.buys if ticket.kind == "buy" else book.sells
            order = orders.get(ticket.symbol)
            if (
                ticket.open
                or not order
                or (order.decision, order.day) != (ticket.decision, ticket.day)
            ):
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
            elif ticket.filled:
                del orders[ticket.symbol]
            else:
                book.cancel(day, ticket.symbol)
            if ticket.order_id and ticket.unfilled > 0:
                message = (
                    f"The {ticket.kind} of {ticket.quantity} ended with {ticket.filled} filled."
                )
                self._problems.warn("unfilled", message, self.desk.name, ticket.symbol)

    def _leg_of(self, buy: Ticket) -> Ticket:
        leg = next((t for t in self.tickets if t.parent == buy.client_id), None)
        if leg is None:
            client_id = f"{buy.client_id}/stop"
            stored = self.journal.value("SELECT ticket FROM tickets WHERE client_id = ?", client_id)
            new = Ticket(
                client_id, "stop", buy.symbol, buy.day, buy.quantity, buy.stop, parent=buy.client_id
            )
            self.tickets.append(leg := _TICKET.validate_json(stored) if stored else new)
        return leg
