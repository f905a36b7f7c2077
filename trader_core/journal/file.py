"""Opens a journal's file for reading or writing, and keeps a second writer out."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.journal.backups import advice_after_damage, back_up_before_migration, backups_of
from trader_core.journal.database import Damaged, Database, Unavailable
from trader_core.journal.integrity import (
    SIGNS_OF_DAMAGE,
    check_checksums,
    check_pages,
    check_state,
    check_whole,
    read_everything,
    size_of,
)
from trader_core.journal.journal import Journal
from trader_core.journal.migrations import FORMAT, format_of, migrate

_APPLICATION_ID = int.from_bytes(b"TRDR")
_CHECKED_WHOLE_BYTES = 16 * 2**20


class JournalLocked(InputError):
    """Another command holds the journal's lock."""


def require_journal(path: Path) -> None:
    """Raise an error that says how to get a journal, unless there is a file at `path`."""
    if not path.is_file():
        hint = "Make one with `trader run` or `trader backtest`, or name one with --journal."
        backtest = path.parent / "backtest.db"
        if backtest.is_file():
            hint = f"For the backtest, add --journal {backtest}."
        raise InputError(f"There is no journal at {path}. {hint}")


def has_old_format(path: Path) -> bool:
    """Tell whether there is a journal at `path` that needs a migration."""
    if not path.is_file():
        return False
    with closing(_connect_to_read(path)) as db:
        return _is_journal(db, path) and format_of(db) < FORMAT


@contextmanager
def reading(path: Path, *, missing_ok: bool = False) -> Iterator[Journal]:
    """Yield one consistent view of a journal, even while a run writes to it.

    The file stays as it is, so an older format is migrated in memory.
    """
    if not missing_ok:
        require_journal(path)
    with ExitStack() as stack:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a journal's file.")
        db = stack.enter_context(closing(_connect_to_read(path))) if path.is_file() else None
        migrated = False
        if db is None or not _is_journal(db, path):
            db = stack.enter_context(closing(_in_memory(path)))
            create_tables(db)
        elif format_of(db) < FORMAT:
            migrated = True
            original = db
            db = stack.enter_context(closing(_in_memory(path)))
            original.copy_to(db)
            _migrate(db)
            db.commit()
        db.execute("PRAGMA query_only = ON")
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute("BEGIN")
        yield stack.enter_context(_checked_journal(db, path, is_checked=migrated))


@contextmanager
def writing(path: Path) -> Iterator[Journal]:
    """Yield the journal, created or migrated if need be. Hold `locked` around any trading."""
    with closing(connect(path)) as db:
        if not _is_journal(db, path):
            create_tables(db, "WAL")
        elif format_of(db) < FORMAT:
            db.execute("PRAGMA journal_mode = WAL")  # A user's copy may not be, and would block.
            db.execute("BEGIN IMMEDIATE")
            old_format = format_of(db)
            if old_format < FORMAT:  # Another command may have been faster.
                check_pages(db)
                _migrate(db)
                # Another connection still sees the old format, now known to be sound.
                with closing(connect(path)) as unchanged:
                    back_up_before_migration(unchanged, path, old_format)
            db.commit()
        with _checked_journal(db, path) as journal:
            yield journal


@contextmanager
def changing(path: Path) -> Iterator[Journal]:
    """Lock an existing journal of runs, and yield it for a command that changes its books."""
    require_journal(path)
    with locked(path), writing(path) as journal:
        if journal.header.kind == "backtest":
            raise InputError(f"{path} holds a backtest. Change the config, and repeat it.")
        yield journal


@contextmanager
def annotating(path: Path) -> Iterator[Journal]:
    """Lock a journal, and yield it to add a replay's calls and findings to.

    The lock keeps out another replay, and a backtest that would replace the file, but no run.
    """
    with reading(path) as journal:
        is_backtest = journal.header.kind == "backtest"
    with locked(path, "lock" if is_backtest else "replay.lock"), writing(path) as journal:
        yield journal


@contextmanager
def locked(path: Path, suffix: str = "lock") -> Iterator[None]:
    """Hold the journal's lock file, or raise `JournalLocked`. A dead process's lock is freed.

    The file is named after the journal, with `suffix`. Different suffixes are different locks.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(f"{path.resolve()}.{suffix}", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise JournalLocked(
            f"Another trader command is working on {path}. Wait for it to end."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def connect(path: Path, options: str = "") -> Database:
    """Open a journal's database without any check. `options` is the query of a SQLite URI."""
    address = f"{path.resolve().as_uri()}?{options}"
    return Database(address, f"The journal {path}", partial(advice_after_damage, path))


def create_tables(db: Database, log: str = "OFF") -> None:
    """Give an empty database the current schema. `log` is SQLite's journal mode."""
    # A prompt takes about 2 KB, so pages of the usual 4 KB would often be half empty.
    db.execute("PRAGMA page_size = 16384")
    db.execute(f"PRAGMA journal_mode = {log}")
    db.execute("BEGIN")
    db.execute_all(files(__package__).joinpath("schema.sql").read_text(encoding="utf-8"))
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")
    db.commit()


def _in_memory(path: Path) -> Database:
    """Open an empty database in memory, whose errors name the journal at `path`."""
    return Database(":memory:", f"The journal {path}", partial(advice_after_damage, path))


def _connect_to_read(path: Path) -> Database:
    """Open a journal's database to read it, even in a read-only folder or on a full disk.

    SQLite usually makes two small files beside a journal even to read it. Where it cannot, this
    opens the file in a mode that needs neither.
    """
    if _has_log(path) or all(os.access(place, os.W_OK) for place in (path, path.resolve().parent)):
        db = connect(path, "mode=rw")
        try:
            db.value("SELECT count(*) FROM sqlite_master")
        except Unavailable:
            db.close()
        except Damaged as error:
            db.close()
            if "not a database" in str(error) and not backups_of(path):
                raise InputError(
                    f"{path} is not a database. Name a journal or, if this was one, restore your "
                    "own copy: it is damaged, and no backup lies beside it."
                ) from None
            raise
        else:
            return db
    if not _has_log(path):
        return connect(path, "immutable=1")
    # In this mode SQLite keeps the log's index in memory, and this VFS takes no lock for it.
    db = connect(path, f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none")
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def _has_log(path: Path) -> bool:
    """Tell whether commits may be waiting in the write-ahead log."""
    try:
        return Path(f"{path.resolve()}-wal").stat().st_size > 0
    except OSError:
        return False


def _is_journal(db: Database, path: Path) -> bool:
    """Return True for a journal, and False for an empty database. Raise for anything else.

    A kill while a journal is being created leaves an empty database.
    """
    if path.stat().st_size % db.value("PRAGMA page_size") and not _has_log(path):
        raise db.damaged("it is not a database, or its end is missing")
    if not db.value("SELECT count(*) FROM sqlite_master"):
        return False
    if db.value("PRAGMA application_id") != _APPLICATION_ID:
        if db.columns("wordings"):
            raise db.damaged("its header has been altered")
        raise InputError(f"{path} is a database, but not a trader journal. Name another file.")
    version = format_of(db)
    if version > FORMAT:
        raise InputError(
            f"{path} has journal format {version}, and this trader reads up to {FORMAT}. "
            "Upgrade trader. If no later one has written it, it is damaged."
        )
    if version < 1:
        raise db.damaged("its header has been altered")
    return True


def _migrate(db: Database) -> None:
    """Bring a journal to the current format, checking it before and after. It does not commit."""
    check_checksums(db)
    try:
        migrate(db)
        read_everything(db)
    except SIGNS_OF_DAMAGE as error:
        raise db.damaged("a record in it cannot be read") from error
    check_whole(db)


@contextmanager
def _checked_journal(db: Database, path: Path, *, is_checked: bool = False) -> Iterator[Journal]:
    """Check the database for damage, unless it `is_checked`, and yield it as a journal.

    Of a large one only the books' state is checked, and the rest after an error that damage might
    explain.
    """
    if not is_checked:
        if size_of(db) <= _CHECKED_WHOLE_BYTES:
            check_whole(db)
        else:
            check_state(db)
    try:
        yield Journal(db, path)
    except SIGNS_OF_DAMAGE:
        db.connection.rollback()
        check_whole(db)
        raise
