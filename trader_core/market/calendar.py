"""An exchange's sessions, opens and closes."""

from bisect import bisect_left, bisect_right
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from trader_core.api.errors import InputError, suggest
from trader_core.api.feed import AsOf

_MARGIN = timedelta(days=60)
_SUPPORTED = (date(1950, 1, 1), date(2200, 1, 1))


class Calendar:
    """The sessions from `first` to `last`, and a margin on both sides."""

    def __init__(self, name: str, first: date, last: date) -> None:
        import exchange_calendars
        from exchange_calendars.calendar_utils import global_calendar_dispatcher

        names = exchange_calendars.get_calendar_names()
        if name not in names:
            raise InputError(f"[universe] calendar: there is no {name!r}. {suggest(name, names)}")
        kind = global_calendar_dispatcher._calendar_factories[
            exchange_calendars.resolve_alias(name)
        ]
        earliest = kind.bound_min().date() if kind.bound_min() else _SUPPORTED[0]
        latest = kind.bound_max().date() if kind.bound_max() else _SUPPORTED[1]
        if first < earliest or last > latest:
            raise InputError(f"The {name} calendar covers only {earliest} to {latest}.")
        exchange = kind(start=max(first - _MARGIN, earliest), end=min(last + _MARGIN, latest))
        self.name = name
        self.zone: ZoneInfo = exchange.tz
        self.days: list[date] = list(exchange.sessions.date)
        self.number = {day: number for number, day in enumerate(self.days)}
        self._opens: list[int] = (exchange.opens_nanos // 10**9).tolist()
        self._closes: list[int] = (exchange.closes_nanos // 10**9).tolist()

    def between(self, first: date, last: date) -> list[date]:
        return self.days[bisect_left(self.days, first) : bisect_right(self.days, last)]

    def on_or_before(self, day: date) -> date:
        return self.days[bisect_right(self.days, day) - 1]

    def after(self, day: date) -> date:
        return self.days[bisect_right(self.days, day)]

    def open(self, day: date) -> datetime:
        return datetime.fromtimestamp(self._opens[self.number[day]], self.zone)

    def close(self, day: date) -> datetime:
        return datetime.fromtimestamp(self._closes[self.number[day]], self.zone)

    def last_closed(self, now: datetime) -> date:
        return self.days[bisect_right(self._closes, now.timestamp()) - 1]

    def last_opened(self, now: datetime) -> date:
        return self.days[bisect_right(self._opens, now.timestamp()) - 1]

    def at_close(self, day: date) -> AsOf:
        return AsOf(day, self.close(day), live=False)
