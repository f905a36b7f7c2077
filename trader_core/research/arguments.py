"""Checks and converts the days, names, paths and amounts that the Python API is given."""

import os
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from itertools import islice
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from trader_core.api.errors import InputError
from trader_core.api.symbols import canonical_symbol

Day = date | str
"""A date, a datetime or pandas Timestamp, or text such as "2025-03-14"."""
Names = str | Iterable[str]
"""One name, or several."""
_MOST_VALUES = 100_000


def parse_day(value: Day) -> date:
    """Return the date of a date, a datetime or ISO text. Refuse one before 1900."""
    try:
        day = datetime.fromisoformat(str(value)).date()
    except ValueError:
        day = date.min
    if day.year < 1900:
        raise InputError(f"{value!r:.60} is not a date such as 2025-03-14.")
    return day


def parse_span(first: Day | None, last: Day | None) -> tuple[date | None, date | None]:
    """Return both days as dates, and refuse them in the wrong order. None is an open end."""
    start = None if first is None else parse_day(first)
    end = None if last is None else parse_day(last)
    if start and end and start > end:
        raise InputError(f"The first day, {start}, is after the last, {end}. Swap them.")
    return start, end


def as_list(value: Any) -> list[Any]:
    """Return one value, several or None as a list. Text is one value, and None gives []."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def parse_names(argument: str, names: Names | None) -> tuple[str, ...]:
    """Return one name or several as a tuple, which is empty for None.

    An empty list is refused, so that a filter which found nothing never means everything.
    `argument` is the parameter's name, for the error message.
    """
    found = tuple(map(str, as_list(names)))
    if not found and names is not None:
        raise InputError(f"{argument} is empty. Name at least one, or leave it out.")
    return found


def parse_symbols(names: Names | None) -> tuple[str, ...]:
    """Return one symbol or several in their canonical spelling. None gives an empty tuple."""
    try:
        return tuple(map(canonical_symbol, parse_names("symbols", names)))
    except ValueError as error:
        raise InputError(f"{error}.") from None


def parse_count(argument: str, value: object) -> int:
    """Return a whole number from 1 up as an int, or refuse it with the `argument`'s name."""
    if not isinstance(value, Real) or not 1 <= float(value) < 2**62 or float(value) % 1:
        raise InputError(f"{argument} must be a whole number from 1 up, not {value!r:.40}.")
    return int(float(value))


def parse_path(value: str | PathLike[str]) -> Path:
    """Return a Path, with a leading ~ expanded."""
    return Path(os.path.expanduser(value))  # noqa: PTH111


def check_page_path(value: str | PathLike[str]) -> Path:
    """Return the path of an HTML page to write.

    Refuse it if its folder is missing, or if it would replace anything but an HTML file.
    """
    page = parse_path(value)
    if page.is_dir() or (page.exists() and page.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{page} exists and is not a page. Name a file that ends in .html.")
    if not page.parent.is_dir():
        raise InputError(f"There is no folder {page.parent} to write {page.name} in.")
    return page


def grid_as_lists(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return a sweep's grid with each key's values as a list of plain Python values."""
    if not isinstance(grid, Mapping):
        raise InputError('The grid should be a dict, such as {"period": [10, 14, 20]}.')
    return {str(key): without_numpy(_grid_values(values)) for key, values in grid.items()}


def _grid_values(given: Any) -> list[Any]:
    """Return one key's values as a list, cut off if endless. Text or a dict is one value."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    return list(islice(given, _MOST_VALUES))


def without_numpy(value: Any) -> Any:
    """Return a copy of settings in which numpy's numbers and arrays are Python's own."""
    if isinstance(value, Mapping):
        return {key: without_numpy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_numpy(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def parse_dollars(value: Decimal | float | str) -> Decimal:
    """Return an amount as a Decimal. Refuse one that is negative, or a trillion or more."""
    try:
        amount = Decimal(str(value))
        if 0 <= amount < 10**12:
            return amount
    except InvalidOperation:
        pass
    raise InputError(f"{value!r:.40} is not an amount such as 2.50.")
