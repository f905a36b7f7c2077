"""Gives everything that a book has recorded another name."""

from trader_core.journal.books import STATE_TABLES
from trader_core.journal.database import Database, IsoDay

_CHECKSUMMED = (*STATE_TABLES, "segments", "marks", "outlooks", "notices")
_PLAIN = ("code", "decisions", "events", "calls")
_BY_USER = "kind IN ('deposit', 'withdrawal', 'settlement', 'correction')"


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
    handed = "SELECT min(id) FROM events WHERE book = ? AND kind = 'handover'"
    db.execute(f"DELETE FROM events WHERE book = ? AND id > ({handed}) AND {_BY_USER}", old, new)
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
