"""The user's own tables, of which a plugin gets only the rows that were known at the time."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from functools import lru_cache
from itertools import repeat, takewhile
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from trader_core.api.errors import InputError
from trader_core.api.tables import Columns
from trader_core.common.deadlines import outside_deadlines

Row = Mapping[str, Any]

_END_OF_DAY = time(23, 59, 59)
_CELLS_KEPT = 250_000
"""Rows that were built are kept up to this many cells, which is about 20 MB."""
_ANY_SYMBOL = object()
_LISTING = re.compile(
    r"(?P<exchange>[A-Z]+:)?(?P<symbol>[A-Z0-9^][A-Z0-9&=./-]{0,15}?)"
    r"(?P<suffix>\.(US|OQ?|N|K|P)|( [A-Z]{2})? (Equity|EQUITY)| U[NQSW])?"
)
"""AAPL, NASDAQ:AAPL, AAPL.US, AAPL.O or AAPL US Equity."""
_MANY_CODES = 20


class DatedTable:
    """One of the user's tables, with its rows indexed by symbol and by when they became known."""

    def __init__(self, name: str, rows: Sequence[Row], zone: tzinfo | None) -> None:
        self._name = name
        self._rows = rows
        self._zone = zone
        seconds = lru_cache(2**12)(lambda stamp: self._known_at(stamp).timestamp())
        times = np.fromiter(map(seconds, self._column("known_at")), float, len(rows))
        order = times.argsort(kind="stable")
        self._times = times.data
        self._all = order.data

        numbers: dict[object, int] = {}
        symbols = self._column("symbol", _ANY_SYMBOL)
        number_of = np.fromiter((numbers.setdefault(s, len(numbers)) for s in symbols), np.int32)
        grouped = order[number_of[order].argsort(kind="stable")]
        groups = np.split(grouped, np.bincount(number_of).cumsum())
        self._by_symbol = {symbol: groups[number].data for symbol, number in numbers.items()}
        width = len(rows[0]) if rows else 1
        self._row = lru_cache(_CELLS_KEPT // width)(self._build_row)
        self._symbols_heading: str | None = None

    def known(
        self, now: datetime, symbol: str | None, loaded: Collection[str] = ()
    ) -> Sequence[Row]:
        """Return the rows known by `now`, oldest first: those of a symbol or, with None, all.

        In a table without a column of symbols, every row counts for every symbol. But if another
        column holds symbols that are among the `loaded`, this raises `InputError`.
        """
        if symbol is None:
            rows = self._all
        elif symbol in self._by_symbol:
            rows = self._by_symbol[symbol]
        else:
            self._refuse_unnamed_symbols(loaded)
            rows = self._by_symbol.get(_ANY_SYMBOL, self._all[:0])
        end = bisect_right(rows, now.timestamp(), key=self._times.__getitem__)
        return _Rows(rows[:end], self._row)

    def _refuse_unnamed_symbols(self, loaded: Collection[str]) -> None:
        """Raise `InputError` if the table has no `symbol` column, but another one holds symbols.

        Otherwise each symbol would get the rows of all the others.
        """
        if self._by_symbol.keys() != {_ANY_SYMBOL}:
            return
        if self._symbols_heading is None:
            with outside_deadlines():
                headings = (name for name in self._rows[0] if self._holds_symbols(name, loaded))
                self._symbols_heading = next(headings, "")
        if heading := self._symbols_heading:
            raise InputError(
                f"The table {self._name} has no symbol column, but {heading!r} holds symbols. "
                "Rename that column to symbol or, for all rows, ask without a symbol."
            )

    def _holds_symbols(self, heading: str, loaded: Collection[str]) -> bool:
        """Tell whether the column with that heading seems to hold symbols, going by the `loaded`.

        A single match, such as LOW, may be an ordinary word. It counts only if it is written like
        LOW.US, fills most rows, or stands among many words that look like symbols.
        """
        cells = takewhile(lambda cell: not isinstance(cell, float), self._column(heading))
        codes = Counter(c for c in cells if isinstance(c, str) and _LISTING.fullmatch(c))
        found = []
        for code in filter(None, map(_LISTING.fullmatch, codes)):
            if code[0] in loaded or re.sub("[./]", "-", code["symbol"]) in loaded:
                if code["exchange"] or code["suffix"]:
                    return True
                found.append(code[0])
        if len(found) != 1:
            return bool(found)
        return 2 * codes[found[0]] > len(self._rows) or len(codes) >= _MANY_CODES

    def _column(self, name: str, absent: object = None) -> Iterable[Any]:
        """Return a column's cells, with `absent` for each row that lacks one."""
        if isinstance(self._rows, Columns):
            return self._rows.by_name.get(name) or repeat(absent, len(self._rows))
        return (row.get(name, absent) for row in self._rows)

    def _build_row(self, number: int) -> Row:
        """Return a read-only copy of a row, with its `known_at` as a time."""
        row = self._rows[number]
        return MappingProxyType({**row, "known_at": self._known_at(row["known_at"])})

    def _known_at(self, given: object) -> datetime:
        """Convert a `known_at` cell to a time in the table's zone, or raise `InputError`.

        A bare date counts as the end of that day, as the row may have come after the close.
        """
        stamp = _from_iso(given) if isinstance(given, str) else given
        if isinstance(stamp, datetime) and stamp.tzinfo:
            return stamp.astimezone(self._zone)
        if isinstance(stamp, date) and not isinstance(stamp, datetime):
            return datetime.combine(stamp, _END_OF_DAY, self._zone)
        raise InputError(
            f"A row of the table {self._name} has {given!r} for its known_at. Give a date, or a "
            "time with a zone, such as 2024-01-31 or 2024-01-31T16:30-05:00."
        )


def _from_iso(text: str) -> date | None:
    """Parse an ISO date, or date and time; None if the text is neither."""
    for kind in (date, datetime):
        with suppress(ValueError):
            return kind.fromisoformat(text.strip())
    return None


class _Rows(Sequence[Row]):
    """Some of a table's rows. It compares as a tuple of them does."""

    __slots__ = ("_numbers", "_row")

    def __init__(self, numbers: Sequence[int], row: Callable[[int], Row]) -> None:
        self._numbers, self._row = numbers, row

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Row]:
        return map(self._row, self._numbers)

    @overload
    def __getitem__(self, at: int) -> Row: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Row]: ...
    def __getitem__(self, at: int | slice) -> Row | Sequence[Row]:
        if isinstance(at, slice):
            return tuple(map(self._row, self._numbers[at]))
        return self._row(self._numbers[at])

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __repr__(self) -> str:
        return repr(tuple(self))
