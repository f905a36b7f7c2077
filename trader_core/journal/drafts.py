"""Journals that are no file yet: a backtest under way, a dry run, a notebook's results.

A draft is a temporary database of SQLite's. It stays in memory while it is small, and its file has
no name, so that not even a kill leaves it behind. Only a large backtest, for which copying that
file at the end would take too long, moves its draft beside the journal.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from trader_core.common.files import target_and_draft
from trader_core.journal.backups import remove_logs, write_copy
from trader_core.journal.books import STATE_TABLES
from trader_core.journal.database import Database
from trader_core.journal.file import connect, create_tables, reading
from trader_core.journal.journal import Journal

_OF_BOOKS = (
    *("books", "segments", "code", "marks", "decisions", "guard_changes", "outlooks", "events"),
    "notices",
)


class Draft(Journal):
    """An empty journal, which `publish` puts at `path`. Whoever does that holds the path's lock."""

    def __init__(self, path: Path | None = None) -> None:
        create_tables(db := _temporary())
        super().__init__(db, path or Path("This backtest"))
        self.published = self.in_place = False
        self._beside: Path | None = None
        weakref.finalize(self, db.close)

    def __reduce__(self) -> tuple[object, ...]:
        """Let a backtest's results be copied, or sent from one process to another."""
        return _restored, (self.database.connection.serialize(), self.path)

    @property
    def halted_since(self) -> None:
        """A backtest cannot be halted, so the engine need not look each day."""
        return None

    @property
    def selling_all(self) -> bool:
        return False

    def publish(self) -> None:
        """Replace the journal at the draft's path, whole or not at all."""
        self.commit()
        if self._beside:
            remove_logs(self.path)
            self._beside.replace(self.path.resolve())
        elif not self.in_place:
            write_copy(self.database, self.path, durable=False)
        self.published, self._beside = True, None

    def go_on_beside(self) -> None:
        """Go on in a file beside the path, which `publish` only has to rename."""
        self._beside = file = target_and_draft(self.path, locked=True)[1]
        file.unlink(missing_ok=True)
        self.move_to(Database(file.as_uri(), f"The folder of {self.path}"))

    def go_on_in_place(self) -> None:
        """Publish the draft, and from now on write to that file."""
        if not self.in_place:
            self.publish()
            self._switch_to(connect(self.path))
            self.in_place = True
            self.database.execute("PRAGMA synchronous = NORMAL")  # No call waits for the disk.

    def leave_place(self) -> None:
        """Go on as a temporary copy again, so that the file can be replaced."""
        self.move_to(_temporary())
        self.in_place = False

    def remove_file(self) -> None:
        """Delete the file that `go_on_beside` made, unless it has been published."""
        if self._beside:
            self._beside.unlink(missing_ok=True)

    def close(self) -> None:
        self.database.close()
        self.remove_file()

    def move_to(self, other: Database) -> None:
        self.commit()
        other.execute("PRAGMA journal_mode = OFF")
        other.execute("PRAGMA synchronous = OFF")
        self.database.copy_to(other)
        self._switch_to(other)

    def _switch_to(self, other: Database) -> None:
        self.database.close()
        self.database.connection, self.database.name = other.connection, other.name


@contextmanager
def rehearsing(path: Path) -> Iterator[Journal]:
    """Yield a copy of the journal to write to and throw away. It holds no lock on the file."""
    with closing(_temporary()) as db:
        with reading(path, missing_ok=True) as original:
            original.database.copy_to(db)
        db.execute("PRAGMA journal_mode = OFF")
        yield Journal(db, path)


def drop_indexes(draft: Journal, but: str = "decisions_thwarted") -> list[str]:
    """Make writing faster, and return the statements that `restore_indexes` takes.

    The one that stays gets its rows in order, and would be slower to build afterwards.
    """
    sql = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOTNULL AND name != ?"
    rows = draft.database.rows(sql, but)
    for name, _ in rows:
        draft.database.execute(f"DROP INDEX {name}")
    return [statement for _, statement in rows]


def restore_indexes(draft: Journal, statements: Sequence[str]) -> None:
    for sql in statements:
        draft.database.execute(sql)


def new_part(file: Path) -> Draft:
    """Return a draft in a file of the temporary folder, for books that `merge` will copy."""
    part = Draft()
    drop_indexes(part, but="")
    part.move_to(Database(file.as_uri(), _temporary_folder(file.parents[1])))
    return part


def merge(draft: Journal, part: Path) -> None:
    """Copy in the rule books of a part, with their decisions numbered after these."""
    db, offset = draft.database, draft.decisions.last_id()
    renumbered = {
        "decisions.id": f"id + {offset}",
        "guard_changes.decision": f"decision + {offset}",
        "events.id": "NULL",
        "events.decision": f"decision + {offset}",
    }
    db.execute("ATTACH ? AS part", part.as_uri())
    db.execute(
        "INSERT OR IGNORE INTO main.texts (digest, body) SELECT digest, body FROM part.texts"
    )
    for table in _OF_BOOKS:
        picked = ", ".join(renumbered.get(f"{table}.{name}", name) for name in db.columns(table))
        db.execute(f"INSERT INTO main.{table} SELECT {picked} FROM part.{table}")
    for table in STATE_TABLES:  # These have checksums over their decisions' numbers.
        rows = list(db.records(table, schema="part"))
        for row in rows:
            del row["checksum"]
            if row.get("decision"):
                row["decision"] += offset
        db.put(table, rows)
    db.commit()
    db.execute("DETACH part")


def _restored(data: bytes, path: Path) -> Draft:
    draft = Draft(path)
    with closing(Database(":memory:", str(path))) as copy:
        # A database in memory cannot be opened while its header says that it has a log.
        copy.connection.deserialize(data[:18] + b"\1\1" + data[20:])
        copy.copy_to(draft.database)
    Journal.__init__(draft, draft.database, path)
    return draft


def _temporary() -> Database:
    # SQLite takes the first of these that exists, and has no way to say which that was.
    choices = [os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp"]
    usable = (one for one in choices if one and Path(one).is_dir() and os.access(one, os.W_OK))
    folder = next(usable, None) or tempfile.gettempdir()
    return Database("", _temporary_folder(folder))


def _temporary_folder(folder: Path | str) -> str:
    return f"The temporary folder {folder} (TMPDIR chooses another)"
