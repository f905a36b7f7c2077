"""The orders that this journal has sent to a real broker, and what it knows of the account."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from trader_core.api.actions import CorporateAction
from trader_core.api.broker import OrderStatus
from trader_core.books.book import ZERO, Book
from trader_core.journal.database import Database

Kind = Literal["buy", "sell", "stop", "stop_sale"]
"""A stop sale is a market sale of shares whose price is already through their stop."""


@dataclass(slots=True)
class BrokerOrder:
    """An order for a real broker. It is only intended until the broker gives it an `order_id`."""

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
    cancelling: bool | None = None
    """True from just before its cancel is sent."""
    replaces: str | None = None
    """The client id of the stop whose place it takes."""
    was_a_leg: bool | None = None
    """True if the stop whose place it takes was the leg of a buy."""

    @property
    def is_leg(self) -> bool:
        """Whether it is a stop that was attached to a buy, or has taken the place of one."""
        return bool(self.parent or self.was_a_leg)

    @property
    def unfilled(self) -> Decimal:
        """The shares that have yet to fill."""
        return self.quantity - self.filled

    def status(self, find: Callable[[str], OrderStatus | None]) -> OrderStatus | None:
        """Return the order's status at the broker; None if it is unknown there.

        `find` looks an order up by its client id. A stop that was attached to a buy is found
        through that buy.
        """
        found = find(self.parent or self.client_id)
        return found.leg if found and self.parent else found


@dataclass(slots=True)
class AccountState:
    """What the journal keeps about the account at a real broker, between runs."""

    id: str
    tag: str
    """It sets this journal's client ids apart from another's on the same account."""
    others: dict[str, Decimal] = field(default_factory=dict)
    """Shares in the account that are not the book's."""
    actions: list[CorporateAction] = field(default_factory=list)
    """The corporate actions, announced ones too, that the broker last listed."""
    unpaid: list[tuple[str, date, Decimal]] = field(default_factory=list)
    """Dividends that the book has been credited and the account has not."""
    in_kind: Decimal = ZERO
    """The worth of shares that a listed action has given the book, and the account has not."""
    booked_through: date = date.min
    surveyed: date | None = None
    """Up to this session, the account had no `trader-` order that the journal did not know."""
    run_after_open: date | None = None
    """The last session during which there was a run."""
    after_two_opens: bool = False
    """There was one during the session before that, too."""
    ignores_stops: str | None = None
    """The stamp of a broker plugin that has sent a stop as a plain sale."""

    def runs_after_open(self, today: date) -> bool:
        """Tell whether a run took place during a session in the last seven days."""
        return self.run_after_open is not None and (today - self.run_after_open).days <= 7

    def unpaid_total(self) -> Decimal:
        """Return the worth of the dividends and shares that the book has and the account lacks."""
        return sum((amount for _, _, amount in self.unpaid), self.in_kind)


def resting_stops(orders: Sequence[BrokerOrder], symbol: str) -> list[BrokerOrder]:
    """Return the symbol's stop orders that are open at the broker, and not being cancelled.

    Of a stop and the one that is placed to replace it, only the new one counts.
    """
    placed = [o for o in orders if o.open and o.order_id and (o.kind, o.symbol) == ("stop", symbol)]
    replaced = {order.replaces for order in placed}
    return [order for order in placed if not order.cancelling and order.client_id not in replaced]


def unprotected(book: Book, orders: Sequence[BrokerOrder]) -> list[str]:
    """Return the holdings of which a whole share lacks the stop that it should have."""

    def covered_shares(symbol: str) -> Decimal:
        """Count the shares that an armed stop covers, or that are being sold."""
        sales = [
            o for o in orders if o.open and o.symbol == symbol and o.kind in ("sell", "stop_sale")
        ]
        leaving = [sale for sale in sales if sale.order_id and not sale.cancelling]
        # The leg of a buy is armed only once the buy has filled whole.
        buying = {o.client_id for o in orders if o.open and o.kind == "buy"}
        stops = [stop for stop in resting_stops(orders, symbol) if stop.parent not in buying]
        return sum((order.unfilled for order in (*stops, *leaving)), ZERO)

    return [
        s
        for s, held in book.positions.items()
        if held.stop and covered_shares(s) < int(held.quantity)
    ]


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class BrokerRecords:
    """Reads and writes the orders sent to a real broker, and the state of its account."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def account(self) -> AccountState | None:
        """Return the account's state, or None if no real broker has been used."""
        stored = self._db.setting("account")
        return _adapter(AccountState).validate_python(stored) if stored else None

    def open_orders(self) -> list[BrokerOrder]:
        """Return the orders that are on record as open, sent or not, oldest first."""
        return self._select("WHERE open ORDER BY rowid")

    def order(self, client_id: str) -> BrokerOrder | None:
        """Return the order with this client id, open or not; None if there is none."""
        return next(iter(self._select("WHERE client_id = ?", client_id)), None)

    def client_ids(self) -> set[str]:
        """Return the client id of every order on record."""
        return {client_id for (client_id,) in self._db.rows("SELECT client_id FROM broker_orders")}

    def sent_decisions(self) -> set[int | None]:
        """Return the ids of the decisions whose orders are on record as open at the broker."""
        return {order.decision for order in self.open_orders() if order.order_id}

    def order_count(self) -> int:
        """Return how many orders are on record, open or not."""
        return int(self._db.value("SELECT count(*) FROM broker_orders"))

    def save(self, account: AccountState, orders: Iterable[BrokerOrder] = ()) -> None:
        """Write the account's state, and add or update these orders."""
        self._db.put_settings(account=account)
        rows = [_adapter(BrokerOrder).dump_python(order, mode="json") for order in orders]
        self._db.put("broker_orders", rows, key="client_id")

    def _select(self, where: str, *parameters: object) -> list[BrokerOrder]:
        """Return the orders that an SQL clause selects."""
        rows = self._db.records("broker_orders", where, *parameters)
        return [_adapter(BrokerOrder).validate_python(row) for row in rows]
