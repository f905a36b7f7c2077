"""A book: cash, positions and orders, each change of which is an event."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from trader_core.api.decision import Holding
from trader_core.books.session import ExDate, to_price

ZERO = Decimal(0)
CENT = Decimal("0.01")


class Event(NamedTuple):
    """A change to a book. Summed, `shares` and `cash` give its positions and its cash."""

    day: date
    kind: str
    symbol: str | None
    shares: Decimal
    cash: Decimal
    price: Decimal | None = None
    fee: Decimal | None = None
    market_price: Decimal | None = None
    """For a fill, the price before any slippage."""
    gain: Decimal | None = None
    """On the fill that closes a position, its whole result with fees and dividends."""
    decision: int | None = None


class Mark(NamedTuple):
    """A book's worth at a close."""

    day: date
    cash: Decimal
    equity: Decimal
    stale: int
    """How many positions had no price that day, and stand at their last one."""
    transfer: Decimal = ZERO
    """Value that was moved in that day, and is no part of the return."""


@dataclass(slots=True)
class Order:
    """A buy or sale that was decided at a close, and waits for the next open."""

    decision: int
    day: date
    quantity: Decimal
    close: float
    stop: Decimal | None = None

    def cross_ex_date(self, ex: ExDate) -> None:
        """Carry a buy across a split or dividend, in whole shares."""
        factor = ex.scale(self.close)
        self.quantity = Decimal(int(split_shares(self.quantity, ex)))
        self.stop, self.close = scale_price(self.stop, factor), self.close * factor


class Position(NamedTuple):
    """Shares of one symbol. It is replaced whole, with `Book.hold`, and never altered."""

    quantity: Decimal
    average_price: Decimal
    stop: Decimal | None
    opened: date | None
    decision: int | None
    """The decision that opened it."""
    net_cash: Decimal
    """All that it has cost and paid so far."""
    price: float
    priced_on: date

    def held_before(self, day: date) -> bool:
        """Where the day of the entry is not known, the day of the last price stands for it."""
        return (self.opened or self.priced_on) < day

    def view(self) -> Holding:
        return Holding(self.quantity, self.average_price, self.stop, self.opened)


def week_of(day: date) -> int:
    """Return a number that changes each Monday, as the ISO week does."""
    return (day.toordinal() - 1) // 7


def split_shares(quantity: Decimal, ex: ExDate) -> Decimal:
    shares = round(quantity * ex.ratio.numerator / ex.ratio.denominator, 9)
    return Decimal(int(shares)) if shares == int(shares) else shares.normalize()


def scale_price(price: Decimal | None, factor: float) -> Decimal | None:
    return None if price is None else to_price(float(price) * factor)


@dataclass(slots=True)
class Book:
    cash: Decimal = ZERO
    positions: Mapping[str, Position] = field(default_factory=dict)
    buys: dict[str, Order] = field(default_factory=dict)
    sells: dict[str, Order] = field(default_factory=dict)
    exits: dict[str, date] = field(default_factory=dict)
    week: int = 0
    week_trades: int = 0
    frozen: dict[str, str] = field(default_factory=dict)
    """Symbols closed to entries, with the reason."""
    mark: Mark | None = None
    """The latest mark."""
    events: list[Event] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    """The events and marks that the journal has yet to take."""
    changed: set[str] = field(default_factory=set)
    """The symbols whose position has changed since the book's `Valuation` last looked."""

    def hold(self, symbol: str, position: Position | None) -> None:
        """Set a position or, with None, end it. This is the only way in which one changes."""
        positions: dict[str, Position] = self.positions  # type: ignore[assignment]
        if position is None:
            del positions[symbol]
        else:
            positions[symbol] = position
        self.changed.add(symbol)

    @property
    def slots_used(self) -> int:
        return len(self.positions) + len(self.buys)

    def shares(self, symbol: str) -> Decimal:
        return self.positions[symbol].quantity if symbol in self.positions else ZERO

    def deposit(self, day: date, amount: Decimal) -> None:
        self.cash += amount
        self.events.append(Event(day, "deposit", None, ZERO, amount))

    def bought(
        self,
        day: date,
        symbol: str,
        order: Order,
        quantity: Decimal,
        price: Decimal,
        fee: Decimal,
        market_price: Decimal | None,
    ) -> None:
        paid = -(quantity * price + fee)
        self.cash += paid
        position = self.positions.get(symbol)
        if position is None:
            position = Position(
                quantity, price, order.stop, day, order.decision, paid, float(price), order.day
            )
        else:
            total = position.quantity + quantity
            cost = position.quantity * position.average_price + quantity * price
            position = position._replace(
                quantity=total,
                average_price=to_price(float(cost / total)),
                stop=max(filter(None, [position.stop, order.stop]), default=None),
                net_cash=position.net_cash + paid,
            )
        self.hold(symbol, position)
        self.events.append(
            Event(
                day, "buy", symbol, quantity, paid, price, fee, market_price, None, order.decision
            )
        )

    def sold(
        self,
        day: date,
        symbol: str,
        order: Order | None,
        quantity: Decimal,
        price: Decimal,
        fee: Decimal,
        market_price: Decimal | None,
    ) -> None:
        """Record a sale; without an order, it was the stop."""
        position = self.positions[symbol]
        received = quantity * price - fee
        self.cash += received
        net_cash, gain = position.net_cash + received, None
        if quantity < position.quantity:
            rest = position.quantity - quantity
            self.hold(symbol, position._replace(quantity=rest, net_cash=net_cash))
        else:
            gain = net_cash
            self.hold(symbol, None)
            self.exits[symbol] = day
        kind, decision = ("sell", order.decision) if order else ("stop", position.decision)
        self.events.append(
            Event(day, kind, symbol, -quantity, received, price, fee, market_price, gain, decision)
        )

    def cancel(self, day: date, symbol: str) -> None:
        """Drop the order on a symbol unfilled, and give its place in the week back."""
        order = self.buys.pop(symbol, None) or self.sells.pop(symbol)
        if week_of(order.day) == self.week:
            self.week_trades -= 1
        self.events.append(Event(day, "cancel", symbol, ZERO, ZERO, decision=order.decision))

    def cross_ex_date(
        self, day: date, symbol: str, ex: ExDate, *, priced_since: bool = False
    ) -> None:
        """Carry a position and its sale across a split or dividend, leaving its value as it was.

        `priced_since` is for one that is told late, when the position's price has crossed already.
        """
        position = self.positions[symbol]
        price, average_price, paid = position.price, position.average_price, ZERO
        if priced_since:
            price = (price + ex.dividend) * float(ex.ratio)
        quantity, factor = split_shares(position.quantity, ex), ex.scale(price)
        if quantity != position.quantity:
            self.events.append(Event(day, "split", symbol, quantity - position.quantity, ZERO))
            average_price = to_price(float(average_price) / float(ex.ratio))
            if sale := self.sells.get(symbol):
                sale.quantity = split_shares(sale.quantity, ex)
        if ex.dividend:
            per_share = to_price(ex.dividend)
            paid = (quantity * per_share).quantize(CENT)
            self.cash += paid
            self.events.append(Event(day, "dividend", symbol, ZERO, paid, per_share))
        crossed = position._replace(
            quantity=quantity,
            average_price=average_price,
            stop=scale_price(position.stop, factor),
            net_cash=position.net_cash + paid,
            price=price * factor,
        )
        self.hold(symbol, crossed)

    def mark_at(self, day: date, holdings: float, stale: int) -> Mark:
        """Record the book's worth, given what its positions are worth."""
        transfer = self.mark.transfer if self.mark and self.mark.day == day else ZERO
        # Four decimals first, so that float noise cannot decide which way half a cent goes.
        equity = (self.cash + Decimal(f"{holdings:.4f}")).quantize(CENT)
        return self.add_mark(Mark(day, self.cash, equity, stale, transfer))

    def add_mark(self, mark: Mark) -> Mark:
        self.mark = mark
        self.marks.append(mark)
        return mark
