"""A book as it stands: what it has, what its last session brought, and what it will do next."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

from trader_core.analysis.segments import models_of
from trader_core.books.book import Book, Position
from trader_core.books.session import to_price
from trader_core.journal.broker import unprotected
from trader_core.journal.decisions import Filter
from trader_core.journal.journal import Journal
from trader_core.report.records import decimal_text

Record = dict[str, Any]
_CENT = Decimal("0.01")


def standing(journal: Journal, name: str, book: Book) -> Record:
    """Return the record of one book that `status`, `compare` and the page all show.

    Its `equity` is its cash and its holdings. Between a broker's open and its close, that has
    today's fills in it, and `has_moved` is then true.
    """
    assert book.mark
    header, at_broker = journal.header, name == journal.header.live and journal.broker.account()
    broker_orders = journal.broker.open_orders() if at_broker else []
    without_stop = unprotected(book, broker_orders) if at_broker else []
    cancelled = {one.decision for one in broker_orders if one.kind == "buy" and one.cancelling}
    values = {
        symbol: held.quantity * book.rates.price(to_price(held.price), symbol, book.mark.day)
        for symbol, held in book.positions.items()
    }
    worth = book.cash + sum(values.values())
    has_moved = worth.is_finite() and abs(worth - book.mark.equity) > _CENT * len(values)
    equity = worth.quantize(_CENT) if has_moved else book.mark.equity
    return {
        "name": name,
        "live": name == header.live,
        "broker": header.broker if at_broker else "sim",
        "stand_in": asks_a_stand_in(journal, name),
        "date": str(book.mark.day),
        "has_moved": has_moved,
        "has_stopped": name not in (header.live, *(header.books or [name])),
        "equity": decimal_text(equity),
        "cash": decimal_text(book.cash),
        "frozen": book.frozen,
        "transfers": [
            {"date": str(move.day), "amount": decimal_text(move.amount)} for move in book.transfers
        ],
        "positions": [
            {
                "symbol": symbol,
                "quantity": decimal_text(held.quantity),
                "average_price": decimal_text(held.average_price),
                "stop": None if symbol in without_stop else decimal_text(held.stop),
                "wanted_stop": decimal_text(held.stop),
                "price": decimal_text(to_price(held.price)),
                "currency": book.rates.currencies.get(symbol, header.currency),
                "priced_on": str(held.priced_on),
                "stale": held.priced_on < book.mark.day,
                "value": f"{values[symbol]:.2f}",
                "weight": float(values[symbol] / equity) if equity > 0 else None,
                "return": _gain(journal, name, book, symbol, held),
            }
            for symbol, held in sorted(book.positions.items())
        ],
        "fills": list(_latest_fills(journal, name, book)),
        "targets": {symbol: target.weight_pct for symbol, target in sorted(book.targets.items())},
        "orders": [
            {
                "symbol": symbol,
                "side": side,
                "quantity": decimal_text(order.quantity),
                "stop": decimal_text(order.stop),
                "currency": book.rates.currencies.get(symbol, header.currency),
                **_decided(journal, order.decision),
            }
            for side, orders in (
                ("sell", book.sells),
                ("buy", book.buys),
                ("sell", book.queued_sells),
            )
            for symbol, order in orders.items()
            if not (book.has_written_off(symbol) or (side == "buy" and order.decision in cancelled))
        ],
    }


def asks_a_stand_in(journal: Journal, name: str) -> bool:
    """Tell whether a book's latest setup has a stand-in for its model, or for a source's."""
    latest = journal.books.setups(name)[-1:]
    return any(model["stand_in"] for _, setup in latest for model in models_of(setup))


def _latest_fills(journal: Journal, name: str, book: Book) -> Iterator[Record]:
    """Yield a record of each fill of the book's last session, and of any since.

    After missed days, they go back to the run before.
    """
    assert book.mark
    earlier = journal.runs.day_before(book.mark.day)
    first = earlier + timedelta(days=1) if earlier else book.mark.day
    for fill in journal.events.fills(Filter([name], first=first)):
        yield {
            "date": fill.day,
            "symbol": fill.symbol,
            "side": fill.kind,
            "quantity": decimal_text(fill.shares.lstrip("-")),
            "price": decimal_text(fill.price),
            "currency": book.rates.currencies.get(str(fill.symbol), journal.header.currency),
            **_decided(journal, fill.decision),
        }


def _decided(journal: Journal, decision: int | None) -> Record:
    """Return the id and the reason of the decision behind an order. Both are None if it is lost."""
    row = journal.decisions.get(decision) if decision else None
    return {"decision": row.id if row else None, "reason": row.reason if row else None}


def _gain(journal: Journal, name: str, book: Book, symbol: str, held: Position) -> float | None:
    """Return a holding's gain on what it cost, in the account's currency; None if unknown."""
    assert book.mark
    if not held.average_price:
        return None
    growth = held.price / float(held.average_price)
    if symbol in book.rates.currencies:
        if (paid_at := _mean_rate(journal, name, book, symbol, held)) is None:
            return None
        growth *= book.rates.factor(symbol, book.mark.day) / paid_at
    return growth - 1


def _mean_rate(
    journal: Journal, name: str, book: Book, symbol: str, held: Position
) -> float | None:
    """Return the mean exchange rate at which a holding's shares were bought.

    For shares that came otherwise, as in a merger, it is that of the day on which it was opened.
    """
    shares = cost = converted = 0.0
    for event in journal.events.find(Filter([name], [symbol], first=held.opened)):
        change = float(event.shares)
        if event.kind == "buy" and event.price and event.rate:
            cost += change * float(event.price)
            converted += change * float(event.price) * float(event.rate)
        elif event.kind in ("sell", "stop") and shares > 0:
            kept = max(shares + change, 0) / shares
            cost, converted = cost * kept, converted * kept
        shares = max(shares + change, 0)
    if cost > 0:
        return converted / cost
    rate = book.rates.factor(symbol, held.opened) if held.opened else 0
    return rate if rate > 0 else None
