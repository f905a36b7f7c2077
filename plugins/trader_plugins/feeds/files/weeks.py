"""Bars whose stamps name no zone. Their weekdays betray a clock that is not the market's."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from trader_plugins.feeds.files.cells import Days, Mask
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import (
    TIMEZONE_SETTING,
    lacks_zone,
    read_days,
    read_stamps,
    to_days,
)
from trader_plugins.feeds.files.problems import refuse_any, setting
from trader_plugins.feeds.files.table import Table

_TRADING_ON_SUNDAYS = (
    "Amman", "Baghdad", "Bahrain", "Cairo", "Damascus", "Dhaka", "Dubai", "Hebron", "Jerusalem",
    "Kathmandu", "Kuwait", "Muscat", "Qatar", "Riyadh", "Tehran", "Tel_Aviv", "Israel", "Egypt",
)  # fmt: skip
_MONDAY, _FRIDAY, _SATURDAY, _SUNDAY = 0, 4, 5, 6
_EPOCH_WEEKDAY = 3


def read_bar_days(table: Table, config: FilesConfig, needed: Mask) -> Days:
    """Return each row's trading day."""
    days = read_days(table, "date", config, needed)
    if not any(_weekdays(days)[_SATURDAY:]):
        return days
    stamps, rows = read_stamps(table, "date", config, needed)
    unzoned = np.array([bool(stamp and lacks_zone(stamp)) for stamp in stamps], dtype=bool)[rows]
    unzoned &= needed
    if not _is_shifted(days[unzoned]):
        return days
    advice = f"To say where the market is, {TIMEZONE_SETTING}."
    if zone := config.timezone:
        for written_in, market in ((UTC, zone), (zone, UTC)):
            moved = to_days([_moved(stamp, written_in, market) for stamp in stamps])[rows]
            if not _is_shifted(moved[unzoned]) or _is_sunday_week(moved[unzoned], zone):
                return np.where(unzoned, moved, days)
        advice = (
            f"Between UTC and {zone}, these times do not move to Monday to Friday. "
            f"Write the dates alone, or {setting('timezone')} to the market's zone."
        )
    faults = table.faults("date", unzoned & ~np.is_busday(days), "falls on a weekend")
    refuse_any(table.path, faults, advice)
    return days


def _moved(stamp: datetime | None, written_in: tzinfo, market: tzinfo) -> datetime | None:
    return stamp and stamp.replace(tzinfo=written_in).astimezone(market)


def _weekdays(days: Days) -> Sequence[int]:
    counts: list[int] = np.bincount((days.view("int64") + _EPOCH_WEEKDAY) % 7, minlength=7).tolist()
    return counts


def _is_shifted(days: Days) -> bool:
    """Tell whether Sundays take the place of Fridays, or Saturdays that of Mondays."""
    count = _weekdays(days)
    return any(
        count[extra] > 0.05 * len(days) and count[lost] < count[extra] / 2
        for extra, lost in ((_SUNDAY, _FRIDAY), (_SATURDAY, _MONDAY))
    )


def _is_sunday_week(days: Days, zone: ZoneInfo) -> bool:
    return zone.key.endswith(_TRADING_ON_SUNDAYS) and not _is_shifted(days + np.timedelta64(1, "D"))
