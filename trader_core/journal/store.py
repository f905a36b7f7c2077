"""Opening the journal: its format, its lock and its transactions."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any

from trader_core.api.errors import InputError
from trader_core.common.json_text import dump, load

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"TRDR")
_VALUES_PER_STATEMENT = 999

NULL = float("nan")
"""SQLite stores it as NULL, and Python binds it far faster than None."""


class Journal:
    def __init__(self, db: sqlite3.Connection, path: Path, *, rehearsal: bool = False) -> None:
        self.db, self.path, self._rehearsal = db, path, rehearsal

    def commit(self) -> None:
        if not self._rehearsal:
            self.db.commit()

    def rows(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        return self.db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        row = self.db.execute(sql, parameters).fetchone()
        return row and row[0]

    def insert(self, table: str, *, replace: bool = False, **columns: object) -> int:
        verb, marks = "REPLACE" if replace else "INSERT", ", ".join("?" * len(columns))
        sql = f"{verb} INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        return self.db.execute(sql, tuple(columns.values())).lastrowid or 0

    def insert_many(self, into: str, width: int, values: Sequence[object]) -> None:
        """`values` are the rows, end to end. This takes a third of executemany's time."""
        row, batch = f"({', '.join('?' * width)})", _VALUES_PER_STATEMENT // width * width
        for start in range(0, len(values), batch):
            part = values[start : start + batch]
            self.db.execute(f"{into} VALUES {', '.join([row] * (len(part) // width))}", part)

    def get(self, key: str) -> Any:
        return json.loads(self.value("SELECT value FROM meta WHERE key = ?", key) or "null")

    def set(self, key: str, value: object) -> None:
        self.insert("meta", replace=True, key=key, value=dump(value))

    def keep(self, value: object) -> int:
        """Store a JSON value once, and return its id."""
        data = dump(value).encode()
        digest = hashlib.sha256(data).digest()
        return self._id_of(digest) or self.insert(
            "texts", digest=digest, body=zlib.compress(data, 9)
        )

    def find(self, value: object) -> int | None:
        return self._id_of(hashlib.sha256(dump(value).encode()).digest())

    def _id_of(self, digest: bytes) -> int | None:
        known: int | None = self.value("SELECT id FROM texts WHERE digest = ?", digest)
        return known

    def kept(self, text_id: int) -> Any:
        """Raises `Altered` unless the value is still the one that was stored."""
        try:
            [(digest, body)] = self.rows("SELECT digest, body FROM texts WHERE id = ?", text_id)
            data = zlib.decompress(body)
        except (ValueError, TypeError, zlib.error):
            digest, data = None, b""
        if hashlib.sha256(data).digest() != digest:
            raise Altered(f"{self.path}: stored text {text_id} has been altered or damaged.")
        return load(data.decode())

    def drop_indexes(self) -> None:
        """For a journal that will only be copied from."""
        for (name,) in self.rows(
            "SELECT name FROM sqlite_master WHERE type = 'index' AND sql NOTNULL"
        ):
            self.db.execute(f"DROP INDEX {name}")

    def span(self) -> tuple[date, date] | None:
        first = self.value("SELECT min(day) FROM days")
        last = self.value("SELECT max(day) FROM days")
        return (date.fromisoformat(first), date.fromisoformat(last)) if first else None

    def book_names(self) -> Sequence[str]:
        return [name for (name,) in self.rows("SELECT name FROM books ORDER BY rowid")]


class Altered(InputError):
    pass


def require_journal(path: Path) -> None:
    if not path.is_file():
        hint = "Make one with `trader run`, or name one with --journal."
        if (backtest := path.with_name("backtest.db")).is_file():
            hint = f"For the backtest, add --journal {backtest}."
        raise InputError(f"There is no journal at {path}. {hint}")


@contextmanager
def reading(path: Path) -> Iterator[Journal]:
    """One consistent view of an existing journal, even while a run writes to it."""
    require_journal(path)
    with peeking(path) as journal:
        yield journal


@contextmanager
def annotating(path: Path) -> Iterator[Journal]:
    """For adding replays. A daily run may go on meanwhile, but no backtest: it starts over."""
    with reading(path) as journal:
        is_backtest = journal.get("kind") == "backtest"
    with locked(path, "lock" if is_backtest else "replay.lock"), writing(path) as journal:
        yield journal


@contextmanager
def peeking(path: Path) -> Iterator[Journal]:
    """The journal, or an empty one if there is none. Whatever is written to it is discarded."""
    with _explained(path), ExitStack() as stack:
        db = stack.enter_context(closing(_connect(path))) if path.is_file() else None
        if db is None or not _is_journal(db, path):
            db = stack.enter_context(closing(_connect(":memory:")))
            _create(db)
        db.execute("BEGIN")
        yield Journal(db, path, rehearsal=True)


@contextmanager
def writing(path: Path) -> Iterator[Journal]:
    """The journal, created if need be. Hold `locked` around anything that trades."""
    with _explained(path), closing(_connect(path)) as db:
        if not _is_journal(db, path):
            _create(db, "WAL")
        yield Journal(db, path)


@contextmanager
def replacing(path: Path) -> Iterator[Journal]:
    """A new journal, written without a log, that takes the place of `path` once it is whole."""
    draft = path.with_name(f"{path.name}-draft")
    discard(draft)
    try:
        with _explained(path), closing(_connect(draft)) as db:
            db.execute("PRAGMA synchronous = OFF")
            _create(db)
            yield Journal(db, path)
            db.execute("PRAGMA journal_mode = WAL")
        discard(path)
        draft.replace(path)
    finally:
        discard(draft)


def discard(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def locked(path: Path, suffix: str = "lock") -> Iterator[None]:
    """Keep other writers out. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(f"{path.resolve()}.{suffix}", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another trader command is working on {path}. Wait for it to end."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=30)
    db.row_factory = sqlite3.Row
    return db


def _is_journal(db: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database, such as a kill during creation leaves."""
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is a database, but not a trader journal. Name another file.")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
        raise InputError(
            f"{path} has journal format {version}, "
            f"and this trader reads {FORMAT_VERSION}. Upgrade it."
        )
    return True


def _create(db: sqlite3.Connection, log: str = "OFF") -> None:
    schema = files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
    # A prompt takes about 2 KB, so pages of the usual 4 KB would often be half empty.
    db.executescript(
        f"PRAGMA page_size = 16384; PRAGMA journal_mode = {log}; BEGIN; {schema}"
        f"PRAGMA application_id = {_APPLICATION_ID};"
        f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.ProgrammingError | sqlite3.IntegrityError):
            raise
        raise InputError(f"The journal {path} cannot be used: {error}.") from error
