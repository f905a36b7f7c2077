"""Gives everything that a book has recorded another name."""

from datetime import date

from trader_core.journal.books import STATE_TABLES
from trader_core.journal.database import Database, IsoDay

_CHECKSUMMED = (*STATE_TABLES, "segments", "marks", "outlooks", "notices")
_PLAIN = ("code", "decisions", "events", "calls")


def rename_book(db: Database, old: str, new: str) -> None:
    """No row of `new` may be in the way."""
    for table, column in [("books", "name"), *((table, "book") for table in _CHECKSUMMED)]:
        order = "ORDER BY rowid" if table in ("books", *STATE_TABLES) else ""
        # The books are written again in their order, which is that of every report.
        where, values = ("", ()) if table == "books" else ("WHERE book = ?", (old,))
        rows = list(db.records(table, f"{where} {order}", *values))
        for row in rows:
            del row["checksum"]
            row[column] = new if row[column] == old else row[column]
        db.execute(f"DELETE FROM {table} {where}", *values)
        db.put(table, rows)
    db.execute(
        "UPDATE calls SET key = ? || substr(key, length(book) + 1)"
        " WHERE book = ? AND purpose != 'replay'",
        *(new, old),
    )
    for table in _PLAIN:
        db.execute(f"UPDATE {table} SET book = ? WHERE book = ?", new, old)


def undo_handover(db: Database, old: str, new: str, day: IsoDay) -> None:
    """Prepare for `old` to be renamed `new`, which opened on `day` to take its account over."""
    _keep_the_accounts_events(db, old, new)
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
    [ours], [theirs] = (
        list(db.records("marks", "WHERE book = ? AND day = ?", name, day)) for name in (old, new)
    )
    del theirs["checksum"]
    moved = float(theirs["equity"]) - float(ours["equity"]) + float(ours["transfer"])
    db.put("marks", [theirs | {"transfer": f"{moved:z.2f}"}], key="book, day")
    db.execute("DELETE FROM marks WHERE book = ? AND day = ?", old, day)
    for table in ("late_events", "handovers"):
        db.execute(f"DELETE FROM {table} WHERE event NOT IN (SELECT id FROM events)")


def _keep_the_accounts_events(db: Database, old: str, new: str) -> None:
    """Of what both books have booked since the handover, keep the version that `new` has."""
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
            "events", row["event"], day=row["day"], kind=row["kind"], cause=row["cause"],
            ordinal=date.fromisoformat(row["day"]).toordinal(),
            transfer=cash if row["kind"] == "transfer" else None,
        )  # fmt: skip
        db.execute("DELETE FROM late_events WHERE event = ?", row["event"])
