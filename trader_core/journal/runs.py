"""How each run or backtest ended."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from trader_core.api.cycle import Problem
from trader_core.common.json_text import dump
from trader_core.journal.database import Database, IsoDay


@dataclass(frozen=True, slots=True)
class Run:
    id: int
    day: IsoDay
    finished: str
    problems: Sequence[Problem]


class Runs:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, day: date, finished: datetime, problems: Sequence[Problem]) -> None:
        when = finished.astimezone(UTC).isoformat(timespec="seconds")
        self._db.insert("runs", day=str(day), finished=when, problems=dump(problems))

    def last(self) -> Run | None:
        sql = "SELECT id, day, finished, problems FROM runs ORDER BY id DESC LIMIT 1"
        for run, day, finished, text in self._db.rows(sql):
            problems = [Problem(**{**p, "symbols": tuple(p["symbols"])}) for p in json.loads(text)]
            return Run(run, day, finished, problems)
        return None
