"""Takes days, names and amounts in the forms that people write them in Python."""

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


def day_of(value: Day) -> date:
    try:
        day = datetime.fromisoformat(str(value)).date()
    except ValueError:
        day = date.min
    if day.year < 1900:
        raise InputError(f"{value!r:.60} is not a date such as 2025-03-14.")
    return day


def span_of(first: Day | None, last: Day | None) -> tuple[date | None, date | None]:
    start, end = (None if day is None else day_of(day) for day in (first, last))
    if start and end and start > end:
        raise InputError(f"The first day, {start}, is after the last, {end}. Swap them.")
    return start, end


def listed(value: Any) -> list[Any]:
    """Return one value, several or None as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(value) if several else [] if value is None else [value]


def names_of(what: str, names: Names | None) -> tuple[str, ...]:
    """An empty list is refused, so that a filter which found nothing never means everything."""
    if not (found := tuple(map(str, listed(names)))) and names is not None:
        raise InputError(f"{what} is empty. Name at least one, or leave it out.")
    return found


def symbols_of(names: Names | None) -> tuple[str, ...]:
    try:
        return tuple(map(canonical_symbol, names_of("symbols", names)))
    except ValueError as error:
        raise InputError(f"{error}.") from None


def count_of(what: str, value: object) -> int:
    if not isinstance(value, Real) or not 1 <= float(value) < 2**62 or float(value) % 1:
        raise InputError(f"{what} must be a whole number from 1 up, not {value!r:.40}.")
    return int(float(value))


def path_of(value: str | PathLike[str]) -> Path:
    return Path(value).expanduser()


def page_of(value: str | PathLike[str]) -> Path:
    """Return the path of a page to write, which must not take the place of any other file."""
    page = path_of(value)
    if page.is_dir() or (page.exists() and page.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{page} exists and is not a page. Name a file that ends in .html.")
    if not page.parent.is_dir():
        raise InputError(f"There is no folder {page.parent} to write {page.name} in.")
    return page


def grid_of(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return each key's values as a list."""
    if not isinstance(grid, Mapping):
        raise InputError('The grid should be a dict, such as {"period": [10, 14, 20]}.')
    return {str(key): plain_settings(_values(values)) for key, values in grid.items()}


def _values(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    return list(islice(given, _MOST_VALUES))


def plain_settings(value: Any) -> Any:
    """Return a copy of settings in which numpy's numbers and arrays are Python's own."""
    if isinstance(value, Mapping):
        return {key: plain_settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_settings(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def dollars_of(value: Decimal | float | str) -> Decimal:
    try:
        if 0 <= (amount := Decimal(str(value))) < 10**12:
            return amount
    except InvalidOperation:
        pass
    raise InputError(f"{value!r:.40} is not an amount such as 2.50.")
