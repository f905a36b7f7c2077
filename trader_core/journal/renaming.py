"""Gives everything that a book has recorded another name."""

import json
from collections.abc import Iterator
from datetime import date
from typing import Any

from trader_core.journal.books import STATE_TABLES
from trader_core.journal.database import Database, IsoDay

_CHECKSUMMED = (*STATE_TABLES, "segments", "marks", "outlooks", "notices", "tries", "memory_tests")
_PLAIN = ("code", "decisions", "events", "calls")


def rename_book(db: Database, old: str, new: str) -> None:
    """Move all records of the book `old` to the name `new`. No row of `new` may clash."""
    # All books are written again in their order, which is that of every report.
    books = list(db.records("books", "ORDER BY rowid"))
    for row in books:
        del row["checksum"]
        if row["name"] == old:
            row["name"] = new
    db.execute("DELETE FROM books")
    db.put("books", books)
    for table in _CHECKSUMMED:
        order = "ORDER BY rowid" if table in STATE_TABLES else ""
        rows = list(db.records(table, f"WHERE book = ? {order}", old))
        for row in rows:
            del row["checksum"]
            row["book"] = new
        db.execute(f"DELETE FROM {table} WHERE book = ?", old)
        db.put(table, rows)
    db.execute(
        "UPDATE calls SET key = ? || substr(key, length(book) + 1)"
        " WHERE book = ? AND purpose != 'replay'",
        *(new, old),
    )
    for table in _PLAIN:
        db.execute(f"UPDATE {table} SET book = ? WHERE book = ?", new, old)


def rename_source(db: Database, old: str, new: str) -> list[str]:
    """Rename a book in the recorded setups of those that read it, so that their segments go on.

    Return the books whose own settings named it.
    """
    recorded = list(_setups_with_sources(db))
    readers = {row["book"] for row, setup in recorded if old in setup["sources"]}
    indirect = {row["book"] for row, setup in recorded if readers & setup["sources"].keys()}
    naming_it = set()
    for row, setup in recorded:
        sources = setup["sources"]
        for source in sources.values():
            if source.get("kept_as") == old:
                source["kept_as"] = new
        if old in sources:
            for name, one in [(row["book"], setup), *sources.items()]:
                if name in readers and _rename_in(one["settings"], old, new, name not in indirect):
                    naming_it.add(name)
            sources[new] = sources.pop(old)
        _store_setup(db, row, setup)
    return sorted(naming_it)


def set_source_aside(db: Database, name: str, aside: str) -> None:
    """Note in its readers' setups that the calls of the source `name` are now those of `aside`.

    They keep the name itself, which passes to the book that it had continued.
    """
    for row, setup in _setups_with_sources(db):
        if name in setup["sources"]:
            setup["sources"][name].setdefault("kept_as", aside)
            _store_setup(db, row, setup)


def _setups_with_sources(db: Database) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each row of `segments` whose setup has sources, with that setup."""
    for row in list(db.records("segments", "ORDER BY book, day")):
        setup = json.loads(row["setup"])
        if "sources" in setup:
            yield row, setup


def _store_setup(db: Database, row: dict[str, Any], setup: dict[str, Any]) -> None:
    """Replace the setup of a row of `segments`."""
    text = json.dumps(setup, sort_keys=True)
    db.put("segments", [{"book": row["book"], "day": row["day"], "setup": text}], key="book, day")


def _rename_in(settings: dict[str, Any], old: str, new: str, reads_it_directly: bool) -> bool:
    """Put `new` wherever a strategy's settings name the book `old`, and tell whether any did.

    Lists and tables go first. Plain text counts only if none of them has the name, and the strategy
    reads that book directly: `rebalance = "weekly"` does not mean a book that is called weekly.
    """
    renamed = {key: _renamed_within(value, old, new) for key, value in settings.items()}
    if renamed == settings and reads_it_directly:
        renamed = {key: new if value == old else value for key, value in settings.items()}
    has_changed = renamed != settings
    settings.update(renamed)
    return has_changed


def _renamed_within(value: Any, old: str, new: str) -> Any:
    """Return a list or a table with `new` for each `old` inside it, and any other value as is."""

    def renamed(part: Any) -> Any:
        return new if part == old else _renamed_within(part, old, new)

    if isinstance(value, dict):
        return {renamed(key): renamed(part) for key, part in value.items()}
    return list(map(renamed, value)) if isinstance(value, list) else value


def undo_handover(db: Database, old: str, new: str, day: IsoDay) -> None:
    """Undo the handover of the account from `old` to `new`, which opened for it on `day`.

    It deletes the handover's events, and what `old` has recorded as a shadow since. `rename_book`
    can then join the two records into one.
    """
    _drop_duplicate_events(db, old, new)
    opening = "SELECT min(id) FROM events WHERE book = ?"
    db.execute(
        f"DELETE FROM events WHERE book = ? AND (id = ({opening}) OR kind = 'handover')", new, new
    )
    for table in STATE_TABLES:
        db.execute(f"DELETE FROM {table} WHERE book = ?", old)
    db.execute("DELETE FROM books WHERE name = ?", old)
    for table in ("segments", "outlooks", "tries"):
        db.execute(f"DELETE FROM {table} WHERE book = ? AND day >= ?", old, day)
    db.execute("DELETE FROM notices WHERE book = ? AND day > ?", old, day)
    [old_mark] = db.records("marks", "WHERE book = ? AND day = ?", old, day)
    [new_mark] = db.records("marks", "WHERE book = ? AND day = ?", new, day)
    del new_mark["checksum"]
    moved = float(new_mark["equity"]) - float(old_mark["equity"]) + float(old_mark["transfer"])
    db.put("marks", [new_mark | {"transfer": f"{moved:z.2f}"}], key="book, day")
    db.execute("DELETE FROM marks WHERE book = ? AND day = ?", old, day)
    for table in ("late_events", "handovers"):
        db.execute(f"DELETE FROM {table} WHERE event NOT IN (SELECT id FROM events)")


def _drop_duplicate_events(db: Database, old: str, new: str) -> None:
    """Delete what `old` has booked since the handover, and keep the version that `new` has.

    Late events that `new` stored as part of the handover get their own day and kind back.
    """
    last = db.value(
        "SELECT coalesce(follows, event) FROM handovers JOIN events ON id = event WHERE book = ?",
        new,
    )
    written_off = "SELECT event FROM late_events WHERE ended_by NOTNULL"
    db.execute(
        f"DELETE FROM events WHERE book = ? AND id > ? AND id NOT IN ({written_off})", old, last
    )
    inherited = "WHERE kind NOTNULL AND event IN (SELECT id FROM events WHERE book = ?)"
    for row in list(db.records("late_events", inherited, new)):
        cash = db.value("SELECT cash FROM events WHERE id = ?", row["event"])
        db.update(
            "events",
            row["event"],
            day=row["day"],
            kind=row["kind"],
            cause=row["cause"],
            ordinal=date.fromisoformat(row["day"]).toordinal(),
            transfer=cash if row["kind"] == "transfer" else None,
        )
        db.execute("DELETE FROM late_events WHERE event = ?", row["event"])
