"""The interface of a broker plugin. It only translates: the core decides what to send."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from trader_core.api.actions import CorporateAction
from trader_core.api.errors import ServiceError
from trader_core.api.plugin import Plugin

Side = Literal["buy", "sell"]


class OrderRejected(ServiceError):
    """The broker refused the order, and it is certain that it does not exist."""


class StopAboveMarket(OrderRejected):
    """A stop order was refused because the price has already fallen to the stop, or below."""


@dataclass(frozen=True, slots=True)
class Account:
    """A broker's account: its id, its cash, and whether trading is blocked."""

    id: str
    cash: Decimal
    """The cash balance, without any margin."""
    blocked: bool = False


@dataclass(frozen=True, slots=True)
class OrderRequest:
    """A market order, for the next open if the market is closed.

    A sell with `stop` is a stop order instead: it waits until the price falls that far.
    """

    client_id: str
    symbol: str
    side: Side
    quantity: Decimal
    stop: Decimal | None = None
    """On a buy, a stop that the broker arms once the buy has filled."""
    limit: Decimal | None = None
    """On a buy, the most to pay for a share. It is set only after `last_price` gave a price.

    Such an order must end with the session. The core attaches no stop to it.
    """


@dataclass(frozen=True, slots=True)
class OrderStatus:
    """An order as the broker has it. Fills are running totals, so a repeated report is harmless."""

    id: str
    final: bool
    """Whether the order has ended, so that nothing more can fill."""
    quantity: Decimal
    filled: Decimal
    average_price: Decimal | None = None
    filled_at: datetime | None = None
    fees: Decimal = Decimal(0)
    stop: Decimal | None = None
    """The stop price. Without it, the core takes a stop order for a plain sale."""
    expires: date | None = None
    leg: "OrderStatus | None" = None
    """The stop that is attached to a buy."""
    client_id: str | None = None
    cancelling: bool | None = None
    """Whether a cancel is pending; None if the broker does not say."""
    replaced_by: "OrderStatus | None" = None
    """The order that has taken its place, with its own client id and its own fills."""


@dataclass(frozen=True, slots=True)
class AccountOrder:
    """Any order of the account, whoever sent it."""

    client_id: str
    symbol: str
    side: Side
    submitted: datetime
    status: OrderStatus
    amount: Decimal | None = None
    """The most that the rest of a buy can cost, where a limit or an amount of money says so."""


class Broker(Plugin):
    """An account that takes orders. Every method raises when the service gives no answer."""

    @property
    def poll_seconds(self) -> float:
        """The seconds that the core waits before it asks about an order again."""
        return 0.5

    @property
    def real_money(self) -> bool:
        """Whether orders spend real money. It is True unless the account is known to be paper."""
        return True

    @property
    def adjusts_stops(self) -> bool | None:
        """Whether the broker adjusts a resting stop for a split; None if that is not known.

        This does not cover a stop that is attached to a buy.
        """
        return False

    def account(self) -> Account:
        """Return the account as it stands now."""
        raise NotImplementedError

    def positions(self) -> Mapping[str, Decimal]:
        """Return the account's shares by canonical symbol, whoever bought them."""
        raise NotImplementedError

    def submit(self, request: OrderRequest) -> OrderStatus:
        """Send an order once, without retries, and return its status.

        After any error but `OrderRejected` its fate is unknown.
        """
        raise NotImplementedError

    def find(self, client_id: str) -> OrderStatus | None:
        """Return the order sent under that id; None only if the broker has none.

        If a stop is attached to the order, it must be there as its `leg`.
        """
        raise NotImplementedError

    def cancel(self, order_id: str) -> None:
        """Ask to cancel an order, or a stop attached to one. The core polls until it has ended."""
        raise NotImplementedError

    def replace(self, order_id: str, client_id: str, stop: Decimal) -> OrderStatus:
        """Optional: move an open stop order to the price `stop`, and return the new order.

        The shares must never be without a stop in between. The new order gets `client_id`. The
        request is sent once.
        """
        raise NotImplementedError

    def available(self, symbol: str) -> Decimal | None:
        """Optional: return the held shares that no open order reserves; None if unknown."""
        return None

    def last_price(self, symbol: str, since: datetime) -> Decimal | None:
        """Optional: return the price of the latest trade, or None if that was before `since`.

        A broker that gives prices must keep to `OrderRequest.limit`. Without a price, a large buy
        that is sent while the market is open begins with one share, whose fill shows it.
        """
        return None

    def orders(self, since: date | None) -> Sequence[AccountOrder]:
        """Optional: return the account's open orders, and all that were sent since that day.

        With None, return its whole history. Without this, a lost journal goes unnoticed.
        """
        return ()

    def corporate_actions(
        self, symbols: Sequence[str], start: date, end: date
    ) -> Sequence[CorporateAction]:
        """Return these symbols' actions, announced ones too, with an ex-date in this range."""
        raise NotImplementedError

    def dividend_payments(self, since: date) -> Sequence[tuple[str, date]]:
        """Return the symbol and day of each dividend that was really paid into the account."""
        return ()
