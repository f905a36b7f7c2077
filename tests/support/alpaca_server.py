"""Alpaca's trading and data hosts on one loopback port. Everything in it is made up.

    with AlpacaServer() as server:
        server.trade_session(monday, {"AAA": (100, 101, 99, 100)})
        ...  # Orders sent now wait for the next session.
        server.fail(Fault(504, after=True), on="POST /v2/orders", times=1)

`server.account` holds the orders and the knobs for fills; `server.market` holds the data.
"""

from datetime import date

from support.alpaca_account import Account, PartialFill, error
from support.alpaca_market import Market
from support.alpaca_wire import (
    account_json,
    order_json,
    position_json,
    read_order,
    spelt_for_alpaca,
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
        """Apply the day's splits and dividends, trade, and publish the day's bars.

        `bars` maps a symbol to `(open, high, low, close[, volume])`, as traded.
        """
        with self.lock:
            for symbol, ex_date, new, old, _ in self.market.splits:
                if ex_date == day:
                    self.account.split(symbol, new, old)
            for symbol, ex_date, rate, _ in self.market.dividends:
                if ex_date == day:
                    self.account.dividend(symbol, rate, day)
            self.account.trade_session(day, bars)
            self.market.today = day
            for symbol, bar in bars.items():
                self.market.bars[symbol][day] = tuple(bar)

    def answer(self, request):
        sent = [request.headers.get(name.lower().replace("_", "-")) for name in KEYS]
        if sent != list(KEYS.values()):
            raise error(401, 40110000, "request is not authorized")
        account, query = self.account, request.query
        match request.method, request.path.split("/")[1:]:
            case "GET", ["v2", "account"]:
                return 200, account_json(account)
            case "GET", ["v2", "positions"]:
                return 200, [position_json(*position) for position in account.positions.items()]
            case "GET", ["v2", "account", "activities"]:
                paid = [
                    {"id": str(number), "symbol": spelt_for_alpaca(symbol), "date": str(day)}
                    for number, (symbol, day) in enumerate(account.dividends_paid)
                    if str(day) > query["after"] and number > int(query.get("page_token", -1))
                ]
                return 200, paid[:100]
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
