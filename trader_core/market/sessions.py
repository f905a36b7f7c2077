"""An exchange's sessions over decades, from `exchange_calendars`.

Importing that and working out the holidays takes half a second, more than most commands need for
all else. So the result is kept in the user's cache folder, for one month and one version.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from trader_core.api.errors import InputError, suggest
from trader_core.common.files import replacing
from trader_core.common.json_text import digest
from trader_core.common.own_data import on_behalf_of

_SUPPORTED = (date(1950, 1, 1), date(2150, 1, 1))
_YEARS_AT_ONCE = 25  # More years take no longer to work out than a few.
_USUAL_YEARS = (2000, 2049)


@dataclass(frozen=True, eq=False)
class Sessions:
    """One exchange's sessions over decades, as arrays that can be cached on disk."""

    zone: str
    earliest: date
    latest: date
    """Between these two, the library knows the holidays."""
    first_year: int
    last_year: int
    """The arrays cover these years, as far as those are known."""
    days: NDArray[np.datetime64]
    opens: NDArray[np.int64]
    closes: NDArray[np.int64]
    """Both are Unix times."""


def sessions_of(name: str, first_year: int, last_year: int) -> Sessions:
    """Return an exchange's sessions for at least those years, from the disk cache if possible.

    The cache is skipped once `exchange_calendars` is imported, as the program may have changed its
    calendars.
    """
    kept = None if "exchange_calendars" in sys.modules else on_behalf_of(None, _read, name)
    if kept and kept.first_year <= first_year and last_year <= kept.last_year:
        return kept
    import exchange_calendars
    from exchange_calendars.calendar_utils import global_calendar_dispatcher

    if mistake := no_such_calendar(name):
        raise InputError(f"[universe] calendar: {mistake}")
    # The library tells a calendar's bounds only through its class, and names that nowhere public.
    kind = global_calendar_dispatcher._calendar_factories[exchange_calendars.resolve_alias(name)]
    first_year = min(first_year - first_year % _YEARS_AT_ONCE, _USUAL_YEARS[0])
    last_year = max(last_year - last_year % _YEARS_AT_ONCE + _YEARS_AT_ONCE - 1, _USUAL_YEARS[1])
    return _build(name, kind, first_year, last_year)


def no_such_calendar(name: str) -> str | None:
    """Return an error message if no calendar has that name; None if one has."""
    import exchange_calendars

    names = exchange_calendars.get_calendar_names()
    return None if name in names else f"there is no {name!r}. {suggest(name, names)}"


def same_exchange(one: str, other: str) -> bool:
    """Tell whether two names stand for one calendar, as NYSE and XNYS do."""
    if one == other:
        return True
    import exchange_calendars

    aliases = exchange_calendars.aliases_to_names()
    return bool(aliases.get(one, one) == aliases.get(other, other))


@cache
def _build(name: str, kind: Any, first_year: int, last_year: int) -> Sessions:
    """Work out the sessions of those years with the calendar class `kind`.

    Those of the library's own calendars are also cached on disk.
    """
    earliest = kind.bound_min().date() if kind.bound_min() else _SUPPORTED[0]
    latest = kind.bound_max().date() if kind.bound_max() else _SUPPORTED[1]
    start = max(date(max(first_year, earliest.year), 1, 1), earliest)
    exchange = kind(start=start, end=min(date(min(last_year, latest.year), 12, 31), latest))
    sessions = Sessions(
        zone=str(exchange.tz),
        earliest=earliest,
        latest=latest,
        first_year=first_year,
        last_year=last_year,
        days=exchange.sessions.to_numpy().astype("datetime64[D]"),
        opens=exchange.opens_nanos // 10**9,
        closes=exchange.closes_nanos // 10**9,
    )
    if kind.__module__.startswith("exchange_calendars."):
        _write(name, sessions)
    return sessions


def _path(name: str) -> Path:
    """Return the file in the user's cache folder that keeps a calendar's sessions."""
    return user_cache_path("trader") / f"calendar-{digest(name)}.npz"


def _cache_version() -> str:
    """Return the library's version and the month. A file cached under another is outdated."""
    return f"{version('exchange-calendars')} {datetime.now(UTC):%Y-%m}"


@cache
def _read(name: str) -> Sessions | None:
    """Return a calendar's cached sessions; None if the file is absent, damaged or outdated."""
    with suppress(Exception), _path(name).open("rb") as file, np.load(file) as stored:
        parts = [stored[field.name] for field in fields(Sessions)]
        if stored["edition"] == _cache_version():
            return Sessions(*(part if part.ndim else part.item() for part in parts))
    return None


def _write(name: str, sessions: Sessions) -> None:
    """Cache a calendar's sessions on disk, if that is possible."""
    parts: dict[str, Any] = {
        key: np.datetime64(value) if isinstance(value, date) else value
        for key, value in vars(sessions).items()
    }
    with suppress(OSError, RuntimeError):
        _path(name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(_path(name)) as draft, draft.open("wb") as file:
            np.savez(file, edition=_cache_version(), **parts)
