"""Copies of a journal that lie beside it, to go back to after damage."""

import glob
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from trader_core.common.files import replacing
from trader_core.journal.database import Database
from trader_core.journal.integrity import check_whole, size_of

_KEPT = 3
_LARGE_BYTES = 64 * 2**20
_LARGE_INTERVAL = timedelta(days=7)
_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def back_up_after_run(db: Database, path: Path, day: date) -> None:
    """Check the journal, back it up under this day, and keep the last three backups.

    A large journal is backed up only once a week.
    """
    earlier = [copy for copy in _backups_matching(path, _DAY) if copy <= _backup_path(path, day)]
    recent = earlier and earlier[-1] > _backup_path(path, day - _LARGE_INTERVAL)
    if recent and size_of(db) > _LARGE_BYTES:
        return
    check_whole(db)
    write_copy(db, _backup_path(path, day))
    for old in sorted({*earlier, _backup_path(path, day)})[:-_KEPT]:
        old.unlink()


def back_up_before_migration(db: Database, path: Path, old_format: int) -> None:
    """Back up a journal in its old format. Later backups never cause this one to be deleted."""
    day = db.value("SELECT max(day) FROM days") or date.min
    write_copy(db, _backup_path(path, f"{day}-format-{old_format}"))


def keep_an_earlier_journals(path: Path) -> None:
    """Keep the newest daily backup of a journal that was at `path` before a new one starts.

    It gets the suffix "-earlier", so that the new journal's backups do not push it out.
    """
    if copies := _backups_matching(path, _DAY):
        copies[-1].replace(f"{copies[-1]}-earlier")


def write_copy(db: Database, path: Path, *, durable: bool = True) -> None:
    """Put a copy of a database at `path`, whole or not at all. The caller holds a lock.

    With `durable`, it waits until the copy is on the disk.
    """
    with replacing(path, locked=True) as draft:
        with closing(Database(draft.as_uri(), f"The folder of {path}")) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            copy.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
            db.copy_to(copy)
            copy.execute("PRAGMA journal_mode = WAL")
        _remove_logs(path)


def _remove_logs(path: Path) -> None:
    """Delete a journal's -wal and -shm files, which SQLite would apply to its replacement."""
    for log in ("wal", "shm"):
        Path(f"{path.resolve()}-{log}").unlink(missing_ok=True)


def backups_of(path: Path) -> list[Path]:
    """Return all backups that lie beside a journal, of any kind."""
    labels = f"{_DAY}-format-[0-9]", f"{_DAY}-earlier", _DAY
    return [copy for label in labels for copy in _backups_matching(path, label)]


def newest_backup(path: Path) -> Path | None:
    """Return the backup that was written last, or None if there is none."""
    return max(backups_of(path), key=lambda copy: (copy.stat().st_mtime_ns, copy), default=None)


def advice_after_damage(path: Path) -> str:
    """Return the sentences that tell the user how to restore a damaged journal."""
    newest = newest_backup(path)
    if not newest:
        return "No backup lies beside it. Restore your own copy, or move it away to start again."
    return (
        f"Move it away, with any {path.name}-wal, and copy the backup {newest} to its place. "
        "At a real broker, `trader recover` then takes back what was sent after that backup."
    )


def _backup_path(path: Path, label: object) -> Path:
    return path.with_name(f"{path.name}-backup-{label}")


def _backups_matching(path: Path, pattern: str) -> list[Path]:
    """Return the backups whose label matches a glob pattern, oldest day first."""
    return sorted(path.parent.glob(f"{glob.escape(path.name)}-backup-{pattern}"))
