"""Each book's state, its marks, the setups that it has run with, and the exchange rates.

A mark is a book's equity and cash at one close. A setup is its strategy, settings, limits and
costs.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from trader_core.books.book import (
    Book,
    Mark,
    Order,
    Position,
    RaisedStop,
    Target,
    Transfer,
    WriteOff,
)
from trader_core.books.rates import Rates
from trader_core.common.json_text import dump
from trader_core.journal.database import Database, IsoDay
from trader_core.journal.events import Events

STATE_TABLES = (
    "positions",
    "orders",
    "freezes",
    "targets",
    "raised_stops",
    "write_offs",
    "transfers",
)

_POSITION = TypeAdapter(Position)
_ORDER = TypeAdapter(Order)
_MARK = TypeAdapter(Mark)
_TARGET = TypeAdapter(Target)
_RAISED_STOP = TypeAdapter(RaisedStop)
_TRANSFER = TypeAdapter(Transfer)


class MarkRow(NamedTuple):
    """A book's worth at one close, as it is stored, with its amounts as decimal text."""

    day: IsoDay
    equity: str
    cash: str
    transfer: str
    stale: int


class CodeRow(NamedTuple):
    """The version of a book's strategy, and the hash of its code, from `day` on."""

    day: IsoDay
    version: str
    fingerprint: str


class Books:
    """Reads and writes each book's state, its worth at each close (marks), and its setups."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def names(self) -> list[str]:
        """Return the names of all books, in the order in which they were opened."""
        return [name for (name,) in self._db.rows("SELECT name FROM books ORDER BY rowid")]

    def config_hash(self, name: str) -> str:
        """Return the hash of the book's config when it last ran; empty if it never has."""
        return self._db.value("SELECT config FROM books WHERE name = ?", name) or ""

    def load(self) -> dict[str, Book]:
        """Return every book as it was last saved."""
        rates = RateRecords(self._db).load()
        books = {
            row["name"]: Book(
                Decimal(row["cash"]),
                exits={s: date.fromisoformat(day) for s, day in json.loads(row["exits"]).items()},
                week=row["week"],
                week_trades=row["week_trades"],
                allocated=date.fromisoformat(row["allocated"]) if row["allocated"] else None,
                deposited=Decimal(row["deposited"] or 0),
                rates=rates,
                mark=self._last_mark(row["name"]),
            )
            for row in self._db.records("books", "ORDER BY rowid")
        }

        def state_rows(table: str) -> Iterator[tuple[Book, str, dict[str, Any]]]:
            """Yield the book, the symbol and the other columns of each row of a table."""
            for row in self._db.records(table, "ORDER BY rowid"):
                del row["checksum"]
                yield books[row.pop("book")], row.pop("symbol", ""), row

        for book, symbol, row in state_rows("positions"):
            book.hold(symbol, _POSITION.validate_python(row))
        for book, symbol, row in state_rows("orders"):
            orders = _orders_by_side(book)[row.pop("side")]
            orders[symbol] = _ORDER.validate_python(row)
        for book, symbol, row in state_rows("freezes"):
            book.frozen[symbol] = row["reason"]
        for book, symbol, row in state_rows("targets"):
            book.targets[symbol] = _TARGET.validate_python(row)
        for book, symbol, row in state_rows("raised_stops"):
            book.raised_stops[symbol] = _RAISED_STOP.validate_python(row)
        for book, symbol, row in state_rows("write_offs"):
            day = date.fromisoformat(row.pop("day"))
            proceeds = Decimal(row.pop("proceeds"))
            book.write_offs.append(WriteOff(symbol, day, _POSITION.validate_python(row), proceeds))
        for book, _, row in state_rows("transfers"):
            book.transfers.append(_TRANSFER.validate_python(row))
        return books

    def save(self, name: str, book: Book, config_hash: str | None = None) -> None:
        """Write the book's state, and move its new events and daily worth into the journal.

        With `config_hash` None, the stored hash stays.
        """
        db = self._db
        if config_hash is None:
            config_hash = self.config_hash(name)
        self.save_history(name, book)
        row = {
            "name": name,
            "config": config_hash,
            "cash": str(book.cash),
            "week": book.week,
            "week_trades": book.week_trades,
            "allocated": str(book.allocated) if book.allocated else None,
            "deposited": str(book.deposited) if book.deposited else None,
            "exits": dump(book.exits),
        }
        db.put("books", [row], key="name")
        state: dict[str, list[dict[str, object]]] = {
            "positions": [_row(p, book=name, symbol=s) for s, p in book.positions.items()],
            "orders": [
                {"book": name, "symbol": symbol, "side": side, **_ORDER.dump_python(o, mode="json")}
                for side, orders in _orders_by_side(book).items()
                for symbol, o in orders.items()
            ],
            "freezes": [{"book": name, "symbol": s, "reason": r} for s, r in book.frozen.items()],
            "targets": [_row(t, book=name, symbol=s) for s, t in book.targets.items()],
            "raised_stops": [_row(r, book=name, symbol=s) for s, r in book.raised_stops.items()],
            "write_offs": [
                _row(position, book=name, symbol=symbol, day=str(day), proceeds=str(proceeds))
                for symbol, day, position, proceeds in book.write_offs
            ],
            "transfers": [_row(move, book=name) for move in book.transfers],
        }
        for table, rows in state.items():
            db.execute(f"DELETE FROM {table} WHERE book = ?", name)
            db.put(table, rows)

    def save_history(self, name: str, book: Book) -> None:
        """Move the book's new events and daily worth into the journal, without its state."""
        Events(self._db).add(name, book.events)
        marks = [
            {
                "book": name,
                "day": str(day),
                "cash": str(cash),
                "equity": str(equity),
                "stale": stale,
                "transfer": str(transfer),
            }
            for day, cash, equity, stale, transfer in book.marks
        ]
        self._db.put("marks", marks, key="book, day")
        book.events.clear()
        book.marks.clear()

    def marks(self, name: str) -> list[MarkRow]:
        """Return the book's worth at each close, oldest first."""
        sql = f"SELECT {', '.join(MarkRow._fields)} FROM marks WHERE book = ? ORDER BY day"
        return list(map(MarkRow._make, self._db.rows(sql, name)))

    def span(self, name: str) -> tuple[date, date] | None:
        """Return the first and the last day on which the book was valued; None if it never was."""
        first = self._db.value("SELECT min(day) FROM marks WHERE book = ?", name)
        last = self._last_mark(name)
        return (date.fromisoformat(first), last.day) if last else None

    def marked_before(self, name: str, day: date, unsaved: Iterable[Mark]) -> date | None:
        """Return the last day before `day` on which the book was valued, or None.

        `unsaved` are its valuations that are not in the journal yet, and count too.
        """
        saved = self._marks("book = ? AND day < ? ORDER BY day DESC LIMIT 1", name, str(day))
        return max((mark.day for mark in (*saved, *unsaved) if mark.day < day), default=None)

    def marks_since(self, name: str, day: date) -> list[Mark]:
        """Return the book's worth at each close from that day on, oldest first."""
        return self._marks("book = ? AND day >= ? ORDER BY day", name, str(day))

    def setups(self, name: str) -> list[tuple[IsoDay, dict[str, Any]]]:
        """Return the first day and the setup of each of the book's segments, oldest first.

        A setup has keys such as `strategy`, `settings`, `model`, `limits` and `costs`.
        """
        rows = self._db.rows("SELECT day, setup FROM segments WHERE book = ? ORDER BY day", name)
        return [(day, json.loads(setup)) for day, setup in rows]

    def record_setup(self, name: str, day: date, setup: Mapping[str, Any]) -> None:
        """Start a segment on `day`, unless the book already runs with this setup."""
        text = json.dumps(setup, sort_keys=True)
        self._db.execute("DELETE FROM segments WHERE book = ? AND day = ?", name, str(day))
        latest = "SELECT setup FROM segments WHERE book = ? ORDER BY day DESC LIMIT 1"
        if self._db.value(latest, name) != text:
            self._db.put("segments", [{"book": name, "day": str(day), "setup": text}])

    def code(self, name: str) -> list[CodeRow]:
        """Return each change of the code or the version of the book's strategy, oldest first."""
        sql = "SELECT day, version, fingerprint FROM code WHERE book = ? ORDER BY rowid"
        return list(map(CodeRow._make, self._db.rows(sql, name)))

    def record_code(self, name: str, day: date, version: str, fingerprint: str) -> None:
        """Record the version and the code's hash of the book's strategy, if either has changed."""
        # A migration has cleared the fingerprints of older releases. The first new one is no edit.
        self._db.execute(
            "UPDATE code SET fingerprint = ? WHERE fingerprint = '' AND version = ? "
            "AND rowid = (SELECT max(rowid) FROM code WHERE book = ?)",
            fingerprint,
            version,
            name,
        )
        known = self.code(name)
        if not known or (known[-1].version, known[-1].fingerprint) != (version, fingerprint):
            self._db.insert(
                "code", book=name, day=str(day), version=version, fingerprint=fingerprint
            )

    def _last_mark(self, name: str) -> Mark | None:
        """Return the book's worth at its latest close; None if it was never valued."""
        return next(iter(self._marks("book = ? ORDER BY day DESC LIMIT 1", name)), None)

    def _marks(self, where: str, *parameters: object) -> list[Mark]:
        """Return the rows of books' daily worth that an SQL condition selects."""
        sql = f"SELECT {', '.join(Mark._fields)} FROM marks WHERE {where}"
        return list(map(_MARK.validate_python, self._db.rows(sql, *parameters)))


def _orders_by_side(book: Book) -> dict[str, dict[str, Order]]:
    """Return the book's waiting orders by symbol, under "sell", "buy" and "queued" (sales)."""
    return {"sell": book.sells, "buy": book.buys, "queued": book.queued_sells}


def _row(record: Position | Target | RaisedStop | Transfer, **columns: object) -> dict[str, object]:
    """Return a table row with these `columns` and every field of the record.

    So a field that the table lacks is an error, and is never lost.
    """
    for name, value in zip(record._fields, record, strict=True):
        columns[name] = str(value) if isinstance(value, (Decimal, date)) else value
    return columns


class RateRecords:
    """Reads and writes the exchange rates by which the books were valued."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def load(self) -> Rates:
        """Return all recorded rates, with each foreign symbol's currency."""
        known: dict[str, dict[date, Decimal]] = defaultdict(dict)
        for currency, day, rate in self._db.rows("SELECT currency, day, rate FROM rates"):
            known[currency][date.fromisoformat(day)] = Decimal(rate)
        return Rates(self._db.setting("currencies") or {}, dict(known))

    def record(self, rates: Rates, days: Collection[date]) -> None:
        """Record the rates of these days. The symbols of earlier days keep their currencies."""
        if rates.currencies:
            earlier = self._db.setting("currencies") or {}
            self._db.put_settings(currencies={**earlier, **rates.currencies})
        rows = [
            {"currency": currency, "day": str(day), "rate": str(by_day[day])}
            for currency, by_day in rates.known.items()
            for day in days
            if day in by_day
        ]
        self._db.put("rates", rows, key="currency, day")
