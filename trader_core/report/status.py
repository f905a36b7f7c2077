"""Where things stand: positions, stops, open orders, the last run and missed days."""

from datetime import datetime
from typing import Any

from trader_core.analysis.segments import segments_of
from trader_core.books.book import Book
from trader_core.books.session import to_price
from trader_core.common.json_text import load
from trader_core.execution.broker.order_store import account_state, open_tickets
from trader_core.journal.books import load_books
from trader_core.journal.store import Journal
from trader_core.market.calendar import calendar_of
from trader_core.report.records import plain


def status(journal: Journal, now: datetime) -> dict[str, Any]:
    runs = journal.rows("SELECT * FROM runs ORDER BY id DESC LIMIT 1")
    account, live = account_state(journal), journal.get("live")
    books = sorted(load_books(journal).items(), key=lambda item: item[0] != live)
    return {
        "halted": journal.get("halted"),
        "broker": journal.get("broker"),
        "account": account and account.id,
        "unpaid_dividends": account and plain(account.unpaid_total()),
        "last_run": next(({**run, "problems": load(run["problems"])} for run in runs), None),
        "missed_days": _missed_days(journal, now),
        "books": [_book(journal, name, book) for name, book in books],
        "broker_orders": [
            {
                "symbol": ticket.symbol,
                "kind": ticket.kind,
                "quantity": plain(ticket.unfilled),
                "stop": plain(ticket.stop),
                "confirmed": ticket.order_id is not None,
                "expires": ticket.expires,
                "client_id": ticket.client_id,
            }
            for ticket in open_tickets(journal)
        ],
    }


def _missed_days(journal: Journal, now: datetime) -> list[str]:
    """Sessions that have closed since the first day, and on which nothing was decided."""
    span = journal.span()
    if not span or journal.get("kind") == "backtest":
        return []
    calendar = calendar_of(journal.get("calendar"), span[0], max(span[1], now.date()))
    decided = {day for (day,) in journal.rows("SELECT day FROM days WHERE universe IS NOT NULL")}
    sessions = map(str, calendar.between(span[0], calendar.last_closed(now)))
    return [day for day in sessions if day not in decided]


def _book(journal: Journal, name: str, book: Book) -> dict[str, Any]:
    assert book.mark
    models = [segment.setup["model"] for segment in segments_of(journal, name)[-1:]]
    return {
        "name": name,
        "live": name == journal.get("live"),
        "stand_in": any(model and model["stand_in"] for model in models),
        "date": book.mark.day,
        "equity": plain(book.mark.equity),
        "cash": plain(book.cash),
        "frozen": book.frozen,
        "positions": [
            {
                "symbol": symbol,
                "quantity": plain(position.quantity),
                "average_price": plain(position.average_price),
                "stop": plain(position.stop),
                "price": plain(to_price(position.price)),
                "priced_on": position.priced_on,
                "stale": position.priced_on < book.mark.day,
            }
            for symbol, position in sorted(book.positions.items())
        ],
        "orders": [
            {
                "symbol": symbol,
                "side": side,
                "quantity": plain(order.quantity),
                "stop": plain(order.stop),
            }
            for side, orders in (("sell", book.sells), ("buy", book.buys))
            for symbol, order in orders.items()
        ],
    }
