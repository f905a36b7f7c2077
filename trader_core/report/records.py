"""The journal's contents as flat records, which JSON, CSV and DataFrames are all made of.

Money and quantities are decimal text, days are ISO dates, and what is unknown is None.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np

from trader_core.analysis import holdings
from trader_core.analysis.memory import Memory
from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.api.errors import InputError, suggest
from trader_core.books.sizing import BY_USER, STANDING
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.journal.events import EventRow
from trader_core.journal.journal import Journal

Row = tuple[Any, ...]
ColumnType = Literal["text", "date", "number", "integer", "flag"]
Kind = Literal["decisions", "trades", "equity", "positions", "round-trips", "outlooks", "events"]


@dataclass(frozen=True, slots=True)
class RecordKind:
    """One kind of record, such as trades: its columns, and the function that reads its rows."""

    columns: Mapping[str, ColumnType]
    rows: Callable[[Journal, Filter, int | None], Iterable[Row]]
    """Takes what to match and, where it can use that, how many of the latest are wanted."""

    def record(self, row: Row) -> dict[str, Any]:
        """Return a row as a dict by column name."""
        return dict(zip(self.columns, row, strict=True))


def check_filter(journal: Journal, wanted: Filter) -> Filter:
    """Return the filter, or raise InputError if the journal lacks a book or symbol that it names.

    Otherwise a mistyped name would pass for one with nothing recorded.
    """
    symbols = journal.days.symbols() if wanted.symbols else set()
    for kind, names, known in (
        ("book", wanted.books, journal.books.names()),
        ("symbol", wanted.symbols, symbols),
    ):
        for name in names:
            if name not in known:
                raise InputError(f"{journal.path} has no {kind} {name!r}. {suggest(name, known)}")
    return wanted


def decimal_text(number: str | Decimal | None) -> str | None:
    """Return decimal text without an exponent."""
    if number is None or (isinstance(number, str) and "E" not in number):
        return number
    return f"{Decimal(number):f}"


def _outlook_rows(journal: Journal, wanted: Filter, latest: int | None) -> Iterator[Row]:
    """Yield the matching outlooks, each with the last day that it stands on and any hindsight."""
    days, memory = journal.days.all(), Memory(journal)

    @cache
    def by_day(name: str) -> dict[str, tuple[str, str | None]]:
        book = Performance.load(journal, name)
        own = days[: bisect_right(days, book.days[-1])]
        next_due = np.append(np.flatnonzero(book.is_due(own)), len(own))
        ends = next_due[next_due.searchsorted(np.arange(len(own)), "right")] - 1
        labels = memory.labels(book, own)
        return {day: (own[end], label) for day, end, label in zip(own, ends, labels, strict=True)}

    for row in journal.outlooks.find(wanted):
        yield *row, *by_day(row[0])[row[1]]


def _decision_rows(journal: Journal, wanted: Filter, latest: int | None) -> Iterator[Row]:
    """Return the matching decisions as flat rows, or only the `latest` so many."""
    return _decisions_as_rows(journal, journal.decisions.find(wanted, latest))


def _decisions_as_rows(journal: Journal, rows: Iterable[DecisionRow]) -> Iterator[Row]:
    """Yield each decision as a row with the columns of `RECORDS["decisions"]`."""
    outlooks_on = lru_cache(journal.outlooks.on)
    return (decision_row(row, outlooks_on) for row in rows)


def decision_row(row: DecisionRow, outlooks_on: Callable[[str, str], Mapping[str, float]]) -> Row:
    """Return a decision as a row. `outlooks_on` gives a book's outlooks of a day.

    One without an outlook of its own gets any that its book recorded for that day and symbol,
    unless it is a fault, the user's own or a standing target.
    """
    outlook = row.outlook
    if outlook is None and not row.fault and row.detail not in (BY_USER, STANDING):
        outlook = outlooks_on(row.book, row.day).get(row.symbol)
    return (
        row.id,
        row.book,
        row.day,
        row.symbol,
        row.action,
        row.confidence,
        row.reason,
        row.fault,
        row.outcome,
        row.detail,
        row.size_pct,
        row.quantity,
        row.stop,
        bool(row.retried),
        outlook,
        row.guard,
        row.weight_pct,
        row.priority,
    )


def trade_row(event: EventRow) -> Row:
    """Return the event of a buy, a sale or a stop as a row of trades."""
    side = "buy" if event.kind == "buy" else "sell"
    quantity = decimal_text(event.shares.lstrip("-"))
    stopped = event.kind == "stop"
    return (
        event.book,
        event.day,
        event.symbol,
        side,
        quantity,
        decimal_text(event.price),
        decimal_text(event.fee),
        stopped,
        event.decision,
    )


def _chosen_books(journal: Journal, wanted: Filter) -> Iterable[str]:
    """Return the names of the books that the filter chooses, each once."""
    return dict.fromkeys(wanted.books or journal.books.names())


def _chosen_span(wanted: Filter) -> tuple[str, str]:
    """Return the filter's first and last day as ISO text. An open end is the extreme date."""
    return str(wanted.first or date.min), str(wanted.last or date.max)


def _equity_rows(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    """Yield a row for each book and day, with its equity and cash at the close."""
    first, last = _chosen_span(wanted)
    for book in _chosen_books(journal, wanted):
        for day, equity, cash, transfer, stale in journal.books.marks(book):
            if first <= day <= last:
                yield (
                    book,
                    day,
                    decimal_text(equity),
                    decimal_text(cash),
                    decimal_text(transfer),
                    stale,
                )


def _event_rows(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    """Yield a row for each change of a book's cash or shares."""
    for e in journal.events.find(wanted):
        yield (
            e.book,
            e.day,
            e.kind,
            e.symbol,
            decimal_text(e.shares),
            decimal_text(e.cash),
            e.decision,
        )


def _position_rows(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    """Yield a row for each book, day and symbol held, valued at its last close."""
    first, last = _chosen_span(wanted)
    prices = RecordedPrices(journal)
    for book in _chosen_books(journal, wanted):
        days = [mark.day for mark in journal.books.marks(book) if first <= mark.day <= last]
        for day, shares, closes in holdings.daily_holdings(journal, prices, book, days):
            for (symbol, quantity), close in zip(shares.items(), closes, strict=True):
                if not wanted.symbols or symbol in wanted.symbols:
                    value = None if math.isnan(close) else f"{float(quantity) * close:.2f}"
                    yield book, day, symbol, f"{quantity:f}", value


def _round_trip_rows(journal: Journal, wanted: Filter, _: int | None) -> Iterator[Row]:
    """Yield a row for each position that was closed in the filter's days.

    Where its entry is not in the journal, its amounts and its return are None.
    """
    first, last = _chosen_span(wanted)
    for book in _chosen_books(journal, wanted):
        for trip in holdings.round_trips(journal, book):
            assert trip.exit
            if not first <= trip.exit.day <= last:
                continue
            if wanted.symbols and trip.symbol not in wanted.symbols:
                continue
            amounts = [trip.bought, trip.cost, trip.proceeds, trip.dividends]
            known = [decimal_text(amount) if trip.entered else None for amount in amounts]
            gain = trip.gain
            result = float(gain / trip.cost) if trip.entered and gain is not None else None
            days = trip.entered, trip.exit.day
            stopped = trip.exit.kind == "stop"
            yield (
                book,
                trip.symbol,
                *days,
                *known,
                decimal_text(gain),
                result,
                stopped,
                trip.decision,
            )


RECORDS: Mapping[Kind, RecordKind] = {
    "decisions": RecordKind(
        {
            "id": "integer", "book": "text", "date": "date", "symbol": "text", "action": "text",
            "confidence": "number", "reason": "text", "fault": "text", "outcome": "text",
            "detail": "text", "size_pct": "number", "quantity": "number", "stop": "number",
            "retried": "flag", "outlook": "number", "guard": "text", "weight_pct": "number",
            "priority": "number",
        },
        _decision_rows,
    ),
    "trades": RecordKind(
        {
            "book": "text", "date": "date", "symbol": "text", "side": "text", "quantity": "number",
            "price": "number", "fee": "number", "stop": "flag", "decision": "integer",
        },
        lambda journal, wanted, latest: map(trade_row, journal.events.fills(wanted, latest)),
    ),
    "equity": RecordKind(
        {
            "book": "text", "date": "date", "equity": "number", "cash": "number",
            "transfer": "number", "stale": "integer",
        },
        _equity_rows,
    ),
    "positions": RecordKind(
        {"book": "text", "date": "date", "symbol": "text", "quantity": "number", "value": "number"},
        _position_rows,
    ),
    "round-trips": RecordKind(
        {
            "book": "text", "symbol": "text", "entered": "date", "exited": "date",
            "quantity": "number", "cost": "number", "proceeds": "number", "dividends": "number",
            "gain": "number", "return": "number", "stop": "flag", "decision": "integer",
        },
        _round_trip_rows,
    ),
    "outlooks": RecordKind(
        {
            "book": "text", "date": "date", "symbol": "text", "outlook": "number",
            "until": "date", "hindsight": "text",
        },
        _outlook_rows,
    ),
    "events": RecordKind(
        {
            "book": "text", "date": "date", "kind": "text", "symbol": "text", "shares": "number",
            "cash": "number", "decision": "integer",
        },
        _event_rows,
    ),
}  # fmt: skip
