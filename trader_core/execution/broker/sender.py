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

_SENDS, _POLLS, _POLLS_AFTER_A_STALL = 3, 20, 3
_POLLS_FOR_SLOW_FILLS = 120
_IGNORES_STOPS = (
    "The {} broker plugin sends a stop as a plain sale, so it gets no more stops until its "
    "version changes."
)


class CancelPending(ServiceError):
    """The broker has the request to cancel, and has yet to confirm it."""


class Sender:
    def __init__(self, broker: Broker, store: OrderStore, clock: Callable[[], datetime]) -> None:
        self._broker, self._store, self._clock = broker, store, clock
        self.unknown: set[str] = set()
        """Client ids that the broker may or may not have."""
        self.has_sent = False
        self._cancelled: set[str] = set()
        self._polls = _POLLS

    @property
    def today(self) -> date:
        return self._store.calendar.last_opened(self._clock())

    @property
    def last_closed(self) -> date:
        return self._store.calendar.last_closed(self._clock())

    @property
    def market_is_open(self) -> bool:
        return self.last_closed < self.today

    def ticket(
        self,
        kind: Kind,
        symbol: str,
        quantity: Decimal,
        stop: Decimal | None = None,
        decision: int | None = None,
    ) -> BrokerOrder:
        """Return an order under an id that this journal has never used."""
        day, store = self.last_closed, self._store
        number = decision or store.journal.broker.order_count()
        client_id = store.unused_id(f"{store.account.tag}-{day}-{symbol}-{kind}-{number}")
        return BrokerOrder(client_id, kind, symbol, day, quantity, stop, decision)

    def send(self, ticket: BrokerOrder, limit: Decimal | None = None) -> BrokerOrder:
        """Place an order, or raise. It returns the ticket that was placed. A buy may have a limit.

        Shares come free a moment after their stop is cancelled, so a sale or a stop waits for
        them, and is tried again if it is refused. A refused order is known not to exist.
        """
        if ticket.kind == "stop" and self._store.account.ignores_stops == self._broker.stamp():
            raise ServiceError(_IGNORES_STOPS.format(self._broker.name))
        for attempt in range(_SENDS - 1 if ticket.kind != "buy" else 0):
            self._wait_for_shares(ticket)
            try:
                return self._place(ticket)
            except StopAboveMarket:
                raise
            except OrderRejected:
                time.sleep(self._broker.poll_seconds * 3**attempt * 2)
                ticket = replace(
                    ticket, client_id=self._store.unused_id(ticket.client_id), open=True
                )
        return self._place(ticket, limit)

    def move_stop(self, stop: BrokerOrder, price: Decimal) -> BrokerOrder | None:
        """Replace a resting stop with no gap. Return its successor, or None if it stays."""
        if type(self._broker).replace is Broker.replace or stop.order_id is None:
            return None
        new = self.ticket("stop", stop.symbol, stop.unfilled, price)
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
        self._take(new, status)
        self._refresh(stop)
        return new if new.open else None

    def withdraw(self, ticket: BrokerOrder) -> None:
        """Cancel an order and wait until it is final, booking whatever fills meanwhile."""
        if ticket.open and ticket.order_id is None and (status := self._look_up(ticket)):
            self._take(ticket, status)
        if not ticket.open:
            return None
        if ticket.order_id is None:
            self.drop(ticket)
            return None
        cause = None
        for _ in self._polling(self._polls):
            if not ticket.cancelling or ticket.client_id not in self._cancelled:
                cause = self._cancel(ticket)
            self._refresh(ticket)
            if not ticket.open:
                self._cancelled.add(ticket.symbol)
                return None
            if cause and self._polls > _POLLS_AFTER_A_STALL:
                self._polls = _POLLS_AFTER_A_STALL
                return self.withdraw(ticket)
        self._polls = _POLLS_AFTER_A_STALL
        if cause or not ticket.cancelling:
            raise ServiceError(
                f"The {_noun(ticket)} could not be cancelled: {cause or 'it stays'}."
            )
        raise CancelPending(f"The broker has yet to confirm that the {_noun(ticket)} is cancelled.")

    def wait_for_fill(self, ticket: BrokerOrder) -> None:
        """While the market is open, give a market order a moment to end."""
        for _ in self._polling(self._polls if self.market_is_open else 0):
            if ticket.open:
                self._refresh(ticket)
            if not ticket.open:
                return

    def wait_for_slow_fills(self, tickets: Sequence[BrokerOrder]) -> Iterator[BrokerOrder]:
        """Yield each ticket as it ends, and the open ones when time is up or the broker fails."""
        waiting = deque(tickets)
        for _ in self._polling(_POLLS_FOR_SLOW_FILLS if waiting else 0):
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

    def drop(self, ticket: BrokerOrder) -> None:
        """Give up an intent that the broker is known not to have."""
        ticket.open = False
        self._store.release_orders(self.today)
        self._store.commit()

    def _place(self, ticket: BrokerOrder, limit: Decimal | None = None) -> BrokerOrder:
        """Commit the intent, then send it, always under its own id."""
        if ticket.kind != "stop":
            ticket.day = self.last_closed  # The market may have closed since the ticket was made.
        self._commit_intent(ticket)
        side: Side = "buy" if ticket.kind == "buy" else "sell"
        request = OrderRequest(
            ticket.client_id, ticket.symbol, side, ticket.quantity, ticket.stop, limit
        )
        for attempt in range(_SENDS):
            log.info("Sending %s", request)
            try:
                status: OrderStatus | None = self._broker.submit(request)
            except OrderRejected as error:
                # An earlier attempt that landed late can be the very cause of the refusal.
                if not (status := self._look_up(ticket) if attempt else None):
                    self.drop(ticket)
                    refusal = (
                        StopAboveMarket if isinstance(error, StopAboveMarket) else OrderRejected
                    )
                    message = f"The broker refused the {_noun(ticket)}: {describe(error)}"
                    raise refusal(message) from None
            except Exception as error:
                cause = describe(error)
                time.sleep(self._broker.poll_seconds)
                status = self._look_up(ticket)
            if status:
                self._take(ticket, status)
                self._check_echo(ticket, status)
                return ticket
        raise ServiceError(f"The broker did not take the {_noun(ticket)}: {cause}")

    def _check_echo(self, ticket: BrokerOrder, status: OrderStatus) -> None:
        if ticket.kind == "stop" and status.stop is None:
            self._store.account.ignores_stops = self._broker.stamp()
            self._store.commit()
            self.withdraw(ticket)
            raise ServiceError(_IGNORES_STOPS.format(self._broker.name))

    def _commit_intent(self, ticket: BrokerOrder) -> None:
        if ticket not in self._store.orders:
            self._store.orders.append(ticket)
        self._store.commit()
        self.has_sent = True

    def _cancel(self, ticket: BrokerOrder) -> str | None:
        """Return why the request failed. The journal knows first that the order may be gone."""
        assert ticket.order_id
        ticket.cancelling = True
        self._commit_intent(ticket)
        log.info("Cancelling %s", ticket.client_id)
        try:
            self._broker.cancel(ticket.order_id)
        except Exception as error:
            return describe(error)
        self._cancelled.add(ticket.client_id)
        return None

    def _wait_for_shares(self, ticket: BrokerOrder) -> None:
        for _ in self._polling(_POLLS if ticket.symbol in self._cancelled else 0):
            try:
                free = self._broker.available(ticket.symbol)
            except Exception:
                return  # The order itself will show.
            if free is None or free >= ticket.quantity:
                return

    def _polling(self, times: int) -> Iterator[None]:
        for poll in range(times):
            time.sleep(self._broker.poll_seconds if poll else 0)
            yield

    def _refresh(self, ticket: BrokerOrder) -> bool:
        """Bring a ticket up to date, and tell whether the broker answered."""
        try:
            status = ticket.status(self._broker.find)
        except ServiceError:
            return False
        if status:
            self._take(ticket, status)
        return True

    def _look_up(self, ticket: BrokerOrder) -> OrderStatus | None:
        self.unknown.add(ticket.client_id)
        try:
            status = with_retries(self._broker, self._broker.find, ticket.client_id)
        except Exception as error:
            raise ServiceError(
                f"The fate of the {_noun(ticket)} is unknown; "
                f"the next run looks it up: {describe(error)}"
            ) from None
        self.unknown.remove(ticket.client_id)
        return status

    def _take(self, ticket: BrokerOrder, status: OrderStatus) -> None:
        before = [replace(order) for order in self._store.orders]
        for fill in list(self._store.absorb(ticket, status, self.today)):
            self._store.book_fill(fill)
        self._store.release_orders(self.today)
        if self._store.orders != before:
            self._store.commit()


def _noun(ticket: BrokerOrder) -> str:
    return ticket.kind if ticket.kind in ("buy", "stop") else "sale"
