"""Reads the dates in a list of members, as websites publish them and spreadsheets save them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path

from trader_core.api.errors import InputError

_REMARK = re.compile(r"\s*[\[(].*|[?*\u2020]+$", re.DOTALL)
"""A footnote, a doubt, or a second date in brackets, as in `1983-11-30 (1957-03-04)`."""
_TIME = r"(?:[T ,]+\d\d?:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})([/.-]?)(\d\d?)\2(\d\d?){_TIME}", re.ASCII)
_YEAR_LAST = re.compile(rf"(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{{4}}|\d\d){_TIME}", re.ASCII)
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?(?:\.0)?", re.ASCII)
_SERIAL = re.compile(r"(\d{5})(?:[.,]0+)?", re.ASCII)
_SERIAL_ZERO = date(1899, 12, 30)
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_UNLIKE_DEFAULTS = datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02")
_FIRST_YEAR = 1800
_NEVER = 2099
"""Databases end an open stay in this year or a later one."""
_LAST_SHORT_YEAR = 2049
_LONGEST = 64


class DateReader:
    """Reads the dates of one file, all with the same order of day and month."""

    def __init__(self, path: Path, cells: Iterable[tuple[int, str]]) -> None:
        """Settle that order from `cells`, which has each date's line and text.

        Raise `InputError` if a date such as 01/02/2024 stays ambiguous.
        """
        self._path = path
        numbers = [
            (line, found[0], int(found[1]), int(found[2]))
            for line, text in cells
            if (found := _YEAR_LAST.fullmatch(_REMARK.sub("", text)))
        ]
        day_first = sum(first > 12 for _, _, first, _ in numbers)
        month_first = sum(second > 12 for _, _, _, second in numbers)
        self._is_day_first = day_first > month_first
        if day_first or month_first:
            return
        for line, text, first, second in numbers:
            if first != second:
                raise InputError(
                    f"{path}, line {line}: {text!r} may have the day or the month first. "
                    "Write the dates like 2024-01-31."
                )

    def day(self, line: int, text: str) -> date:
        """Return the date in a cell, or raise `InputError`. One like 9999-12-31 is `date.max`."""
        with suppress(ValueError, ArithmeticError):
            day = self._parse(_REMARK.sub("", text))
            if day.year >= _FIRST_YEAR:
                return day if day.year < _NEVER else date.max
        raise InputError(
            f"{self._path}, line {line}: {text[:40]!r} is not a date. Write it like 2024-01-31."
        )

    def first_sure_day(self, line: int, text: str) -> date:
        """Return the date in a cell or, if it has only a year or a month, the first day after."""
        if found := _YEAR_OR_MONTH.fullmatch(_REMARK.sub("", text)):
            year, month = int(found[1]), int(found[2] or 12)
            if _FIRST_YEAR <= year < _NEVER and 1 <= month <= 12:
                return date(year + month // 12, month % 12 + 1, 1)
        return self.day(line, text)

    def _parse(self, text: str) -> date:
        """Parse a spreadsheet's serial number, or a date in digits or words, or raise."""
        if found := _SERIAL.fullmatch(text):
            return _SERIAL_ZERO + timedelta(days=int(found[1]))
        if (found := _YEAR_FIRST.fullmatch(text)) and (found[2] or len(found[3] + found[4]) == 4):
            return date(int(found[1]), int(found[3]), int(found[4]))
        if found := _YEAR_LAST.fullmatch(text):
            first, second, year = map(int, found.groups())
            day, month = (first, second) if self._is_day_first else (second, first)
            return _not_too_late(date(year + 2000 if year < 100 else year, month, day), text)
        if _MONTH_NAME.search(text) and len(text) <= _LONGEST:
            return _not_too_late(_parse_words(text), text)
        raise ValueError(text)


def _not_too_late(day: date, text: str) -> date:
    """Return the day, a century earlier if `text` has a year of two digits from 50 to 99."""
    if day.year > _LAST_SHORT_YEAR and str(day.year) not in text:
        return day.replace(year=day.year - 100)
    return day


def _parse_words(text: str) -> date:
    """Parse a date like `March 4, 1957`. Raise `ValueError` if it lacks its day, month or year."""
    from dateutil import parser  # type: ignore[import-untyped, unused-ignore]

    readings: set[date] = {
        parser.parse(text, default=fill, ignoretz=True).date() for fill in _UNLIKE_DEFAULTS
    }
    if len(readings) > 1:
        raise ValueError(text)
    return readings.pop()
