"""Sends, replaces and withdraws one order, so that neither a crash nor a lost reply repeats it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

from trader_core.api.broker import (
    Broker,
    OrderRejected,
    OrderRequest,
    OrderStatus,
    Side,
    StopAboveMarket,
)
from trader_core.api.errors import ServiceError
from trader_core.api.secrets import describe
from trader_core.common.signals import uninterrupted
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.reads import with_retries
from trader_core.journal.broker import BrokerOrder, Kind

log = logging.getLogger(__name__)

_SENDS = 3
_POLLS = 20
_POLLS_AFTER_A_STALL = 3
_POLLS_FOR_SLOW_FILLS = 120
_IGNORES_STOPS = (
    "The {} broker plugin sends a stop as a plain sale, so it gets no more stops until its "
    "version changes."
)


class CancelPending(ServiceError):
    """The broker has the request to cancel, and has yet to confirm it."""


class Sender:
    """Sends orders to the broker. Each is committed to the journal before it goes out."""

    def __init__(self, broker: Broker, store: OrderStore, clock: Callable[[], datetime]) -> None:
        self._broker, self._store, self._clock = broker, store, clock
        self.unknown: set[str] = set()
        """Client ids that the broker may or may not have."""
        self.has_sent = False
        self._cancelled: set[str] = set()
        """The client id of each cancel that the broker has taken, and its symbol once done."""
        self._polls = _POLLS

    @property
    def today(self) -> date:
        """The last session to have opened."""
        return self._store.calendar.last_opened(self._clock())

    @property
    def last_closed(self) -> date:
        """The last session that has closed by now."""
        return self._store.calendar.last_closed(self._clock())

    @property
    def market_is_open(self) -> bool:
        return self.last_closed < self.today

    def new_order(
        self,
        kind: Kind,
        symbol: str,
        quantity: Decimal,
        stop: Decimal | None = None,
        decision: int | None = None,
    ) -> BrokerOrder:
        """Return an unsent broker order, with a client id that this journal has never used."""
        day, store = self.last_closed, self._store
        number = decision or store.journal.broker.order_count()
        client_id = store.unused_id(f"{store.account.tag}-{day}-{symbol}-{kind}-{number}")
        return BrokerOrder(client_id, kind, symbol, day, quantity, stop=stop, decision=decision)

    def send(self, broker_order: BrokerOrder, limit: Decimal | None = None) -> BrokerOrder:
        """Place an order and return it, or raise. A buy may have a `limit` price.

        Shares come free a moment after their stop is cancelled, so a sale or a stop waits for them.
        If it is refused, and so known not to exist, it is tried again under a new client id.
        """
        if (
            broker_order.kind == "stop"
            and self._store.account.ignores_stops == self._broker.stamp()
        ):
            raise ServiceError(_IGNORES_STOPS.format(self._broker.name))
        retries = 0 if broker_order.kind == "buy" else _SENDS - 1
        for attempt in range(retries):
            self._wait_for_shares(broker_order)
            try:
                return self._place(broker_order)
            except StopAboveMarket:
                raise
            except OrderRejected:
                time.sleep(self._broker.poll_seconds * 3**attempt * 2)
                broker_order = replace(
                    broker_order, client_id=self._store.unused_id(broker_order.client_id), open=True
                )
        return self._place(broker_order, limit)

    def move_stop(self, stop: BrokerOrder, price: Decimal) -> BrokerOrder | None:
        """Have the broker replace a stop with one at `price`, so that the shares never lack one.

        Return the new stop. None means that the broker cannot or will not, or that it has ended
        already.
        """
        if type(self._broker).replace is Broker.replace or stop.order_id is None:
            return None
        new = self.new_order("stop", stop.symbol, stop.unfilled, price)
        new.replaces, new.was_a_leg = stop.client_id, stop.is_leg
        self._commit_intent(new)
        log.info("Replacing %s with %s at %s", stop.client_id, new.client_id, price)
        try:
            status: OrderStatus | None = self._broker.replace(stop.order_id, new.client_id, price)
        except OrderRejected:
            status = None
        except Exception:
            time.sleep(self._broker.poll_seconds)
            status = self._look_up(new)
        if status is None:
            self.drop(new)
            return None
        self._book_status(new, status)
        self._refresh(stop)
        return new if new.open else None

    def withdraw(self, broker_order: BrokerOrder) -> None:
        """Cancel an order and wait until it is final, booking whatever fills meanwhile."""
        if (
            broker_order.open
            and broker_order.order_id is None
            and (status := self._look_up(broker_order))
        ):
            self._book_status(broker_order, status)
        if not broker_order.open:
            return None
        if broker_order.order_id is None:
            self.drop(broker_order)
            return None
        cause = None
        for _ in self._polling(self._polls):
            if not broker_order.cancelling or broker_order.client_id not in self._cancelled:
                cause = self._cancel(broker_order)
            self._refresh(broker_order)
            if not broker_order.open:
                self._cancelled.add(broker_order.symbol)
                return None
            if cause and self._polls > _POLLS_AFTER_A_STALL:
                self._polls = _POLLS_AFTER_A_STALL
                return self.withdraw(broker_order)
        self._polls = _POLLS_AFTER_A_STALL
        if cause or not broker_order.cancelling:
            cause = cause or "the broker still shows it as open"
            raise ServiceError(f"The {_noun(broker_order)} could not be cancelled: {cause}.")
        raise CancelPending(
            f"The broker has yet to confirm that the {_noun(broker_order)} is cancelled."
        )

    def wait_for_fill(self, broker_order: BrokerOrder) -> None:
        """While the market is open, give a market order a moment to end."""
        if not self.market_is_open:
            return
        for _ in self._polling(self._polls):
            if broker_order.open:
                self._refresh(broker_order)
            if not broker_order.open:
                return

    def wait_for_slow_fills(self, broker_orders: Sequence[BrokerOrder]) -> Iterator[BrokerOrder]:
        """Yield each order as it ends, and the open ones when time is up or the broker fails."""
        waiting = deque(broker_orders)
        if not waiting:
            return
        for _ in self._polling(_POLLS_FOR_SLOW_FILLS):
            with uninterrupted():
                if not self._refresh(waiting[0]):
                    break
            if waiting[0].open:
                waiting.rotate(-1)
            else:
                yield waiting.popleft()
            if not waiting:
                break
        yield from waiting

    def drop(self, broker_order: BrokerOrder) -> None:
        """Close an order that the broker is known not to have, and commit that."""
        broker_order.open = False
        self._store.release_orders(self.today)
        self._store.commit()

    def _place(self, broker_order: BrokerOrder, limit: Decimal | None = None) -> BrokerOrder:
        """Commit an order and submit it. After an error, look it up before sending it again."""
        if broker_order.kind != "stop":
            broker_order.day = self.last_closed  # The market may have closed since it was made.
        self._commit_intent(broker_order)
        side: Side = "buy" if broker_order.kind == "buy" else "sell"
        request = OrderRequest(
            broker_order.client_id,
            broker_order.symbol,
            side,
            broker_order.quantity,
            broker_order.stop,
            limit,
        )
        for attempt in range(_SENDS):
            log.info("Sending %s", request)
            try:
                status: OrderStatus | None = self._broker.submit(request)
            except OrderRejected as error:
                # An earlier attempt that landed late can be the very cause of the refusal.
                status = self._look_up(broker_order) if attempt else None
                if not status:
                    self.drop(broker_order)
                    refusal = (
                        StopAboveMarket if isinstance(error, StopAboveMarket) else OrderRejected
                    )
                    message = f"The broker refused the {_noun(broker_order)}: {describe(error)}"
                    raise refusal(message) from None
            except Exception as error:
                cause = describe(error)
                time.sleep(self._broker.poll_seconds)
                status = self._look_up(broker_order)
            if status:
                self._book_status(broker_order, status)
                self._check_it_is_a_stop(broker_order, status)
                return broker_order
        raise ServiceError(f"The broker did not take the {_noun(broker_order)}: {cause}")

    def _check_it_is_a_stop(self, broker_order: BrokerOrder, status: OrderStatus) -> None:
        """If the broker plugin has sent a stop as a plain sale, cancel it and raise.

        The plugin is then sent no more stops until its version changes.
        """
        if broker_order.kind == "stop" and status.stop is None:
            self._store.account.ignores_stops = self._broker.stamp()
            self._store.commit()
            self.withdraw(broker_order)
            raise ServiceError(_IGNORES_STOPS.format(self._broker.name))

    def _commit_intent(self, broker_order: BrokerOrder) -> None:
        """Commit an order to the journal, before the broker hears of it or of a change to it."""
        if broker_order not in self._store.orders:
            self._store.orders.append(broker_order)
        self._store.commit()
        self.has_sent = True

    def _cancel(self, broker_order: BrokerOrder) -> str | None:
        """Ask the broker to cancel an order. Return why that failed; None if it did not.

        The journal learns first that the order may be gone.
        """
        assert broker_order.order_id
        broker_order.cancelling = True
        self._commit_intent(broker_order)
        log.info("Cancelling %s", broker_order.client_id)
        try:
            self._broker.cancel(broker_order.order_id)
        except Exception as error:
            return describe(error)
        self._cancelled.add(broker_order.client_id)
        return None

    def _wait_for_shares(self, broker_order: BrokerOrder) -> None:
        """After a cancel in this symbol, wait until the broker has freed the order's shares."""
        if broker_order.symbol not in self._cancelled:
            return
        for _ in self._polling(_POLLS):
            try:
                free = self._broker.available(broker_order.symbol)
            except Exception:
                return  # The order itself will show.
            if free is None or free >= broker_order.quantity:
                return

    def _polling(self, times: int) -> Iterator[None]:
        """Yield that many times, with the broker's polling pause in between."""
        for poll in range(times):
            time.sleep(self._broker.poll_seconds if poll else 0)
            yield

    def _refresh(self, broker_order: BrokerOrder) -> bool:
        """Bring an order up to date, and tell whether the broker answered."""
        try:
            status = broker_order.status(self._broker.find)
        except ServiceError:
            return False
        if status:
            self._book_status(broker_order, status)
        return True

    def _look_up(self, broker_order: BrokerOrder) -> OrderStatus | None:
        """Ask the broker about an order; None if it has no such order.

        If it gives no answer, note the order's fate as unknown, and raise.
        """
        self.unknown.add(broker_order.client_id)
        try:
            status = with_retries(self._broker, self._broker.find, broker_order.client_id)
        except Exception as error:
            raise ServiceError(
                f"The fate of the {_noun(broker_order)} is unknown; "
                f"the next run looks it up: {describe(error)}"
            ) from None
        self.unknown.remove(broker_order.client_id)
        return status

    def _book_status(self, broker_order: BrokerOrder, status: OrderStatus) -> None:
        """Apply the broker's report of an order, book its new fills, and commit any change."""
        before = [replace(order) for order in self._store.orders]
        for fill in list(self._store.apply_status(broker_order, status, self.today)):
            self._store.book_fill(fill)
        self._store.release_orders(self.today)
        if self._store.orders != before:
            self._store.commit()


def _noun(broker_order: BrokerOrder) -> str:
    """Return what messages call this order: a buy, a sale or a stop."""
    return broker_order.kind if broker_order.kind in ("buy", "stop") else "sale"
