"""Reads price files, in whichever layout they come, into each symbol's dated rows of numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from trader_core import InputError, Series
from trader_plugins.feeds.files.cells import Days, Indices, Mask, TextTable, distinct, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import (
    TIMEZONE_SETTING,
    read_days,
    read_timestamps,
    to_days,
    which_lack_zone,
)
from trader_plugins.feeds.files.messages import (
    LeftOutRows,
    TableSource,
    quote,
    refuse_lines,
    setting_advice,
)
from trader_plugins.feeds.files.names import parse_symbol
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.reading import read_joined, read_tables
from trader_plugins.feeds.files.schemas import OHLC, Schema
from trader_plugins.feeds.files.symbols import rows_by_symbol

_NUMBERS = (*OHLC, "volume", "adj_close", "dividend", "split")
_RATIO = r"^\s*([1-9]\d{0,5})[ -]*(?::|/|for)[ -]*([1-9]\d{0,5})\s*$"

_SHARE_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ", "RR", "IV", "")
"""The series in which India's exchanges list a share, best first. It moves between them.

Block deals, bonds and warrants have the share's symbol too, and other series.
"""
_OTHER_SERIES = len(_SHARE_SERIES)

_TRADING_ON_SUNDAYS = (
    "Amman", "Baghdad", "Bahrain", "Cairo", "Damascus", "Dhaka", "Dubai", "Hebron", "Jerusalem",
    "Kathmandu", "Kuwait", "Muscat", "Qatar", "Riyadh", "Tehran", "Tel_Aviv", "Israel", "Egypt",
)  # fmt: skip
_MONDAY, _FRIDAY, _SATURDAY, _SUNDAY = 0, 4, 5, 6
_EPOCH_WEEKDAY = 3


@dataclass(frozen=True)
class PriceRows:
    """The rows of a price file that have a price, a split or a dividend, not yet checked."""

    path: TableSource
    headings: Mapping[str, str]
    lines: Indices
    days: Days
    values: Mapping[str, NDArray[Any]]
    """Numbers, but for the currency, which is text."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Indices | Mask) -> "PriceRows":
        values = {field: column[rows] for field, column in self.values.items()}
        return replace(self, lines=self.lines[rows], days=self.days[rows], values=values)


def read_price_rows(
    schemas: Mapping[Path, Schema],
    config: FilesConfig,
    left_out: LeftOutRows,
    *,
    joined: bool,
    owner: str | None = None,
) -> dict[str | None, PriceRows]:
    """Read the price files in `schemas`, and return the rows of each symbol that they name.

    Under None are the rows whose symbol only their file's name can give. With `joined`, the files
    are read as one table, and those that name no symbol are of the symbol `owner`. Without it,
    there is one file. Rows that are dropped as no share's, such as a bond's, are counted in
    `left_out`.
    """
    path, schema = next(iter(schemas.items()))
    tables = read_joined(schemas, owner) if joined else read_tables(path, schema)
    only_closes = not joined and bool(schema.rates_in)
    parts: defaultdict[str | None, list[PriceRows]] = defaultdict(list)
    other_series = []
    for table in tables:
        if only_closes:
            values = read_numbers(table, ["close"], config.decimal)
        else:
            values = _read_values(table, config)
        filled = _has_price_or_action(values)
        days = _read_bar_days(table, config, filled)
        price_rows = PriceRows(
            table.path, table.headings, table.lines, days, values | _currencies(table)
        )
        ranks = _series_ranks(table) if "series" in table.columns else None
        for symbol, rows in _rows_of_each_symbol(table, filled).items():
            if ranks is not None:
                kept = _is_share_row(ranks[rows], days[rows])
                other_series.append(table.lines[rows[~kept]])
                rows = rows[kept]
            parts[symbol].append(price_rows if len(rows) == len(price_rows) else price_rows[rows])
    if not parts:
        raise InputError(f"{path} has no rows with prices.")
    if other_series:
        left_out.add(tables[0].path, np.unique(np.concatenate(other_series)), "of another series")
    return {symbol: _concatenate(some) for symbol, some in parts.items()}


def _concatenate(parts: Sequence[PriceRows]) -> PriceRows:
    """Join a symbol's rows from files of several layouts. What one of them lacks is blank."""
    if len(parts) == 1:
        return parts[0]

    def column(field: str) -> NDArray[Any]:
        blank = np.array("", object) if field == "currency" else np.nan
        return np.concatenate([part.values.get(field, np.full(len(part), blank)) for part in parts])

    return PriceRows(
        parts[0].path,
        {field: heading for part in parts for field, heading in part.headings.items()},
        np.concatenate([part.lines for part in parts]),
        np.concatenate([part.days for part in parts]),
        {field: column(field) for field in sorted({f for part in parts for f in part.values})},
    )


def _currencies(table: TextTable) -> dict[str, NDArray[Any]]:
    """Return the column of currencies under its field's name, or nothing if there is none."""
    if "currency" not in table.columns:
        return {}
    texts, rows = distinct(table.columns["currency"])
    return {"currency": np.array(texts, object)[rows]}


def _rows_of_each_symbol(table: TextTable, filled: Mask) -> dict[str | None, Indices]:
    """Group the `filled` rows by symbol. Under None are those whose symbol is not stated."""
    if "symbol" in table.columns:
        return dict(rows_by_symbol(table, filled).items())
    if not filled.any():
        return {}
    symbol = parse_symbol(table.ticker) if table.ticker else None
    if not table.ticker_is_labelled:
        return dict.fromkeys((symbol, None), np.flatnonzero(filled))
    if table.ticker and not symbol:
        raise InputError(f"{table.path}: {quote(table.ticker)} in the header is not a symbol.")
    return {symbol: np.flatnonzero(filled)}


def _read_values(table: TextTable, config: FilesConfig) -> dict[str, Series]:
    """Read the table's numeric columns. A split may be written as a ratio, like 3:2."""
    if "split" not in table.columns:
        return read_numbers(table, _NUMBERS, config.decimal)
    splits = table.columns["split"]
    texts, rows = distinct(splits)
    old_shares = [int(ratio[2]) if (ratio := re.match(_RATIO, text)) else 1 for text in texts]
    new_shares = table.with_column("split", substitute(splits, _RATIO, r"\1"))
    values = read_numbers(new_shares, _NUMBERS, config.decimal)
    return values | {"split": values["split"] / np.array(old_shares)[rows]}


def _has_price_or_action(values: Mapping[str, Series]) -> Mask:
    """Tell for each row whether it has a price, a dividend or a split."""
    filled: Mask = np.any([~np.isnan(values[field]) for field in values.keys() & OHLC], axis=0)
    for field in values.keys() & {"dividend", "split"}:
        filled |= np.nan_to_num(values[field]) != 0
    return filled


def _series_ranks(table: TextTable) -> Indices:
    """Return a rank for each row's `series` cell: its place in `_SHARE_SERIES`, or else last.

    A series is the code by which India's exchanges tell a share (EQ) from a bond of that symbol.
    """
    codes, rows = distinct(table.columns["series"])
    ranks = [
        _SHARE_SERIES.index(c) if c in _SHARE_SERIES else _OTHER_SERIES
        for c in map(str.upper, codes)
    ]
    return np.array(ranks, dtype=np.intp)[rows]


def _is_share_row(ranks: Indices, days: Days) -> Mask:
    """Tell which of one symbol's rows are the share's, and not those of a bond or a block deal.

    On each day, those with the lowest of the `ranks` from `_series_ranks` are kept. If no row has a
    share's series, all are kept.
    """
    if not (ranks < _SHARE_SERIES.index("")).any():
        return np.ones(len(ranks), dtype=bool)
    _, day_of_row = np.unique(days, return_inverse=True)
    best = np.full(len(ranks), _OTHER_SERIES - 1)
    np.minimum.at(best, day_of_row, ranks)
    kept: Mask = ranks == best[day_of_row]
    return kept


def _read_bar_days(table: TextTable, config: FilesConfig, needed: Mask) -> Days:
    """Return each row's trading day. It means nothing in a row that is not `needed`.

    If times with no zone run from Sunday to Thursday, or Tuesday to Saturday, they were written on
    a clock that is not the market's. They are converted between UTC and the `timezone` setting, or
    else refused.
    """
    days = read_days(table, "date", config, needed)
    if not any(_count_weekdays(days)[_SATURDAY:]):
        return days
    timestamps, rows = read_timestamps(table, "date", config, needed)
    unzoned = which_lack_zone(timestamps)[rows] & needed
    if not _is_shifted(days[unzoned]):
        return days
    advice = f"To say where the market is, {TIMEZONE_SETTING}."
    if zone := config.timezone:
        for written_in, market in ((UTC, zone), (zone, UTC)):
            moved = to_days(
                [_convert_zone(timestamp, written_in, market) for timestamp in timestamps]
            )[rows]
            if not _is_shifted(moved[unzoned]) or _is_sunday_week(moved[unzoned], zone):
                return np.where(unzoned, moved, days)
        advice = (
            f"Converting between UTC and {zone} does not put these times on weekdays. "
            f"Write the dates alone, or {setting_advice('timezone')} to the market's zone."
        )
    faults = table.faults("date", unzoned & ~np.is_busday(days), "falls on a weekend")
    refuse_lines(table.path, faults, advice)
    return days


def _convert_zone(
    timestamp: datetime | None, written_in: tzinfo, market: tzinfo
) -> datetime | None:
    """Take a timestamp as written in one zone, and return it in the market's."""
    return timestamp.replace(tzinfo=written_in).astimezone(market) if timestamp else None


def _count_weekdays(days: Days) -> Sequence[int]:
    """Count the days on each weekday, Monday first."""
    counts: list[int] = np.bincount((days.view("int64") + _EPOCH_WEEKDAY) % 7, minlength=7).tolist()
    return counts


def _is_shifted(days: Days) -> bool:
    """Tell whether Sundays take the place of Fridays, or Saturdays that of Mondays."""
    count = _count_weekdays(days)
    return any(
        count[extra] > 0.05 * len(days) and count[lost] < count[extra] / 2
        for extra, lost in ((_SUNDAY, _FRIDAY), (_SATURDAY, _MONDAY))
    )


def _is_sunday_week(days: Days, zone: ZoneInfo) -> bool:
    """Tell whether the days run from Sunday to Thursday, in a zone whose market has done so."""
    return zone.key.endswith(_TRADING_ON_SUNDAYS) and not _is_shifted(days + np.timedelta64(1, "D"))
