"""Works out how many shares of a buy the account can pay for.

A probe is the first share of a larger buy, which is sent alone to learn the price.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_DOWN, Decimal

from trader_core.api.broker import AccountOrder, Broker
from trader_core.api.errors import ServiceError
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Order
from trader_core.books.session import to_price
from trader_core.books.sizing import CASH_CUSHION
from trader_core.execution.broker.account_check import open_buys
from trader_core.execution.broker.inventory import tick_of
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.reads import with_retries
from trader_core.execution.broker.sender import Sender
from trader_core.execution.listed_actions import ListedActions
from trader_core.journal.broker import BrokerOrder

log = logging.getLogger(__name__)

_LIMIT_OVER_PRICE = Decimal("1.04")  # The rest of the cash cushion is for fees.
# With no present price, a share may cost this multiple of its last close.
_UNSEEN_RISE = 3
_UNSEEN_RISE_OF_A_PROBE = Decimal("1.5")


def limit_for(price: Decimal) -> Decimal:
    """Return the limit price for a buy that was sized on this price: 4% above, rounded down."""
    limit = price * _LIMIT_OVER_PRICE
    return limit.quantize(tick_of(limit), ROUND_DOWN)


def reserve_for_a_probe(order: Order) -> Decimal:
    """Return the cash needed to buy one share at an unknown price: 1.5 times its close."""
    return to_price(order.close) * _UNSEEN_RISE_OF_A_PROBE


@dataclass(frozen=True, slots=True)
class Funds:
    """Works out what the live book can pay for, from the account's cash and its open buys."""

    broker: Broker
    store: OrderStore
    sender: Sender
    listing: ListedActions
    others_buys: Sequence[AccountOrder]
    """The open buys that were not this journal's when the run began."""
    shared: bool
    """Other configs trade this account too."""

    def present_price(self, symbol: str) -> Decimal | None:
        """Return the price of a trade in the session that is open, if the broker can tell one."""
        try:
            price = self.broker.last_price(symbol, self.store.calendar.open(self.sender.today))
            return price if isinstance(price, Decimal) and price > 0 else None
        except Exception as error:
            log.info("No present price of %s: %s", symbol, describe(error))
            return None

    def probed_price(self, symbol: str) -> Decimal | None:
        """Return the price of the one share that was bought this session to learn it, if any."""
        probe = self.store.filled_probe(symbol)
        is_of_today = probe and probe.day == self.sender.last_closed
        return probe.notional / probe.filled if probe and is_of_today else None

    def shares_now(self, symbol: str, order: Order, price: Decimal) -> Decimal:
        """Return how many of a buy's shares the cash covers while the market is open."""
        return min(order.quantity, self.cash_now(symbol) // (price * CASH_CUSHION))

    def reserve_for_unsent_buys(self) -> Decimal:
        """Return the cash that must be free to send every waiting buy at an unknown price."""
        sent = {
            one.symbol for one in self._open_buys() if one.order_id and not self.store.is_probe(one)
        }
        unsent = (order for symbol, order in self.store.book.buys.items() if symbol not in sent)
        return (
            sum((order.quantity * to_price(order.close) for order in unsent), ZERO) * _UNSEEN_RISE
        )

    def cash_now(self, symbol: str) -> Decimal:
        """Return the cash that a buy of this symbol may spend while the market is open.

        It is the lesser of the account's and the book's, after a reserve for the other open buys.
        """
        others = self._others_buys_now()
        own = sum(
            (
                broker_order.unfilled * self._reserve_per_share(broker_order.symbol)
                for broker_order in self._open_buys()
                if broker_order.symbol != symbol
            ),
            ZERO,
        )
        theirs = sum(
            (buy.amount or _unfilled(buy) * self._reserve_per_share(buy.symbol) for buy in others),
            ZERO,
        )
        cash = min(self._accounts_cash() - theirs, self._books_cash()) - own
        return max(cash, ZERO)

    def shares_overnight(self, order: Order) -> Decimal:
        """Return how many of a buy's shares the cash covers at the last close, for the next open.

        That is all of them, as the buy was sized to the cash, unless it counts on the cash of
        sales, has waited for a day, or shares the account with another config. In the first two
        cases, room is left for a rise of 5% in every buy's price.
        """
        book = self.store.book
        needs_room = order.weighted or order.crossed
        if not (self.shared or needs_room):
            return order.quantity
        cash = self._accounts_cash()
        if self.shared:
            cash -= self.cost_overnight(self._others_buys_now())
        sent = sum(
            (
                broker_order.unfilled * to_price(book.buys[broker_order.symbol].close)
                for broker_order in self._open_buys()
                if broker_order.order_id and broker_order.symbol in book.buys
            ),
            ZERO,
        )
        if needs_room:
            cash = min(cash, self._books_cash()) / CASH_CUSHION
        return min(order.quantity, (cash - sent) // to_price(order.close))

    def cost_overnight(self, buys: Sequence[AccountOrder]) -> Decimal:
        """Return what these open buys will cost: their cash amounts, or else at last closes."""
        return sum(
            (buy.amount or _unfilled(buy) * self._last_close(buy.symbol) for buy in buys), ZERO
        )

    def update_close(self, symbol: str, order: Order) -> None:
        """If a buy has waited for a session, set its `close` to the latest, to size it on that."""
        last = self.listing.last_close(symbol, self.sender.today)
        if order.crossed and last and last[1] >= order.day:
            order.close = last[0]

    def _reserve_per_share(self, symbol: str) -> Decimal:
        """Return the cash to keep for one share: a multiple of its close, if no price is known."""
        if price := self.present_price(symbol) or self.probed_price(symbol):
            return price * CASH_CUSHION
        order = self.store.book.buys.get(symbol)
        return (to_price(order.close) if order else self._last_close(symbol)) * _UNSEEN_RISE

    def _last_close(self, symbol: str) -> Decimal:
        """Return the feed's last close of a symbol that has an open buy, or raise."""
        if not (last := self.listing.last_close(symbol, self.sender.today)):
            raise ServiceError(f"the account has an open buy of {symbol} at no known price")
        return to_price(last[0])

    def _accounts_cash(self) -> Decimal:
        """Ask the broker how much cash the account has now."""
        return with_retries(self.broker, self.broker.account).cash

    def _books_cash(self) -> Decimal:
        """Return the book's cash, less the dividends that the broker has not paid."""
        return self.store.book.cash - self.store.account.unpaid_total()

    def _open_buys(self) -> list[BrokerOrder]:
        return [
            broker_order
            for broker_order in self.store.orders
            if broker_order.open and broker_order.kind == "buy"
        ]

    def _others_buys_now(self) -> Sequence[AccountOrder]:
        """Return the account's open buys that are not this journal's.

        A shared account is asked again, as another config may have ordered while this one was
        deciding.
        """
        if not self.shared:
            return self.others_buys
        own = {broker_order.client_id for broker_order in self.store.orders}
        listed = open_buys(with_retries(self.broker, self.broker.orders, self.sender.today))
        return [buy for buy in listed if buy.client_id not in own]


def _unfilled(buy: AccountOrder) -> Decimal:
    """Return how many shares of a buy have not filled yet."""
    return buy.status.quantity - buy.status.filled
