"""`trader daemon` runs after each open and each close, by the exchange's calendar."""

import os
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from trader_core.api.secrets import describe
from trader_core.common.clock import Clock
from trader_core.common.signals import handling_interrupts
from trader_core.config.build import Builder
from trader_core.market.calendar import calendar_of

_AFTER_OPEN = _AFTER_BARS = timedelta(minutes=5)
_REPEATS = [timedelta(minutes=minutes) for minutes in (5, 15, 60, 120)]
_NAP_SECONDS = 30  # A long sleep would not notice a suspend, or a change of the clock.


@dataclass(frozen=True, slots=True)
class Schedule:
    calendar: str
    delay: timedelta
    after_open: bool
    """The simulator has nothing to do while the market is open."""

    @classmethod
    def of(cls, builder: Builder) -> "Schedule":
        tables = builder.tables
        return cls(tables.universe.calendar, builder.bar_feed.delay, tables.broker.name != "sim")

    def around(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        """Return the last time to run that has come, and the next."""
        first, last = now.date() - timedelta(days=30), now.date() + timedelta(days=30)
        calendar = calendar_of(self.calendar, first, last, as_far_as_known=True)
        days = calendar.between(first, last)
        times = [calendar.close(day) + self.delay + _AFTER_BARS for day in days]
        times += [calendar.open(day) + _AFTER_OPEN for day in days if self.after_open]
        times.sort()
        at = bisect_right(times, now)
        return times[at - 1] if at else None, times[at] if at < len(times) else None


@dataclass(slots=True)
class Daemon:
    read_schedule: Callable[[], Schedule]
    run: Callable[[], bool]
    """Reads the config anew, runs once, and returns True if there were faults."""
    say: Callable[[str], None]
    clock: Clock
    sleep: Callable[[float], None] = time.sleep

    def serve(self) -> None:
        """Run at once, to catch up, and then on schedule, until Ctrl-C or SIGTERM."""
        with _fresh_keys():
            schedule = self.read_schedule()
        with handling_interrupts(_interrupt), suppress(KeyboardInterrupt):
            while True:
                due, _ = schedule.around(self.clock())
                for pause in (*_REPEATS, None):
                    faults, schedule = self._run_once(schedule)
                    if not self._wait(schedule, due, pause if faults else None):
                        break
        self.say("Stopped.")

    def _run_once(self, schedule: Schedule) -> tuple[bool, Schedule]:
        """A config that has been broken meanwhile leaves the schedule as it was."""
        try:
            with _fresh_keys():
                with suppress(Exception):  # The run meets the same cause, and notifies of it.
                    schedule = self.read_schedule()
                return self.run(), schedule
        except Exception as error:
            self.say(f"Error: {describe(error)}")
            return True, schedule

    def _wait(self, schedule: Schedule, done: datetime | None, pause: timedelta | None) -> bool:
        """Return True when it is time for a repeat, and False when another run is due."""
        began = self.clock()
        _, coming = schedule.around(began)
        if when := min(filter(None, [coming, pause and began + pause]), default=None):
            local = when.astimezone(coming.tzinfo if coming else None)
            self.say(f"Next run: {local:%a %Y-%m-%d %H:%M %Z}")
        while schedule.around(now := self.clock())[0] == done:
            if pause and not began <= now < began + pause:
                return True
            self.sleep(_NAP_SECONDS)
        return False


def _interrupt(number: int, frame: Any) -> None:
    raise KeyboardInterrupt


@contextmanager
def _fresh_keys() -> Iterator[None]:
    """Forget the keys that were read from .env, so that the next run reads them again."""
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
