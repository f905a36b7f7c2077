"""An exchange's sessions, opens and closes."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.api.errors import InputError, suggest
from trader_core.api.feed import AsOf

_MARGIN, _NOTICE_AHEAD = timedelta(days=400), timedelta(days=30)
_SUPPORTED = (date(1950, 1, 1), date(2150, 1, 1))


@dataclass(frozen=True, slots=True)
class Calendar:
    zone: ZoneInfo
    days: Sequence[date]
    number: Mapping[date, int]
    _opens: Sequence[int]
    _closes: Sequence[int]
    known_until: date
    """The last day for which the library knows the exchange's holidays."""

    def between(self, first: date, last: date) -> list[date]:
        return list(self.days[bisect_left(self.days, first) : bisect_right(self.days, last)])

    def on_or_before(self, day: date) -> date:
        return self.days[bisect_right(self.days, day) - 1]

    def after(self, day: date) -> date:
        """Past the last session that is known, the next weekday is the earliest there can be."""
        if (number := bisect_right(self.days, day)) < len(self.days):
            return self.days[number]
        later = max(day, self.known_until)
        return later + timedelta(days={4: 3, 5: 2}.get(later.weekday(), 1))

    def open(self, day: date) -> datetime:
        return datetime.fromtimestamp(self._opens[self.number[day]], self.zone)

    def close(self, day: date) -> datetime:
        return datetime.fromtimestamp(self._closes[self.number[day]], self.zone)

    def hours(self, dates: Sequence[date] | NDArray[np.datetime64]) -> tuple[Series, Series]:
        """Return the open and the close of each, as timestamps.

        A day that is no session gets the hours of the session before it.
        """
        days, wanted = (np.array(some, "datetime64[D]") for some in (self.days, dates))
        at = (days.searchsorted(wanted, "right") - 1).clip(min=0)
        later = (wanted - days[at]) / np.timedelta64(1, "s")
        return np.array(self._opens)[at] + later, np.array(self._closes)[at] + later

    def last_closed(self, now: datetime) -> date:
        return self.days[bisect_right(self._closes, now.timestamp()) - 1]

    def last_opened(self, now: datetime) -> date:
        return self.days[bisect_right(self._opens, now.timestamp()) - 1]

    def at_close(self, day: date) -> AsOf:
        return AsOf(day, self.close(day), live=False)


def no_such_calendar(name: str) -> str | None:
    import exchange_calendars

    names = exchange_calendars.get_calendar_names()
    return None if name in names else f"there is no {name!r}. {suggest(name, names)}"


def same_exchange(one: str, other: str) -> bool:
    import exchange_calendars

    aliases = exchange_calendars.aliases_to_names()
    return bool(aliases.get(one, one) == aliases.get(other, other))


def calendar_of(name: str, first: date, last: date, *, as_far_as_known: bool = False) -> Calendar:
    """Return the sessions from `first` to `last`, and over a year on both sides."""
    import exchange_calendars
    from exchange_calendars.calendar_utils import global_calendar_dispatcher

    if mistake := no_such_calendar(name):
        raise InputError(f"[universe] calendar: {mistake}")
    # The library tells a calendar's bounds only through its class, and names that nowhere public.
    kind = global_calendar_dispatcher._calendar_factories[exchange_calendars.resolve_alias(name)]
    earliest = kind.bound_min().date() if kind.bound_min() else _SUPPORTED[0]
    latest = kind.bound_max().date() if kind.bound_max() else _SUPPORTED[1]
    if first < earliest:
        raise InputError(f"The {name} calendar covers only {earliest} to {latest}.")
    if last > latest and not as_far_as_known:
        raise InputError(_running_out(name, latest))
    start, end = date((first - _MARGIN).year, 1, 1), date((last + _MARGIN).year, 12, 31)
    return _build(kind, max(start, earliest), min(end, latest), latest)


def calendar_ending(name: str, calendar: Calendar, today: date) -> str | None:
    """Return a warning if the calendar is about to run out."""
    is_near = calendar.known_until - today <= _NOTICE_AHEAD
    return _running_out(name, calendar.known_until) if is_near else None


def _running_out(name: str, known_until: date) -> str:
    return (
        f"The {name} calendar knows the holidays only up to {known_until}, and no later day can "
        "be run. Get the next year's with `pip install --upgrade exchange-calendars`."
    )


@cache
def _build(kind: Any, start: date, end: date, known_until: date) -> Calendar:
    exchange = kind(start=start, end=end)
    days = list(exchange.sessions.date)
    opens, closes = (
        (nanos // 10**9).tolist() for nanos in (exchange.opens_nanos, exchange.closes_nanos)
    )
    numbers = {day: number for number, day in enumerate(days)}
    return Calendar(exchange.tz, days, numbers, opens, closes, known_until)
