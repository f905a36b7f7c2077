"""Where things stand: positions, stops, open orders, the last run and missed days."""

from dataclasses import asdict
from datetime import date, datetime
from typing import Any

from trader_core.analysis.segments import forecasts_in
from trader_core.journal.broker import unprotected
from trader_core.journal.journal import Journal
from trader_core.report.health import health, lacks_run_after_open, missed_days
from trader_core.report.records import decimal_text
from trader_core.report.standing import asks_a_stand_in, standing


def status(journal: Journal, now: datetime) -> dict[str, Any]:
    """Return the record that `trader status` shows, with the live book first."""
    run = journal.runs.last()
    account = journal.broker.account()
    live = journal.header.live
    states = journal.books.load()
    books = sorted(states.items(), key=lambda item: item[0] != live)
    forecasts = forecasts_in(journal)
    orders = journal.broker.open_orders()
    without_stop = unprotected(books[0][1], orders) if account and live else []
    return {
        "journal": journal.path.name,
        "kind": journal.header.kind,
        **health(journal, states, now),
        "halted": journal.halted_since,
        "selling_all": journal.selling_all,
        "broker": journal.header.broker,
        "currency": journal.header.currency,
        "unit": journal.header.unit,
        "account": account.id if account else None,
        "unpaid_dividends": decimal_text(account.unpaid_total()) if account else None,
        "last_run": asdict(run) if run else None,
        "unfinished": bool(journal.header.unfinished),
        "missed_days": missed_days(journal, now),
        "run_after_open": account.run_after_open if account else None,
        "lacks_run_after_open": lacks_run_after_open(journal),
        "unprotected": without_stop,
        "books": [
            standing(journal, name, book)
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
        "stand_in": asks_a_stand_in(journal, name),
        "date": day,
        "outlooks": len(journal.outlooks.on(name, day)) if day else 0,
        "faults": faults,
    }
