"""Recording what books decide and do, and getting them back as they stood."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from pydantic import TypeAdapter

from trader_core.books.book import Book, Mark
from trader_core.books.step import Proposal
from trader_core.journal.store import Journal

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
        self._decisions: list[tuple[object, ...]] = []

    def mark(self, mark: Mark) -> None:
        self._marks.append(mark)

    def decided(self, day: date, proposals: Sequence[Proposal]) -> None:
        name, iso = self._name, day.isoformat()
        for p in proposals:
            action, reason, confidence, priority, _, size_pct, fault = p.decision
            self._decisions.append((
                p.id, name, iso, p.symbol, action, reason, confidence, priority, size_pct, fault,
                p.outcome, p.detail, p.close, _text(p.quantity), _text(p.stop), p.readings, p.call,
            ))  # fmt: skip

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
        db, name, book = self._journal.db, self._name, self._book
        db.executemany(f"INSERT INTO decisions VALUES ({'?, ' * 17}0)", self._decisions)
        db.executemany(
            f"INSERT INTO events VALUES (NULL{', ?' * 11})",
            (
                (name, day.isoformat(), kind, symbol, str(shares), str(cash), _text(price),
                 _text(fee), _text(market_price), _text(gain), decision)
                for day, kind, symbol, shares, cash, price, fee, market_price, gain, decision
                in book.events
            ),
        )  # fmt: skip
        db.executemany(
            "REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?)",
            (
                (name, str(m.day), str(m.cash), str(m.equity), m.stale, str(m.transfer))
                for m in self._marks
            ),
        )
        for buffer in (self._decisions, book.events, self._marks):
            buffer.clear()
        db.execute(
            "INSERT INTO books VALUES (?, ?, ?) ON CONFLICT (name)"
            " DO UPDATE SET config = excluded.config, state = excluded.state",
            (name, self._config, _STATE.dump_json(book).decode()),
        )


def _text(value: object) -> str | None:
    return None if value is None else str(value)
