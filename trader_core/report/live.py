"""The live book as it stands: what it has, what it waits for, and what it did last.

`live` is the record that `live_book` returns, and `held` is one of its positions.
"""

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
from trader_core.report.sentences import plural
from trader_core.report.status import standing
from trader_core.report.tables import ReportTable

Record = Mapping[str, Any]


def live_book(journal: Journal, name: str, book: Book) -> dict[str, Any]:
    """Return a record of a book's cash, holdings and orders, and of its last buys and sells.

    It is the record of `standing`, with each holding's `value`, `weight` and `return` added, as
    well as `broker` and `last_acted`.
    """
    assert book.mark
    at_broker = name == journal.header.live and journal.broker.account()
    without_stop = unprotected(book, journal.broker.open_orders()) if at_broker else []
    record: dict[str, Any] = json.loads(dump(standing(journal, name, book, without_stop)))
    for row in record["positions"]:
        held = book.positions[row["symbol"]]
        value = held.quantity * book.rates.price(to_price(held.price), row["symbol"], book.mark.day)
        row["value"] = f"{value:.2f}"
        row["weight"] = float(value / book.mark.equity) if book.mark.equity > 0 else None
        row["return"] = held.price / float(held.average_price) - 1 if held.average_price else None
    record["broker"] = journal.header.broker if at_broker else "sim"
    record["last_acted"] = _last_buys_and_sells(journal, name)
    return record


def _last_buys_and_sells(journal: Journal, name: str) -> list[dict[str, Any]]:
    """Return a book's decisions to buy or sell, from the last day on which it had any.

    Those that led to an order come first.
    """
    last = journal.decisions.last_acted(name)
    if not last:
        return []
    day = date.fromisoformat(last)
    kind = RECORDS["decisions"]
    rows = kind.rows(journal, Filter([name], first=day, last=day), None)
    acted = [d for d in map(kind.record, rows) if d["action"] != "hold" and not d["retried"]]
    return sorted(acted, key=lambda decision: not decision["quantity"])


def headline(live: Record, currency: str | None) -> str:
    """Return a sentence with the book's equity and cash, and its counts of holdings and orders."""
    unit = "" if currency in (None, "USD") else f" {currency}"
    held, waiting = len(live["positions"]), len(live["orders"])
    return (
        f"{'' if live['live'] else 'No book is live. '}"
        f"On {live['date']}, {live['name']} had {amount(live['equity'])}{unit}: "
        f"{amount(live['cash'])} in cash and {held:,} {plural('holding', held)}, "
        f"with {waiting or 'no'} {plural('order', waiting)} for the next open."
    )


def amount(money: str | None) -> str:
    """Format decimal text as "1,234.50". None gives "n/a"."""
    return fmt.ABSENT if money is None else f"{float(money):z,.2f}"


def all_tables(live: Record | None, currency: str | None) -> list[ReportTable]:
    """Return the tables of the book's holdings, orders and last trades; none without a book."""
    return [holdings(live, currency), orders(live), last_acted(live)] if live else []


def holdings(live: Record, currency: str | None) -> ReportTable:
    """Return the table of the book's holdings, the largest first."""
    rows = [
        [
            held["symbol"],
            amount(held["value"]),
            fmt.percent(held["weight"], signed=False),
            fmt.percent(held["return"]),
            _stop_cell(held),
            _price_cell(held, currency),
            fmt.price(held["average_price"]),
            held["quantity"],
        ]
        for held in sorted(live["positions"], key=lambda held: -float(held["value"]))
    ]
    header = ["Symbol", "Value", "Weight", "Gain", "Stop", "Last price", "Paid", "Shares"]
    return ReportTable("Holdings", header, rows)


def _stop_cell(held: Record) -> str:
    """Return a holding's stop price, "missing" if the broker lacks it, or else "none"."""
    if held["stop"]:
        return fmt.price(held["stop"])
    return "missing" if held["wanted_stop"] else "none"


def _price_cell(held: Record, currency: str | None) -> str:
    """Return a holding's last price, with its currency if foreign and its day if stale."""
    text = fmt.price(held["price"])
    if held["currency"] != currency:
        text += f" {held['currency']}"
    if held["stale"]:
        text += f" (of {held['priced_on']})"
    return text


def orders(live: Record) -> ReportTable:
    """Return the table of the book's orders for the next open."""
    rows = [
        [one["symbol"], one["side"], one["quantity"], fmt.price(one["stop"]) if one["stop"] else ""]
        for one in live["orders"]
    ]
    return ReportTable("Orders for the next open", ["Symbol", "Side", "Shares", "Stop"], rows, 2)


def last_acted(live: Record) -> ReportTable:
    """Return the table of the book's last buys and sells, with their outcomes and reasons."""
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
    header = ["Symbol", "Decision", "Outcome", "Reason"]
    ids = [[decision["id"]] for decision in decisions]
    return ReportTable(title, header, rows, 4, decisions=ids)


def outcome(word: str, detail: str | None) -> str:
    """Return a decision's outcome and its detail as words, such as "blocked (min hold)"."""
    text = f"{word} ({detail})" if detail else word
    return text.replace("_", " ")
