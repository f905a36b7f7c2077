"""The live book as it stands: what it has, what it waits for, and what it did last."""

import json
from collections.abc import Mapping
from datetime import date
from typing import Any

from trader_core.api import fmt
from trader_core.books.book import Book
from trader_core.books.session import to_price
from trader_core.common.json_text import dump
from trader_core.journal.broker import unprotected
from trader_core.journal.decisions import Filter
from trader_core.journal.journal import Journal
from trader_core.report.records import RECORDS
from trader_core.report.status import standing
from trader_core.report.tables import TextTable

Record = Mapping[str, Any]


def live_book(journal: Journal, name: str, book: Book) -> dict[str, Any]:
    assert book.mark
    at_broker = name == journal.header.live and journal.broker.account()
    bare = unprotected(book, journal.broker.open_orders()) if at_broker else []
    record: dict[str, Any] = json.loads(dump(standing(journal, name, book, bare)))
    for row in record["positions"]:
        held = book.positions[row["symbol"]]
        value = held.quantity * book.rates.price(to_price(held.price), row["symbol"], book.mark.day)
        row["value"] = f"{value:.2f}"
        row["weight"] = float(value / book.mark.equity) if book.mark.equity > 0 else None
        row["return"] = held.price / float(held.average_price) - 1 if held.average_price else None
    kind, day = RECORDS["decisions"], journal.decisions.last_acted(name)
    rows = (
        kind.rows(journal, Filter([name], (), *[date.fromisoformat(day)] * 2), None) if day else ()
    )
    acted = [d for d in map(kind.record, rows) if d["action"] != "hold" and not d["retried"]]
    acted.sort(key=lambda decision: not decision["quantity"])
    return {**record, "broker": journal.header.broker if at_broker else "sim", "last_acted": acted}


def headline(live: Record, currency: str | None) -> str:
    unit = "" if currency in (None, "USD") else f" {currency}"
    held, waiting = len(live["positions"]), len(live["orders"])
    return (
        f"{'' if live['live'] else 'No book is live. '}"
        f"On {live['date']}, {live['name']} had {amount(live['equity'])}{unit}: "
        f"{amount(live['cash'])} in cash and {held:,} holding{'s' * (held != 1)}, "
        f"with {waiting or 'no'} order{'s' * (waiting != 1)} for the next open."
    )


def amount(money: str | None) -> str:
    return fmt.ABSENT if money is None else f"{float(money):z,.2f}"


def holdings(live: Record, currency: str | None) -> TextTable:
    rows = [
        [
            held["symbol"],
            amount(held["value"]),
            fmt.percent(held["weight"], signed=False),
            fmt.percent(held["return"]),
            fmt.price(held["stop"])
            if held["stop"]
            else "missing"
            if held["wanted_stop"]
            else "none",
            fmt.price(held["price"])
            + f" {held['currency']}" * (held["currency"] != currency)
            + f" (of {held['priced_on']})" * held["stale"],
            fmt.price(held["average_price"]),
            held["quantity"],
        ]
        for held in sorted(live["positions"], key=lambda held: -float(held["value"]))
    ]
    header = ["Symbol", "Value", "Weight", "Gain", "Stop", "Last price", "Paid", "Shares"]
    return TextTable("Holdings", header, rows)


def orders(live: Record) -> TextTable:
    rows = [
        [one["symbol"], one["side"], one["quantity"], fmt.price(one["stop"]) if one["stop"] else ""]
        for one in live["orders"]
    ]
    return TextTable("Orders for the next open", ["Symbol", "Side", "Shares", "Stop"], rows, 2)


def last_acted(live: Record) -> TextTable:
    decisions = live["last_acted"]
    rows = [
        [
            d["symbol"],
            d["action"],
            outcome(d["outcome"], d["detail"]),
            fmt.one_line(d["reason"], 300),
        ]
        for d in decisions
    ]
    title = f"Its last buys and sells, decided on {decisions[0]['date']}" if decisions else ""
    header, ids = ["Symbol", "Decision", "Outcome", "Reason"], [[d["id"]] for d in decisions]
    return TextTable(title, header, rows, 4, decisions=ids)


def outcome(word: str, detail: str | None) -> str:
    return f"{word}{f' ({detail})' if detail else ''}".replace("_", " ")
