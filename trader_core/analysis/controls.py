"""What an outlook is scored on: the return that followed, and the factors that are regressed out.

Arrays have a row for each session and a column for each symbol, with NaN where there is no value.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trader_core.api.bars import Series

LOOK_BACK = 252
"""No control needs a close from more sessions ago."""
OPENS_CHECKED = 20
"""How many of a symbol's last opens show whether they are real."""
_QUARTER, _MONTH, _WEEK = 63, 21, 5


def has_stale_opens(opens: Series, closes: Series) -> NDArray[np.bool_]:
    """Tell on which days most of a symbol's last opens only repeat the close before.

    Some files fill in their opens like that. A return from such an open has the night's gap in it,
    which no order could earn.
    """
    repeats = (opens == _lagged(closes, 1)).cumsum(axis=0, dtype=np.int32)
    repeats[OPENS_CHECKED:] -= repeats[:-OPENS_CHECKED].copy()
    return np.asarray(repeats > OPENS_CHECKED // 2)


def outcomes(opens: Series, closes: Series, is_stale: ArrayLike) -> Series:
    """Return, for each close, the return from the next open to the open after that.

    Where the opens are stale, it runs from the next close to the close after that.
    """
    by_open, by_close = (prices[2:] / prices[1:-1] - 1 for prices in (opens, closes))
    result = np.full(opens.shape, np.nan)
    result[:-2] = np.where(np.asarray(is_stale)[:-2], by_close, by_open)
    return result


def controls(closes: Series, market_returns: Series) -> list[Series]:
    """Return six tables of well-known traits of each symbol, which earn a book no skill score.

    They are, in order: a quarter's volatility, a year's beta to `market_returns`, momentum (the
    year's return without its last month), and the last month's, week's and day's returns.
    """
    daily = past_return(closes, 1)
    market = market_returns[:, None]
    variance = _rolling_covariance(daily, daily, _QUARTER)
    market_variance = _rolling_covariance(market, market, LOOK_BACK)
    return [
        np.sqrt(np.maximum(variance, 0)),
        _rolling_covariance(daily, market, LOOK_BACK)
        / np.where(market_variance, market_variance, np.nan),
        _lagged(past_return(closes, LOOK_BACK - _MONTH), _MONTH),
        past_return(closes, _MONTH),
        past_return(closes, _WEEK),
        daily,
    ]


def past_return(closes: Series, days: int) -> Series:
    """Return, for each close, the return over the `days` sessions up to it."""
    return closes / _lagged(closes, days) - 1


def _lagged(values: Series, days: int) -> Series:
    """Return each row's values of `days` rows earlier."""
    result = np.full(values.shape, np.nan)
    result[days:] = values[:-days]
    return result


def _rolling_covariance(a: Series, b: Series, days: int) -> Series:
    """Return the covariance over the last `days` sessions; NaN if either has a gap in them."""
    mean_a = _rolling_mean(a, days)
    mean_b = mean_a if b is a else _rolling_mean(b, days)
    return _rolling_mean(a * b, days) - mean_a * mean_b


def _rolling_mean(values: Series, days: int) -> Series:
    """Return the mean over the last `days` sessions; NaN if there is a gap in them."""
    absent = np.isnan(values)
    start = np.zeros((1, values.shape[1]))
    sums, gaps = (
        np.concatenate([start, part]).cumsum(axis=0)
        for part in (np.where(absent, 0, values), absent)
    )
    return np.where(gaps == _lagged(gaps, days), (sums - _lagged(sums, days)) / days, np.nan)[1:]
