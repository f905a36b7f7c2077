"""A book: cash, positions and orders, each change of which is an event."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from types import MethodType
from typing import NamedTuple, ParamSpec, TypeVar

from trader_core.api.decision import Action, Holding
from trader_core.books.rates import Rates, converted
from trader_core.books.session import ExDate, to_price

P = ParamSpec("P")
T = TypeVar("T")

ZERO = Decimal(0)
CENT = Decimal("0.01")
SALES = ("sell", "stop", "delisting", "settlement")
"""The kinds of event in which shares leave at a price."""


class Event(NamedTuple):
    """A change to a book. Summed, `shares` and `cash` give its positions and its cash."""

    day: date
    kind: str
    symbol: str | None
    shares: Decimal
    cash: Decimal
    price: Decimal | None = None
    """Per share. For a split, and for shares that come from another company, the ratio."""
    fee: Decimal | None = None
    market_price: Decimal | None = None
    """For a fill, the price before any slippage."""
    gain: Decimal | None = None
    """On the event that closes a position, its whole result with fees and dividends."""
    decision: int | None = None
    stop: Decimal | None = None
    """On the event that closes a position, the stop that it had."""
    cause: str | None = None
    """What brought it about, if no trade did: a corporate action or a correction."""
    transfer: Decimal | None = None
    """The value that it moves into the book, which is no part of the return."""
    rate: Decimal | None = None
    """Where `price` is in another currency than `cash`, what one unit of that was worth."""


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
    """0 for an order that was recovered from a broker, whose decision is lost."""
    day: date
    quantity: Decimal
    close: float
    stop: Decimal | None = None
    """For a buy, the stop to set. A sale that has one is the rest of a stop that has fired."""
    crossed: date | None = None
    """For a buy, the last day whose corporate actions its size and stop allow for."""
    weighted: bool | None = None
    """True for a buy that is sized to a weight, and may count on the cash of that open's sales."""
    decided: float | None = None
    """The Unix time of its decision; None if that was at the close of `day`."""
    expires: float | None = None
    """The Unix time of the halt that cancelled a buy, which may have filled before that."""

    def adjust_for_ex_date(self, day: date, ex: ExDate) -> None:
        """Adjust a buy for that day's split or dividend, unless it already allows for that day."""
        if (self.crossed or self.day) < day:
            self.crossed = day
            self.rescale(ex)

    def rescale(self, ex: ExDate) -> None:
        """Adjust the order's quantity, stop and close for a split or a dividend."""
        factor = ex.scale(self.close)
        self.quantity = Decimal(int(split_shares(self.quantity, ex)))
        self.stop = scale_price(self.stop, factor)
        self.close *= factor


class Target(NamedTuple):
    """A share of equity that the book means to hold, until that is met or replaced."""

    action: Action
    weight_pct: float
    decision: int
    stop: float | None = None
    shares: Decimal | None = None
    """The holding that meets it, once an order has been sized for that."""


class Transfer(NamedTuple):
    """A deposit, or if negative a withdrawal, that waits for the book to reach that day's close."""

    day: date
    amount: Decimal


class RaisedStop(NamedTuple):
    """A stop that was raised while its market may have been open. It holds from the next open."""

    day: date
    decided: float | None
    """The Unix time at which it was raised; None if that was the close of `day`."""
    earlier: float
    """The stop that holds until then, as a fraction of the raised one; 0 if there was none."""


class Position(NamedTuple):
    """Shares of one symbol. It is replaced whole, with `Book.hold`, and never altered."""

    quantity: Decimal
    average_price: Decimal
    stop: Decimal | None
    opened: date | None
    decision: int | None
    """The decision that opened it."""
    net_cash: Decimal
    """All the cash that it has brought in so far, less all that it has cost."""
    price: float
    priced_on: date

    def merged_with(self, more: "Position") -> "Position":
        """Return both positions as one, with their average cost and the higher stop.

        Either may have a negative quantity, where a correction takes shares back. The other's cost
        and stop then stay as they are.
        """
        total = self.quantity + more.quantity
        if min(self.quantity, more.quantity) <= 0:
            larger = max(self, more, key=lambda position: position.quantity)
            return larger._replace(quantity=total, net_cash=self.net_cash + more.net_cash)
        cost = self.quantity * self.average_price + more.quantity * more.average_price
        return self._replace(
            quantity=total,
            average_price=to_price(float(cost / total)),
            stop=max(filter(None, [self.stop, more.stop]), default=None),
            net_cash=self.net_cash + more.net_cash,
        )

    def at_price(self, price: float, day: date) -> "Position":
        """Return a copy whose last price is this one, of that day."""
        return new_position(
            quantity=self.quantity,
            average_price=self.average_price,
            stop=self.stop,
            opened=self.opened,
            decision=self.decision,
            net_cash=self.net_cash,
            price=price,
            priced_on=day,
        )

    def view(self) -> Holding:
        """Return the position as plugins see it."""
        return Holding(self.quantity, self.average_price, self.stop, self.opened)


class WriteOff(NamedTuple):
    """A position that was closed for lack of prices, and comes back if it trades again."""

    symbol: str
    day: date
    position: Position
    proceeds: Decimal


def _constructor(named_tuple: Callable[P, T]) -> Callable[P, T]:
    """Return a named tuple's constructor, which takes keywords in half the time of the class."""
    return MethodType(named_tuple.__new__, named_tuple)


# For what a backtest makes at each fill, dividend or close.
new_event = _constructor(Event)
new_position = _constructor(Position)
_new_mark = _constructor(Mark)


def week_of(day: date) -> int:
    """Return a number that changes each Monday, as the ISO week does."""
    return (day.toordinal() - 1) // 7


def split_shares(quantity: Decimal, ex: ExDate) -> Decimal:
    """Return how many shares `quantity` becomes in the ex-date's split, to nine decimals."""
    if ex.split != 1:
        quantity = quantity * ex.ratio.numerator / ex.ratio.denominator
    return tidy(round(quantity, 9))


def tidy(shares: Decimal) -> Decimal:
    """Return a share count without trailing zeros after the point."""
    whole = int(shares)
    return Decimal(whole) if shares == whole else shares.normalize()


def scale_price(price: Decimal | None, factor: float) -> Decimal | None:
    """Multiply a price by `factor`, and round it as prices are. None stays None."""
    return None if price is None else to_price(float(price) * factor)


@dataclass(slots=True)
class Book:
    """One strategy's cash, positions and pending orders."""

    cash: Decimal = ZERO
    positions: Mapping[str, Position] = field(default_factory=dict)
    buys: dict[str, Order] = field(default_factory=dict)
    sells: dict[str, Order] = field(default_factory=dict)
    queued_sells: dict[str, Order] = field(default_factory=dict)
    """Sales of whole holdings that wait for an earlier order, or for a write-off's return."""
    raised_stops: dict[str, RaisedStop] = field(default_factory=dict)
    write_offs: list[WriteOff] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    exits: dict[str, date] = field(default_factory=dict)
    """The day on which each symbol's last position was closed."""
    week: int = 0
    """The week, as `week_of` numbers it, that `week_trades` counts."""
    week_trades: int = 0
    frozen: dict[str, str] = field(default_factory=dict)
    """Symbols closed to entries, with the reason."""
    targets: dict[str, Target] = field(default_factory=dict)
    allocated: date | None = None
    """The last day on which a portfolio strategy has decided for it."""
    deposited: Decimal = ZERO
    """The cash that was moved in since then, and not moved out again."""
    rates: Rates = field(default_factory=Rates)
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
        """How many symbols are held or have a pending buy."""
        added_to = len(self.buys.keys() & self.positions.keys()) if self.targets else 0
        return len(self.positions) + len(self.buys) - added_to

    @property
    def committed(self) -> Decimal:
        """What the pending buys would cost at their decisions' closes."""
        return sum(map(self.worth_of, self.buys, self.buys.values()), ZERO) if self.buys else ZERO

    @property
    def withdrawing(self) -> Decimal:
        """The cash that waiting withdrawals will take, less what waiting deposits bring, or 0."""
        return max(-sum((move.amount for move in self.transfers), ZERO), ZERO)

    def worth_of(self, symbol: str, order: Order) -> Decimal:
        """Return an order's value at its decision's close, in the account's currency."""
        return order.quantity * self.rates.price(to_price(order.close), symbol, order.day)

    def start_week(self, day: date) -> None:
        """Reset the count of weekly trades, if that day is in a new week."""
        week = week_of(day)
        if self.week != week:
            self.week, self.week_trades = week, 0

    def shares(self, symbol: str) -> Decimal:
        """Return how many shares of a symbol are held; 0 if none."""
        return self.positions[symbol].quantity if symbol in self.positions else ZERO

    def add(self, symbol: str, position: Position) -> Decimal | None:
        """Merge a position, whose quantity may be negative, into what is held of the symbol.

        If that leaves no share, return the profit or loss of both together. Otherwise return None.
        """
        held = self.positions.get(symbol)
        if held:
            position = held.merged_with(position)
        if position.quantity:
            self.hold(symbol, position)
            return None
        if held:
            self.hold(symbol, None)
        return position.net_cash

    def deposit(self, day: date, amount: Decimal) -> None:
        """Add cash to the book, as an event. A negative amount is a withdrawal."""
        self.cash += amount
        self.events.append(
            Event(day, "deposit" if amount > 0 else "withdrawal", None, ZERO, amount)
        )

    def record_buy(
        self,
        day: date,
        symbol: str,
        order: Order,
        quantity: Decimal,
        price: Decimal,
        fee: Decimal,
        market_price: Decimal | None,
    ) -> None:
        """Book a buy's fill: pay for it, add the shares, and drop a target that it meets.

        `price` is what a share cost, and `market_price` is that before slippage, if it is known.
        """
        rate = self.rates.of(symbol, day)
        decision = order.decision or None
        paid = -(converted(quantity * price, rate) + fee)
        self.cash += paid
        new = new_position(
            quantity=quantity,
            average_price=price,
            stop=order.stop,
            opened=day,
            decision=decision,
            net_cash=paid,
            price=float(price),
            priced_on=order.day,
        )
        self.add(symbol, new)
        self.events.append(
            new_event(
                day,
                "buy",
                symbol,
                quantity,
                paid,
                price,
                fee=fee,
                market_price=market_price,
                decision=decision,
                rate=rate,
            )
        )
        target = self.targets.get(symbol)
        wanted = target.shares if target and target.action == "buy" else None
        if wanted and self.shares(symbol) >= wanted:
            del self.targets[symbol]

    def record_sale(
        self,
        day: date,
        symbol: str,
        order: Order | None,
        quantity: Decimal,
        price: Decimal,
        fee: Decimal,
        market_price: Decimal | None,
        kind: str = "stop",
    ) -> None:
        """Book a sale's fill: take the cash, remove the shares, and drop a target that it ends.

        The event is a "sell" if `order` comes from a decision and not from a stop, and otherwise of
        the given `kind`. `market_price` is the price before slippage, if it is known.
        """
        position = self.positions[symbol]
        rate = self.rates.of(symbol, day)
        received = converted(quantity * price, rate) - fee
        self.cash += received
        net_cash = position.net_cash + received
        gain = stop = None
        if quantity < position.quantity:
            rest = position.quantity - quantity
            self.hold(symbol, position._replace(quantity=rest, net_cash=net_cash))
        else:
            gain, stop = net_cash, position.stop
            self.hold(symbol, None)
            self.exits[symbol] = day
            buy = self.buys.get(symbol)
            if buy and buy.weighted and buy.decision != position.decision:
                self.cancel(day, symbol)
        decision = position.decision
        if order and not order.stop:
            kind, decision = "sell", order.decision or None
        self.events.append(
            new_event(
                day,
                kind,
                symbol,
                -quantity,
                received,
                price,
                fee=fee,
                market_price=market_price,
                gain=gain,
                decision=decision,
                stop=stop,
                rate=rate,
            )
        )
        if target := self.targets.get(symbol):
            if target.action == "buy":
                # A stop, or a sale that was decided after it, overrules a buy.
                is_over = kind != "sell" or (decision or 0) > target.decision
            else:
                is_over = self.shares(symbol) <= (target.shares or 0)
            if is_over:
                del self.targets[symbol]

    def write_off(
        self, day: date, symbol: str, quantity: Decimal, price: Decimal, kind: str
    ) -> None:
        """Remove shares for cash at this price, with no fee and no fill at a market.

        `kind` is that of the event: "delisting" or "settlement".
        """
        self.record_sale(day, symbol, None, quantity, price, fee=ZERO, market_price=None, kind=kind)
        self.events[-1] = self.events[-1]._replace(fee=None, decision=None)
        if symbol in self.sells and symbol not in self.positions:
            self.cancel(day, symbol)

    def has_written_off(self, symbol: str) -> bool:
        """Tell whether a position in the symbol was closed for lack of prices, and may return."""
        return any(one.symbol == symbol for one in self.write_offs)

    def correct_write_offs(self, corrections: Iterable[Event]) -> None:
        """Correct the shares and proceeds kept in `write_offs`, given corrections of past sales.

        Otherwise a symbol that trades again would bring back shares that the book never had.
        """
        for event in corrections:
            for at, one in enumerate(self.write_offs):
                if one.symbol == event.symbol and one.position.priced_on < event.day <= one.day:
                    shares = one.position.quantity - event.shares
                    position = one.position._replace(quantity=shares)
                    proceeds = one.proceeds + event.cash
                    self.write_offs[at] = one._replace(position=position, proceeds=proceeds)
        self.write_offs = [one for one in self.write_offs if one.position.quantity > 0]

    def cancel(self, day: date, symbol: str) -> None:
        """Drop the symbol's pending order unfilled, and take it off the week's count of trades."""
        order = self.buys.pop(symbol, None)
        if order is None:
            order = self.sells.pop(symbol)
            if order.stop:  # The rest of a stop was no decision, and no trade of the week.
                return
        if week_of(order.day) == self.week:
            self.week_trades -= 1
        self.events.append(Event(day, "cancel", symbol, ZERO, ZERO, decision=order.decision))

    def cancel_buys(self, except_for: Collection[int | None] = ()) -> list[str]:
        """Cancel the pending buys, but for these decision ids. Return the cancelled symbols."""
        assert self.mark
        symbols = [symbol for symbol, buy in self.buys.items() if buy.decision not in except_for]
        for symbol in symbols:
            self.cancel(self.mark.day, symbol)
        return symbols

    def mark_at(self, day: date, holdings: float, stale: int) -> Mark:
        """Record and return the book's worth at a close: its cash plus the value of `holdings`.

        `stale` is how many positions had no price that day, and count at their last one.
        """
        transfer = self.mark.transfer if self.mark and self.mark.day == day else ZERO
        # Four decimals first, so that float noise cannot decide which way half a cent goes.
        equity = (self.cash + Decimal(f"{holdings:.4f}")).quantize(CENT)
        return self.add_mark(_new_mark(day, self.cash, equity, stale, transfer))

    def add_mark(self, mark: Mark) -> Mark:
        """Make this the book's latest recorded worth, queue it for the journal, and return it."""
        self.mark = mark
        self.marks.append(mark)
        return mark

    def restate(self, mark: Mark) -> None:
        """Replace the book's recorded worth at an earlier close, or its latest, with this one."""
        self.marks.append(mark)
        if self.mark and self.mark.day == mark.day:
            self.mark = mark
