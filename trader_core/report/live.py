"""The sentences and tables on a book as it stands.

`book` is the record that `standing` returns, and `unit` is the account's currency.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from trader_core.api import fmt
from trader_core.report.amounts import amount, price
from trader_core.report.sentences import plural
from trader_core.report.tables import ReportTable

Record = Mapping[str, Any]
_SIDES = {"buy": "bought", "sell": "sold", "stop": "sold at its stop"}
_STOP_FIRED = "The price fell to its stop."


def headline(book: Record, unit: str | None, kind: str | None) -> str:
    """Return sentences with a book's equity and cash, and its counts of holdings, fills and orders.

    `kind` is that of the journal. A backtest has no next open.
    """
    held, filled, waiting = (len(book[key]) for key in ("positions", "fills", "orders"))
    when = f"After the fills since {book['date']}" if book["has_moved"] else f"On {book['date']}"
    sentence = (
        f"{when}, {book['name']} had {amount(book['equity'], unit)}: "
        f"{amount(book['cash'], unit)} in cash and {held:,} {plural('holding', held)}."
    )
    if kind == "backtest":
        return sentence
    stops = sum(fill["side"] == "stop" for fill in book["fills"])
    at_a_stop = f" ({stops:,} at a stop)" if stops else ""
    period = "Since the run before, it" if _has_caught_up(book) else "Its last session"
    return (
        f"{'' if book['live'] else 'No book is live. '}{sentence} {period} had "
        f"{filled or 'no'} {plural('fill', filled)}{at_a_stop}, and it has "
        f"{waiting or 'no'} {plural('order', waiting)} for the next open."
    )


def transfers(book: Record, unit: str | None) -> list[str]:
    """Return a sentence on each deposit or withdrawal that waits for a close."""
    return [
        f"The cash of {book['name']} will change by {amount(move['amount'], unit)} "
        f"at the close of {move['date']}."
        for move in book["transfers"]
    ]


def all_tables(book: Record | None, unit: str | None, kind: str | None) -> list[ReportTable]:
    """Return the tables of a book's last fills, orders, targets and holdings."""
    if not book:
        return []
    if kind == "backtest":
        return [holdings(book, unit)]
    return [fills(book, unit), orders(book, unit), targets(book), holdings(book, unit)]


def of_all_books(books: Sequence[Record], unit: str | None) -> list[ReportTable]:
    """Return those tables for several books at once, with a column of books and without reasons."""
    joined = []
    for alike in zip(*(all_tables(book, unit, "run") for book in books), strict=True):
        first = alike[0]
        kept = [at for at, title in enumerate(first.header) if title not in ("Reason", "Weight")]
        rows = [
            [book["name"], *(row[at] for at in kept)]
            for book, table in zip(books, alike, strict=True)
            for row in table.rows
        ]
        header = ["Book", *(first.header[at] for at in kept)]
        labels = 1 + sum(at < first.labels for at in kept)
        joined.append(replace(first, header=header, rows=rows, labels=labels, decisions=()))
    return joined


def fills(book: Record, unit: str | None) -> ReportTable:
    """Return the table of the fills of the book's last session."""
    rows = [
        [
            one["date"],
            one["symbol"],
            _SIDES[one["side"]],
            _STOP_FIRED if one["side"] == "stop" else _reason(one),
            one["quantity"],
            price(one["price"], one["currency"] or unit),
        ]
        for one in book["fills"]
    ]
    header = ["Date", "Symbol", "Trade", "Reason", "Shares", "Price"]
    title = "Fills since the run before" if _has_caught_up(book) else "The last session's fills"
    return ReportTable(title, header, rows, 4, decisions=_ids(book["fills"]))


def _has_caught_up(book: Record) -> bool:
    """Tell whether some of the book's latest fills are of missed days."""
    return any(fill["date"] < book["date"] for fill in book["fills"])


def orders(book: Record, unit: str | None) -> ReportTable:
    """Return the table of the book's orders for the next open."""
    rows = [
        [
            one["symbol"],
            one["side"],
            _reason(one),
            one["quantity"],
            price(one["stop"], one["currency"] or unit) if one["stop"] else "none",
        ]
        for one in book["orders"]
    ]
    header = ["Symbol", "Side", "Reason", "Shares", "Stop"]
    return ReportTable("Orders for the next open", header, rows, 3, decisions=_ids(book["orders"]))


def targets(book: Record) -> ReportTable:
    """Return the table of the book's target weights that have no order yet."""
    ordered = {order["symbol"] for order in book["orders"]}
    rows = [[s, f"{weight:g}%"] for s, weight in book["targets"].items() if s not in ordered]
    caption = "Each gets its order in a later run, once the cash and the limits allow it."
    return ReportTable("Targets that wait", ["Symbol", "Target"], rows, caption=caption)


def holdings(book: Record, unit: str | None) -> ReportTable:
    """Return the table of the book's holdings, the largest first."""
    rows = [
        [
            held["symbol"],
            amount(held["value"], unit),
            fmt.percent(held["weight"], signed=False),
            fmt.percent(held["return"]),
            _stop_cell(held, unit),
            price(held["price"], held["currency"] or unit)
            + (f" (stale: {held['priced_on']})" if held["stale"] else ""),
            price(held["average_price"], held["currency"] or unit),
            held["quantity"],
        ]
        for held in sorted(book["positions"], key=lambda held: -float(held["value"]))
    ]
    is_abroad = any(held["currency"] not in (unit, None) for held in book["positions"])
    caption = f"A gain is in {unit}, so it includes the exchange rate's move." if is_abroad else ""
    header = ["Symbol", "Value", "Weight", "Gain", "Stop", "Last", "Paid", "Shares"]
    return ReportTable("Holdings", header, rows, caption=caption)


def _stop_cell(held: Record, unit: str | None) -> str:
    """Return a holding's stop price, "missing" if the broker lacks it, or else "none"."""
    if held["stop"]:
        return price(held["stop"], held["currency"] or unit)
    return "missing" if held["wanted_stop"] else "none"


def _reason(one: Record) -> str:
    return fmt.one_line(one["reason"] or "", 300)


def _ids(records: Sequence[Record]) -> list[list[int]]:
    """Return the id of the decision behind each record, or no id if that is lost."""
    return [[one["decision"]] if one["decision"] else [] for one in records]
