"""The one rule for time: nothing fills, is cancelled or is scored before it was decided.

The simulator, the user's commands and the score all ask `Timetable.first_open_after`.
A moment is a Unix time.
"""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import TypeVar

import numpy as np

from trader_core.api.bars import Series
from trader_core.market.calendar import Calendar, calendar_of

Moments = TypeVar("Moments", float, Series)


class Timetable:
    """When each symbol's market opens, from `first` to `last` and for a year on both sides."""

    def __init__(self, clock: str, abroad: Mapping[str, str], first: date, last: date) -> None:
        """Take the name of the main calendar, and that of each symbol which trades on another."""
        self._clock_name, self._abroad = clock, abroad
        calendars = {
            name: calendar_of(name, first, last, as_far_as_known=True)
            for name in {clock, *abroad.values()}
        }
        self.clock = calendars[clock]
        self._calendars = {symbol: calendars[name] for symbol, name in abroad.items()}

    def calendar_of(self, symbol: str) -> Calendar:
        """Return the calendar on which a symbol trades."""
        return self._calendars.get(symbol, self.clock)

    def names_of(self, symbol: str) -> tuple[str, str]:
        """Return the names of the main calendar and of the symbol's own."""
        return self._clock_name, self._abroad.get(symbol, self._clock_name)

    def moment(self, day: date, decided: float | None = None) -> float:
        """Return the Unix time of a decision: `decided` if known, or else that day's close."""
        return decided or self.clock.close(self.clock.on_or_before(day)).timestamp()

    def closes_later(self, symbol: str, day: date) -> bool:
        """Tell whether a symbol's market usually closes after the main one, in the month to `day`.

        Its bars then count a day later.
        """
        days = self.clock.between(day - timedelta(days=30), day)
        own, clock = (
            calendar.hours(days)[1] for calendar in (self.calendar_of(symbol), self.clock)
        )
        return bool(np.median(own - clock) > 0)

    def first_open_after(self, symbol: str, moment: Moments) -> Moments:
        """Return the symbol's first open after a moment, or infinity if none is known."""
        opens = self.calendar_of(symbol).opens
        first: Moments = opens[np.searchsorted(opens, moment, "right")]
        return first
