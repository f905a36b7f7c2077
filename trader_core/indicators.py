"""Indicators over whole arrays. Row `i` uses rows up to `i`; what is not yet measured is NaN."""

import math
from collections.abc import Callable
from functools import cache
from inspect import unwrap
from typing import NamedTuple

import numpy as np

from trader_core.api.bars import Bars, Series

__all__ = [
    "Band",
    "atr",
    "bollinger",
    "donchian",
    "ema",
    "highest",
    "lag",
    "lowest",
    "ratio",
    "rsi",
    "sma",
]

_FLAT = 1e-9  # Prices that differ by less than this share of themselves have not moved.
_NEARLY_FLAT = 1e-6
_FLOAT = np.dtype(np.float64)
_ZERO = np.zeros(())


class Band(NamedTuple):
    """A lower, a middle and an upper line around the prices, such as Bollinger's."""

    lower: Series
    middle: Series
    upper: Series

    def position(self, values: Series) -> Series:
        """Return where each value lies in the band: 0 at the lower line, and 1 at the upper.

        It is NaN where the band has no width.
        """
        return ratio(values - self.lower, self.upper - self.lower)


def ratio(values: Series, sizes: Series) -> Series:
    """Return `values / sizes`, with NaN where the size is not above zero."""
    nothing = sizes <= _ZERO
    if np.count_nonzero(nothing):
        sizes = np.where(nothing, np.nan, sizes)
    return values / sizes


def lag(values: Series, days: int = 1) -> Series:
    """Return each row's value of `days` rows earlier."""
    if days < 0:
        raise ValueError("a negative lag would look into the future")
    count = len(values)
    lagged = np.empty(count)
    lagged[:days] = np.nan
    lagged[days:] = values[: max(count - days, 0)]
    return lagged


def sma(values: Series, period: int) -> Series:
    """Return the simple average of the last `period` values, the row's own included."""
    return _call("SMA", period, values)


def ema(values: Series, period: int) -> Series:
    """Return the exponential moving average, which starts from a simple one of `period` values.

    It takes about eight times `period` rows until that start no longer shows.
    """
    return _call("EMA", period, values)


def highest(values: Series, period: int) -> Series:
    """Return the highest of the last `period` values, the row's own included."""
    return _call("MAX", period, values)


def lowest(values: Series, period: int) -> Series:
    """Return the lowest of the last `period` values, the row's own included."""
    return _call("MIN", period, values)


def rsi(close: Series, period: int = 14) -> Series:
    """Return Wilder's RSI, from 0 to 100. A price that has never moved has none."""
    values = _call("RSI", period, close)
    close = np.asarray(close)
    if len(close) < 2 or not abs(close.item(1) - close.item(0)) > _FLAT * abs(close.item(1)):
        moved = np.flatnonzero(np.abs(np.diff(close)) > _FLAT * np.abs(close[1:]))
        values[: moved[0] + 1 if len(moved) else None] = np.nan
    return values


def atr(bars: Bars, period: int = 14) -> Series:
    """Return Wilder's average true range."""
    return _call("ATR", period, bars.high, bars.low, bars.close)


def bollinger(close: Series, period: int = 20, width: float = 2) -> Band:
    """Return the `period`-day average, with lines `width` standard deviations either side.

    The deviation is the population's. Flat prices give no width.
    """
    close = np.asarray(close, _FLOAT)
    middle = sma(close, period)
    spread = width * _call("STDDEV", period, close)
    # Only a deviation that is zero but for rounding can be that of flat prices.
    if (
        np.count_nonzero(spread > abs(width) * _NEARLY_FLAT * _size(close))
        < len(close) - period + 1
    ):
        flat = highest(close, period) - lowest(close, period) <= _FLAT * np.abs(close)
        middle[flat] = close[flat]
        spread[flat] = 0
    return Band(middle - spread, middle, middle + spread)


def donchian(bars: Bars, period: int = 20) -> Band:
    """Return the lowest low and highest high of `period` days, the day itself included."""
    lower, upper = lowest(bars.low, period), highest(bars.high, period)
    return Band(lower, (lower + upper) / 2, upper)


def _size(values: Series) -> float:
    """Return the Euclidean norm: a quick bound on the largest value, finite only if all are."""
    return math.sqrt(values.dot(values))


def _call(name: str, period: int, values: Series, *others: Series) -> Series:
    """Run the TA-Lib function of that name. Raise `ValueError` if `values` has a gap."""
    values = np.asarray(values, _FLOAT)
    if not (len(values) and math.isfinite(_size(values))):
        known = np.isfinite(values)
        if not known.any():
            return np.full(len(known), np.nan)
        if not known[known.argmax() :].all():
            raise ValueError(
                "an indicator's input may start with NaN, but not have gaps after that"
            )
    if period == 1 and name in {"SMA", "EMA", "MIN", "MAX"}:
        return values.copy()
    return _from_talib(name)(values, *others, period)


@cache
def _from_talib(name: str) -> Callable[..., Series]:
    """Return a TA-Lib function without its wrapper for pandas, which takes longer than it does."""
    import talib

    function: Callable[..., Series] = unwrap(getattr(talib, name))
    return function
