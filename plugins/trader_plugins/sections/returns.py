"""Another symbol's return between the very days of the one that it is held against."""

from datetime import date

from trader_core import Bars


def return_between(bars: Bars, first: date, last: date) -> float | None:
    """Return None unless there is a bar on both days."""
    start, end = bars.until(first), bars.until(last)
    if not start or start.day(-1) != first or end.day(-1) != last:
        return None
    return round(float(end.close[-1] / start.close[-1]) - 1, 6)
