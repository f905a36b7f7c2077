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

_AFTER_OPEN = timedelta(minutes=5)
_AFTER_BARS = timedelta(minutes=5)
_REPEATS = [timedelta(minutes=minutes) for minutes in (5, 15, 60, 120)]
_NAP_SECONDS = 30  # A long sleep would not notice a suspend, or a change of the clock.


@dataclass(frozen=True, slots=True)
class Schedule:
    """When to run: soon after each close's bars are out, and at a broker also after each open."""

    calendar: str
    delay: timedelta
    """How long after the close the feed has the day's bars."""
    after_open: bool
    """Whether to run after the open too. The simulator has nothing to do then."""

    @classmethod
    def of(cls, builder: Builder) -> "Schedule":
        """Return the schedule for a config's calendar, feed and broker."""
        tables = builder.tables
        return cls(tables.universe.calendar, builder.bar_feed.delay, tables.broker.name != "sim")

    def around(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        """Return the last scheduled time up to `now`, and the next. Either is None if unknown."""
        first, last = now.date() - timedelta(days=30), now.date() + timedelta(days=30)
        calendar = calendar_of(self.calendar, first, last, as_far_as_known=True)
        days = calendar.between(first, last)
        times = [calendar.close(day) + self.delay + _AFTER_BARS for day in days]
        if self.after_open:
            times += [calendar.open(day) + _AFTER_OPEN for day in days]
        times.sort()
        at = bisect_right(times, now)
        latest = times[at - 1] if at else None
        coming = times[at] if at < len(times) else None
        return latest, coming


@dataclass(slots=True)
class Daemon:
    """Runs on a schedule until it is stopped, and repeats a run that had faults."""

    read_schedule: Callable[[], Schedule]
    run: Callable[[], bool]
    """Reads the config anew, runs once, and returns True if there were faults."""
    say: Callable[[str], None]
    clock: Clock
    sleep: Callable[[float], None] = time.sleep

    def serve(self) -> None:
        """Run at once, to catch up, and then on schedule, until Ctrl-C or SIGTERM."""
        with _restoring_environment():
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
        """Read the schedule anew and run once. Return whether there were faults, and the schedule.

        A config that has been broken meanwhile leaves the schedule as it was.
        """
        try:
            with _restoring_environment():
                with suppress(Exception):  # The run meets the same cause, and notifies of it.
                    schedule = self.read_schedule()
                return self.run(), schedule
        except Exception as error:
            self.say(f"Error: {describe(error)}")
            return True, schedule

    def _wait(self, schedule: Schedule, done: datetime | None, pause: timedelta | None) -> bool:
        """Sleep until a run later than `done` is due, or until `pause` has passed.

        Return True in the second case, when the last run is to be repeated.
        """
        began = self.clock()
        _, coming = schedule.around(began)
        repeat_at = began + pause if pause else None
        when = min(filter(None, [coming, repeat_at]), default=None)
        if when:
            local = when.astimezone(coming.tzinfo if coming else None)
            self.say(f"Next run: {local:%a %Y-%m-%d %H:%M %Z}")
        while True:
            now = self.clock()
            due, _ = schedule.around(now)
            if due != done:
                return False
            if repeat_at and not began <= now < repeat_at:
                return True
            self.sleep(_NAP_SECONDS)


def _interrupt(number: int, frame: Any) -> None:
    """Handle a signal as if it were Ctrl-C."""
    raise KeyboardInterrupt


@contextmanager
def _restoring_environment() -> Iterator[None]:
    """Restore the environment after the block, so that the next run reads .env again."""
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
