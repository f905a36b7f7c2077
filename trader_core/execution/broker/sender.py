"""Sends and withdraws one order, so that neither a crash nor a lost reply repeats it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime

from trader_core.api.broker import Broker, OrderRejected, OrderRequest, OrderStatus
from trader_core.api.errors import ServiceError
from trader_core.api.secrets import describe
from trader_core.execution.broker.order_store import OrderStore
from trader_core.journal.broker import BrokerOrder

log = logging.getLogger(__name__)

_SENDS, _POLLS = 3, 20


class Sender:
    def __init__(self, broker: Broker, store: OrderStore, clock: Callable[[], datetime]) -> None:
        self._broker, self._store, self._clock = broker, store, clock
        self.unknown: set[str] = set()
        """Client ids that the broker may or may not have."""

    @property
    def today(self) -> date:
        return self._store.calendar.last_opened(self._clock())

    def send(self, ticket: BrokerOrder) -> None:
        """Commit the intent, then send it, always under its own id. Raises unless it is placed."""
        if ticket not in self._store.orders:
            self._store.orders.append(ticket)
        self._store.commit()
        buys = ticket.kind == "buy"
        request = OrderRequest(
            ticket.client_id, ticket.symbol, "buy" if buys else "sell", ticket.quantity, ticket.stop
        )
        for attempt in range(_SENDS):
            log.info("Sending %s", request)
            try:
                return self._take(ticket, self._broker.submit(request))
            except OrderRejected as error:
                # An earlier attempt that landed late can be the very cause of the refusal.
                if attempt and (status := self._look_up(ticket)):
                    return self._take(ticket, status)
                self.drop(ticket)
                raise OrderRejected(
                    f"The broker refused the {_noun(ticket)}: {describe(error)}"
                ) from None
            except Exception as error:
                cause = describe(error)
            time.sleep(self._broker.poll_seconds)
            if status := self._look_up(ticket):
                return self._take(ticket, status)
        raise ServiceError(f"The broker did not take the {_noun(ticket)}: {cause}")

    def withdraw(self, ticket: BrokerOrder) -> None:
        """Cancel an order and wait until it is final, booking whatever fills meanwhile."""
        if not ticket.open:
            return
        if ticket.order_id is None and (status := self._look_up(ticket)):
            self._take(ticket, status)
        if ticket.order_id is None:
            self.drop(ticket)
            return
        log.info("Cancelling %s", ticket.client_id)
        try:
            self._broker.cancel(ticket.order_id)
            cause = "it is still pending"
        except Exception as error:
            cause = describe(error)
        for poll in range(_POLLS):
            time.sleep(self._broker.poll_seconds if poll else 0)
            with suppress(ServiceError):
                if status := ticket.status(self._broker.find):
                    self._take(ticket, status)
            if not ticket.open:
                return
        raise ServiceError(f"The {_noun(ticket)} could not be cancelled: {cause}.")

    def drop(self, ticket: BrokerOrder) -> None:
        """Give up an intent that the broker is known not to have."""
        ticket.open = False
        self._store.release_orders(self.today)
        self._store.commit()

    def _look_up(self, ticket: BrokerOrder) -> OrderStatus | None:
        self.unknown.add(ticket.client_id)
        try:
            status = self._broker.find(ticket.client_id)
        except Exception as error:
            raise ServiceError(
                f"The fate of the {_noun(ticket)} is unknown; "
                f"the next run looks it up: {describe(error)}"
            ) from None
        self.unknown.remove(ticket.client_id)
        return status

    def _take(self, ticket: BrokerOrder, status: OrderStatus) -> None:
        for fill in list(self._store.absorb(ticket, status, self.today)):
            self._store.book_fill(fill)
        self._store.release_orders(self.today)
        self._store.commit()


def _noun(ticket: BrokerOrder) -> str:
    return ticket.kind if ticket.kind in ("buy", "stop") else "sale"
