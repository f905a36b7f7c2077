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
from trader_core.execution.broker.funds import Funds, limit_for, reserve_for_a_probe
from trader_core.execution.broker.inventory import Inventory, resting_price
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.sender import CancelPending, Sender
from trader_core.execution.broker.stops import StopKeeper
from trader_core.journal.broker import BrokerOrder, Kind
from trader_core.market.dated_universe import DatedUniverse

_GIVE_UP_A_REFUSED_SALE = timedelta(days=7)

_NO_PRICE = "The broker gives no present price, and the cash would not cover a large rise"


@dataclass(slots=True)
class OrderManager:
    """Sends the live book's sales, buys and stops to the broker, one symbol at a time."""

    store: OrderStore
    sender: Sender
    inventory: Inventory
    stops: StopKeeper
    entries_allowed: Callable[[], bool]
    funds: Funds
    dated: DatedUniverse | None
    failed: set[tuple[str, str]] = field(default_factory=set)
    """The steps that have failed during this run, each with its symbol."""
    _until_protected: ExitStack = field(default_factory=ExitStack, init=False)
    """Holds Ctrl-C back from a buy's first request that changes anything, until it has its stop."""

    @property
    def _book(self) -> Book:
        return self.store.book

    def run(self, *, adjusting: bool, except_for: Collection[str]) -> None:
        """Cancel overdue orders, send the sales and the buys, and place a stop after each.

        One symbol's failure costs only that symbol. Those in `except_for` are left alone.
        `adjusting` lets the prices of stops change while the market is closed.
        """
        book = self._book
        protect = partial(self.stops.protect, adjusting=adjusting)
        symbols = {
            *book.positions,
            *book.sells,
            *(one.symbol for one in self.store.orders if one.open),
        }
        symbols.difference_update(except_for)
        # The stop of an old symbol may reserve the shares of a new one, so it goes first.
        for symbol in sorted(symbols, key=lambda symbol: (symbol in book.positions, symbol)):
            with uninterrupted():
                self._attempt("end", self._cancel_overdue, symbol)
                self._attempt("sell", self._sell, symbol)
                self._attempt("protect", protect, symbol)
        buys = [symbol for symbol in book.buys if symbol not in except_for]
        for symbol in buys:
            self._buy_and_protect(symbol, protect)
        self._follow_slow_probes(buys, protect)
        for symbol in self.store.unprotected():
            if symbol not in except_for and self.store.open_for(symbol, "buy"):
                self.failed.discard(("end", symbol))  # The broker may take the cancel by now.
                self._cancel_overdue_and_protect(symbol, protect)
        self.store.commit()

    def _buy_and_protect(self, symbol: str, protect: Callable[[str], None]) -> None:
        """Send the symbol's buy and, if it is then held, place its stop."""
        with self._until_protected:
            self._attempt("buy", self._buy, symbol)
            if symbol in self._book.positions:
                self._cancel_overdue_and_protect(symbol, protect)

    def _cancel_overdue_and_protect(self, symbol: str, protect: Callable[[str], None]) -> None:
        """Cancel the symbol's overdue orders and place its stop, holding back Ctrl-C meanwhile."""
        with uninterrupted():
            self._attempt("end", self._cancel_overdue, symbol)
            self._attempt("protect", protect, symbol)

    def _follow_slow_probes(self, symbols: Collection[str], protect: Callable[[str], None]) -> None:
        """Wait longer for the single shares that were sent to learn a price, and then buy the rest.

        One that still has not filled is a fault. `protect` places a symbol's stop.
        """
        if not self.sender.market_is_open:
            return
        probes = [
            broker_order
            for symbol in symbols
            for broker_order in self.store.open_for(symbol, "buy")
            if self.store.is_probe(broker_order) and ("buy", symbol) not in self.failed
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
        """Do one step's `work` for a symbol, and report an error as a fault.

        A step that has failed is not tried again in this run, unless it is to place the stop.
        """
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

    def _cancel_overdue(self, symbol: str) -> None:
        """Cancel the symbol's market orders that have had their session, or are no longer wanted.

        That includes a buy that has filled in part: until it ends, the broker may refuse a stop.
        """
        sender = self.sender
        for broker_order in self.store.open_for(symbol, "buy", "sell", "stop_sale"):
            unwanted = broker_order.kind == "buy" and (
                broker_order.filled
                or self.store.journal.halted_since
                or self._adds_under_a_stop(broker_order)
                or self._would_buy_a_non_member(symbol)
            )
            if broker_order.order_id:
                if unwanted or broker_order.cancelling or sender.last_closed > broker_order.day:
                    sender.withdraw(broker_order)
            elif broker_order.kind == "stop_sale" or not self._book_order_of(broker_order):
                sender.withdraw(broker_order)

    def _would_buy_a_non_member(self, symbol: str) -> bool:
        """Tell whether the symbol is no member in the session that is open, or else in the next."""
        if not self.dated:
            return False
        return not self.dated.may_fill(symbol, self.store.calendar.after(self.sender.last_closed))

    def _book_order_of(self, broker_order: BrokerOrder) -> Order | None:
        """Return the book's order that a broker order carries out; None if that is gone."""
        orders = self._book.buys if broker_order.kind == "buy" else self._book.sells
        order = orders.get(broker_order.symbol)
        return order if order and order.decision == broker_order.decision else None

    def _unsent_order(self, kind: Kind, symbol: str, order: Order) -> BrokerOrder | None:
        """Return the broker order to send for a book's order; None if the broker may have it."""
        for broker_order in self.store.open_for(symbol, kind):
            if broker_order.decision == order.decision:
                if broker_order.order_id or broker_order.client_id in self.sender.unknown:
                    return None
                broker_order.day = self.sender.last_closed
                return broker_order
        return self.sender.new_order(kind, symbol, order.quantity, decision=order.decision)

    def _give_up(self, broker_order: BrokerOrder) -> None:
        """Drop an unsent broker order, and the book's order that it was to carry out."""
        if broker_order in self.store.orders:
            self.sender.drop(broker_order)
        if self._book_order_of(broker_order):
            self.store.end_order(broker_order, self.sender.today)

    def _buy(self, symbol: str) -> None:
        """Send the symbol's pending buy, put it off until after the open, or give it up."""
        order = self._book.buys.get(symbol)
        broker_order = self._unsent_order("buy", symbol, order) if order else None
        if not (order and broker_order):
            return
        sender = self.sender
        ex = self.inventory.coming_action(symbol)
        if sender.today > order.day:
            self._give_up(broker_order)
            message = "The buy was not sent before its open, and has expired."
            self.store.fault("order_expired", message, symbol)
        elif self._would_buy_a_non_member(symbol) or not self._is_still_wanted(symbol, order):
            self._give_up(broker_order)
        elif ex.split != 1 and broker_order not in self.store.orders:
            # The broker would price the new number of shares at the old price.
            self._wait_for_the_open(symbol, order, "It splits at the next open")
        elif order.day > sender.today:
            pass
        elif broker_order not in self.store.orders and (
            cause := self._cause_to_wait(symbol, order)
        ):
            self._wait_for_the_open(symbol, order, cause)
        elif self._adds_under_a_stop(broker_order) and not sender.market_is_open:
            self._give_up(broker_order)
            self._book.targets.pop(symbol, None)
            message = "Only a run after the open can add to a holding that has a stop."
            self.store.fault("order_expired", message, symbol)
        elif ex.split != 1:
            self._give_up(broker_order)
        elif sender.market_is_open:
            self._buy_now(symbol, order, broker_order)
        else:
            self._buy_at_the_next_open(symbol, order, broker_order)

    def _buy_at_the_next_open(self, symbol: str, order: Order, broker_order: BrokerOrder) -> None:
        """Send a buy while the market is closed, cut to what the cash covers at the last close."""
        self.funds.update_close(symbol, order)
        broker_order.quantity = self.funds.shares_overnight(order)
        if self._send_buy(symbol, order, broker_order) and order.crossed:
            self._warn_late("buy", symbol)

    def _buy_now(self, symbol: str, order: Order, broker_order: BrokerOrder) -> None:
        """Send a buy while the market is open, cut to what the cash covers at the present price."""
        quote = self.funds.present_price(symbol)
        price = quote or self.funds.probed_price(symbol)
        if price and order.stop and price <= order.stop:
            self._give_up(broker_order)
            raise ServiceError(
                f"The buy is dropped: the price of {fmt.price(price)} is through its stop of "
                f"{fmt.price(order.stop)}."
            )
        if price:
            broker_order.quantity = self.funds.shares_now(symbol, order, price)
            self._warn_if_cut(symbol, order, broker_order.quantity, price)
            self._send_buy(symbol, order, broker_order, limit_for(price) if quote else None)
        else:
            self._buy_without_a_price(symbol, order, broker_order)

    def _buy_without_a_price(self, symbol: str, order: Order, broker_order: BrokerOrder) -> None:
        """Send the buy whole if the cash is ample, or else one share, to learn the price.

        If the cash is too little even for that, the buy waits for the evening or is given up.
        """
        cash = self.funds.cash_now(symbol)
        if cash >= self.funds.reserve_for_unsent_buys():
            broker_order.quantity = order.quantity
            self._send_buy(symbol, order, broker_order)
        elif cash >= reserve_for_a_probe(order):
            broker_order.quantity = Decimal(1)
            if self._send_buy(symbol, order, broker_order, is_probe=True) and broker_order.filled:
                self._buy(symbol)
        elif self._adds_under_a_stop(broker_order) or broker_order in self.store.orders:
            self._warn_if_cut(symbol, order, ZERO, None)
            self._give_up(broker_order)
        else:
            message = f"{_NO_PRICE}, so the evening run sizes the buy on the close."
            self.store.warn("buy_waits", message, symbol)

    def _send_buy(
        self,
        symbol: str,
        order: Order,
        broker_order: BrokerOrder,
        limit: Decimal | None = None,
        *,
        is_probe: bool = False,
    ) -> bool:
        """Send the buy unless nothing is left of it, and tell whether it was sent.

        Its stop is attached to it, with two exceptions. A buy that adds to a holding gets one stop
        for all the shares after the fill. A buy with a `limit` price must end with the session, and
        an attached stop would end with it. `is_probe` means that this is only the first share, sent
        to learn the price, so the book's order keeps its size.
        """
        self._until_protected.enter_context(uninterrupted())
        has_leg = not (limit or self._adds_under_a_stop(broker_order))
        if broker_order.quantity > 0 and self._has_a_stop(symbol):
            self.stops.withdraw_all(symbol)  # Beside it, a buy is refused as a wash trade.
        if broker_order.quantity <= 0 or self._book.buys.get(symbol) is not order:
            self._give_up(broker_order)
            return False
        if not is_probe:
            order.quantity = broker_order.quantity
        stop = resting_price(order.stop, order.close, self.inventory.coming_action(symbol))
        broker_order.stop = stop if has_leg else None
        self.sender.wait_for_fill(self.sender.send(broker_order, limit))
        if limit:
            self._withdraw_limit_buy(broker_order)
        return True

    def _withdraw_limit_buy(self, broker_order: BrokerOrder) -> None:
        """Cancel what has not filled of a buy with a limit, or raise."""
        try:
            self.sender.withdraw(broker_order)
        except ServiceError as error:
            raise ServiceError(
                f"{error} It ends at the close. What it buys has no stop until the next run."
            ) from None

    def _warn_if_cut(
        self, symbol: str, order: Order, quantity: Decimal, price: Decimal | None
    ) -> None:
        """Warn if the cash covers only `quantity` of a buy. A `price` of None is unknown."""
        if quantity < order.quantity:
            cause = _NO_PRICE
            if price:
                cause = f"At its price of {fmt.price(price)}, the cash covers no more"
            probe = self.store.filled_probe(symbol)
            bought = probe.filled if probe else ZERO
            message = f"The buy of {order.quantity + bought:f} is cut to {quantity + bought:f}."
            self.store.warn("buy_cut", f"{message} {cause}.", symbol)

    def _adds_under_a_stop(self, buy: BrokerOrder) -> bool:
        """Tell whether a buy adds to a holding that has a stop, and that another decision began."""
        symbol = buy.symbol
        return self._has_a_stop(symbol) and self._book.positions[symbol].decision != buy.decision

    def _has_a_stop(self, symbol: str) -> bool:
        return symbol in self._book.positions and self._book.positions[symbol].stop is not None

    def _is_still_wanted(self, symbol: str, order: Order) -> bool:
        """Tell whether a pending buy may still be sent.

        It may not if its target weight was dropped or replaced, its first share was stopped out,
        its symbol is frozen or faces a spin-off, merger or rename, or all buys are barred.
        """
        target = self._book.targets.get(symbol)
        if order.weighted and (target is None or target.decision != order.decision):
            return False
        if self.store.filled_probe(symbol) and symbol not in self._book.positions:
            return False  # Its first share has been stopped out.
        is_closed = symbol in self._book.frozen or self.inventory.coming_action(symbol).restructures
        return not is_closed and self.entries_allowed()

    def _cause_to_wait(self, symbol: str, order: Order) -> str | None:
        """Return why a buy to a share of equity must wait for the open; None if it need not.

        Only one that was decided this evening waits: if it adds to a holding that has a stop, or if
        the free cash does not cover it.
        """
        if not order.weighted or order.crossed or self.sender.market_is_open:
            return None
        if self._has_a_stop(symbol):
            return "It adds to a holding whose stop must stay overnight"
        if self.funds.shares_overnight(order) < order.quantity:
            return "It needs more cash than is free"
        return None

    def _wait_for_the_open(self, symbol: str, order: Order, cause: str) -> None:
        """Put a buy off until the run after the next open, and warn with this cause."""
        order.crossed = order.crossed or order.day
        order.day = self.store.calendar.after(self.sender.today)
        self.store.warn("buy_waits", f"{cause}, so the run after the open sends the buy.", symbol)

    def _sell(self, symbol: str) -> None:
        """Cancel the symbol's stops, and send its pending sale.

        A sale does not expire, so the first run that can sends it. One that the broker still
        refuses after a week is given up.
        """
        order = self._book.sells.get(symbol)
        broker_order = self._unsent_order("sell", symbol, order) if order else None
        if not (order and broker_order):
            return
        sender = self.sender
        ex = self.inventory.coming_action(symbol)
        theirs = self.store.account.others.get(symbol, ZERO)
        if symbol in self._book.frozen and self.inventory.sellable(symbol, ex, theirs) <= 0:
            self._give_up(broker_order)
            raise ServiceError(
                "Not sold: the broker's share count differs from the journal's. "
                f"Run `trader settle {symbol}`."
            )
        self.stops.withdraw_all(symbol)
        wanted = split_shares(order.quantity, ex)
        broker_order.quantity = min(wanted, self.inventory.sellable(symbol, ex, theirs))
        if broker_order.quantity <= 0:
            self._give_up(broker_order)
            return
        try:
            placed = sender.send(broker_order)
        except OrderRejected:
            if sender.today - order.day > _GIVE_UP_A_REFUSED_SALE:
                self._give_up(broker_order)
            raise
        if sender.last_closed > order.day:
            self._warn_late("sale", symbol)
        sender.wait_for_fill(placed)

    def _warn_late(self, noun: str, symbol: str) -> None:
        """Warn that an order goes out after the open that it was meant for."""
        message = f"The {noun} goes out late, as no run after the open could send it."
        self.store.warn("late", message, symbol)
