"""How each run or backtest ended."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from trader_core.api.cycle import Problem
from trader_core.common.json_text import dump
from trader_core.journal.database import Database, IsoDay


@dataclass(frozen=True, slots=True)
class Run:
    """A finished run or backtest: the session it was for, when it ended (UTC), and its problems."""

    id: int
    day: IsoDay
    finished: str
    problems: Sequence[Problem]


class Runs:
    """Reads and writes how each run or backtest ended."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, day: date, finished: datetime, problems: Sequence[Problem]) -> None:
        """Record that a run for this session has finished, with these problems."""
        when = finished.astimezone(UTC).isoformat(timespec="seconds")
        self._db.insert("runs", day=str(day), finished=when, problems=dump(problems))

    def amend(self, problems: Sequence[Problem]) -> None:
        """Add problems to the last run, which came up after it had ended."""
        if run := self.last():
            every = dict.fromkeys([*run.problems, *problems])
            self._db.update("runs", run.id, problems=dump(list(every)))

    def last(self) -> Run | None:
        """Return the latest run, or None."""
        return next(self._select("ORDER BY id DESC LIMIT 1"), None)

    def of_day(self, day: IsoDay) -> list[Run]:
        """Return a session's runs: its evening's, any repeats, and one after the next open."""
        return list(self._select("WHERE day = ? ORDER BY id", day))

    def day_before(self, day: date) -> date | None:
        """Return the last session before `day` that has had a run, or None."""
        found = self._db.value("SELECT max(day) FROM runs WHERE day < ?", str(day))
        return date.fromisoformat(found) if found else None

    def _select(self, clause: str, *parameters: object) -> Iterator[Run]:
        """Yield the runs that an SQL clause selects."""
        sql = f"SELECT id, day, finished, problems FROM runs {clause}"
        for run, day, finished, text in self._db.rows(sql, *parameters):
            yield Run(run, day, finished, read_problems(text))


def read_problems(text: str) -> list[Problem]:
    """Decode the JSON list of problems that a run is stored with."""
    return [Problem(**{**one, "symbols": tuple(one["symbols"])}) for one in json.loads(text)]
