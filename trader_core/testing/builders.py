"""Made-up bars."""

from datetime import date

import numpy as np
from numpy.typing import ArrayLike

from trader_core.api.bars import Bars
from trader_core.api.feed import AsOf
from trader_core.market.calendar import Calendar, calendar_of

FIRST_DAY = date(2020, 1, 2)


def new_york(first_year: int, last_year: int) -> Calendar:
    """Return the calendar of the New York Stock Exchange for those years."""
    return calendar_of("XNYS", date(first_year, 1, 1), date(last_year, 12, 31))


def make_bars(
    close: ArrayLike,
    *,
    open: ArrayLike | None = None,
    high: ArrayLike | None = None,
    low: ArrayLike | None = None,
    start: date = FIRST_DAY,
) -> Bars:
    """Return bars with these closes, on New York's trading days from `start`.

    By default each open is the close before it, and the high and low are the open and the close.
    """
    closes = np.array(close, dtype=float)
    opens = np.append(closes[:1], closes[:-1]) if open is None else np.array(open, dtype=float)
    calendar = new_york(start.year, start.year + len(closes) // 240 + 1)
    return Bars(
        calendar.between(start, date.max)[: len(closes)],
        opens,
        np.maximum(opens, closes) if high is None else high,
        np.minimum(opens, closes) if low is None else low,
        closes,
        np.full(len(closes), 1e6),
    )


def random_walk(days: int = 500, *, seed: int = 0, start: date = FIRST_DAY) -> Bars:
    """Return prices from 100 on, with fat-tailed daily moves of about 2%."""
    random = np.random.default_rng(seed)
    nights, sessions = random.standard_t(4, (2, days)).clip(-12, 12) * [[0.005], [0.013]]
    close = 100 * np.exp(np.cumsum(nights + sessions))
    opens = close * np.exp(-sessions)
    above, below = 1 + random.exponential(0.005, (2, days))
    high, low = np.maximum(opens, close) * above, np.minimum(opens, close) / below
    bars = make_bars(
        close.round(4), open=opens.round(4), high=high.round(4), low=low.round(4), start=start
    )
    volume = random.lognormal(14, 0.5, days).round()
    return Bars(bars.dates, bars.open, bars.high, bars.low, bars.close, volume)


def flat_bars(days: int = 300, price: float = 100) -> Bars:
    """Return bars whose price never moves."""
    return make_bars(np.full(days, price))


def close_of(day: date) -> AsOf:
    """Return the moment of New York's last close on or before that day."""
    calendar = new_york(day.year, day.year)
    return calendar.at_close(calendar.on_or_before(day))
