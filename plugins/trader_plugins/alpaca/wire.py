"""Orders, the account and positions, to and from Alpaca's JSON."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from trader_core import Account, AccountOrder, OrderRequest, OrderStatus
from trader_plugins.alpaca.connection import NEW_YORK, from_alpaca, to_alpaca

Json = Mapping[str, Any]

# Any other status may yet fill: done_for_day resumes, and Alpaca adds new ones.
_FINAL = frozenset({"filled", "canceled", "expired", "rejected", "replaced"})
_BLOCKS = ("trading_blocked", "account_blocked", "trade_suspended_by_user")


def order_body(request: OrderRequest) -> dict[str, Any]:
    """Return the JSON that places an order.

    It is built by hand, because the SDK's models turn every number into a float.
    """
    body = {
        "client_order_id": request.client_id,
        "symbol": to_alpaca(request.symbol),
        "side": request.side,
        "qty": _text(request.quantity),
        "type": "market",
        "time_in_force": "day",
    }
    if request.limit is not None:
        body |= {"type": "limit", "limit_price": _text(request.limit)}
    if request.stop is None:
        return body
    stop = {"stop_price": _text(request.stop)}
    if request.side == "sell":
        return {**body, "type": "stop", "time_in_force": "gtc", **stop}
    # The leg takes its parent's time in force, and must outlast the day. A limit must not.
    lasts = "gtc" if request.limit is None else "day"
    return {**body, "time_in_force": lasts, "order_class": "oto", "stop_loss": stop}


def replacement_body(client_id: str, stop: Decimal) -> dict[str, str]:
    """Return the JSON that moves a stop to a new price, under a new client id.

    The quantity is never changed: in the evening, that reserves every share until morning.
    """
    return {"client_order_id": client_id, "stop_price": _text(stop)}


def read_order(order: Json, fetch: Callable[[str], Json] | None = None) -> OrderStatus:
    """Convert an order's JSON to its status, with that of its attached stop.

    With `fetch`, which gets an order by its id, the order that replaced it is read too.
    """
    expires_at = _time(order.get("expires_at"))
    legs = sorted(order.get("legs") or [], key=lambda leg: bool(leg.get("replaces")))
    stops = (read_order(leg, fetch) for leg in legs if leg.get("stop_price"))
    successor = order.get("replaced_by") if order["status"] == "replaced" else None
    return OrderStatus(
        id=order["id"],
        final=order["status"] in _FINAL,
        quantity=_number(order["qty"]),
        filled=_number(order["filled_qty"]),
        average_price=_optional_number(order.get("filled_avg_price")),
        filled_at=_time(order.get("filled_at")),
        fees=_number(order.get("commission") or 0),
        stop=_optional_number(order.get("stop_price")),
        expires=expires_at.astimezone(NEW_YORK).date() if expires_at else None,
        leg=next(stops, None),
        client_id=order.get("client_order_id"),
        cancelling=order["status"] == "pending_cancel",
        replaced_by=read_order(fetch(successor), fetch) if fetch and successor else None,
    )


def read_listed_order(order: Json) -> AccountOrder:
    """Convert an entry in the account's list of orders, whoever placed it."""
    status = read_order({**order, "qty": order["qty"] or 0})
    amount = order.get("notional")
    if amount is None and (limit := order.get("limit_price")):
        amount = (status.quantity - status.filled) * _number(limit)
    submitted = datetime.fromisoformat(order["submitted_at"] or order["created_at"])
    return AccountOrder(
        order["client_order_id"],
        from_alpaca(order.get("symbol") or ""),
        "buy" if order.get("side") == "buy" else "sell",
        submitted,
        status,
        _optional_number(amount),
    )


def read_available(positions: Sequence[Json], symbol: str) -> Decimal | None:
    """Return a position's shares that no open order reserves. None if not held, or not stated."""
    held = (one for one in positions if from_alpaca(one["symbol"]) == symbol)
    return next((_optional_number(one.get("qty_available")) for one in held), None)


def read_last_price(reply: Json, symbol: str, since: datetime) -> Decimal | None:
    """Return the price of the latest trade, or None if there was none since that time."""
    trade = reply["trades"].get(to_alpaca(symbol))
    return _number(trade["p"]) if trade and datetime.fromisoformat(trade["t"]) >= since else None


def read_account(account: Json) -> Account:
    """Turn Alpaca's JSON for an account into an `Account`."""
    blocked = any(account.get(flag) for flag in _BLOCKS)
    return Account(account["id"], _number(account["cash"]), blocked)


def read_positions(positions: Sequence[Json]) -> dict[str, Decimal]:
    """Return the shares held of each symbol, without crypto and options."""
    if not isinstance(positions, list):  # An empty object must not read as "nothing is held".
        raise TypeError("the positions are not a list")
    return {
        from_alpaca(position["symbol"]): _number(position["qty"])
        for position in positions
        if position.get("asset_class") not in ("crypto", "us_option")
    }


def read_payment(activity: Json) -> tuple[str, date]:
    """Return the symbol and day of a dividend in the account's activities."""
    return from_alpaca(activity["symbol"]), date.fromisoformat(activity["date"][:10])


def _text(number: Decimal) -> str:
    """Write a number with no exponent and no trailing zeros."""
    return f"{number.normalize():f}"


def _number(value: str | float | Decimal) -> Decimal:
    """Convert a JSON amount to a `Decimal`. Raise if it is not finite."""
    number = Decimal(str(value))
    if not number.is_finite():
        raise ValueError(f"{value} is not an amount")
    return number


def _optional_number(value: str | float | Decimal | None) -> Decimal | None:
    """Convert a JSON amount to a `Decimal`. None stays None."""
    return None if value is None else _number(value)


def _time(value: str | None) -> datetime | None:
    """Parse an ISO timestamp. None stays None."""
    return None if value is None else datetime.fromisoformat(value)
