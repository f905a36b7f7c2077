"""The `Broker` calls, as requests to Alpaca."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from http import HTTPStatus
from typing import Any

from trader_core import (
    Account,
    Broker,
    CorporateAction,
    OrderRejected,
    OrderRequest,
    OrderStatus,
    Settings,
)
from trader_plugins.brokers.alpaca import wire
from trader_plugins.brokers.alpaca.settings import AlpacaBrokerSettings
from trader_plugins.services import Refusal
from trader_plugins.services.alpaca.connection import Connection
from trader_plugins.services.alpaca.corporate_actions import corporate_actions

_NOT_FOUND_CODE = 40410000
_ACTIVITIES_PER_PAGE = 100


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
        return not self.config.paper

    @property
    def poll_seconds(self) -> float:
        return self.config.retry_seconds

    def account(self) -> Account:
        return self._trading.call("account", lambda: wire.read_account(self._client.get_account()))

    def positions(self) -> Mapping[str, Decimal]:
        return self._trading.call(
            "positions", lambda: wire.read_positions(self._client.get_all_positions())
        )

    def submit(self, request: OrderRequest) -> OrderStatus:
        body = wire.order_body(request)
        try:
            return self._trading.call_once(
                "submit", lambda: wire.read_order(self._client.post("/orders", body))
            )
        except Refusal as refusal:
            if _rules_out_the_order(refusal):
                raise OrderRejected(str(refusal)) from None
            raise

    def find(self, client_id: str) -> OrderStatus | None:
        return self._trading.call("find", lambda: self._fetch_order(client_id))

    def cancel(self, order_id: str) -> None:
        try:
            self._trading.call("cancel", lambda: self._client.delete(f"/orders/{order_id}"))
        except Refusal as refusal:
            already_final_or_cancelling = refusal.status == HTTPStatus.UNPROCESSABLE_ENTITY
            if not already_final_or_cancelling:
                raise

    def corporate_actions(
        self, symbols: Sequence[str], start: date, end: date
    ) -> Sequence[CorporateAction]:
        return corporate_actions(self._data, symbols, start, end)

    def dividend_payments(self, since: date) -> Sequence[tuple[str, date]]:
        payments: list[tuple[str, date]] = []
        query = {"activity_types": "DIV", "after": str(since - timedelta(days=1))}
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
        from trader_plugins.services.alpaca import sdk

        return self._trading.client(sdk.TradingClient)

    def _fetch_order(self, client_id: str) -> OrderStatus | None:
        try:
            order = self._client.get_order_by_client_id(client_id)
        except Refusal as refusal:
            if _says_no_such_order(refusal):
                return None
            raise
        if order.get("order_class") == "oto" and not order.get("legs"):
            # Only the look-up by Alpaca's own id can be told to include the legs.
            order = self._client.get(f"/orders/{order['id']}", {"nested": "true"})
        return wire.read_order(order)


def _rules_out_the_order(refusal: Refusal) -> bool:
    if refusal.status == HTTPStatus.UNPROCESSABLE_ENTITY:
        # A duplicate id has no code of its own, so a 422 that gives no reason may be one.
        return bool(refusal.reason) and "must be unique" not in refusal.reason
    return refusal.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def _says_no_such_order(refusal: Refusal) -> bool:
    """A proxy's 404, or one for a wrong path, says nothing about the order."""
    return refusal.code == _NOT_FOUND_CODE and "endpoint" not in refusal.reason
