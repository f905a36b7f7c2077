"""Makes the broker's orders what the book wants: its sales, its buys and its stops."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import partial

from trader_core.api import fmt
from trader_core.api.broker import OrderRejected
from trader_core.api.errors import ServiceError
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Book, Order, split_shares
from trader_core.common.problems import FatalError
from trader_core.common.signals import uninterrupted
from trader_core.execution.broker.exposure import Exposure, resting_price
from trader_core.execution.broker.funds import Funds, limit_for, unseen_cost_of_a_probe
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.sender import CancelPending, Sender
from trader_core.execution.broker.stops import StopKeeper
from trader_core.journal.broker import BrokerOrder, Kind

_GIVE_UP_A_REFUSED_SALE = timedelta(days=7)
_NO_PRICE = "The broker gives no present price, and the cash would not cover a large rise"


@dataclass(slots=True)
class OrderManager:
    store: OrderStore
    sender: Sender
    exposure: Exposure
    stops: StopKeeper
    entries_allowed: Callable[[], bool]
    funds: Funds
    failed: set[tuple[str, str]] = field(default_factory=set)
    """What has been tried in vain during this run, by step and symbol."""
    _until_protected: ExitStack = field(default_factory=ExitStack, init=False)
    """Holds Ctrl-C back from a buy's first request that changes anything, until it has its stop."""

    @property
    def _book(self) -> Book:
        return self.store.book

    def run(self, *, adjusting: bool, except_for: Collection[str]) -> None:
        """One symbol's failure costs only itself, and every sale is followed by protection."""
        book, protect = self._book, partial(self.stops.protect, adjusting=adjusting)
        symbols = {*book.positions, *book.sells, *(t.symbol for t in self.store.orders if t.open)}
        symbols.difference_update(except_for)
        # The stop of an old symbol may reserve the shares of a new one, so it goes first.
        for symbol in sorted(symbols, key=lambda symbol: (symbol in book.positions, symbol)):
            with uninterrupted():
                self._attempt("end", self._end_overdue, symbol)
                self._attempt("sell", self._sell, symbol)
                self._attempt("protect", protect, symbol)
        buys = [symbol for symbol in book.buys if symbol not in except_for]
        for symbol in buys:
            self._buy_and_protect(symbol, protect)
        self._follow_slow_probes(buys, protect)
        for symbol in self.store.unprotected():
            if symbol not in except_for and self.store.open_for(symbol, "buy"):
                self.failed.discard(("end", symbol))  # The broker may take the cancel by now.
                self._end_and_protect(symbol, protect)
        self.store.commit()

    def _buy_and_protect(self, symbol: str, protect: Callable[[str], None]) -> None:
        with self._until_protected:
            self._attempt("buy", self._buy, symbol)
            if symbol in self._book.positions:
                self._end_and_protect(symbol, protect)

    def _end_and_protect(self, symbol: str, protect: Callable[[str], None]) -> None:
        with uninterrupted():
            self._attempt("end", self._end_overdue, symbol)
            self._attempt("protect", protect, symbol)

    def _follow_slow_probes(self, symbols: Collection[str], protect: Callable[[str], None]) -> None:
        """Wait longer for the probes that have not filled, and send the rest of their buys."""
        if not self.sender.market_is_open:
            return
        probes = [
            ticket
            for symbol in symbols
            for ticket in self.store.open_for(symbol, "buy")
            if self.store.is_probe(ticket) and ("buy", symbol) not in self.failed
        ]
        for probe in self.sender.wait_for_slow_fills(probes):
            if probe.open:
                self.failed.add(("buy", probe.symbol))
                message = (
                    "The broker gives no present price, and the buy's first share has not filled. "
                    "The first run after that fill sends the rest."
                )
                self.store.fault("buy_waits", message, probe.symbol)
            else:
                self._buy_and_protect(probe.symbol, protect)

    def _attempt(self, step: str, work: Callable[[str], None], symbol: str) -> None:
        if (step, symbol) in self.failed:
            return
        try:
            work(symbol)
        except FatalError:
            raise
        except Exception as error:
            waits = isinstance(error, CancelPending)
            if waits or step != "protect":
                self.failed.add((step, symbol))
            if waits and step == "sell":
                self.failed.add(("protect", symbol))
                when = "next run" if self.sender.market_is_open else "run after the open"
                message = f"{error} Until the {when} sells, it has neither its sale nor a stop."
                self.store.fault("sale_waits", message, symbol)
            elif step == "protect":
                lead = "Its stop is not as it should be. "
                self.store.fault("unprotected", lead + describe(error), symbol)
            else:
                self.store.fault("order_failed", describe(error), symbol)

    def _end_overdue(self, symbol: str) -> None:
        """A market order gets one session. Until a buy ends, the broker may refuse a stop."""
        sender = self.sender
        for ticket in self.store.open_for(symbol, "buy", "sell", "stop_sale"):
            unwanted = ticket.kind == "buy" and (
                ticket.filled or self.store.journal.halted_since or self._adds_under_a_stop(ticket)
            )
            if ticket.order_id:
                if unwanted or ticket.cancelling or sender.last_closed > ticket.day:
                    sender.withdraw(ticket)
            elif ticket.kind == "stop_sale" or not self._order_of(ticket):
                sender.withdraw(ticket)

    def _order_of(self, ticket: BrokerOrder) -> Order | None:
        order = (self._book.buys if ticket.kind == "buy" else self._book.sells).get(ticket.symbol)
        return order if order and order.decision == ticket.decision else None

    def _unsent(self, kind: Kind, symbol: str, order: Order) -> BrokerOrder | None:
        """Return the ticket for an order, unless the broker has it or may have it."""
        for ticket in self.store.open_for(symbol, kind):
            if ticket.decision == order.decision:
                if ticket.order_id or ticket.client_id in self.sender.unknown:
                    return None
                ticket.day = self.sender.last_closed
                return ticket
        return self.sender.ticket(kind, symbol, order.quantity, decision=order.decision)

    def _give_up(self, ticket: BrokerOrder) -> None:
        if ticket in self.store.orders:
            self.sender.drop(ticket)
        if self._order_of(ticket):
            self.store.end_order(ticket, self.sender.today)

    def _buy(self, symbol: str) -> None:
        order, sender, ex = self._book.buys.get(symbol), self.sender, self.exposure.ex(symbol)
        if not order or not (ticket := self._unsent("buy", symbol, order)):
            return
        if sender.today > order.day:
            self._give_up(ticket)
            message = "The buy was not sent before its open, and has expired."
            self.store.fault("order_expired", message, symbol)
        elif not self._is_still_wanted(symbol, order):
            self._give_up(ticket)
        elif ex.split != 1 and ticket not in self.store.orders:
            # The broker would price the new number of shares at the old price.
            self._wait_for_the_open(symbol, order, "It splits at the next open")
        elif order.day > sender.today:
            pass
        elif ticket not in self.store.orders and (cause := self._cause_to_wait(symbol, order)):
            self._wait_for_the_open(symbol, order, cause)
        elif self._adds_under_a_stop(ticket) and not sender.market_is_open:
            self._give_up(ticket)
            self._book.targets.pop(symbol, None)
            message = "Only a run after the open can add to a holding that has a stop."
            self.store.fault("order_expired", message, symbol)
        elif ex.split != 1:
            self._give_up(ticket)
        elif sender.market_is_open:
            self._buy_now(symbol, order, ticket)
        else:
            self._buy_at_the_next_open(symbol, order, ticket)

    def _buy_at_the_next_open(self, symbol: str, order: Order, ticket: BrokerOrder) -> None:
        self.funds.follow_the_close(symbol, order)
        ticket.quantity = self.funds.shares_overnight(order)
        if self._send_buy(symbol, order, ticket) and order.crossed:
            self._tell_late("buy", symbol)

    def _buy_now(self, symbol: str, order: Order, ticket: BrokerOrder) -> None:
        """Send a buy while the market is open, cut to what the cash covers at the present price."""
        quote = self.funds.present_price(symbol)
        price = quote or self.funds.probed_price(symbol)
        if price and order.stop and price <= order.stop:
            self._give_up(ticket)
            raise ServiceError(
                f"The buy is dropped: the price of {fmt.price(price)} is through its stop of "
                f"{fmt.price(order.stop)}."
            )
        if price:
            ticket.quantity = self.funds.shares_now(symbol, order, price)
            self._tell_if_cut(symbol, order, ticket.quantity, price)
            self._send_buy(symbol, order, ticket, limit_for(price) if quote else None)
        else:
            self._buy_without_a_price(symbol, order, ticket)

    def _buy_without_a_price(self, symbol: str, order: Order, ticket: BrokerOrder) -> None:
        """Send the buy whole if the cash is ample, or else a probe to size the rest on."""
        cash = self.funds.cash_now(symbol)
        if cash >= self.funds.unseen_cost_of_unsent_buys():
            ticket.quantity = order.quantity
            self._send_buy(symbol, order, ticket)
        elif cash >= unseen_cost_of_a_probe(order):
            ticket.quantity = Decimal(1)
            if self._send_buy(symbol, order, ticket, is_probe=True) and ticket.filled:
                self._buy(symbol)
        elif self._adds_under_a_stop(ticket) or ticket in self.store.orders:
            self._tell_if_cut(symbol, order, ZERO, None)
            self._give_up(ticket)
        else:
            message = f"{_NO_PRICE}, so the evening run sizes the buy on the close."
            self.store.warn("buy_waits", message, symbol)

    def _send_buy(
        self,
        symbol: str,
        order: Order,
        ticket: BrokerOrder,
        limit: Decimal | None = None,
        *,
        is_probe: bool = False,
    ) -> bool:
        """Send the ticket unless nothing is left to buy, and tell whether it was sent.

        An add has no leg, as one stop for all the shares follows the fill. Nor has a buy with a
        limit: it must end with the session, and its leg would end with it.
        """
        self._until_protected.enter_context(uninterrupted())
        has_leg = not (limit or self._adds_under_a_stop(ticket))
        if ticket.quantity > 0 and self._has_a_stop(symbol):
            self.stops.withdraw_all(symbol)  # Beside it, a buy is refused as a wash trade.
        if ticket.quantity <= 0 or self._book.buys.get(symbol) is not order:
            self._give_up(ticket)
            return False
        if not is_probe:
            order.quantity = ticket.quantity
        stop = resting_price(order.stop, order.close, self.exposure.ex(symbol))
        ticket.stop = stop if has_leg else None
        self.sender.wait_for_fill(self.sender.send(ticket, limit))
        if limit:
            self._withdraw_limit_buy(ticket)
        return True

    def _withdraw_limit_buy(self, ticket: BrokerOrder) -> None:
        try:
            self.sender.withdraw(ticket)
        except ServiceError as error:
            raise ServiceError(
                f"{error} It ends at the close. What it buys has no stop until the next run."
            ) from None

    def _tell_if_cut(
        self, symbol: str, order: Order, quantity: Decimal, price: Decimal | None
    ) -> None:
        if quantity < order.quantity:
            cause = (
                f"At its price of {fmt.price(price)}, the cash covers no more"
                if price
                else _NO_PRICE
            )
            bought = probe.filled if (probe := self.store.filled_probe(symbol)) else ZERO
            message = f"The buy of {order.quantity + bought:f} is cut to {quantity + bought:f}."
            self.store.warn("buy_cut", f"{message} {cause}.", symbol)

    def _adds_under_a_stop(self, buy: BrokerOrder) -> bool:
        """Tell whether an earlier decision opened the holding, and it has a stop."""
        symbol = buy.symbol
        return self._has_a_stop(symbol) and self._book.positions[symbol].decision != buy.decision

    def _has_a_stop(self, symbol: str) -> bool:
        return symbol in self._book.positions and self._book.positions[symbol].stop is not None

    def _is_still_wanted(self, symbol: str, order: Order) -> bool:
        target = self._book.targets.get(symbol)
        if order.weighted and (target is None or target.decision != order.decision):
            return False
        if self.store.filled_probe(symbol) and symbol not in self._book.positions:
            return False  # Its first share has been stopped out.
        is_closed = symbol in self._book.frozen or self.exposure.ex(symbol).restructures
        return not is_closed and self.entries_allowed()

    def _cause_to_wait(self, symbol: str, order: Order) -> str | None:
        """On the evening of its decision, return why a buy to a weight cannot be sent yet."""
        if not order.weighted or order.crossed or self.sender.market_is_open:
            return None
        if self._has_a_stop(symbol):
            return "It adds to a holding whose stop must stay overnight"
        if self.funds.shares_overnight(order) < order.quantity:
            return "It needs more cash than is free"
        return None

    def _wait_for_the_open(self, symbol: str, order: Order, cause: str) -> None:
        order.crossed = order.crossed or order.day
        order.day = self.store.calendar.after(self.sender.today)
        self.store.warn("buy_waits", f"{cause}, so the run after the open sends the buy.", symbol)

    def _sell(self, symbol: str) -> None:
        """A sale never expires. It is sent by the first run that can."""
        order, sender, ex = self._book.sells.get(symbol), self.sender, self.exposure.ex(symbol)
        if not order or not (ticket := self._unsent("sell", symbol, order)):
            return
        theirs = self.store.account.others.get(symbol, ZERO)
        if symbol in self._book.frozen and self.exposure.sellable(symbol, ex, theirs) <= 0:
            self._give_up(ticket)
            raise ServiceError("Not sold: it is in doubt whose the shares are. Settle that first.")
        self.stops.withdraw_all(symbol)
        wanted = split_shares(order.quantity, ex)
        ticket.quantity = min(wanted, self.exposure.sellable(symbol, ex, theirs))
        if ticket.quantity <= 0:
            self._give_up(ticket)
            return
        try:
            placed = sender.send(ticket)
        except OrderRejected:
            if sender.today - order.day > _GIVE_UP_A_REFUSED_SALE:
                self._give_up(ticket)
            raise
        if sender.last_closed > order.day:
            self._tell_late("sale", symbol)
        sender.wait_for_fill(placed)

    def _tell_late(self, noun: str, symbol: str) -> None:
        message = f"The {noun} goes out late, as no run after the open could send it."
        self.store.warn("late", message, symbol)
