"""Reads dates and times in any common spelling.

What one cell leaves open, such as the order of day and month, the rest of its column or a setting
must settle.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import chain
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from dateutil import parser  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from trader_plugins.feeds.files.cells import (
    Cells,
    Days,
    Indices,
    Mask,
    Table,
    distinct,
    substitute,
    to_numpy,
)
from trader_plugins.feeds.files.config import DateOrder, FilesConfig
from trader_plugins.feeds.files.messages import refuse_any, setting

TIMEZONE_SETTING = setting('timezone = "America/New_York", or another zone,')
YEARS = range(1800, 2200)
_FIRST_DAY, _LAST_DAY = (np.datetime64(date(year, 1, 1)) for year in (YEARS.start, YEARS.stop))
_DAY_ZERO = date(1970, 1, 1).toordinal()
_PADDED_YEAR_LAST = r"^(\d\d)[/.-](\d\d)[/.-](\d{4})$"
_AFTER_THE_DATE = r"[T ,]+\d\d?:\d\d.*"
_FIRST: dict[DateOrder, str] = {"dmy": "day", "mdy": "month", "ymd": "year"}
_TICKS = re.compile(r"(\d{9,19})(\.0+)?", re.ASCII)

YEAR_LAST = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)", re.ASCII)
"""03/04/2024 or 3.4.24."""
YEAR_AT_EITHER_END = re.compile(r"(\d\d)-(\d\d?)-(\d\d)(?!\d)(.*)", re.ASCII)
"""24-03-04."""

_YEAR_FIRST = re.compile(r"(\d{4})([/.-])(\d\d?)\2(\d\d?)(?!\d)(.*)", re.ASCII)
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_SERIAL = re.compile(r"[2-5]\d{4}([.,]\d+)?", re.ASCII)
_SERIAL_ZERO = datetime.fromisoformat("1899-12-30")
_UNLIKE_DEFAULTS = datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02")
_UTC_OFFSETS = {
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "PST": -8,
    "PDT": -7,
    "CET": 1,
    "CEST": 2,
    "JST": 9,
}
_MAX_LENGTH = 64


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


@lru_cache(maxsize=2**15)
def parse_stamp(text: str, order: DateOrder) -> datetime | None:
    """Return the stamp as written, or None if it is not one.

    A bare date is midnight, with no zone.
    """
    with suppress(ValueError, ArithmeticError):
        if len(text) <= _MAX_LENGTH and (stamp := _parse(text, order)).year in YEARS:
            stamp.utcoffset()  # raises for an offset of a day or more
            return stamp
    return None


def parse_epoch(text: str, ticks_per_second: int) -> datetime | None:
    with suppress(ValueError, OverflowError):
        stamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(text) / ticks_per_second)
        if stamp.year in YEARS:
            return stamp
    return None


def _parse(text: str, order: DateOrder) -> datetime:
    if _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if order == "ymd" and (found := YEAR_AT_EITHER_END.fullmatch(text)):
        year, month, day, time = found.groups()
        return _on_day(date(full_year(int(year)), int(month), int(day)), time)
    if order != "ymd" and (found := YEAR_LAST.fullmatch(text)):
        first, _, second, year, time = found.groups()
        day, month = (first, second) if order == "dmy" else (second, first)
        return _on_day(date(full_year(int(year)), int(month), int(day)), time)
    if found := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, time = found.groups()
        return _on_day(date(int(year), int(month), int(day)), time)
    if _MONTH_NAME.search(text):
        return _parse_words(text)
    return datetime.fromisoformat(text)


def full_year(year: int) -> int:
    if year >= 100:
        return year
    return 2000 + year if year < 50 else 1900 + year


def _on_day(day: date, time: str) -> datetime:
    # Unchecked, the ISO parser would take the 12 of "2024-01-02/12" for an hour.
    if time and not re.match(r"[T ,]+\d\d?(:\d\d|\d\d| ?[AaPp][Mm])", time):
        raise ValueError(time)
    try:
        return datetime.fromisoformat(f"{day}{time}")
    except ValueError:
        return _parse_words(f"{day}{time}")


def _parse_words(text: str) -> datetime:
    # dateutil reads GMT+2 the POSIX way, as two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text)
    readings: list[datetime] = [
        parser.parse(text, default=fill, tzinfos=_zone) for fill in _UNLIKE_DEFAULTS
    ]
    if readings[0].date() != readings[1].date():
        raise ValueError("the day, month or year is missing")
    return readings[0]


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is None:
        return None
    if name == "ET":
        return ZoneInfo("America/New_York")
    if name not in _UTC_OFFSETS:
        raise ValueError(f"{name} names no one time zone")
    return timezone(timedelta(hours=_UTC_OFFSETS[name]))
