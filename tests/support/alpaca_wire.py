"""The made-up account's orders in Alpaca's JSON, and back."""

import re
import uuid
from datetime import UTC, datetime, time, timedelta

from support.alpaca_account import NEW_YORK, Order, decimal, error


def spelt_for_alpaca(symbol):
    return symbol.replace("-", ".")


def canonical(spelt):
    """None for a spelling that Alpaca does not take."""
    return spelt.replace(".", "-") if re.fullmatch(r"[A-Z0-9]+(\.[A-Z]+)?", spelt) else None


def stamp(moment):
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z") if moment else None


def at(day, hour, minute=0):
    return datetime.combine(day, time(hour, minute), NEW_YORK)


def order_type(stop, limit):
    return "stop" if stop else "limit" if limit else "market"


def read_order(body, today):
    symbol = canonical(body["symbol"])
    if symbol is None:
        raise error(422, 42210000, f'asset "{body["symbol"]}" not found')
    client_id = body.get("client_order_id") or str(uuid.uuid4())
    quantity, lasts = decimal(body["qty"]), body["time_in_force"]
    stop, stop_loss = body.get("stop_price"), body.get("stop_loss")
    limit = body.get("limit_price")
    rules = {
        "client_order_id must be no more than 128 characters": len(client_id) <= 128,
        "qty must be > 0": quantity > 0,
        "invalid side": body["side"] in ("buy", "sell"),
        "invalid time_in_force": lasts in ("day", "gtc"),
        "invalid order type": body["type"] == order_type(stop, limit),
        "oto orders require stop_loss": (body.get("order_class") == "oto") == bool(stop_loss),
        "stop_price must be > 0": decimal((stop_loss or body).get("stop_price", 1)) > 0,
    }
    for message, kept in rules.items():
        if not kept:
            raise error(422, 40010001, message)
    order = Order(client_id, symbol, body["side"], quantity, lasts, today, stop and decimal(stop))
    order.limit = limit and decimal(limit)
    if stop_loss:
        stop = decimal(stop_loss["stop_price"])
        order.leg = Order(str(uuid.uuid4()), symbol, "sell", quantity, lasts, today, stop, "held")
        order.leg.parent = order
    return order


def submitted_at(order):
    return at(order.submitted, 18) + timedelta(microseconds=order.number)


def order_json(order, nested):
    submitted = stamp(submitted_at(order))
    return {
        "id": order.id,
        "client_order_id": order.client_id,
        "created_at": submitted,
        "submitted_at": submitted,
        "updated_at": stamp(order.filled_at) or submitted,
        "filled_at": stamp(order.filled_at),
        "expires_at": stamp(order.expires and at(order.expires, 16, 15)),
        "symbol": spelt_for_alpaca(order.symbol),
        "asset_class": "us_equity",
        "qty": text(order.quantity),
        "filled_qty": text(order.filled),
        "filled_avg_price": text(order.average_price),
        "order_class": "oto" if order.leg or order.parent else "",
        "type": order_type(order.stop, order.limit),
        "limit_price": text(order.limit),
        "side": order.side,
        "time_in_force": order.time_in_force,
        "stop_price": text(order.stop),
        "status": order.status,
        "replaced_by": order.replaced_by and order.replaced_by.id,
        "replaces": order.replaces and order.replaces.id,
        "extended_hours": False,
        "legs": [order_json(order.leg, nested=False)] if nested and order.leg else None,
    } | ({"commission": text(order.commission)} if order.commission else {})


def account_json(account):
    return {
        "id": account.id,
        "account_number": "MADEUP0001",
        "status": "ACTIVE",
        "currency": "USD",
        "cash": text(account.cash),
        "buying_power": text(account.buying_power),
        "trading_blocked": False,
        "account_blocked": False,
        "trade_suspended_by_user": False,
    } | account.flags


def position_json(account, symbol):
    quantity = account.positions[symbol]
    return {
        "symbol": spelt_for_alpaca(symbol),
        "asset_class": "us_equity",
        "qty": text(quantity),
        "qty_available": text(account.available(symbol)),
        "side": "long" if quantity > 0 else "short",
    }


def text(number):
    return None if number is None else f"{decimal(number):f}"
