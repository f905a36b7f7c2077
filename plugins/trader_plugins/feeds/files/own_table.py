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

from trader_plugins.feeds.files.cells import Cells, Indices, Mask, TextTable, matches
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import (
    UNDATED,
    date_order,
    lacks_zone,
    read_instants,
    read_zoned_timestamps,
)
from trader_plugins.feeds.files.messages import LeftOutRows
from trader_plugins.feeds.files.numbers import MixedColumn, read_mixed_columns
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import OTHER, OWN_TABLE, fold_heading
from trader_plugins.feeds.files.symbols import rows_by_listed_symbol

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_ROWS_AT_ONCE = 2**16


class OwnTable:
    """One of the user's own tables, as `columns` by heading.

    A cell is a float if it reads as a number, None if it is blank, and otherwise text.
    """

    def __init__(self, path: Path, config: FilesConfig) -> None:
        (table,) = read_tables(path, OWN_TABLE.preferring(config.columns))
        pa.default_memory_pool().release_unused()
        dated = ~matches(table.columns["known_at"], UNDATED)
        self._left_out = LeftOutRows(path)
        self._left_out.add(path, table.lines[~dated], "with no known_at")
        known_at = _known_at_reader(table, config, dated)
        rows, symbols = _rows_and_symbols(table, dated)
        self.columns: dict[str, Sequence[Any]] = {"known_at": _LazyColumn(known_at, rows)}
        if "symbol" in table.columns:
            self.columns["symbol"] = symbols
            heading = table.headings["symbol"].strip()
            if not fold_heading(heading).endswith(("symbol", "ticker")):
                table.columns[OTHER + heading] = table.columns["symbol"]
            del table.columns["symbol"]
        del table.columns["known_at"]
        pa.default_memory_pool().release_unused()
        fields = [field for field in table.columns if field.startswith(OTHER)]
        for field, mixed in read_mixed_columns(table, fields, config.decimal):
            cells = table.columns.pop(field)  # The text of numbers takes more room than they do.
            self.columns[field.removeprefix(OTHER)] = _LazyColumn(_cell_reader(cells, mixed), rows)
            del cells
            pa.default_memory_pool().release_unused()

    def warnings(self) -> list[str]:
        """Return one sentence that counts the rows left out; empty if none were."""
        return self._left_out.warnings()


class _LazyColumn(Sequence[Any]):
    """A sequence of the values of some rows, each made when it is asked for."""

    def __init__(self, value: Callable[[int], Any], rows: Indices) -> None:
        self._value = value
        self._rows = rows.data

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self._value, self._rows)

    def __getitem__(self, at: Any) -> Any:
        return self._value(self._rows[at])


def _rows_and_symbols(table: TextTable, dated: Mask) -> tuple[Indices, Sequence[str | None]]:
    """Return the indices of the `dated` rows, and beside them each one's symbol or None.

    A row that lists several symbols comes once for each. With no such column, there are no symbols.
    """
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
    return rows[order], _LazyColumn([*listed, None].__getitem__, numbers[order])


def _known_at_reader(table: TextTable, config: FilesConfig, dated: Mask) -> Callable[[int], date]:
    """Parse the known_at column, and return a function that gives a row's date or moment.

    It is parsed in batches, since a timestamp takes 200 bytes until it is packed as a number.
    """
    config = config.model_copy(update={"date_order": date_order(table, "known_at", config)})
    ticks = np.empty(len(dated), np.int64)
    is_day = np.empty(len(dated), bool)
    for start in range(0, len(dated), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        if (instants := read_instants(table.columns["known_at"][part])) is not None:
            ticks[part], is_day[part] = instants, False
        else:
            timestamps, rows = read_zoned_timestamps(table[part], "known_at", config, dated[part])
            packed = np.array(
                [_pack_timestamp(timestamp or _EPOCH, config) for timestamp in timestamps]
            )
            ticks[part], is_day[part] = packed[rows].T
    return lambda row: _unpack_timestamp(ticks.item(row), is_day.item(row))


def _pack_timestamp(timestamp: datetime, config: FilesConfig) -> tuple[int, bool]:
    """Return a bare date's ordinal and True, or else the microseconds since 1970 and False."""
    if not timestamp.tzinfo and not lacks_zone(timestamp):
        return timestamp.toordinal(), True
    return (timestamp.replace(tzinfo=timestamp.tzinfo or config.timezone) - _EPOCH) // _TICK, False


@lru_cache(2**12)
def _unpack_timestamp(ticks: int, is_day: bool) -> date:
    """Return the date, or the moment in UTC, that `_pack_timestamp` made a number of."""
    return date.fromordinal(ticks) if is_day else _EPOCH + ticks * _TICK


def _cell_reader(cells: Cells, mixed: MixedColumn) -> Callable[[int], float | str | None]:
    """Return a function that gives a row's float, text or None, keeping as little as it can."""
    numbers, is_text = mixed
    if numbers is not None:
        with np.errstate(over="ignore"):
            short = numbers.astype("float32")
        if np.array_equal(short, numbers, equal_nan=True):
            numbers = short
    texts = cells if is_text.any() else None
    is_text = is_text if texts else np.empty(0, bool)

    def value(row: int) -> float | str | None:
        if texts is not None and is_text.item(row):
            return normalize("NFC", texts[row].as_py().strip())
        number: float = np.nan if numbers is None else numbers.item(row)
        return number if isfinite(number) else None

    return value
