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
    TextTable,
    distinct,
    substitute,
    to_numpy,
)
from trader_plugins.feeds.files.config import DateOrder, FilesConfig
from trader_plugins.feeds.files.messages import refuse_lines, setting_advice

UNDATED = r"(?i)^[\s\pZ]*(|nat|nan|null|none|na|#?n/a|tb[acd]|\p{Pd}+)[\s\pZ]*$"
"""Matches a cell that stands for no date."""
TIMEZONE_SETTING = setting_advice('timezone = "America/New_York", or another zone,')
_YEARS = range(1800, 2200)
_FIRST_DAY, _LAST_DAY = (np.datetime64(date(year, 1, 1)) for year in (_YEARS.start, _YEARS.stop))
_DAY_ZERO = date(1970, 1, 1).toordinal()
_PADDED_YEAR_LAST = r"^(\d\d)[/.-](\d\d)[/.-](\d{4})$"
_AFTER_THE_DATE = r"[T ,]+\d\d?:\d\d.*"
_FIRST_PART: dict[DateOrder, str] = {"dmy": "day", "mdy": "month", "ymd": "year"}
_TICKS = re.compile(r"(\d{9,19})(\.0+)?", re.ASCII)

_YEAR_LAST = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)", re.ASCII)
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


def read_timestamps(
    table: TextTable, field: str, config: FilesConfig, needed: Mask
) -> tuple[list[datetime | None], Indices]:
    """Return a column's distinct timestamps, and for each row the index of its own among them.

    A cell that is no date gives None. It raises `InputError` if its row is true in `needed`.
    """
    texts, rows = distinct(table.columns[field])
    unit = _epoch_unit(texts)
    order = date_order(table, field, config)
    if unit:
        timestamps = [_parse_epoch(text, unit) or parse_timestamp(text, order) for text in texts]
    else:
        timestamps = [parse_timestamp(text, order) for text in texts]
    unread = np.array([timestamp is None for timestamp in timestamps], dtype=bool)[rows]
    faults = table.faults(field, unread & needed, "is not a date")
    refuse_lines(table.path, faults, "Write it like 2024-01-31, or delete the row.")
    return timestamps, rows


def timestamps_near(
    texts: Sequence[str], dates: Sequence[datetime | None]
) -> list[datetime | None]:
    """Parse each text as a timestamp within a day of its row's entry in `dates`, or give None.

    Each order of day, month and year is tried, so the nearby date settles what 01/02/2024 means.
    """
    unit = _epoch_unit(texts)

    def near(text: str, day: datetime) -> datetime | None:
        in_any_order = (parse_timestamp(text, order) for order in _FIRST_PART)
        readings = filter(None, chain([_parse_epoch(text, unit)] if unit else [], in_any_order))
        return next((at for at in readings if abs(at.toordinal() - day.toordinal()) <= 1), None)

    return [near(text, day) if day else None for text, day in zip(texts, dates, strict=True)]


def read_zoned_timestamps(
    table: TextTable, field: str, config: FilesConfig, needed: Mask
) -> tuple[list[datetime | None], Indices]:
    """Read a column like `read_timestamps`, but refuse a time of day whose zone is unknown.

    A time with no zone of its own stays naive, for the caller to place in the `timezone` setting.
    """
    timestamps, rows = read_timestamps(table, field, config, needed)
    if config.timezone is None:
        faults = table.faults(field, which_lack_zone(timestamps)[rows] & needed, "has no time zone")
        refuse_lines(table.path, faults, f"To say which it is, {TIMEZONE_SETTING}.")
    return timestamps, rows


def read_days(table: TextTable, field: str, config: FilesConfig, needed: Mask) -> Days:
    """Return each row's day. It means nothing in a row that is not `needed`."""
    if (days := _read_uniform_days(table.columns[field])) is not None:
        return days
    timestamps, rows = read_timestamps(table, field, config, needed)
    local = [
        _in_market_zone(timestamp, config.timezone) if timestamp else None
        for timestamp in timestamps
    ]
    days = to_days(local)[rows]
    if config.timezone is None:
        instants = np.array(
            [bool(timestamp and _is_instant(timestamp)) for timestamp in timestamps], dtype=bool
        )
        _refuse_shifted_days(table, field, days, instants[rows] & needed)
    return days


def to_days(timestamps: Sequence[datetime | None]) -> Days:
    """Return the timestamps' dates as a numpy array. None becomes 1970-01-01."""
    numbers = [timestamp.toordinal() if timestamp else _DAY_ZERO for timestamp in timestamps]
    return (np.array(numbers, dtype=np.int64) - _DAY_ZERO).astype("datetime64[D]")


def lacks_zone(timestamp: datetime) -> bool:
    """Tell whether a timestamp has a time of day but no zone. Midnight counts as a bare date."""
    return timestamp.tzinfo is None and timestamp.time() != time.min


def which_lack_zone(timestamps: Sequence[datetime | None]) -> Mask:
    """Tell for each timestamp whether it has a time of day but no zone."""
    return np.array(
        [bool(timestamp and lacks_zone(timestamp)) for timestamp in timestamps], dtype=bool
    )


def _read_uniform_days(cells: Cells) -> Days | None:
    """Read, quickly, a column that is all like 2024-01-31, 01/31/2024 or 31.01.2024.

    None for any other column, and for one that reads both day first and month first.
    """
    if not (len(cells) and re.match(_PADDED_YEAR_LAST, cells[0].as_py())):
        return _read_iso_days(cells)
    month_first, day_first = (
        _read_iso_days(substitute(cells, _PADDED_YEAR_LAST, iso))
        for iso in (r"\3-\1-\2", r"\3-\2-\1")
    )
    if month_first is None:
        return day_first
    return month_first if day_first is None else None


def _read_iso_days(cells: Cells) -> Days | None:
    """Read a column that is all like 2024-01-31. None for any other, or for an absurd year."""
    try:
        days = to_numpy(cells.cast("date32"), "int32").astype("datetime64[D]")
    except pa.ArrowInvalid:
        return None
    return days if ((days >= _FIRST_DAY) & (days < _LAST_DAY)).all() else None


def read_instants(cells: Cells) -> NDArray[np.int64] | None:
    """Read, quickly, a column that is all like 2024-01-31T16:30Z, as microseconds since 1970.

    None for any other column.
    """
    try:
        ticks = to_numpy(cells.cast(pa.timestamp("us", "UTC")), "int64")
    except pa.ArrowInvalid:
        return None
    times = ticks.view("datetime64[us]")
    return ticks if ((times >= _FIRST_DAY) & (times < _LAST_DAY)).all() else None


def _is_instant(timestamp: datetime) -> bool:
    """Tell whether a timestamp has a zone and a time of day. Midnight in any zone is a date."""
    return timestamp.tzinfo is not None and timestamp.time() != time.min


def _in_market_zone(timestamp: datetime, zone: tzinfo | None) -> datetime:
    """Convert an instant to `zone`, if one is given. Dates and naive times stay as they are."""
    return timestamp.astimezone(zone) if zone and _is_instant(timestamp) else timestamp


def _refuse_shifted_days(table: TextTable, field: str, days: Days, instants: Mask) -> None:
    """Raise if over 5% of the rows with a time and a zone, marked in `instants`, are on weekends.

    Their zone is then not the market's. In UTC, for example, Monday in Tokyo begins on Sunday.
    """
    weekend = instants & ~np.is_busday(days)
    if weekend.sum() > 0.05 * instants.sum():
        faults = table.faults(field, weekend, "falls on a weekend")
        refuse_lines(table.path, faults, f"To say where the market is, {TIMEZONE_SETTING}.")


def _epoch_unit(texts: Sequence[str]) -> int | None:
    """Return the unit of a column of Unix times: 1 for seconds, 1000 for milliseconds, and so on.

    None unless some unit puts the largest number between about 1980 and 2096.
    """
    latest = max((int(found[1]) for text in texts if (found := _TICKS.fullmatch(text))), default=0)
    return next((unit for unit in (1, 10**3, 10**6, 10**9) if 3e8 < latest / unit < 4e9), None)


def date_order(table: TextTable, field: str, config: FilesConfig) -> DateOrder:
    """Return the order in which most of a column's dates can be read. A tie needs the setting."""
    texts, rows = distinct(substitute(table.columns[field], _AFTER_THE_DATE, ""))
    doubtful = list(filter(_YEAR_LAST.fullmatch, texts))
    orders: list[DateOrder] = ["dmy", "mdy"]
    last_year = _YEARS.stop
    if any(map(YEAR_AT_EITHER_END.fullmatch, doubtful)):
        orders.append("ymd")
        last_year = this_year() + 1  # Nothing is known yet of 2031, so 31-12-13 is of 2013.

    def readable(order: DateOrder) -> int:
        timestamps = (parse_timestamp(text, order) for text in doubtful)
        return sum(bool(timestamp and timestamp.year <= last_year) for timestamp in timestamps)

    counts = {order: readable(order) for order in orders}
    best = [order for order in orders if counts[order] == max(counts.values())]
    if config.date_order in best:
        return config.date_order
    if len(best) > 1:
        differ = np.array(
            [len({parse_timestamp(text, o) for o in best}) > 1 for text in texts], bool
        )
        firsts = " or ".join(f"the {_FIRST_PART[order]}" for order in best)
        advice = setting_advice(" or ".join(f'date_order = "{order}"' for order in best))
        faults = table.faults(field, differ[rows], f"may have {firsts} first")
        refuse_lines(table.path, faults, f"To say which, {advice}.")
    return best[0]


def this_year() -> int:
    """Return the current year in UTC."""
    return datetime.now(UTC).year


@lru_cache(maxsize=2**15)
def parse_timestamp(text: str, order: DateOrder) -> datetime | None:
    """Parse one cell's date and time, or return None. A bare date is midnight, with no zone."""
    if len(text) > _MAX_LENGTH:
        return None
    with suppress(ValueError, ArithmeticError):
        timestamp = _parse_any_spelling(text, order)
        if timestamp.year in _YEARS:
            timestamp.utcoffset()  # raises for an offset of a day or more
            return timestamp
    return None


def _parse_epoch(text: str, ticks_per_second: int) -> datetime | None:
    """Parse a Unix time as a moment in UTC, or return None."""
    with suppress(ValueError, OverflowError):
        timestamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(
            seconds=float(text) / ticks_per_second
        )
        if timestamp.year in _YEARS:
            return timestamp
    return None


def _parse_any_spelling(text: str, order: DateOrder) -> datetime:
    """Parse a spreadsheet serial, or a date in digits or words. Raise `ValueError` for others."""
    if _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if order == "ymd" and (found := YEAR_AT_EITHER_END.fullmatch(text)):
        year, month, day, time = found.groups()
        return _with_time(date(full_year(int(year)), int(month), int(day)), time)
    if order != "ymd" and (found := _YEAR_LAST.fullmatch(text)):
        first, _, second, year, time = found.groups()
        day, month = (first, second) if order == "dmy" else (second, first)
        return _with_time(date(full_year(int(year)), int(month), int(day)), time)
    if found := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, time = found.groups()
        return _with_time(date(int(year), int(month), int(day)), time)
    if _MONTH_NAME.search(text):
        return _parse_with_dateutil(text)
    return datetime.fromisoformat(text)


def full_year(year: int) -> int:
    """Expand a two-digit year to one from 1950 to 2049."""
    if year >= 100:
        return year
    return 2000 + year if year < 50 else 1900 + year


def _with_time(day: date, time: str) -> datetime:
    """Combine a day with the text that followed it in its cell: a time of day, or nothing."""
    # Unchecked, the ISO parser would take the 12 of "2024-01-02/12" for an hour.
    if time and not re.match(r"[T ,]+\d\d?(:\d\d|\d\d| ?[AaPp][Mm])", time):
        raise ValueError(time)
    try:
        return datetime.fromisoformat(f"{day}{time}")
    except ValueError:
        return _parse_with_dateutil(f"{day}{time}")


def _parse_with_dateutil(text: str) -> datetime:
    """Parse a date like `Jan 31, 2024 4pm ET`. Raise if it lacks its day, month or year."""
    # dateutil reads GMT+2 the POSIX way, as two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text)
    readings: list[datetime] = [
        parser.parse(text, default=fill, tzinfos=_time_zone) for fill in _UNLIKE_DEFAULTS
    ]
    if readings[0].date() != readings[1].date():
        raise ValueError("the day, month or year is missing")
    return readings[0]


def _time_zone(name: str | None, offset: int | None) -> tzinfo | None:
    """Return the zone for the abbreviation or offset (seconds) that dateutil found, if any."""
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is None:
        return None
    if name == "ET":
        return ZoneInfo("America/New_York")
    if name not in _UTC_OFFSETS:
        raise ValueError(f"{name} names no one time zone")
    return timezone(timedelta(hours=_UTC_OFFSETS[name]))
