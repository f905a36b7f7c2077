"""What weakens a verdict on past days: earlier tries, and what a model may remember."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from trader_core.journal.database import Database, IsoDay


class Tried(NamedTuple):
    """How much had been tried in the folder when a setup was scored on past days."""

    among: int = 1
    """The most verdicts that were ever sought at once with its own."""
    looks: Mapping[str, int] = {}
    """The number of new setups in each earlier look at those days, by a name for the look."""

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Return what was tried for any of these setups, with each look counted once."""
        parts = list(parts)
        names = {name for part in parts for name in part.looks}
        looks = {name: max(part.looks.get(name, 0) for part in parts) for name in names}
        return cls(max((part.among for part in parts), default=1), looks)

    @property
    def earlier_setups(self) -> int:
        """How many setups those looks scored for the first time."""
        return sum(self.looks.values())

    def tests(self, now: int) -> int:
        """Return how many tests share the error rate, given the number that is sought `now`."""
        tests = max(self.among, now)
        for new in self.looks.values():
            tests *= 1 + new
        return tests


class MemoryTest(NamedTuple):
    """What the blind twins of the models behind a book have found in a backtest."""

    last: IsoDay
    """The last day that it covers."""
    remembered_to: IsoDay | None = None
    """The last day that it takes out; None if it takes out none."""
    failure: str | None = None
    """A clause on why a twin gave no result; None if all did."""
    trace: float | None = None
    """The twin's score on the days that are left, if it hints at a memory too faint to date."""

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Return the result for a book that has the models of all these tests behind it."""
        lasts, days, failures, traces = zip(*parts, strict=True)
        return cls(
            last=min(lasts),
            remembered_to=max(filter(None, days), default=None),
            failure=next(filter(None, failures), None),
            trace=max(filter(None, traces), default=None),
        )


class Hindsight:
    """Reads and writes each book's tries and memory test, and tells which days were past ones."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def record_tries(self, book: str, since: IsoDay, tried: Tried) -> None:
        """Store what had been tried before the book's segment that begins on `since`."""
        row = {"book": book, "day": since, "among": tried.among, "looks": json.dumps(tried.looks)}
        self._db.put("tries", [row], key="book, day")

    def tries(self, book: str, first: IsoDay, last: IsoDay) -> Tried:
        """Return what had been tried before the book's segments that begin in these days."""
        sql = "SELECT among, looks FROM tries WHERE book = ? AND day BETWEEN ? AND ?"
        rows = self._db.rows(sql, book, first, last)
        return Tried.joined(Tried(among, json.loads(looks)) for among, looks in rows)

    def record_memory_test(self, book: str, test: MemoryTest) -> None:
        """Store the result of the memory test of the models behind a book."""
        self._db.put("memory_tests", [{"book": book, **test._asdict()}], key="book")

    def memory_test(self, book: str) -> MemoryTest | None:
        """Return the result of the memory test of the models behind a book; None if it had none."""
        sql = f"SELECT {', '.join(MemoryTest._fields)} FROM memory_tests WHERE book = ?"
        return next(map(MemoryTest._make, self._db.rows(sql, book)), None)

    def decided_ahead(self, book: str) -> dict[IsoDay, bool]:
        """Tell for each day on which the book decided whether that was before the outcome existed.

        It was in a daily run, and was not in a backtest or with `--as-of`.
        """
        first_decision = "SELECT decided NOTNULL FROM decisions WHERE day = days.day AND book = ?"
        rows = self._db.rows(f"SELECT day, ({first_decision} LIMIT 1) FROM days ORDER BY day", book)
        return {day: bool(is_ahead) for day, is_ahead in rows if is_ahead is not None}
