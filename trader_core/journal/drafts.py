"""Journals that are not saved: a backtest under way, a dry run, a notebook's results.

Each is a temporary database of SQLite's. It stays in memory while it is small, and its file has no
name, so that not even a kill leaves it behind. It is saved by copying it.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from trader_core.journal.backups import write_copy
from trader_core.journal.books import STATE_TABLES
from trader_core.journal.database import Database
from trader_core.journal.file import create_tables, reading
from trader_core.journal.journal import Journal

_BOOK_TABLES = (
    "books",
    "segments",
    "code",
    "marks",
    "decisions",
    "guard_changes",
    "outlooks",
    "events",
    "notices",
)
_GROWTH_BETWEEN_COPIES = 1.25


class Draft(Journal):
    """A simulation's journal, which `publish` copies to `path`. It is empty unless given a `db`."""

    def __init__(self, path: Path | None = None, db: Database | None = None) -> None:
        if db is None:
            db = _temporary_database()
            create_tables(db)
        super().__init__(db, path or Path("This backtest"))
        self.published = False
        self._days_published = 0
        weakref.finalize(self, db.close)

    def __reduce__(self) -> tuple[object, ...]:
        """Let a backtest's results be copied, or sent from one process to another."""
        return _deserialize, (self.database.connection.serialize(), self.path)

    @property
    def halted_since(self) -> None:
        """Always None, which saves a query each day: a simulation cannot be halted."""
        return None

    @property
    def selling_all(self) -> bool:
        """Always False, since a simulation cannot be halted."""
        return False

    def publish(self, days: int = 0) -> None:
        """Replace the file at `path` with a copy, whole or not at all. Hold the path's lock.

        `days` is how many the draft has so far, for `has_grown`.
        """
        self.commit()
        write_copy(self.database, self.path, durable=False)
        self.published = True
        self._days_published = days

    def has_grown(self, days: int) -> bool:
        """Tell whether so many days are a quarter more than the draft had when last published.

        With a copy that often, a kill leaves most days, and copying grows no faster than they do.
        """
        return days >= self._days_published * _GROWTH_BETWEEN_COPIES

    def close(self) -> None:
        self.database.close()


@contextmanager
def rehearsing(path: Path) -> Iterator[Journal]:
    """Yield a throwaway copy of the journal, as for a dry run. It holds no lock on the file."""
    with closing(_temporary_database()) as db:
        with reading(path, missing_ok=True) as original:
            original.database.copy_to(db)
        db.execute("PRAGMA journal_mode = OFF")
        yield Journal(db, path)


@contextmanager
def indexing_afterwards(draft: Draft) -> Iterator[None]:
    """Drop the draft's indexes while the block writes to it, which is faster, and rebuild them."""
    # This one gets its rows in order, so it would be slower to build afterwards.
    statements = _drop_indexes(draft.database, keep="decisions_thwarted")
    draft.commit()
    yield
    draft.database.execute("PRAGMA threads = 2")  # For sorting, now that the workers are done.
    for sql in statements:
        draft.database.execute(sql)


def new_part(file: Path) -> Draft:
    """Create the file in which a worker process hands its books over to `merge_part`."""
    db = Database(file.as_uri(), _folder_label(file.parents[1]))
    db.execute("PRAGMA synchronous = OFF")
    create_tables(db)
    _drop_indexes(db)
    return Draft(db=db)


def merge_part(draft: Draft, part: Path) -> None:
    """Copy the books that a worker wrote to the file `part` into the draft.

    Their decisions are numbered after the draft's. Model calls are not copied: only books that
    follow a rule run in workers.
    """
    db = draft.database
    offset = draft.decisions.last_id()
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
    for table in _BOOK_TABLES:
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


def _drop_indexes(db: Database, keep: str = "") -> list[str]:
    """Drop each index but the one named `keep`, and return the statements that rebuild them."""
    sql = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOTNULL AND name != ?"
    rows = db.rows(sql, keep)
    for name, _ in rows:
        db.execute(f"DROP INDEX {name}")
    return [statement for _, statement in rows]


def _deserialize(data: bytes, path: Path) -> Draft:
    """Rebuild a pickled draft from the bytes of its database."""
    db = _temporary_database()
    with closing(Database(":memory:", str(path))) as copy:
        copy.connection.deserialize(data)
        copy.copy_to(db)
    return Draft(path, db)


def _temporary_database() -> Database:
    """Open an empty database without a name, whose errors name the folder that it spills into."""
    # SQLite takes the first of these that exists, and has no way to say which that was.
    choices = [os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp"]
    usable = (one for one in choices if one and Path(one).is_dir() and os.access(one, os.W_OK))
    folder = next(usable, None) or tempfile.gettempdir()
    return Database("", _folder_label(folder))


def _folder_label(folder: Path | str) -> str:
    """Return the words with which an error message names the temporary folder."""
    return f"The temporary folder {folder} (TMPDIR chooses another)"
