"""Orders at Alpaca, on a paper account unless told otherwise."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, StrictBool, model_validator

from trader_core import (
    Account,
    AccountOrder,
    Broker,
    CorporateAction,
    OrderRejected,
    OrderRequest,
    OrderStatus,
    Settings,
    StopAboveMarket,
    hookimpl,
)
from trader_plugins.alpaca import wire
from trader_plugins.alpaca.connection import (
    DATA_URL,
    AlpacaSettings,
    AlpacaUrl,
    Connection,
    to_alpaca,
)
from trader_plugins.alpaca.corporate_actions import corporate_actions
from trader_plugins.http import Refusal

_NOT_FOUND_CODE = 40410000
_ACTIVITIES_PER_PAGE = 100
_ORDERS_PER_PAGE = 500
_DIVIDENDS = "DIV,DIVROC,DIVCGL,DIVCGS,DIVTXEX,CGD"
_ABOVE_THE_MARKET = re.compile(r"stop.?price must be (<|less|below)", re.IGNORECASE)
_PAPER_HOST = "paper-api.alpaca.markets"
_LIVE_HOST = "api.alpaca.markets"


class AlpacaBrokerSettings(AlpacaSettings):
    """The broker's settings: which account, and at which addresses."""

    paper: StrictBool = Field(
        default=True,
        description="With false, it trades real money, and commands need --real-money.",
    )
    data_url: AlpacaUrl | None = Field(
        default=None,
        description="The address for market data. Without it, Alpaca's own, or `base_url` if that "
        "is not Alpaca's.",
    )

    @model_validator(mode="after")
    def _refuse_paper_on_live_host(self) -> Self:
        """Refuse `paper = true` with a `base_url` that is Alpaca's real-money host."""
        if self.paper and _host(self.trading_address) == _LIVE_HOST:
            raise ValueError("base_url is Alpaca's real-money host, but paper is true")
        return self

    @property
    def trading_address(self) -> str:
        """The URL for orders: `base_url`, or else Alpaca's paper or real-money host."""
        return self.base_url or f"https://{_PAPER_HOST if self.paper else _LIVE_HOST}"

    @property
    def data_address(self) -> str:
        """The URL for market data: `data_url` if it is set, and otherwise Alpaca's own.

        If orders go to a host that is not Alpaca's, the default is that host instead.
        """
        is_alpaca = _host(self.trading_address) in (_PAPER_HOST, _LIVE_HOST)
        return self.data_url or (DATA_URL if is_alpaca else self.trading_address)


def _host(url: str) -> str:
    """Return a URL's host name, without a final dot."""
    return (urlsplit(url).hostname or "").rstrip(".")


class AlpacaBroker(Broker):
    """An Alpaca account: paper, unless `paper = false`."""

    name = "alpaca"
    version = "1"
    Config = AlpacaBrokerSettings
    config: AlpacaBrokerSettings

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        # Calls come one at a time, so each that hangs holds up the whole run.
        self._trading = Connection(self.config, self.config.trading_address, down_after=2)
        self._data = Connection(self.config, self.config.data_address, down_after=2)

    @property
    def real_money(self) -> bool:
        """Whether orders spend real money, as they do with `paper = false`."""
        return not self.config.paper

    @property
    def poll_seconds(self) -> float:
        """The seconds to wait before asking about an order again: the setting `retry_seconds`."""
        return self.config.retry_seconds

    @property
    def adjusts_stops(self) -> bool | None:
        """Whether a split adjusts open stops: yes with real money, and unknown on paper.

        Alpaca says that it does, and that a paper account applies no corporate action.
        """
        return None if self.config.paper else True

    def account(self) -> Account:
        """Fetch the account's id, its cash, and whether trading is blocked."""
        return self._trading.call("account", lambda: wire.read_account(self._client.get_account()))

    def positions(self) -> Mapping[str, Decimal]:
        """Fetch the shares held of each symbol, without crypto and options."""
        return self._trading.call(
            "positions", lambda: wire.read_positions(self._client.get_all_positions())
        )

    def submit(self, request: OrderRequest) -> OrderStatus:
        """Send an order once, without retries, and return its status."""
        body = wire.order_body(request)
        return self._send_once("submit", lambda: self._client.post("/orders", body))

    def replace(self, order_id: str, client_id: str, stop: Decimal) -> OrderStatus:
        """Move an open stop order to the price `stop`, and return the order that replaces it.

        The new order gets `client_id`. The request is sent once, without retries.
        """
        body = wire.replacement_body(client_id, stop)
        return self._send_once("replace", lambda: self._client.patch(f"/orders/{order_id}", body))

    def available(self, symbol: str) -> Decimal | None:
        """Fetch the held shares that no open order reserves. None if not held, or not stated."""
        return self._trading.call(
            "positions", lambda: wire.read_available(self._client.get_all_positions(), symbol)
        )

    def last_price(self, symbol: str, since: datetime) -> Decimal | None:
        """Return the price of the latest trade, or None if there was none since that time."""
        from trader_plugins.alpaca import sdk

        def fetch() -> Decimal | None:
            client: Any = self._data.client(sdk.StockHistoricalDataClient)
            reply = client.get("/stocks/trades/latest", {"symbols": to_alpaca(symbol)})
            return wire.read_last_price(reply, symbol, since)

        return self._data.call("trades", fetch)

    def orders(self, since: date | None) -> Sequence[AccountOrder]:
        """Return the open orders and those sent since a day. With None, return all."""
        if since is None:
            return list(self._list_orders({"status": "all"}).values())
        recent = self._list_orders({"status": "all", "after": f"{since}T00:00:00Z"})
        return list((recent | self._list_orders({"status": "open"})).values())

    def find(self, client_id: str) -> OrderStatus | None:
        """Return the order with this client id, or None if Alpaca says that there is none.

        It can take several requests, each of which has its own retries.
        """
        try:
            order = self._fetch_order(lambda: self._client.get_order_by_client_id(client_id))
        except Refusal as refusal:
            if _says_no_such_order(refusal):
                return None
            raise
        if order.get("order_class") == "oto" and not order.get("legs"):
            # Only the look-up by Alpaca's own id can be told to include the legs.
            order = self._order_by_id(order["id"], {"nested": "true"})
        return wire.read_order(order, self._order_by_id)

    def cancel(self, order_id: str) -> None:
        """Ask to cancel an order. It is no error if that is final, or being cancelled already."""
        try:
            self._trading.call("cancel", lambda: self._client.delete(f"/orders/{order_id}"))
        except Refusal as refusal:
            already_final_or_cancelling = refusal.status == HTTPStatus.UNPROCESSABLE_ENTITY
            if not already_final_or_cancelling:
                raise

    def corporate_actions(
        self, symbols: Sequence[str], start: date, end: date
    ) -> Sequence[CorporateAction]:
        """Fetch these symbols' splits, dividends, spin-offs, mergers and renames in that range."""
        return corporate_actions(self._data, symbols, start, end)

    def dividend_payments(self, since: date) -> Sequence[tuple[str, date]]:
        """Return the symbol and day of each dividend paid to the account since a day."""
        payments: list[tuple[str, date]] = []
        query = {"activity_types": _DIVIDENDS, "after": str(since - timedelta(days=1))}
        while True:
            page = self._trading.call(
                "activities", lambda: self._client.get("/account/activities", query)
            )
            payments += map(wire.read_payment, page)
            if len(page) < _ACTIVITIES_PER_PAGE or page[-1]["id"] == query.get("page_token"):
                return payments
            query["page_token"] = page[-1]["id"]

    @property
    def _client(self) -> Any:
        """Alpaca's trading client. The SDK is imported on first use."""
        from trader_plugins.alpaca import sdk

        return self._trading.client(sdk.TradingClient)

    def _order_by_id(self, order_id: str, query: dict[str, str] | None = None) -> wire.Json:
        """Fetch an order's JSON by Alpaca's own id. `query` has the URL's parameters."""
        return self._fetch_order(lambda: self._client.get(f"/orders/{order_id}", query))

    def _fetch_order(self, get: Callable[[], wire.Json]) -> wire.Json:
        """Run `get` with retries, until it returns an order that can be read."""

        def readable() -> wire.Json:
            order = get()
            wire.read_order(order)  # One that cannot be read is asked for again.
            return order

        return self._trading.call("find", readable)

    def _send_once(self, topic: str, send: Callable[[], Any]) -> OrderStatus:
        """Call `send` to place an order, without retries, and return the order's status.

        After any error but `OrderRejected`, the order may exist. `topic` names the kind of request,
        such as "submit", under which failures are counted.
        """
        try:
            return self._trading.call_once(topic, lambda: wire.read_order(send()))
        except Refusal as refusal:
            if not _is_definite_rejection(refusal):
                raise
            if _ABOVE_THE_MARKET.search(refusal.reason):
                raise StopAboveMarket(str(refusal)) from None
            raise OrderRejected(str(refusal)) from None

    def _list_orders(self, query: dict[str, str]) -> dict[str, AccountOrder]:
        """Fetch every page of the orders that match a query, and return them by client id.

        Pages run from the newest back. They overlap, since orders can share a time.
        """
        query = {**query, "nested": "true", "limit": str(_ORDERS_PER_PAGE)}
        found: dict[str, AccountOrder] = {}

        def fetch_page() -> list[AccountOrder]:
            page = self._client.get("/orders", query)
            if not isinstance(page, list):
                raise TypeError("the orders are not a list")
            return list(map(wire.read_listed_order, page))

        while True:
            page = self._trading.call("orders", fetch_page)
            before = len(found)
            found |= {order.client_id: order for order in page}
            if len(page) < _ORDERS_PER_PAGE or len(found) == before:
                return found
            query["until"] = (page[-1].submitted + timedelta(microseconds=1)).isoformat()


def _is_definite_rejection(refusal: Refusal) -> bool:
    """Tell whether a refusal proves that no order exists under the id that was sent."""
    if refusal.status == HTTPStatus.UNPROCESSABLE_ENTITY:
        # A duplicate id has no code of its own, so a 422 that gives no reason may be one.
        return bool(refusal.reason) and "must be unique" not in refusal.reason
    return refusal.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def _says_no_such_order(refusal: Refusal) -> bool:
    """Tell whether Alpaca itself says that the order does not exist.

    A proxy's 404, or one for a wrong path, says nothing about the order.
    """
    return refusal.code == _NOT_FOUND_CODE and "endpoint" not in refusal.reason


@hookimpl
def trader_brokers() -> list[type[Broker]]:
    """Register this module's brokers with the core."""
    return [AlpacaBroker]
