"""Dates the bars of another exchange by the clock, which is the universe's main calendar."""

from dataclasses import replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars
from trader_core.books.session import ExDate
from trader_core.market.adjustment import row_of
from trader_core.market.calendar import Calendar
from trader_core.market.prices import Abroad, Prices

_EPOCH = date(1970, 1, 1).toordinal()


def align_to_clock(
    prices: Prices, own: Calendar, clock: Calendar, span: tuple[date, date]
) -> Prices:
    """Date each bar by the first session of the main calendar that closes no earlier than it does.

    `clock` is the main calendar, and `own` is that of the symbol's exchange. So no bar is seen
    before it has closed. Bars that fall to one session, as after a holiday of the `clock`, become
    one. Only those within `span`, a first and a last day, are kept.
    """
    days = np.array(clock.days, "datetime64[D]")
    clock_closes = clock.hours(days)[1]

    def sessions_of(dates: list[date] | NDArray[np.datetime64]) -> NDArray[np.intp]:
        return clock_closes.searchsorted(own.hours(dates)[1]).clip(max=len(days) - 1)

    def session_of(day: date) -> date:
        return clock.days[int(sessions_of([day])[0])]

    first = row_of(prices.bars, span[0])
    sessions = sessions_of(prices.bars.dates[first:])
    sessions = sessions[days[sessions] <= np.datetime64(span[1])]
    bars = prices.bars[first : first + len(sessions)]
    if not len(bars):
        return replace(prices, bars=bars, ex_dates={})
    _, starts, group = np.unique(sessions, return_index=True, return_inverse=True)
    ends = np.append(starts[1:], len(bars)) - 1
    columns = np.array(bars.columns())
    ex_dates: dict[int, ExDate] = {}
    for row, ex in prices.ex_dates.items():
        if first <= row < first + len(bars):
            at = int(group[row - first])
            start, end = int(starts[at]), int(ends[at])
            columns[:, start : end + 1] = prices.seen_on(first + end, first + start).columns()
            ex_dates[at] = ex_dates[at].then(ex) if at in ex_dates else ex
    opens, highs, lows, closes, volumes = columns
    merged = Bars(
        dates=days[sessions[starts]],
        open=opens[starts],
        high=np.maximum.reduceat(highs, starts),
        low=np.minimum.reduceat(lows, starts),
        close=closes[ends],
        volume=np.add.reduceat(volumes, starts),
    )

    due = set(sessions_of(own.between(span[0], own.after(span[1]))).tolist())
    holidays = {}
    close_on = dict(zip(sessions.tolist(), closes.tolist(), strict=True))
    for session in range(sessions[0] + 1, clock.number[clock.on_or_before(span[1])] + 1):
        if session not in due and session not in close_on and session - 1 in close_on:
            holidays[clock.days[session]] = close_on[session] = close_on[session - 1]
    opened, _ = own.hours(bars.dates)
    ordinals = days.astype(np.int64) + _EPOCH
    lowest = np.minimum.reduce([lows, opens, closes])
    return replace(
        prices,
        bars=merged,
        ex_dates={at: ex for at, ex in ex_dates.items() if at},
        endings={session_of(day): ex for day, ex in prices.endings.items() if day >= span[0]},
        paused={session_of(day) for day in prices.paused if day >= span[0]},
        abroad=Abroad(ordinals[sessions], opened, opens, lowest, holidays),
    )
