"""Recording what books decide and do, and getting them back as they stood."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from trader_core.books.book import Book, Mark
from trader_core.books.sizing import Proposal
from trader_core.journal.store import NULL, Journal

_STATE = TypeAdapter(Book)


def load_books(journal: Journal) -> dict[str, Book]:
    rows = journal.rows("SELECT name, state FROM books ORDER BY rowid")
    return {name: _STATE.validate_json(state) for name, state in rows}


def config_of(journal: Journal, book: str) -> str:
    """The hash of the book's config when it last ran; empty if it never has."""
    return journal.value("SELECT config FROM books WHERE name = ?", book) or ""


class Recorder:
    """Buffers one book's records until `write`, so that they land together with its state."""

    def __init__(self, journal: Journal, name: str, book: Book, config: str) -> None:
        self._journal, self._name, self._book = journal, name, book
        self._config = config
        self._marks: list[Mark] = []
        self._decisions: list[object] = []

    def mark(self, mark: Mark) -> None:
        self._marks.append(mark)

    def decided(self, day: date, proposals: Sequence[Proposal]) -> None:
        name, iso = self._name, day.isoformat()
        for p in proposals:
            action, reason, confidence, priority, _, size_pct, fault = p.decision
            self._decisions += (
                p.id, name, iso, p.symbol, action, reason,
                NULL if confidence is None else confidence, NULL if priority is None else priority,
                size_pct or NULL, fault or NULL, p.outcome, p.detail or NULL, p.close,
                str(p.quantity) if p.quantity else NULL, str(p.stop) if p.stop else NULL,
                p.readings or NULL, p.call or NULL, 0,
            )  # fmt: skip

    def begin_segment(self, day: date, setup: Mapping[str, Any]) -> None:
        """Start a segment on `day`, unless the book already runs with this setup."""
        journal, text = self._journal, json.dumps(setup, sort_keys=True)
        journal.db.execute(
            "DELETE FROM segments WHERE book = ? AND day = ?", (self._name, str(day))
        )
        latest = "SELECT setup FROM segments WHERE book = ? ORDER BY day DESC LIMIT 1"
        if journal.value(latest, self._name) != text:
            journal.insert("segments", book=self._name, day=str(day), setup=text)

    def write(self) -> None:
        """Put everything into the journal's open transaction."""
        journal, name, book = self._journal, self._name, self._book
        iso, events, marks = cache(date.isoformat), list[object](), list[object]()
        for day, kind, symbol, shares, cash, price, fee, market, gain, decision in book.events:
            events += (
                NULL, name, iso(day), kind, symbol, str(shares), str(cash),
                NULL if price is None else str(price), NULL if fee is None else str(fee),
                NULL if market is None else str(market), NULL if gain is None else str(gain),
                decision,
            )  # fmt: skip
        for day, cash, equity, stale, transfer in self._marks:
            marks += name, iso(day), str(cash), str(equity), stale, str(transfer)
        journal.insert_many("INSERT INTO decisions", 18, self._decisions)
        journal.insert_many("INSERT INTO events", 12, events)
        journal.insert_many("REPLACE INTO marks", 6, marks)
        for buffer in (self._decisions, book.events, self._marks):
            buffer.clear()
        journal.db.execute(
            "INSERT INTO books VALUES (?, ?, ?)"
            " ON CONFLICT (name) DO UPDATE SET config = excluded.config, state = excluded.state",
            (name, self._config, _STATE.dump_json(book).decode()),
        )


def adopt_books(journal: Journal, other: Path) -> None:
    """Copy in the rule books of another journal, with their decisions numbered after these."""
    db, offset = journal.db, journal.value("SELECT max(id) FROM decisions") or 0
    renumbered = {
        "decisions.id": f"id + {offset}",
        "events.id": "NULL",
        "events.decision": f"decision + {offset}",
    }
    # Room for the index by day, which each book weaves into.
    db.execute("PRAGMA cache_size = -16000")
    db.execute("ATTACH ? AS other", [str(other)])
    for table in ("books", "segments", "marks", "decisions", "events"):
        columns = [row["name"] for row in journal.rows(f"PRAGMA table_info({table})")]
        picked = ", ".join(renumbered.get(f"{table}.{column}", column) for column in columns)
        db.execute(f"INSERT INTO main.{table} SELECT {picked} FROM other.{table}")
    journal.commit()
    db.execute("DETACH other")
