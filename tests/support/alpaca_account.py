"""A made-up brokerage account that keeps Alpaca's order rules. Symbols are canonical."""

import math
import uuid
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from zoneinfo import ZoneInfo

from support.http import ErrorReply

NEW_YORK = ZoneInfo("America/New_York")
FINAL = {"filled", "canceled", "expired", "rejected", "replaced"}
GTC_LIFE = timedelta(days=90)
MARGIN = 2
BUY_RESERVE = Decimal("1.04")
UNSETTLED = {"accepted", "pending_new", "pending_cancel", "pending_replace"}


def decimal(number):
    return Decimal(str(number))


def error(status, code, message):
    return ErrorReply(status, {"code": code, "message": message})


@dataclass(eq=False)
class Order:
    client_id: str
    symbol: str
    side: str
    quantity: Decimal
    time_in_force: str
    submitted: date
    stop: Decimal | None = None
    status: str = "accepted"
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    filled: Decimal = Decimal(0)
    average_price: Decimal | None = None
    filled_at: datetime | None = None
    commission: Decimal = Decimal(0)
    parent: "Order | None" = field(default=None, repr=False)
    leg: "Order | None" = None
    polls_until_cancelled: float = 0
    number: int = field(default_factory=count().__next__)
    replaced_by: "Order | None" = field(default=None, repr=False)
    replaces: "Order | None" = field(default=None, repr=False)
    limit: Decimal | None = None

    @property
    def is_open(self):
        return self.status not in FINAL

    @property
    def is_working(self):
        """Open, and not a leg that still waits for its parent to fill completely."""
        waits = self.replaces and self.replaces.is_open
        return self.is_open and not waits and (not self.parent or self.parent.status == "filled")

    @property
    def remaining(self):
        return self.quantity - self.filled

    @property
    def expires(self):
        return self.submitted + GTC_LIFE if self.time_in_force == "gtc" else None


@dataclass(frozen=True)
class Fill:
    day: date
    symbol: str
    side: str
    quantity: Decimal
    price: Decimal
    order: Order = field(repr=False, compare=False)


@dataclass(frozen=True)
class PartialFill:
    quantity: Decimal | int
    then: str = "canceled"
    """Or "expired"; or "partially_filled", which leaves the rest to the next session."""


class Account:
    def __init__(self, cash, today):
        self.id = "00000000-0000-4000-8000-000000000001"
        self.cash = decimal(cash)
        self.today = today
        self.flags = {}
        """Such as `{"trading_blocked": True}`."""
        self.positions: dict[str, Decimal] = {}
        self.prices: dict[str, Decimal] = {}
        """The last close. Rules that need a price are skipped for a symbol without one."""
        self.orders: dict[str, Order] = {}
        """By client id, legs too."""
        self.fills: list[Fill] = []
        self.shorts: list[Fill] = []
        """Every fill that left a position below zero."""

        self.fill_price = lambda order, price: price
        self.commission = lambda order, quantity, price: 0
        self.partial_fill = lambda order: None
        self.cancel_polls = 0
        """How many look-ups show `pending_cancel`. `math.inf` stalls across sessions too."""
        self.while_cancelling = lambda order: None
        """Called on each of those look-ups. It may `fill` the order."""
        self.legs_stay_held = False
        """An armed stop leg goes on showing as `held`."""
        self.pays_dividends = False
        self.dividends_paid: list[tuple[str, date]] = []
        self.dividend_type = "DIV"
        self.is_open = False

        # What Alpaca's documents and users' logs leave open.
        self.evening_cancels_stall = False
        """They stay `pending_cancel`, and reserve their shares, until the next open."""
        self.requests_until_free = 0
        """For how many requests a cancelled sale still reserves its shares."""
        self.applies_splits = True
        """A paper account does not."""
        self.stops_at_a_split = "in_place"
        """Or "new_order", "untouched" or "rejected". Only a rejection touches a leg."""
        self.lowers_stops_for_dividends = False
        self.replaces = "plain"
        """Or "legs_too" or "nothing"."""
        self.evening_replaces_wait = False
        """They stay `pending_replace` until the next morning."""
        self.replacing_renews = True
        self.margin = MARGIN
        self.refuses_wash_trades = True
        self.wash_trade_status = 403
        self._held_back: dict[Order, int] = {}

    def open_orders(self, symbol=None):
        orders = self.orders.values()
        return [order for order in orders if order.is_open and symbol in (None, order.symbol)]

    def protected(self, symbol):
        """The shares that a stop would sell if the price fell now."""
        orders = self.open_orders(symbol)
        armed = (o for o in orders if o.stop and o.is_working and o.status != "pending_cancel")
        return sum(order.remaining for order in armed)

    def available(self, symbol):
        sales = [o for o in self.open_orders(symbol) if o.is_working and o.side == "sell"]
        sales += [order for order in self._held_back if order.symbol == symbol]
        return self.positions.get(symbol, 0) - sum(order.remaining for order in sales)

    def tick(self):
        """One more request has been answered."""
        self._held_back = {order: left - 1 for order, left in self._held_back.items() if left}

    def buy_by_hand(self, symbol, quantity, price):
        """Trade outside the API. A negative quantity sells."""
        self._move(symbol, decimal(quantity), decimal(price))
        self.prices.setdefault(symbol, decimal(price))

    @property
    def buying_power(self):
        buys = (order for order in self.open_orders() if order.side == "buy")
        committed = sum(order.remaining * self.prices.get(order.symbol, 0) for order in buys)
        invested = sum(held * self.prices.get(name, 0) for name, held in self.positions.items())
        return (self.cash + invested) * self.margin - invested - committed

    def accept(self, order):
        """Take an order, or raise Alpaca's refusal. While the market is closed, it is queued."""
        if order.client_id in self.orders:
            raise error(422, 40010001, "client_order_id must be unique")
        if any(self.flags.values()):
            raise error(403, 40310000, "account is not authorized to trade")
        self._check_fraction(order)
        if stop := (order.leg or order).stop:
            self._check_stop(order.symbol, stop)
        if order.limit:
            self._check_tick("limit_price", order.limit)
        self._check_against_holdings(order)
        for member in filter(None, (order, order.leg)):
            self.orders[member.client_id] = member
        if self.is_open:
            order.status = "new"
            if not order.stop and order.symbol in self.prices:
                self._execute(order, self.prices[order.symbol])

    def _check_fraction(self, order):
        if order.quantity % 1 and order.leg:
            raise error(422, 42210000, "fractional orders must be simple orders")
        if order.quantity % 1 and order.time_in_force != "day":
            raise error(422, 42210000, "fractional orders must be DAY orders")
        if order.quantity % Decimal("1e-9"):
            raise error(422, 40010001, "qty must have at most 9 decimal places")

    def _check_tick(self, name, price):
        if price % Decimal("0.01" if price >= 1 else "0.0001"):
            message = "sub-penny increment does not fulfill minimum pricing criteria"
            raise error(422, 42210000, f"invalid {name} {price}. {message}")

    def _check_stop(self, symbol, stop):
        self._check_tick("stop_price", stop)
        if symbol in self.prices and stop > self.prices[symbol] - Decimal("0.01"):
            raise error(422, 42210000, "stop_price must be <= base_price - 0.01")

    def _check_against_holdings(self, order):
        working = [other for other in self.open_orders(order.symbol) if other.is_working]
        if self.refuses_wash_trades and any(other.side != order.side for other in working):
            raise error(
                self.wash_trade_status,
                40310000,
                "potential wash trade detected. use complex orders",
            )
        if order.side == "buy":
            reserve = order.limit or self.prices.get(order.symbol, 0) * BUY_RESERVE
            if order.quantity * reserve > self.buying_power:
                raise error(403, 40310000, "insufficient buying power")
            return
        # With nothing reserved an oversized sale goes through, for a test to find in `shorts`.
        available = self.available(order.symbol)
        if available != self.positions.get(order.symbol, 0) and order.quantity > available:
            counts = f"(requested: {order.quantity}, available: {available})"
            raise error(403, 40310000, f"insufficient qty available for order {counts}")

    def request_cancel(self, order):
        if not order.is_open or order.status in ("pending_cancel", "pending_replace"):
            raise error(422, 42210000, f'order is already in "{order.status}" state')
        if self.evening_cancels_stall and not self.is_open and order.is_working:
            order.status, order.polls_until_cancelled = "pending_cancel", 10**9
        elif self.cancel_polls:
            order.status, order.polls_until_cancelled = "pending_cancel", self.cancel_polls
        else:
            self._confirm_cancel(order)

    def _confirm_cancel(self, order):
        if order.side == "sell" and order.is_working and self.requests_until_free:
            self._held_back[order] = self.requests_until_free
        self.end(order)

    def request_replace(self, order, stop, client_id):
        allowed = self.replaces == "legs_too" or (self.replaces == "plain" and not order.parent)
        if not order.is_open or order.status in UNSETTLED or not allowed:
            raise error(422, 42210000, f"cannot replace order in {order.status} status")
        if stop == order.stop:
            raise error(422, 42210000, "order parameters are not changed")
        if client_id in self.orders:
            raise error(422, 40010001, "client_order_id must be unique")
        self._check_stop(order.symbol, stop)
        new = self._successor(order, client_id, stop=stop)
        if self.replacing_renews:
            new.submitted = self.today
        if self.evening_replaces_wait and not self.is_open:
            order.status, new.status = "pending_replace", "accepted"
        else:
            self._take_over(new)
        return new

    def _successor(self, order, client_id=None, **changes):
        new = replace(
            order,
            id=str(uuid.uuid4()),
            client_id=client_id or str(uuid.uuid4()),
            replaces=order,
            **{"quantity": order.remaining, "filled": Decimal(0), "average_price": None} | changes,
        )
        self.orders[new.client_id] = new
        return new

    def _take_over(self, new):
        old = new.replaces
        if old.is_open:
            old.status, old.replaced_by, new.status = "replaced", new, "new"
        else:
            new.status = "rejected"

    def poll(self, order):
        if order.status != "pending_cancel":
            return
        if order.polls_until_cancelled > 0:
            order.polls_until_cancelled -= 1
            self.while_cancelling(order)
        else:
            self._confirm_cancel(order)

    def end(self, order, status="canceled"):
        """Close an order at once, and cancel the rest of its group."""
        order.status = status
        for member in (order.parent, order.leg):
            if member and member.is_open:
                member.status = "canceled"

    def fill(self, order, price, quantity=None):
        """Fill what remains of an order, or `quantity` of it, today."""
        price = decimal(price)
        quantity = order.remaining if quantity is None else min(decimal(quantity), order.remaining)
        paid = order.filled * (order.average_price or 0) + quantity * price
        order.filled += quantity
        order.average_price = price if order.filled == quantity else round(paid / order.filled, 9)
        order.filled_at = datetime.combine(self.today, time(12 if order.stop else 9, 30), NEW_YORK)
        if not order.remaining:
            order.status = "filled"
            if order.leg and order.leg.status == "held" and not self.legs_stay_held:
                order.leg.status = "new"
        elif order.status != "pending_cancel":
            order.status = "partially_filled"

        commission = decimal(self.commission(order, quantity, price))
        order.commission += commission
        self.cash -= commission
        self._move(order.symbol, quantity if order.side == "buy" else -quantity, price)
        self.fills.append(Fill(self.today, order.symbol, order.side, quantity, price, order))
        if self.positions.get(order.symbol, 0) < 0:
            self.shorts.append(self.fills[-1])

    def _move(self, symbol, quantity, price):
        self.cash -= quantity * price
        self.positions[symbol] = self.positions.get(symbol, 0) + quantity
        if not self.positions[symbol]:
            del self.positions[symbol]

    def split(self, symbol, new, old):
        ratio = decimal(new) / decimal(old)
        if symbol in self.prices:
            self.prices[symbol] /= ratio
        if symbol in self.positions and self.applies_splits:
            self.positions[symbol] = round(self.positions[symbol] * decimal(new) / decimal(old), 9)
        self._before_the_open()
        for order in self.open_orders(symbol):
            if order.stop and self.stops_at_a_split == "rejected":
                self.end(order, "rejected")
            elif not self.applies_splits or self.stops_at_a_split == "untouched":
                continue
            elif ratio < 1 and order.time_in_force == "gtc":
                self.end(order)
            elif order.stop and not order.parent:
                adjusted = {
                    "stop": round(order.stop / ratio, 2),
                    "quantity": order.remaining * ratio // 1,
                }
                if self.stops_at_a_split == "new_order":
                    self._take_over(self._successor(order, **adjusted))
                else:
                    order.stop, order.quantity = (
                        adjusted["stop"],
                        order.filled + adjusted["quantity"],
                    )

    def dividend(self, symbol, rate, day):
        if self.pays_dividends and symbol in self.positions:
            self.cash += round(self.positions[symbol] * decimal(rate), 2)
            self.dividends_paid.append((symbol, day))
        for order in self.open_orders(symbol) if self.lowers_stops_for_dividends else ():
            if order.stop and not order.parent:
                order.stop = round(order.stop - decimal(rate), 2)

    def _before_the_open(self):
        self._held_back.clear()
        for order in self.open_orders():
            if order.replaces and order.status == "accepted":
                self._take_over(order)
        for order in self.open_orders():
            if order.status == "pending_cancel" and order.polls_until_cancelled < math.inf:
                self.end(order)

    def open_session(self, day, bars):
        """Market orders fill at the open, and then the stops that it is through."""
        self.today, self.is_open = day, True
        self._before_the_open()
        for order in self.open_orders():
            if order.expires and order.expires < day:
                self.end(order)
        opens = {symbol: decimal(bar[0]) for symbol, bar in bars.items()}
        for order in sorted(self.open_orders(), key=lambda order: order.stop is not None):
            price = opens.get(order.symbol)
            if order.is_working and price and (order.stop is None or price <= order.stop):
                self._execute(order, price)
        for order in self.open_orders():
            if order.status == "accepted":
                order.status = "new"
        self.prices.update(opens)

    def close_session(self, bars):
        """Stops that the low touches fill, and the day's limit orders end. Other orders wait."""
        for order in self.open_orders():
            if order.is_working and order.stop and order.symbol in bars:
                fired = any(
                    fill.order is order and fill.day == self.today for fill in self.fills[-20:]
                )
                if decimal(bars[order.symbol][2]) <= order.stop and not fired:
                    self._execute(order, min(self.prices[order.symbol], order.stop))
        for order in self.open_orders():
            if order.expires == self.today or (order.limit and order.time_in_force == "day"):
                self.end(order)
        self.prices.update({symbol: decimal(bar[3]) for symbol, bar in bars.items()})
        self.is_open = False

    def _execute(self, order, price):
        if order.limit and self.fill_price(order, price) > order.limit:
            return
        part = self.partial_fill(order)
        quantity = part.quantity if part else order.remaining
        if quantity:
            self.fill(order, self.fill_price(order, price), quantity)
        if order.is_open and part.then in FINAL:
            self.end(order, part.then)
