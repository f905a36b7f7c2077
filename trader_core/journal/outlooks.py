"""Each book's outlooks, in a row for each day."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from trader_core.api.bars import Series
from trader_core.journal.database import Database, IsoDay
from trader_core.journal.days import fill_table, packed, unpacked
from trader_core.journal.decisions import Filter

_DAYS_AT_ONCE = 50
_WITH_NAMES = "outlooks JOIN texts ON texts.digest = outlooks.symbols"


class DayOutlooks(NamedTuple):
    """One book's outlooks of one day, ready to be recorded."""

    day: date
    values: Series
    """For each symbol, with NaN where the book gave none."""
    settled: Collection[str] = ()
    """The symbols whose outlook stands from an earlier run of that day."""


class Outlooks:
    """Reads and writes each book's outlooks."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._names = lru_cache(database.kept)

    def record(self, book: str, symbols: Sequence[str], days: Iterable[DayOutlooks]) -> None:
        """Store a book's outlooks on these symbols, for each of the days.

        A symbol that an earlier run of the day has decided (`settled`) keeps that run's outlook.
        """
        days = iter(days)
        while some := list(islice(days, _DAYS_AT_ONCE)):
            digest = self._store_symbols(symbols)
            rows = []
            for day, values, settled in some:
                names = digest
                if settled:
                    given = dict(zip(symbols, values.tolist(), strict=True))
                    earlier = self.on(book, str(day))
                    given |= {symbol: earlier.get(symbol, np.nan) for symbol in settled}
                    names = self._store_symbols(list(given))
                    values = np.array(list(given.values()))
                rows.append(
                    {"book": book, "day": str(day), "symbols": names, "outlooks": packed(values)}
                )
            self._db.put("outlooks", rows, key="book, day")

    def on(self, book: str, day: IsoDay) -> dict[str, float]:
        """Return a book's outlooks of one day, by symbol."""
        sql = f"SELECT id, outlooks FROM {_WITH_NAMES} WHERE book = ? AND day = ?"
        return next((self._decode(*row) for row in self._db.rows(sql, book, day)), {})

    def find(self, wanted: Filter) -> Iterator[tuple[str, IsoDay, str, float]]:
        """Yield the book, day, symbol and outlook of each one that matches."""
        where, values = Filter(wanted.books, (), wanted.first, wanted.last).where("outlooks")
        sql = f"SELECT book, day, id, outlooks FROM {_WITH_NAMES} WHERE {where} ORDER BY day, book"
        for book, day, kept, blob in self._db.each(sql, *values):
            for symbol, outlook in self._decode(kept, blob).items():
                if not wanted.symbols or symbol in wanted.symbols:
                    yield book, day, symbol, outlook

    def spans(self) -> dict[str, tuple[IsoDay, IsoDay]]:
        """Return the first and the last day with outlooks, for each book that has given any."""
        sql = "SELECT book, min(day), max(day) FROM outlooks GROUP BY book"
        return {book: (first, last) for book, first, last in self._db.rows(sql)}

    def days_with(self, book: str, since: IsoDay, fewest: int) -> list[IsoDay]:
        """Return a book's days with outlooks from `since` on, or none if it never gave `fewest`."""
        where = "FROM outlooks WHERE book = ? AND day >= ? ORDER BY day"
        blobs = self._db.each(f"SELECT outlooks {where} DESC", book, since)
        if not any(np.count_nonzero(~np.isnan(unpacked(blob))) >= fewest for (blob,) in blobs):
            return []
        return [day for (day,) in self._db.rows(f"SELECT day {where}", book, since)]

    def table(self, book: str, days: Sequence[IsoDay], column: Mapping[str, int]) -> Series:
        """Return a book's outlooks, with a row for each of these consecutive days.

        `column` maps each symbol to its column. NaN means no outlook.
        """
        row = {day: number for number, day in enumerate(days)}
        sql = f"SELECT day, id, outlooks FROM {_WITH_NAMES} WHERE book = ? AND day BETWEEN ? AND ?"
        found = self._db.each(sql, book, days[0], days[-1])
        rows = ((row[day], kept, blob) for day, kept, blob in found)
        return fill_table(np.full((len(days), len(column)), np.nan), column, rows, self._names)

    def _store_symbols(self, symbols: Sequence[str]) -> bytes:
        """Store a list of symbols, and return the SHA-256 by which a row refers to it."""
        return bytes(
            self._db.value("SELECT digest FROM texts WHERE id = ?", self._db.keep(symbols))
        )

    def _decode(self, kept: int, blob: bytes) -> dict[str, float]:
        """Return the outlooks in a blob by symbol, without NaN. `kept` is the id of its symbols."""
        names, values = self._names(kept), unpacked(blob)
        return {names[at]: values.item(at) for at in np.flatnonzero(~np.isnan(values)).tolist()}
