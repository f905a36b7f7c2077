"""Finds the first open after each recorded decision, from which alone it may be scored."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.journal.database import IsoDay
from trader_core.journal.journal import Journal

Delays = Mapping[int, NDArray[np.intp]]
"""By column, for each day: how many sessions after the next one its first open is recorded."""


def delays_of(
    journal: Journal, books: Collection[str], days: Sequence[IsoDay], column: Mapping[str, int]
) -> Delays:
    """Return by how many sessions the first open after each of these books' decisions is late.

    The result has an array by day for each symbol that is ever late, under its number in `column`.
    Only a symbol on another calendar can be late: any other opens first in the next session, which
    is 0.
    """
    symbols = sorted(column.keys() & journal.calendars_abroad().keys())
    if not (symbols and days):
        return {}
    timetable = journal.timetable(date.fromisoformat(days[-1]))
    closes = timetable.clock.hours(np.array(days, "datetime64[D]"))[1]
    moments = {symbol: closes.copy() for symbol in symbols}
    row = {d: n for n, d in enumerate(days)}
    for day, symbol, decided in journal.decisions.moments(books):
        if symbol in moments:
            moments[symbol][row[day]] = decided
    delays = {}
    for symbol, decided_at in moments.items():
        # After each close comes a bar that is the first of the next session, and is recorded.
        recorded = timetable.calendar_of(symbol).open_of_next_close(closes)
        due = recorded.searchsorted(timetable.first_open_after(symbol, decided_at))
        late = (due - np.arange(len(days))).clip(min=0)
        if late.any():
            delays[column[symbol]] = late
    return delays


def delayed(on_time: Series, delays: Delays, *, each_once: bool = False) -> Series:
    """Return the table of returns `on_time`, with each cell taken from `delays` rows later.

    `on_time` assumes that a decision can trade at the next session's open, which a symbol abroad
    may not. With `each_once`, of two days that have the same first open, only the later gets a
    return.
    """
    returns = on_time.copy() if delays else on_time
    count = len(on_time)
    for column, late in delays.items():
        rows = np.arange(count) + late[:count]
        is_known = rows < count
        if each_once:
            is_known[:-1] &= rows[:-1] != rows[1:]
        returns[:, column] = np.where(is_known, on_time[rows.clip(max=count - 1), column], np.nan)
    return returns


def same_delays(one: Delays, other: Delays) -> bool:
    """Tell whether both have the same delays for the same columns."""
    return one.keys() == other.keys() and all(np.array_equal(one[at], other[at]) for at in one)
