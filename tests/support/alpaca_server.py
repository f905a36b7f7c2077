"""Alpaca's trading and data hosts on one loopback port. Everything in it is made up.

    with AlpacaServer() as server:
        server.trade_session(monday, {"AAA": (100, 101, 99, 100)})
        ...  # Orders sent now wait for the next session.
        server.fail(Fault(504, after=True), on="POST /v2/orders", times=1)

`server.account` holds the orders and the knobs for fills; `server.market` holds the data.
"""

from datetime import date, datetime

from support.alpaca_account import Account, PartialFill, decimal, error
from support.alpaca_market import Market
from support.alpaca_wire import (
    account_json,
    order_json,
    position_json,
    read_order,
    spelt_for_alpaca,
    submitted_at,
)
from support.http import Fault, LoopbackServer

__all__ = ["KEYS", "AlpacaServer", "Fault", "PartialFill"]

KEYS = {"APCA_API_KEY_ID": "PKMADEUPKEYID", "APCA_API_SECRET_KEY": "made-up-alpaca-secret"}


class AlpacaServer(LoopbackServer):
    def __init__(self, cash=100_000, today=date(2024, 1, 2)):
        super().__init__()
        self.account = Account(cash, today)
        self.market = Market()

    @property
    def settings(self):
        """For the feed or the broker: this server, with no waiting between requests."""
        return {"base_url": self.url, "retry_seconds": 0, "requests_per_minute": 1_000_000}

    def trade_session(self, day, bars):
        """`bars` maps a symbol to `(open, high, low, close[, volume])`, as traded."""
        self.open_session(day, bars)
        self.close_session(day, bars)

    def open_session(self, day, bars):
        """Apply the day's splits and dividends, and trade at the open. Orders now fill at once."""
        with self.lock:
            for symbol, ex_date, new, old, _ in self.market.splits:
                if ex_date == day:
                    self.account.split(symbol, new, old)
            for symbol, ex_date, rate, _ in self.market.dividends:
                if ex_date == day:
                    self.account.dividend(symbol, rate, day)
            self.account.open_session(day, bars)
            self.market.today = day

    def close_session(self, day, bars):
        """Trade the rest of the day, and publish its bars."""
        with self.lock:
            self.account.close_session(bars)
            for symbol, bar in bars.items():
                self.market.bars[symbol][day] = tuple(bar)

    def answer(self, request):
        sent = [request.headers.get(name.lower().replace("_", "-")) for name in KEYS]
        if sent != list(KEYS.values()):
            raise error(401, 40110000, "request is not authorized")
        account, query = self.account, request.query
        account.tick()
        match request.method, request.path.split("/")[1:]:
            case "GET", ["v2", "account"]:
                return 200, account_json(account)
            case "GET", ["v2", "positions"]:
                return 200, [position_json(account, symbol) for symbol in account.positions]
            case "GET", ["v2", "account", "activities"]:
                paid = [
                    {"id": str(number), "symbol": spelt_for_alpaca(symbol), "date": str(day)}
                    for number, (symbol, day) in enumerate(account.dividends_paid)
                    if str(day) > query["after"] and number > int(query.get("page_token", -1))
                ]
                wanted = account.dividend_type in query["activity_types"].split(",")
                return 200, paid[:100] if wanted else []
            case "GET", ["v2", "orders"]:
                return 200, self._listed(query)
            case "PATCH", ["v2", "orders", order_id]:
                body, order = request.json, self._order("id", order_id)
                stop, client_id = decimal(body["stop_price"]), body.get("client_order_id")
                return 200, order_json(account.request_replace(order, stop, client_id), False)
            case "POST", ["v2", "orders"]:
                order = read_order(request.json, account.today)
                account.accept(order)
                return 200, order_json(order, nested=True)
            case "GET", ["v2", "orders:by_client_order_id"]:
                # Alpaca does not promise legs here, so there are none.
                return 200, self._look_up(self._order("client_id", query["client_order_id"]), False)
            case "GET", ["v2", "orders", order_id]:
                nested = query.get("nested", "").lower() == "true"
                return 200, self._look_up(self._order("id", order_id), nested)
            case "DELETE", ["v2", "orders", order_id]:
                account.request_cancel(self._order("id", order_id))
                return 204, ""
        return 200, self.market.answer(request.path, query)

    def _listed(self, query):
        """Newest first. `after` and `until` are exclusive, and legs are shown under their buys."""
        after, until = (
            datetime.fromisoformat(query.get(key, "2000-01-01T00:00Z"))
            for key in ("after", "until")
        )
        nested, status = query.get("nested", "").lower() == "true", query.get("status", "open")
        orders = [
            order
            for order in self.account.orders.values()
            if not (nested and order.parent and order.parent.leg is order)
            and (status == "all" or order.is_open or (nested and order.leg and order.leg.is_open))
            and after < submitted_at(order)
            and ("until" not in query or submitted_at(order) < until)
        ]
        orders.sort(key=submitted_at, reverse=True)
        return [order_json(o, nested) for o in orders[: min(int(query.get("limit", 50)), 500)]]

    def _order(self, field, value):
        for order in reversed(self.account.orders.values()):
            if getattr(order, field) == value:
                return order
        raise error(404, 40410000, f"order not found for {value}")

    def _look_up(self, order, nested):
        """An order with a leg is polled only when nested, so that one `find` is one poll."""
        if nested or not order.leg:
            for member in filter(None, (order, order.leg)):
                self.account.poll(member)
        return order_json(order, nested)
