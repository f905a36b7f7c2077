"""What an outlook is scored on: the return that followed, and the traits that it must go beyond.

Arrays have a row for each session and a column for each symbol, with NaN where there is no value.
"""

import numpy as np

from trader_core.api.bars import Series

LOOK_BACK = 252
"""No control needs a close from more sessions ago."""
_QUARTER, _MONTH, _WEEK = 63, 21, 5


def outcomes(opens: Series) -> Series:
    """Return, for each close, the first return that an order decided then could earn."""
    result = np.full(opens.shape, np.nan)
    result[:-2] = opens[2:] / opens[1:-1] - 1
    return result


def controls(closes: Series, market_returns: Series) -> list[Series]:
    """Return volatility, beta, momentum, and the last month's, week's and day's returns."""
    daily, market = past_return(closes, 1), market_returns[:, None]
    variance = _covariance(daily, daily, _QUARTER)
    market_variance = _covariance(market, market, LOOK_BACK)
    return [
        np.sqrt(np.maximum(variance, 0)),
        _covariance(daily, market, LOOK_BACK) / np.where(market_variance, market_variance, np.nan),
        _ago(past_return(closes, LOOK_BACK - _MONTH), _MONTH),
        past_return(closes, _MONTH),
        past_return(closes, _WEEK),
        daily,
    ]


def past_return(closes: Series, days: int) -> Series:
    return closes / _ago(closes, days) - 1


def _ago(values: Series, days: int) -> Series:
    result = np.full(values.shape, np.nan)
    result[days:] = values[:-days]
    return result


def _covariance(a: Series, b: Series, days: int) -> Series:
    """It is NaN unless both have a value on each of the last `days` sessions."""
    mean_a = _rolling_mean(a, days)
    mean_b = mean_a if b is a else _rolling_mean(b, days)
    return _rolling_mean(a * b, days) - mean_a * mean_b


def _rolling_mean(values: Series, days: int) -> Series:
    absent = np.isnan(values)
    start = np.zeros((1, values.shape[1]))
    sums, gaps = (
        np.concatenate([start, part]).cumsum(axis=0)
        for part in (np.where(absent, 0, values), absent)
    )
    return np.where(gaps == _ago(gaps, days), (sums - _ago(sums, days)) / days, np.nan)[1:]
