"""Gives everything that a book has recorded another name."""

from datetime import date

from trader_core.journal.books import STATE_TABLES
from trader_core.journal.database import Database, IsoDay

_CHECKSUMMED = (*STATE_TABLES, "segments", "marks", "outlooks", "notices")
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
    for table in ("segments", "outlooks"):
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
