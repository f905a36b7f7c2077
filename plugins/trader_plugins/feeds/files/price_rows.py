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
from trader_plugins.feeds.files.cells import Days, Indices, Mask, Table, distinct, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import (
    TIMEZONE_SETTING,
    lacks_zone,
    read_days,
    read_stamps,
    to_days,
)
from trader_plugins.feeds.files.messages import LeftOut, Source, quote, refuse_any, setting
from trader_plugins.feeds.files.names import parse_symbol
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.reading import read_joined, read_tables
from trader_plugins.feeds.files.schemas import OHLC, Schema
from trader_plugins.feeds.files.symbols import rows_by_symbol

_NUMBERS = (*OHLC, "volume", "adj_close", "dividend", "split")
_RATIO = r"^\s*([1-9]\d{0,5})[ -]*(?::|/|for)[ -]*([1-9]\d{0,5})\s*$"

_SHARE_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ", "RR", "IV", "")
"""Best first. A share moves between these, so each day has its own best."""
_OTHER = len(_SHARE_SERIES)

_TRADING_ON_SUNDAYS = (
    "Amman", "Baghdad", "Bahrain", "Cairo", "Damascus", "Dhaka", "Dubai", "Hebron", "Jerusalem",
    "Kathmandu", "Kuwait", "Muscat", "Qatar", "Riyadh", "Tehran", "Tel_Aviv", "Israel", "Egypt",
)  # fmt: skip
_MONDAY, _FRIDAY, _SATURDAY, _SUNDAY = 0, 4, 5, 6
_EPOCH_WEEKDAY = 3


@dataclass(frozen=True)
class Quotes:
    """Rows that have a price or an event, not yet checked."""

    path: Source
    headings: Mapping[str, str]
    lines: Indices
    days: Days
    values: Mapping[str, NDArray[Any]]
    """Numbers, but for the currency, which is text."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Indices | Mask) -> "Quotes":
        values = {field: column[rows] for field, column in self.values.items()}
        return replace(self, lines=self.lines[rows], days=self.days[rows], values=values)


def read_quotes(
    schemas: Mapping[Path, Schema],
    config: FilesConfig,
    left_out: LeftOut,
    *,
    joined: bool,
    owner: str | None = None,
) -> dict[str | None, Quotes]:
    """Return the rows of each symbol that the files name. Under None, a file's name decides.

    Unless they are `joined`, there is one file. Joined files that name no symbol are `owner`'s.
    """
    path, schema = next(iter(schemas.items()))
    tables = read_joined(schemas, owner) if joined else read_tables(path, schema)
    only_closes = not joined and bool(schema.rates_in)
    parts: defaultdict[str | None, list[Quotes]] = defaultdict(list)
    other_series = []
    for table in tables:
        if only_closes:
            values = read_numbers(table, ["close"], config.decimal)
        else:
            values = _read_values(table, config)
        filled = _has_price_or_event(values)
        days = read_bar_days(table, config, filled)
        quotes = Quotes(table.path, table.headings, table.lines, days, values | _currencies(table))
        ranks = series_ranks(table) if "series" in table.columns else None
        for symbol, rows in _rows_of_each(table, filled).items():
            if ranks is not None:
                kept = of_the_share(ranks[rows], days[rows])
                other_series.append(table.lines[rows[~kept]])
                rows = rows[kept]
            parts[symbol].append(quotes if len(rows) == len(quotes) else quotes[rows])
    if not parts:
        raise InputError(f"{path} has no rows with prices.")
    if other_series:
        left_out.add(tables[0].path, np.unique(np.concatenate(other_series)), "of another series")
    return {symbol: _together(some) for symbol, some in parts.items()}


def _together(parts: Sequence[Quotes]) -> Quotes:
    """Join a symbol's rows from files of several layouts. What one of them lacks is blank."""
    if len(parts) == 1:
        return parts[0]

    def column(field: str) -> NDArray[Any]:
        blank = np.array("", object) if field == "currency" else np.nan
        return np.concatenate([part.values.get(field, np.full(len(part), blank)) for part in parts])

    return Quotes(
        parts[0].path,
        {field: heading for part in parts for field, heading in part.headings.items()},
        np.concatenate([part.lines for part in parts]),
        np.concatenate([part.days for part in parts]),
        {field: column(field) for field in sorted({f for part in parts for f in part.values})},
    )


def _currencies(table: Table) -> dict[str, NDArray[Any]]:
    if "currency" not in table.columns:
        return {}
    texts, rows = distinct(table.columns["currency"])
    return {"currency": np.array(texts, object)[rows]}


def _rows_of_each(table: Table, filled: Mask) -> dict[str | None, Indices]:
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


def _read_values(table: Table, config: FilesConfig) -> dict[str, Series]:
    if "split" not in table.columns:
        return read_numbers(table, _NUMBERS, config.decimal)
    splits = table.columns["split"]
    texts, rows = distinct(splits)
    old_shares = [int(ratio[2]) if (ratio := re.match(_RATIO, text)) else 1 for text in texts]
    new_shares = table.with_column("split", substitute(splits, _RATIO, r"\1"))
    values = read_numbers(new_shares, _NUMBERS, config.decimal)
    return values | {"split": values["split"] / np.array(old_shares)[rows]}


def _has_price_or_event(values: Mapping[str, Series]) -> Mask:
    filled: Mask = np.any([~np.isnan(values[field]) for field in values.keys() & OHLC], axis=0)
    for event in values.keys() & {"dividend", "split"}:
        filled |= np.nan_to_num(values[event]) != 0
    return filled


def series_ranks(table: Table) -> Indices:
    codes, rows = distinct(table.columns["series"])
    ranks = [
        _SHARE_SERIES.index(c) if c in _SHARE_SERIES else _OTHER for c in map(str.upper, codes)
    ]
    return np.array(ranks, dtype=np.intp)[rows]


def of_the_share(ranks: Indices, days: Days) -> Mask:
    """Tell which of one symbol's rows to keep. With no share's series among them, that is all."""
    if not (ranks < _SHARE_SERIES.index("")).any():
        return np.ones(len(ranks), dtype=bool)
    _, day_of_row = np.unique(days, return_inverse=True)
    best = np.full(len(ranks), _OTHER - 1)
    np.minimum.at(best, day_of_row, ranks)
    kept: Mask = ranks == best[day_of_row]
    return kept


def read_bar_days(table: Table, config: FilesConfig, needed: Mask) -> Days:
    """Return each row's trading day."""
    days = read_days(table, "date", config, needed)
    if not any(_weekdays(days)[_SATURDAY:]):
        return days
    stamps, rows = read_stamps(table, "date", config, needed)
    unzoned = np.array([bool(stamp and lacks_zone(stamp)) for stamp in stamps], dtype=bool)[rows]
    unzoned &= needed
    if not _is_shifted(days[unzoned]):
        return days
    advice = f"To say where the market is, {TIMEZONE_SETTING}."
    if zone := config.timezone:
        for written_in, market in ((UTC, zone), (zone, UTC)):
            moved = to_days([_moved(stamp, written_in, market) for stamp in stamps])[rows]
            if not _is_shifted(moved[unzoned]) or _is_sunday_week(moved[unzoned], zone):
                return np.where(unzoned, moved, days)
        advice = (
            f"Between UTC and {zone}, these times do not move to Monday to Friday. "
            f"Write the dates alone, or {setting('timezone')} to the market's zone."
        )
    faults = table.faults("date", unzoned & ~np.is_busday(days), "falls on a weekend")
    refuse_any(table.path, faults, advice)
    return days


def _moved(stamp: datetime | None, written_in: tzinfo, market: tzinfo) -> datetime | None:
    return stamp and stamp.replace(tzinfo=written_in).astimezone(market)


def _weekdays(days: Days) -> Sequence[int]:
    counts: list[int] = np.bincount((days.view("int64") + _EPOCH_WEEKDAY) % 7, minlength=7).tolist()
    return counts


def _is_shifted(days: Days) -> bool:
    """Tell whether Sundays take the place of Fridays, or Saturdays that of Mondays."""
    count = _weekdays(days)
    return any(
        count[extra] > 0.05 * len(days) and count[lost] < count[extra] / 2
        for extra, lost in ((_SUNDAY, _FRIDAY), (_SATURDAY, _MONDAY))
    )


def _is_sunday_week(days: Days, zone: ZoneInfo) -> bool:
    return zone.key.endswith(_TRADING_ON_SUNDAYS) and not _is_shifted(days + np.timedelta64(1, "D"))
