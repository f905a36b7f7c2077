"""The file of tries: each setup that was scored on past days in a folder, with its results."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trader_core.common.problems import FatalError
from trader_core.journal.database import Database, IsoDay, Unavailable, placeholders

_APPLICATION_ID = int.from_bytes(b"TRTR")
_FORMAT = 1
_TABLES = f"""
CREATE TABLE setups (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL,  -- Of what determines its outlooks.
    family TEXT NOT NULL,  -- Its strategy's name, or one word for all that ask a model.
    look INTEGER NOT NULL,  -- Setups that one command has first scored share a number.
    first_tried TEXT NOT NULL,
    among INTEGER NOT NULL,  -- The most tests that it was ever judged among.
    setup TEXT NOT NULL,  -- JSON.
    instructions TEXT,  -- The system text of its prompts.
    sample TEXT NOT NULL  -- JSON: a summary of its outlooks on some days.
);
CREATE INDEX setups_by_digest ON setups (digest);
CREATE TABLE results (
    setup INTEGER NOT NULL REFERENCES setups,
    book TEXT NOT NULL,
    command TEXT NOT NULL,
    first TEXT NOT NULL,
    last TEXT NOT NULL,
    figures TEXT,  -- JSON. Null if it was not scored.
    UNIQUE (setup, first, last)
);
CREATE TABLE memories (
    twin TEXT PRIMARY KEY,  -- A blind twin's name, which stands for its model and its task.
    remembered_to TEXT NOT NULL
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT};
"""
_REMEDY = "Restore it, or move it away: verdicts on past days then ignore the earlier tries."

Command = Literal["backtest", "sweep", "replay", "run", "score"]
Sample = Mapping[IsoDay, tuple[int, float, float]]
"""For some days: a hash of the symbols with outlooks, a weighted sum of those, and their spread."""


class Result(NamedTuple):
    """One range of days on which a setup was tried."""

    book: str
    command: Command
    first: IsoDay
    last: IsoDay
    figures: Mapping[str, Any] | None = None


class StoredSetup(NamedTuple):
    """A setup with all its results, oldest first."""

    first_tried: str
    family: str
    setup: Mapping[str, Any]
    instructions: str | None
    results: list[Result]


class Tries:
    """The queries on an open file of tries."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def next_look(self) -> int:
        """Return the number of a look that comes after all others."""
        return int(self._db.value("SELECT coalesce(max(look), 0) + 1 FROM setups"))

    def samples(self, digest: str) -> list[tuple[int, Sample]]:
        """Return the id and the sample of each setup with this digest, newest first."""
        sql = "SELECT id, sample FROM setups WHERE digest = ? ORDER BY id DESC"
        return [(row, json.loads(sample)) for row, sample in self._db.rows(sql, digest)]

    def add_setup(
        self, digest: str, family: str, look: int, now: str, setup: Mapping[str, Any]
    ) -> int:
        """Store a setup that the look of that number is the first to score, and return its id."""
        columns = {"digest": digest, "family": family, "look": look, "first_tried": now}
        return self._db.insert("setups", **columns, among=1, setup=json.dumps(setup), sample="{}")

    def update_setup(self, row: int, among: int, sample: Sample, instructions: str | None) -> int:
        """Note that a setup is judged among so many tests, and return the most that it ever was."""
        self._db.execute(
            "UPDATE setups SET among = max(among, ?), sample = ?,"
            " instructions = coalesce(?, instructions) WHERE id = ?",
            *(among, json.dumps(sample), instructions, row),
        )
        return int(self._db.value("SELECT among FROM setups WHERE id = ?", row))

    def add_result(self, row: int, result: Result) -> None:
        """Store a setup's result, in place of any that it repeats or goes on from.

        One without figures replaces none that has some. A repeat keeps the first one's book.
        """
        sql = "SELECT book, command FROM results WHERE setup = ? AND first = ? AND last = ?"
        for book, command in self._db.rows(sql, row, result.first, result.last):
            result = result._replace(book=book, command=command)
        self._db.execute(
            "DELETE FROM results WHERE setup = ? AND first = ? AND last <= ?"
            " AND (figures ISNULL OR ? AND (last = ? OR command = 'run'))",
            *(row, result.first, result.last, result.figures is not None, result.last),
        )
        figures = result.figures and json.dumps(result.figures)
        sql = "INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, ?)"
        self._db.execute(sql, row, *result[:-1], figures)

    def remembered(self, twin: str, day: IsoDay | None) -> IsoDay | None:
        """Store up to which day a twin was found to remember, and return the latest such day."""
        if day:
            self._db.execute(
                "INSERT INTO memories VALUES (?1, ?2)"
                " ON CONFLICT DO UPDATE SET remembered_to = max(remembered_to, ?2)",
                *(twin, day),
            )
        latest: IsoDay | None = self._db.value(
            "SELECT remembered_to FROM memories WHERE twin = ?", twin
        )
        return latest

    def look_of(self, row: int) -> int:
        """Return the number of the look that was the first to score a setup."""
        return int(self._db.value("SELECT look FROM setups WHERE id = ?", row))

    def looks_before(
        self, look: int, families: Collection[str], first: IsoDay, last: IsoDay
    ) -> dict[str, int]:
        """Return, for each earlier look, its new setups of these families that met these days."""
        rows = self._db.rows(
            "SELECT look, count(DISTINCT id) FROM setups JOIN results ON results.setup = id"
            f" WHERE look < ? AND family IN ({placeholders(families)}) AND first <= ? AND last >= ?"
            " GROUP BY look",
            *(look, *families, last, first),
        )
        return {str(number): new for number, new in rows}

    def all(self) -> list[StoredSetup]:
        """Return every setup, in the order in which they were first tried."""
        sql = "SELECT id, first_tried, family, setup, instructions FROM setups ORDER BY id"
        setups = {
            row: StoredSetup(first_tried, family, json.loads(setup), instructions, [])
            for row, first_tried, family, setup, instructions in self._db.rows(sql)
        }
        for row, *place, figures in self._db.rows("SELECT * FROM results ORDER BY rowid"):
            setups[row].results.append(Result._make([*place, figures and json.loads(figures)]))
        return list(setups.values())


@contextmanager
def reading_tries(path: Path) -> Iterator[Tries]:
    """Yield a copy in memory of the file of tries. Without a file it is empty."""
    with closing(Database(":memory:", f"The file of tries {path}", lambda: _REMEDY)) as copy:
        if path.exists():
            with closing(_connect(path)) as original:
                original.copy_to(copy)
        with _checked(copy) as tries:
            yield tries


@contextmanager
def writing_tries(path: Path, on_failure: Callable[[str], None]) -> Iterator[Tries]:
    """Yield the file of tries, for one transaction that keeps other commands waiting.

    If it cannot be written, as in a read-only folder, `on_failure` is told, and it yields a copy.
    """
    db = None
    try:
        db = _connect(path)
        db.execute("BEGIN IMMEDIATE")
        db.execute(f"PRAGMA user_version = {db.value('PRAGMA user_version')}")  # Tries a write.
    except Unavailable as error:
        if db:
            db.close()
        on_failure(f"{error} So later verdicts will not allow for this try.")
        with reading_tries(path) as copy:
            yield copy
        return
    with closing(db), _checked(db) as tries:
        yield tries
        db.commit()


def _connect(path: Path) -> Database:
    return Database(path.resolve().as_uri(), f"The file of tries {path}", lambda: _REMEDY)


@contextmanager
def _checked(db: Database) -> Iterator[Tries]:
    """Give an empty database its tables, refuse one of another kind, and yield its queries."""
    if not db.value("SELECT count(*) FROM sqlite_master"):
        db.execute_all(_TABLES)
    elif db.value("PRAGMA application_id") != _APPLICATION_ID:
        raise db.damaged("it is a database of another kind")
    elif db.value("PRAGMA user_version") > _FORMAT:
        raise FatalError(f"{db.name} was written by a later release. Upgrade trader.")
    try:
        yield Tries(db)
    except json.JSONDecodeError:
        raise db.damaged("a record in it cannot be read") from None
