"""Indicators over whole arrays. Row `i` uses rows up to `i`; what is not yet measured is NaN."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from trader_core.api.bars import Bars, Series

__all__ = ["Band", "atr", "bollinger", "donchian", "ema", "lag", "rsi", "sma"]

_FLAT = 1e-9  # Prices that differ by less than this share of themselves have not moved.


class Band(NamedTuple):
    lower: Series
    middle: Series
    upper: Series

    def position(self, values: Series) -> Series:
        """Return 0 at the lower edge and 1 at the upper, or NaN where the band has no width."""
        width = self.upper - self.lower
        return (values - self.lower) / np.where(width > 0, width, np.nan)


def lag(values: Series, days: int = 1) -> Series:
    """Return each row's value of `days` rows earlier."""
    if days < 0:
        raise ValueError("a negative lag would look into the future")
    return np.append(np.full(days, np.nan), values)[: len(values)]


def sma(values: Series, period: int) -> Series:
    return _call("SMA", period, values)


def ema(values: Series, period: int) -> Series:
    """Return the exponential average. It takes about eight periods to forget its simple start."""
    return _call("EMA", period, values)


def rsi(close: Series, period: int = 14) -> Series:
    """Return Wilder's RSI, from 0 to 100. A price that has never moved has none."""
    values = _call("RSI", period, close)
    moved = np.flatnonzero(np.abs(np.diff(close)) > _FLAT * np.abs(close[1:]))
    values[: moved[0] + 1 if len(moved) else None] = np.nan
    return values


def atr(bars: Bars, period: int = 14) -> Series:
    """Return Wilder's average true range."""
    return _call("ATR", period, bars.high, bars.low, bars.close)


def bollinger(close: Series, period: int = 20, width: float = 2) -> Band:
    """Return the average, and `width` population deviations either side.

    Flat prices give no width.
    """
    middle, spread = sma(close, period), width * _call("STDDEV", period, close)
    flat = _call("MAX", period, close) - _call("MIN", period, close) <= _FLAT * np.abs(close)
    middle[flat], spread[flat] = close[flat], 0
    return Band(middle - spread, middle, middle + spread)


def donchian(bars: Bars, period: int = 20) -> Band:
    """Return the lowest low and highest high of `period` days, the day itself included."""
    lower, upper = _call("MIN", period, bars.low), _call("MAX", period, bars.high)
    return Band(lower, (lower + upper) / 2, upper)


def _call(name: str, period: int, *inputs: Series) -> Series:
    known = np.isfinite(inputs[0])
    if not known.any():
        return np.full(len(known), np.nan)
    if not known[known.argmax() :].all():
        raise ValueError("an indicator's input may start with NaN, but not have gaps after that")
    if period == 1 and name in {"SMA", "EMA", "MIN", "MAX"}:
        return np.array(inputs[0], dtype=np.float64)
    function = getattr(_talib(), name)
    values: Series = function(*(np.asarray(i, dtype=np.float64) for i in inputs), timeperiod=period)
    return values


def _talib() -> ModuleType:
    import talib

    return talib
