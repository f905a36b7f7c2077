"""Takes days, names and amounts in the forms that people write them in Python."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal, InvalidOperation

from trader_core.api.errors import InputError
from trader_core.api.symbols import canonical_symbol

Day = date | str
"""A date, a datetime or pandas Timestamp, or text such as "2025-03-14"."""
Names = str | Iterable[str]
"""One name, or several."""


def day_of(value: Day) -> date:
    try:
        day = date.fromisoformat(str(value.date() if isinstance(value, datetime) else value)[:32])
    except ValueError:
        day = date.min
    if day.year < 1900:
        raise InputError(f"{value!r:.40} is not a date such as 2025-03-14.")
    return day


def span_of(first: Day | None, last: Day | None) -> tuple[date | None, date | None]:
    start, end = (None if day is None else day_of(day) for day in (first, last))
    if start and end and start > end:
        raise InputError(f"The first day, {start}, is after the last, {end}. Swap them.")
    return start, end


def names_of(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def symbols_of(names: Names) -> tuple[str, ...]:
    try:
        return tuple(map(canonical_symbol, names_of(names)))
    except ValueError as error:
        raise InputError(f"{error}.") from None


def dollars_of(value: Decimal | float | str) -> Decimal:
    try:
        if 0 <= (amount := Decimal(str(value))) < 10**12:
            return amount
    except InvalidOperation:
        pass
    raise InputError(f"{value!r:.40} is not an amount such as 2.50.")
