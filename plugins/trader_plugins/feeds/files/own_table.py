"""A table of the user's own, such as fundamentals: any columns, and when each row became known."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from math import isfinite
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from trader_plugins.feeds.files.cells import Cells, Indices, Mask, Table, matches
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.context import UNDATED
from trader_plugins.feeds.files.dates import date_order, lacks_zone, read_instants, read_times
from trader_plugins.feeds.files.messages import LeftOut
from trader_plugins.feeds.files.numbers import Mixed, numbers_among
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import OTHER, OWN_TABLE, fold
from trader_plugins.feeds.files.symbols import rows_by_listed_symbol

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_ROWS_AT_ONCE = 2**16


class OwnTable:
    """A cell is a float if it reads as a number, None if it is blank, and otherwise text."""

    def __init__(self, path: Path, config: FilesConfig) -> None:
        (table,) = read_tables(path, OWN_TABLE.preferring(config.columns))
        pa.default_memory_pool().release_unused()
        dated = ~matches(table.columns["known_at"], UNDATED)
        self._left_out = LeftOut(path)
        self._left_out.add(path, table.lines[~dated], "with no known_at")
        known_at = _known_at(table, config, dated)
        rows, symbols = _rows_and_symbols(table, dated)
        self.columns: dict[str, Sequence[Any]] = {"known_at": _Column(known_at, rows)}
        if "symbol" in table.columns:
            self.columns["symbol"] = symbols
            heading = table.headings["symbol"].strip()
            if not fold(heading).endswith(("symbol", "ticker")):
                table.columns[OTHER + heading] = table.columns["symbol"]
            del table.columns["symbol"]
        del table.columns["known_at"]
        pa.default_memory_pool().release_unused()
        fields = [field for field in table.columns if field.startswith(OTHER)]
        for field, mixed in numbers_among(table, fields, config.decimal):
            cells = table.columns.pop(field)  # The text of numbers takes more room than they do.
            self.columns[field.removeprefix(OTHER)] = _Column(_values(cells, mixed), rows)
            del cells
            pa.default_memory_pool().release_unused()

    def warnings(self) -> list[str]:
        return self._left_out.warnings()


class _Column(Sequence[Any]):
    """The values of some rows, each made when it is asked for."""

    def __init__(self, value: Callable[[int], Any], rows: Indices) -> None:
        self._value, self._rows = value, rows.data

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self._value, self._rows)

    def __getitem__(self, at: Any) -> Any:
        return self._value(self._rows[at])


def _rows_and_symbols(table: Table, dated: Mask) -> tuple[Indices, Sequence[str | None]]:
    """Return the dated rows, each once for every symbol that it lists, and those symbols."""
    if "symbol" not in table.columns:
        return np.flatnonzero(dated), ()
    listed = rows_by_listed_symbol(table, dated)
    unlisted = dated.copy()
    for rows in listed.values():
        unlisted[rows] = False
    groups = [*listed.values(), np.flatnonzero(unlisted)]
    rows = np.concatenate(groups)
    order = rows.argsort(kind="stable")
    numbers = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    return rows[order], _Column([*listed, None].__getitem__, numbers[order])


def _known_at(table: Table, config: FilesConfig, dated: Mask) -> Callable[[int], date]:
    """Read the stamps part by part, since each takes 200 bytes until it is a number."""
    config = config.model_copy(update={"date_order": date_order(table, "known_at", config)})
    ticks, is_day = np.empty(len(dated), np.int64), np.empty(len(dated), bool)
    for start in range(0, len(dated), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        if (instants := read_instants(table.columns["known_at"][part])) is not None:
            ticks[part], is_day[part] = instants, False
        else:
            stamps, rows = read_times(table[part], "known_at", config, dated[part])
            packed = np.array([_pack(stamp or _EPOCH, config) for stamp in stamps])
            ticks[part], is_day[part] = packed[rows].T
    return lambda row: _unpack(ticks.item(row), is_day.item(row))


def _pack(stamp: datetime, config: FilesConfig) -> tuple[int, bool]:
    """Return a bare date's ordinal, or else the microseconds since 1970, and which it is."""
    if not stamp.tzinfo and not lacks_zone(stamp):
        return stamp.toordinal(), True
    return (stamp.replace(tzinfo=stamp.tzinfo or config.timezone) - _EPOCH) // _TICK, False


@lru_cache(2**12)
def _unpack(ticks: int, is_day: bool) -> date:
    return date.fromordinal(ticks) if is_day else _EPOCH + ticks * _TICK


def _values(cells: Cells, mixed: Mixed) -> Callable[[int], float | str | None]:
    numbers, is_text = mixed
    with np.errstate(over="ignore"):
        if numbers is not None and np.array_equal(short := numbers.astype("f4"), numbers, True):
            numbers = short
    texts = cells if is_text.any() else None
    is_text = is_text if texts else np.empty(0, bool)

    def value(row: int) -> float | str | None:
        if texts is not None and is_text.item(row):
            return normalize("NFC", texts[row].as_py().strip())
        number: float = np.nan if numbers is None else numbers.item(row)
        return number if isfinite(number) else None

    return value
