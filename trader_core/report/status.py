"""Where things stand: positions, stops, open orders, the last run and missed days."""

from collections.abc import Collection
from dataclasses import asdict
from datetime import date, datetime
from typing import Any

from trader_core.analysis.segments import forecasts_in, models_of
from trader_core.books.book import Book
from trader_core.books.session import to_price
from trader_core.journal.broker import unprotected
from trader_core.journal.journal import Journal
from trader_core.market.calendar import calendar_of
from trader_core.report.records import decimal_text

NO_RUN_AFTER_OPEN = (
    "No run after the open has been made this past week. Without one, a sale whose stop is slow to "
    "cancel comes a day late, a partial fill has no stop until the evening, and some stops stay as "
    "they are. Use `trader daemon`, or schedule `trader run` after the open too."
)


def lacks_run_after_open(journal: Journal) -> bool:
    """Tell whether the live book is at a real broker, and its last week had no run after an open.

    Without such runs, some sales and stops are placed late.
    """
    account = journal.broker.account()
    span = journal.days.span()
    return bool(account and span and not account.runs_after_open(span[1]))


def status(journal: Journal, now: datetime) -> dict[str, Any]:
    """Return the record that `trader status` shows, with the live book first."""
    run = journal.runs.last()
    account = journal.broker.account()
    live = journal.header.live
    books = sorted(journal.books.load().items(), key=lambda item: item[0] != live)
    forecasts = forecasts_in(journal)
    orders = journal.broker.open_orders()
    without_stop = unprotected(books[0][1], orders) if account and live else []
    return {
        "halted": journal.halted_since,
        "selling_all": journal.selling_all,
        "broker": journal.header.broker,
        "currency": journal.header.currency,
        "account": account.id if account else None,
        "unpaid_dividends": decimal_text(account.unpaid_total()) if account else None,
        "last_run": asdict(run) if run else None,
        "unfinished": bool(journal.header.unfinished),
        "missed_days": missed_days(journal, now),
        "run_after_open": account.run_after_open if account else None,
        "lacks_run_after_open": lacks_run_after_open(journal),
        "unprotected": without_stop,
        "books": [
            standing(journal, name, book, without_stop if name == live else [])
            for name, book in books
            if name not in forecasts or book.positions  # Left from an earlier strategy.
        ],
        "forecasts": [_latest_forecast(journal, name) for name in forecasts],
        "broker_orders": [
            {
                "symbol": order.symbol,
                "kind": order.kind,
                "quantity": decimal_text(order.unfilled),
                "stop": decimal_text(order.stop),
                "confirmed": order.order_id is not None and not order.cancelling,
                "cancelling": bool(order.cancelling),
                "expires": order.expires,
                "client_id": order.client_id,
            }
            for order in orders
        ],
    }


def _latest_forecast(journal: Journal, name: str) -> dict[str, Any]:
    """Return a record of the last day on which a forecast was asked, with that day's counts."""
    day = max(journal.decisions.days_of(name, with_faults=True), default=None)
    _, faults = journal.decisions.count_on(name, date.fromisoformat(day)) if day else (0, 0)
    return {
        "name": name,
        "stand_in": _has_a_stand_in(journal, name),
        "date": day,
        "outlooks": len(journal.outlooks.on(name, day)) if day else 0,
        "faults": faults,
    }


def _has_a_stand_in(journal: Journal, name: str) -> bool:
    """Tell whether a book's latest setup has a stand-in for its model, or for a source's."""
    latest = journal.books.setups(name)[-1:]
    return any(model["stand_in"] for _, setup in latest for model in models_of(setup))


def missed_days(journal: Journal, now: datetime) -> list[str]:
    """Return the sessions on which nothing was decided before the next open.

    A rehearsal has missed none after its last day.
    """
    span = journal.days.span()
    if not span or journal.header.kind != "run":
        return []
    decided = {day for day, _ in journal.days.universes()}
    sessions = journal.days.all()
    if not journal.header.rehearsal:
        today = max(span[1], now.date())
        calendar = calendar_of(str(journal.header.calendar), span[0], today, as_far_as_known=True)
        over = calendar.between(span[0], calendar.last_opened(now))[:-1]
        sessions = sorted({*sessions, *map(str, over)})
    return [day for day in sessions if day not in decided]


def standing(
    journal: Journal, name: str, book: Book, without_stop: Collection[str]
) -> dict[str, Any]:
    """Return a record of one book as it stands: its cash, positions, targets and orders.

    The symbols in `without_stop` lack their stop at the broker, so their `stop` is None.
    """
    assert book.mark
    return {
        "name": name,
        "live": name == journal.header.live,
        "stand_in": _has_a_stand_in(journal, name),
        "date": book.mark.day,
        "equity": decimal_text(book.mark.equity),
        "cash": decimal_text(book.cash),
        "frozen": book.frozen,
        "transfers": [
            {"date": move.day, "amount": decimal_text(move.amount)} for move in book.transfers
        ],
        "positions": [
            {
                "symbol": symbol,
                "quantity": decimal_text(position.quantity),
                "average_price": decimal_text(position.average_price),
                "stop": None if symbol in without_stop else decimal_text(position.stop),
                "wanted_stop": decimal_text(position.stop),
                "price": decimal_text(to_price(position.price)),
                "currency": book.rates.currencies.get(symbol, journal.header.currency),
                "priced_on": position.priced_on,
                "stale": position.priced_on < book.mark.day,
            }
            for symbol, position in sorted(book.positions.items())
        ],
        "targets": {symbol: target.weight_pct for symbol, target in sorted(book.targets.items())},
        "orders": [
            {
                "symbol": symbol,
                "side": side,
                "quantity": decimal_text(order.quantity),
                "stop": decimal_text(order.stop),
            }
            for side, orders in (
                ("sell", book.sells),
                ("buy", book.buys),
                ("sell", book.queued_sells),
            )
            for symbol, order in orders.items()
            if not book.has_written_off(symbol)
        ],
    }
