"""The user's own tables, of which a plugin gets only the rows that were known at the time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, tzinfo
from types import MappingProxyType
from typing import Any

from trader_core.api.errors import InputError

Row = Mapping[str, Any]

_END_OF_DAY = time(23, 59, 59)


class Table:
    def __init__(self, name: str, rows: Iterable[Row], zone: tzinfo | None) -> None:
        """A bare date counts as the end of that day, as the row may have come after the close."""
        timed = [MappingProxyType({**row, "known_at": _known_at(name, row, zone)}) for row in rows]
        self._all: Sequence[Row] = tuple(sorted(timed, key=_time_of))
        by_symbol = defaultdict(list)
        for row in self._all:
            by_symbol[row.get("symbol", ...)].append(row)
        self._of_none = tuple(by_symbol.pop(..., ()))
        self._by_symbol = {symbol: tuple(own) for symbol, own in by_symbol.items()}

    def known(self, now: datetime, symbol: str | None) -> Sequence[Row]:
        """A table without a column of symbols is about all of them."""
        rows = self._all if symbol is None else self._by_symbol.get(symbol, self._of_none)
        return rows[: bisect_right(rows, now, key=_time_of)]


def _time_of(row: Row) -> datetime:
    known_at: datetime = row["known_at"]
    return known_at


def _known_at(name: str, row: Row, zone: tzinfo | None) -> datetime:
    stamp = row.get("known_at")
    if isinstance(stamp, datetime) and stamp.tzinfo:
        return stamp.astimezone(zone)
    if isinstance(stamp, date) and not isinstance(stamp, datetime):
        return datetime.combine(stamp, _END_OF_DAY, zone)
    raise InputError(f"A row of the table {name} has no known_at: a date, or a time with a zone.")
