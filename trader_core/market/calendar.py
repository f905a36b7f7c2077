"""An exchange's sessions, opens and closes."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.market.sessions import Sessions, sessions_of

_MARGIN = timedelta(days=400)
_NOTICE_AHEAD = timedelta(days=30)
_FRIDAY, _SATURDAY = 4, 5


@dataclass(frozen=True, slots=True, eq=False)
class Calendar:
    """One exchange's sessions over some years, with the time of each open and close."""

    zone: ZoneInfo
    days: Sequence[date]
    number: Mapping[date, int]
    """Each session's place in `days`."""
    opens: Series
    """Each session's open as a Unix time, and then infinity."""
    _closes: Sequence[int]
    known_until: date
    """The last day for which the library knows the exchange's holidays."""

    def between(self, first: date, last: date) -> list[date]:
        """Return the sessions from `first` to `last`, both included."""
        return list(self.days[bisect_left(self.days, first) : bisect_right(self.days, last)])

    def on_or_before(self, day: date) -> date:
        """Return the day if it is a session, or else the last session before it."""
        return self.days[bisect_right(self.days, day) - 1]

    def after(self, day: date) -> date:
        """Return the first session after a day or, beyond the known sessions, the next weekday."""
        if (number := bisect_right(self.days, day)) < len(self.days):
            return self.days[number]
        later = max(day, self.known_until)
        days_to_a_weekday = {_FRIDAY: 3, _SATURDAY: 2}.get(later.weekday(), 1)
        return later + timedelta(days=days_to_a_weekday)

    def open(self, day: date) -> datetime:
        """Return when a session opens, in the exchange's time zone."""
        return datetime.fromtimestamp(self.opened(day), self.zone)

    def opened(self, day: date) -> float:
        """Return a session's open as a Unix time."""
        return self.opens.item(self.number[day])

    def close(self, day: date) -> datetime:
        """Return when a session closes, in the exchange's time zone."""
        return datetime.fromtimestamp(self._closes[self.number[day]], self.zone)

    def hours(self, dates: Sequence[date] | NDArray[np.datetime64]) -> tuple[Series, Series]:
        """Return two arrays of Unix times: the open of each day, and its close.

        A day that is no session opens and closes at the same time of day as the session before it.
        """
        days, wanted = (np.array(some, "datetime64[D]") for some in (self.days, dates))
        at = (days.searchsorted(wanted, "right") - 1).clip(min=0)
        later = (wanted - days[at]) / np.timedelta64(1, "s")
        return self.opens[at] + later, np.array(self._closes)[at] + later

    def open_of_next_close(self, moments: Series) -> Series:
        """Return, for each Unix time, the open of the first session that closes after it."""
        return self.opens[np.searchsorted(self._closes, moments, "right")]

    def last_closed(self, now: datetime) -> date:
        """Return the latest session that has closed by `now`."""
        return self.days[bisect_right(self._closes, now.timestamp()) - 1]

    def last_opened(self, now: datetime) -> date:
        """Return the latest session that has opened by `now`."""
        return self.days[bisect_right(self.opens, now.timestamp()) - 1]

    def at_close(self, day: date) -> AsOf:
        """Return a session's close as the moment of a decision, marked as past and not live."""
        return AsOf(day, self.close(day), live=False)


def calendar_of(name: str, first: date, last: date, *, as_far_as_known: bool = False) -> Calendar:
    """Return an exchange's sessions from `first` to `last`, and over a year on both sides.

    Raise `InputError` if its holidays are not known for those days. With `as_far_as_known`, `last`
    may lie beyond what is known.
    """
    years = (
        (max(first, date.min + _MARGIN) - _MARGIN).year,
        (min(last, date.max - _MARGIN) + _MARGIN).year,
    )
    sessions = sessions_of(name, *years)
    if first < sessions.earliest:
        raise InputError(
            f"The {name} calendar covers only {sessions.earliest} to {sessions.latest}."
        )
    if last > sessions.latest and not as_far_as_known:
        raise InputError(_running_out_message(name, sessions.latest))
    return _calendar_for_years(sessions, *years)


def calendar_ending(name: str, calendar: Calendar, today: date) -> str | None:
    """Return a warning if the known holidays end within 30 days; otherwise None."""
    is_near = calendar.known_until - today <= _NOTICE_AHEAD
    return _running_out_message(name, calendar.known_until) if is_near else None


def _running_out_message(name: str, known_until: date) -> str:
    """Return the message that a calendar's holidays end on `known_until`, and how to get more."""
    return (
        f"The {name} calendar knows the holidays only up to {known_until}, and no later day can "
        "be run. Get the next year's with `pip install --upgrade exchange-calendars`."
    )


@cache
def _calendar_for_years(sessions: Sessions, first: int, last: int) -> Calendar:
    """Return the calendar of the sessions in the years from `first` to `last`."""
    years = sessions.days.astype("datetime64[Y]").astype(int) + 1970
    wanted = (first <= years) & (years <= last)
    days, opens, closes = (
        part[wanted].tolist() for part in (sessions.days, sessions.opens, sessions.closes)
    )
    numbers = {day: number for number, day in enumerate(days)}
    times = np.array([*opens, np.inf])
    return Calendar(ZoneInfo(sessions.zone), days, numbers, times, closes, sessions.latest)
