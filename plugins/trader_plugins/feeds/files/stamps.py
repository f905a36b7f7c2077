"""One cell's date and time, in any common spelling."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from dateutil import parser  # type: ignore[import-untyped, unused-ignore]

from trader_plugins.feeds.files.config import DateOrder

YEARS = range(1800, 2200)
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
