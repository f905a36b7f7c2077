"""A column of dates. What one cell leaves open, the others or a setting must settle."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, tzinfo
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trader_plugins.feeds.files.cells import (
    Cells,
    Days,
    Indices,
    Mask,
    distinct,
    substitute,
    to_numpy,
)
from trader_plugins.feeds.files.config import DateOrder, FilesConfig
from trader_plugins.feeds.files.problems import refuse_any, setting
from trader_plugins.feeds.files.stamps import (
    YEAR_AT_EITHER_END,
    YEAR_LAST,
    YEARS,
    parse_epoch,
    parse_stamp,
)
from trader_plugins.feeds.files.table import Table

TIMEZONE_SETTING = setting('timezone = "America/New_York", or another zone,')
_FIRST_DAY, _LAST_DAY = (np.datetime64(date(year, 1, 1)) for year in (YEARS.start, YEARS.stop))
_DAY_ZERO = date(1970, 1, 1).toordinal()
_PADDED_YEAR_LAST = r"^(\d\d)[/.-](\d\d)[/.-](\d{4})$"
_AFTER_THE_DATE = r"[T ,]+\d\d?:\d\d.*"
_FIRST: dict[DateOrder, str] = {"dmy": "day", "mdy": "month", "ymd": "year"}
_TICKS = re.compile(r"(\d{9,19})(\.0+)?", re.ASCII)


def read_stamps(
    table: Table, field: str, config: FilesConfig, needed: Mask
) -> tuple[list[datetime | None], Indices]:
    """Return the different stamps, and which of them each row has. Every `needed` row has one."""
    texts, rows = distinct(table.columns[field])
    unit, order = _epoch_unit(texts), date_order(table, field, config)
    stamps = [(parse_epoch(t, unit) if unit else None) or parse_stamp(t, order) for t in texts]
    unread = np.array([stamp is None for stamp in stamps], dtype=bool)[rows]
    faults = table.faults(field, unread & needed, "is not a date")
    refuse_any(table.path, faults, "Write it like 2024-01-31, or delete the row.")
    return stamps, rows


def stamps_near(texts: Sequence[str], dates: Sequence[datetime | None]) -> list[datetime | None]:
    """Return each text's reading that is within a day of its date, if it has one."""
    unit = _epoch_unit(texts)

    def near(text: str, day: datetime) -> datetime | None:
        in_any_order = (parse_stamp(text, order) for order in _FIRST)
        readings = filter(None, chain([parse_epoch(text, unit)] if unit else [], in_any_order))
        return next((at for at in readings if abs(at.toordinal() - day.toordinal()) <= 1), None)

    return [day and near(text, day) for text, day in zip(texts, dates, strict=True)]


def read_times(
    table: Table, field: str, config: FilesConfig, needed: Mask
) -> tuple[list[datetime | None], Indices]:
    """Like `read_stamps`, but a time of day must have a zone: its own, or else the setting's."""
    stamps, rows = read_stamps(table, field, config, needed)
    if config.timezone is None:
        unzoned = np.array([bool(stamp and lacks_zone(stamp)) for stamp in stamps], dtype=bool)
        faults = table.faults(field, unzoned[rows] & needed, "has no time zone")
        refuse_any(table.path, faults, f"To say which it is, {TIMEZONE_SETTING}.")
    return stamps, rows


def read_days(table: Table, field: str, config: FilesConfig, needed: Mask) -> Days:
    """Return each row's day. It means nothing in a row that is not `needed`."""
    if (days := _read_uniform(table.columns[field])) is not None:
        return days
    stamps, rows = read_stamps(table, field, config, needed)
    days = to_days([stamp and _day(stamp, config.timezone) for stamp in stamps])[rows]
    if config.timezone is None:
        instants = np.array([bool(stamp and _is_instant(stamp)) for stamp in stamps], dtype=bool)
        _refuse_shifted_days(table, field, days, instants[rows] & needed)
    return days


def to_days(stamps: Sequence[datetime | None]) -> Days:
    numbers = [stamp.toordinal() if stamp else _DAY_ZERO for stamp in stamps]
    return (np.array(numbers, dtype=np.int64) - _DAY_ZERO).astype("datetime64[D]")


def lacks_zone(stamp: datetime) -> bool:
    return stamp.tzinfo is None and stamp.time() != time.min


def _read_uniform(cells: Cells) -> Days | None:
    """Read, quickly, a column that is all like 2024-01-31, 01/31/2024 or 31.01.2024."""
    if not (len(cells) and re.match(_PADDED_YEAR_LAST, cells[0].as_py())):
        return _read_iso(cells)
    month_first, day_first = (
        _read_iso(substitute(cells, _PADDED_YEAR_LAST, iso)) for iso in (r"\3-\1-\2", r"\3-\2-\1")
    )
    if month_first is None:
        return day_first
    return month_first if day_first is None else None


def _read_iso(cells: Cells) -> Days | None:
    try:
        days = to_numpy(cells.cast("date32"), "int32").astype("datetime64[D]")
    except pa.ArrowInvalid:
        return None
    return days if ((days >= _FIRST_DAY) & (days < _LAST_DAY)).all() else None


def read_instants(cells: Cells) -> NDArray[np.int64] | None:
    """Read, quickly, a column that is all like 2024-01-31T16:30Z, as microseconds since 1970."""
    try:
        ticks = to_numpy(cells.cast(pa.timestamp("us", "UTC")), "int64")
    except pa.ArrowInvalid:
        return None
    times = ticks.view("datetime64[us]")
    return ticks if ((times >= _FIRST_DAY) & (times < _LAST_DAY)).all() else None


def _is_instant(stamp: datetime) -> bool:
    """Midnight is how a day is written, whatever zone follows it."""
    return stamp.tzinfo is not None and stamp.time() != time.min


def _day(stamp: datetime, zone: tzinfo | None) -> datetime:
    return stamp.astimezone(zone) if zone and _is_instant(stamp) else stamp


def _refuse_shifted_days(table: Table, field: str, days: Days, instants: Mask) -> None:
    """In UTC, Monday in Tokyo begins on Sunday: weekends betray a zone that is not the market's."""
    weekend = instants & ~np.is_busday(days)
    if weekend.sum() > 0.05 * instants.sum():
        faults = table.faults(field, weekend, "falls on a weekend")
        refuse_any(table.path, faults, f"To say where the market is, {TIMEZONE_SETTING}.")


def _epoch_unit(texts: Sequence[str]) -> int | None:
    """Return the ticks per second, if the latest cell is a Unix time from 1980 to 2096."""
    latest = max((int(found[1]) for text in texts if (found := _TICKS.fullmatch(text))), default=0)
    return next((unit for unit in (1, 10**3, 10**6, 10**9) if 3e8 < latest / unit < 4e9), None)


def date_order(table: Table, field: str, config: FilesConfig) -> DateOrder:
    """Return the order in which most of a column's dates can be read. A tie needs the setting."""
    texts, rows = distinct(substitute(table.columns[field], _AFTER_THE_DATE, ""))
    doubtful = list(filter(YEAR_LAST.fullmatch, texts))
    orders: list[DateOrder] = ["dmy", "mdy"]
    last_year = YEARS.stop
    if any(map(YEAR_AT_EITHER_END.fullmatch, doubtful)):
        orders.append("ymd")
        last_year = this_year() + 1  # Nothing is known yet of 2031, so 31-12-13 is of 2013.

    def readable(order: DateOrder) -> int:
        stamps = (parse_stamp(text, order) for text in doubtful)
        return sum(bool(stamp and stamp.year <= last_year) for stamp in stamps)

    counts = {order: readable(order) for order in orders}
    best = [order for order in orders if counts[order] == max(counts.values())]
    if config.date_order in best:
        return config.date_order
    if len(best) > 1:
        differ = np.array([len({parse_stamp(text, o) for o in best}) > 1 for text in texts], bool)
        firsts = " or ".join(f"the {_FIRST[order]}" for order in best)
        advice = setting(" or ".join(f'date_order = "{order}"' for order in best))
        faults = table.faults(field, differ[rows], f"may have {firsts} first")
        refuse_any(table.path, faults, f"To say which, {advice}.")
    return best[0]


def this_year() -> int:
    return datetime.now(UTC).year
