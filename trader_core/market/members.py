"""The members of an index by date."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple, Self

RENAME_SLACK = timedelta(days=7)
"""A list and a feed may date one change of ticker this far apart."""
_DAY = timedelta(days=1)
_YEAR = timedelta(days=365)
_MEMBERS_FOR_A_YEARLY_EXIT = 100
"""An index of this size loses a member every year. A smaller one may take longer."""


class Stay(NamedTuple):
    """One unbroken stretch of days on which a ticker is a member."""

    start: date
    """The first day in; `date.min` if the list gives none."""
    end: date = date.max
    """The first day out; `date.max` if it has not left."""

    @property
    def named_on(self) -> date:
        """A day of a stay that has ended, on which the ticker surely named this member.

        It is late, since a list may use a company's last ticker for the whole stay. It is not the
        very last, on which the ticker may be gone already.
        """
        return max(self.start, self.end - RENAME_SLACK - _DAY)

    def overlaps(self, first: date, last: date) -> bool:
        """Tell whether any day from `first` to `last`, both included, is in this stay."""
        return self.start <= last and first < self.end


def merged(stays: Iterable[Stay]) -> list[Stay]:
    """Return the stays in order, without empty ones, and with those that touch joined."""
    joined: list[Stay] = []
    for stay in sorted(stay for stay in stays if stay.start < stay.end):
        if joined and stay.start <= joined[-1].end:
            joined[-1] = Stay(joined[-1].start, max(joined[-1].end, stay.end))
        else:
            joined.append(stay)
    return joined


@dataclass(frozen=True)
class Members:
    """A list of an index's members, with the days on which each ticker was one."""

    stays: Mapping[str, Sequence[Stay]]
    """By symbol, in order."""
    warnings: Sequence[str] = ()
    """What the list left open, and how that was read."""

    @cached_property
    def changes(self) -> list[date]:
        """The days on which a stay starts or ends, in order."""
        days = {day for stays in self.stays.values() for stay in stays for day in stay}
        return sorted(days - {date.max})

    @cached_property
    def _exits(self) -> set[date]:
        """The days on which a stay ends."""
        return {stay.end for stays in self.stays.values() for stay in stays} - {date.max}

    @cached_property
    def _longest_without_an_exit(self) -> timedelta:
        """How far a day may be from the nearest exit, in a list that has all leavers."""
        return _YEAR * max(1, _MEMBERS_FOR_A_YEARLY_EXIT / len(self.latest(self.stays)))

    def has_leavers_around(self, day: date) -> bool:
        """Tell whether a stay ends near that day. If none does, the list names only survivors then.

        A day after the list's last change is judged as the day of that change.
        """
        day = min(day, self.changes[-1])
        return any(abs(end - day) <= self._longest_without_an_exit for end in self._exits)

    def is_member(self, symbol: str, day: date) -> bool:
        """Tell whether the symbol is a member on that day."""
        return any(start <= day < end for start, end in self.stays.get(symbol, ()))

    def between(self, first: date, last: date) -> set[str]:
        """Return the symbols that are members on any day from `first` to `last`, both included."""
        return {
            symbol
            for symbol, stays in self.stays.items()
            if any(stay.overlaps(first, last) for stay in stays)
        }

    def latest(self, symbols: Iterable[str]) -> list[str]:
        """Return, sorted, those of the symbols that have not left or, if all have, left last."""
        ends = {s: self.stays[s][-1].end for s in symbols if self.stays.get(s)}
        last = max(ends.values(), default=None)
        return sorted(symbol for symbol, end in ends.items() if end == last)

    def named_on(self, last: date, today: date) -> dict[str, date]:
        """Return, for each symbol that has left by `today`, a day on which it named the member.

        Of a ticker's stays, the latest that began by `last` counts.
        """
        days = {}
        for symbol, stays in self.stays.items():
            begun = [stay for stay in stays if stay.start <= last]
            if begun and begun[-1].end <= today:
                days[symbol] = begun[-1].named_on
        return days

    def left_around(self, day: date) -> set[str]:
        """Return the symbols with a stay that began before that day and ends around it."""
        return {
            symbol
            for symbol, stays in self.stays.items()
            if any(start < day and abs(end - day) <= RENAME_SLACK for start, end in stays)
        }

    def with_rename(self, old: str, new: str, day: date) -> Self:
        """Return the list with one stay for a member that changed its ticker on `day`.

        The company is `old` before that day and `new` from it on, whichever day the list gives for
        the change, and also if the list has both tickers at once or lacks the new one.
        """
        around = day - RENAME_SLACK, day + RENAME_SLACK
        of_old, of_new = self.stays.get(old, ()), self.stays.get(new, ())
        before = next((s for s in of_old if s.start < day and s.overlaps(*around)), None)
        after = next((s for s in reversed(of_new) if s.overlaps(*around)), None)
        if before is None or old == new:
            return self
        end = after.end if after else before.end
        if end <= day:  # It left the index before it changed its ticker.
            return self
        # The new ticker's prices are this company's, also for the days before the change.
        earlier = [Stay(stay.start, min(stay.end, before.start)) for stay in of_new]
        later = [stay for stay in of_new if stay.start > day]
        stays = {
            old: merged([*(stay for stay in of_old if stay != before), Stay(before.start, day)]),
            new: merged([*earlier, Stay(day, end), *later]),
        }
        return replace(self, stays={**self.stays, **stays})
