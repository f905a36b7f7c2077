"""Makes the broker's orders what the book wants: its sales, its buys and its stops."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import ROUND_DOWN, Decimal

from trader_core.api.errors import ServiceError
from trader_core.api.secrets import describe
from trader_core.books.book import CENT, ZERO, Book, Order, scale_price, split_shares
from trader_core.books.session import ExDate
from trader_core.common.problems import FatalError
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.sender import Sender
from trader_core.journal.broker import BrokerOrder, Kind

_ASSUMED_STOP_LIFE, _RENEW_AHEAD = timedelta(days=90), timedelta(days=35)


def tick_down(price: Decimal) -> Decimal:
    return price.quantize(CENT if price >= 1 else Decimal("0.0001"), ROUND_DOWN)


@dataclass(frozen=True, slots=True)
class OrderManager:
    store: OrderStore
    sender: Sender
    now: Callable[[], datetime]
    disputed: Mapping[str, Decimal]
    """For each frozen symbol, the broker's shares less the book's."""
    coming: Mapping[str, ExDate]
    """What takes effect at the next open. The broker adjusts no order for it."""
    split_early: Collection[str]
    entries_allowed: Callable[[], bool]

    @property
    def _book(self) -> Book:
        return self.store.book

    @property
    def _last_closed(self) -> date:
        return self.store.calendar.last_closed(self.now())

    def run(self) -> None:
        """One symbol's failure costs only itself, and every sale is followed by protection."""
        book = self._book
        symbols = {*book.positions, *book.sells, *(t.symbol for t in self.store.orders if t.open)}
        # The stop of an old symbol may reserve the shares of a new one, so it goes first.
        for symbol in sorted(symbols, key=lambda symbol: (symbol in book.positions, symbol)):
            self._attempt("order_failed", self._end_overdue, symbol)
            self._attempt("order_failed", self._sell, symbol)
            self._attempt("unprotected", self._protect, symbol)
        for symbol in list(book.buys):
            self._attempt("order_failed", self._buy, symbol)
        self.store.commit()

    def _ex(self, symbol: str) -> ExDate:
        return self.coming.get(symbol, ExDate())

    def _attempt(self, code: str, work: Callable[[str], None], symbol: str) -> None:
        try:
            work(symbol)
        except FatalError:
            raise
        except Exception as error:
            lead = "Its stop is not as it should be. " if code == "unprotected" else ""
            self.store.fault(code, lead + describe(error), symbol)

    def _open_has_passed(self, day: date) -> bool:
        return self.sender.today > day

    def _end_overdue(self, symbol: str) -> None:
        """A market order gets one session, and an unsent one expires at its open."""
        for ticket in self.store.open_for(symbol, "buy", "sell", "stop_sale"):
            halted = ticket.kind == "buy" and self.store.journal.halted_since
            if ticket.order_id and (halted or self._last_closed > ticket.day):
                self.sender.withdraw(ticket)
            elif not ticket.order_id and (
                ticket.kind == "stop_sale" or self._open_has_passed(ticket.day)
            ):
                self.sender.withdraw(ticket)
                if not ticket.order_id and ticket.kind != "stop_sale":
                    self._tell_expired(ticket.kind, symbol)

    def _tell_expired(self, kind: Kind, symbol: str) -> None:
        self.store.fault(
            "order_expired", f"The {kind} was not sent before its open, and has expired.", symbol
        )

    def _unsent(self, kind: Kind, symbol: str, order: Order | None) -> BrokerOrder | None:
        """Return the broker order for an order that has yet to be sent, if it is still in time."""
        if order is None:
            return None
        for ticket in self.store.open_for(symbol, kind):
            late = self._open_has_passed(order.day)
            return (
                None
                if ticket.order_id or late or ticket.client_id in self.sender.unknown
                else ticket
            )
        if self._open_has_passed(order.day):
            self._book.cancel(self.sender.today, symbol)
            self._tell_expired(kind, symbol)
            return None
        client_id = f"{self.store.account.tag}-{order.day}-{symbol}-{kind}-{order.decision}"
        return BrokerOrder(
            client_id, kind, symbol, order.day, order.quantity, decision=order.decision
        )

    def _give_up(self, ticket: BrokerOrder) -> None:
        if ticket in self.store.orders:
            self.sender.drop(ticket)
        else:
            self._book.cancel(self.sender.today, ticket.symbol)

    def _buy(self, symbol: str) -> None:
        order = self._book.buys.get(symbol)
        if not order or not (ticket := self._unsent("buy", symbol, order)):
            return
        ticket.quantity = Decimal(int(split_shares(order.quantity, self._ex(symbol))))
        ticket.stop = self._resting_price(symbol, order.stop, order.close)
        settled = symbol not in self._book.frozen and not self._ex(symbol).restructures
        if ticket.quantity and settled and self.entries_allowed():
            self.sender.send(ticket)
        else:
            self._give_up(ticket)

    def _sell(self, symbol: str) -> None:
        order = self._book.sells.get(symbol)
        if not order or not (ticket := self._unsent("sell", symbol, order)):
            return
        theirs = self.store.account.others.get(symbol, ZERO)
        if symbol in self._book.frozen and self._sellable(symbol, theirs) <= 0:
            self._give_up(ticket)
            raise ServiceError("Not sold: it is in doubt whose the shares are. Settle that first.")
        for stop in self.store.open_for(symbol, "stop"):
            self.sender.withdraw(stop)
        wanted = split_shares(order.quantity, self._ex(symbol))
        ticket.quantity = min(wanted, self._sellable(symbol, theirs) - self._being_sold(symbol))
        if ticket.quantity > 0:
            self.sender.send(ticket)
        else:
            self._give_up(ticket)

    def _protect(self, symbol: str) -> None:
        if any(ticket.order_id for ticket in self.store.open_for(symbol, "buy")):
            return  # Its leg is the protection, and a second stop would be refused as a wash trade.
        stops = self.store.open_for(symbol, "stop")
        kept = next((stop for stop in stops if self._fits(stop)), None)
        for stop in stops:
            if stop is not kept:
                self.sender.withdraw(stop)
        if kept and not kept.order_id:
            self.sender.send(kept)
        shares, price = self._wanted_stop(symbol)
        if kept or shares <= 0 or price is None:
            return
        position = self._book.positions[symbol]
        trusted = position.priced_on >= self._last_closed and symbol not in self._book.frozen
        if trusted and position.price <= float(position.stop or 0):
            self.sender.send(self._new_order("stop_sale", symbol, shares, None))
        elif whole := Decimal(int(shares)):  # A fraction cannot rest in a stop.
            self.sender.send(self._new_order("stop", symbol, whole, price))

    def _fits(self, stop: BrokerOrder) -> bool:
        shares, price = self._wanted_stop(stop.symbol)
        expires = stop.expires or stop.day + _ASSUMED_STOP_LIFE
        lasts = expires - self.sender.today > _RENEW_AHEAD
        return lasts and stop.unfilled == int(shares) and stop.stop == price

    def _wanted_stop(self, symbol: str) -> tuple[Decimal, Decimal | None]:
        position = self._book.positions.get(symbol)
        if position is None:
            return ZERO, None
        shares = self._sellable(symbol) - self._being_sold(symbol)
        return shares, self._resting_price(symbol, position.stop, position.price)

    def _resting_price(self, symbol: str, stop: Decimal | None, close: float) -> Decimal | None:
        """Lower a stop for a coming ex-date.

        It is never raised, as that would put it above the market. How far a spin-off takes the
        price down is not known beforehand, so none rests on that day.
        """
        if stop and self._ex(symbol).is_spin_off:
            message = "It has no stop until the close of its spin-off's ex-date."
            self.store.warn("spin_off", message, symbol)
            return None
        factor = min(1.0, self._ex(symbol).scale(close))
        scaled = scale_price(stop, factor) if factor < 1 else stop
        return None if scaled is None else tick_down(scaled)

    def _sellable(self, symbol: str, theirs: Decimal = ZERO) -> Decimal:
        """Return the book's shares at the broker, beside `theirs`, now and after the open."""
        shares = self._book.shares(symbol)
        if symbol in self.disputed:
            shares += min(self.disputed[symbol] - theirs, ZERO)
        after = split_shares(shares, self._ex(symbol))
        return after if symbol in self.split_early else min(shares, after)

    def _being_sold(self, symbol: str) -> Decimal:
        """A sale of unknown fate counts only where a stop beside it could sell others' shares."""
        cautious = symbol in self.disputed or bool(self.store.account.others.get(symbol))
        sales = self.store.open_for(symbol, "sell", "stop_sale")
        return sum(
            (
                t.unfilled
                for t in sales
                if t.order_id or (cautious and t.client_id in self.sender.unknown)
            ),
            ZERO,
        )

    def _new_order(
        self, kind: Kind, symbol: str, shares: Decimal, stop: Decimal | None
    ) -> BrokerOrder:
        day = self._last_closed
        number = self.store.journal.broker.order_count()
        return BrokerOrder(
            f"{self.store.account.tag}-{day}-{symbol}-{kind}-{number}",
            kind,
            symbol,
            day,
            shares,
            stop,
        )
