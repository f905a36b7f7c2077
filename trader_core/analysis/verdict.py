"""Is a gap more than luck? An answer that stays valid however often it is read.

The bound is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas,
"Time-uniform central limit theory and asymptotic confidence sequences".

Throughout, `tests` is how many verdicts are sought at once. They share one 5% chance of a false
verdict, so each interval is wider the more there are.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.api.bars import Series

ERROR_RATE = 0.05
FIRST_DAY = 20
_FOUR_IN_FIVE = 0.84  # A normal variable stays below this many deviations four times in five.

Word = Literal["ahead", "behind", "undecided"]


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a daily mean is above zero, below it or undecided, with its interval."""

    word: Word
    days: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    """The bounds of the mean, and the daily values' deviation, are None before `FIRST_DAY`."""
    deviation: float | None = None


def radius(mean_square: ArrayLike, days: ArrayLike, tests: int) -> Series:
    """Return half the width of the confidence interval of a mean of daily values, after `days`.

    `mean_square` is the mean of their squares. The interval is tuned to be narrow after a year. It
    widens with `tests`, the number of verdicts that share the 5% chance of a false one.
    """
    log_rate = math.log(ERROR_RATE) - math.log(tests)  # Many tries are too large for a float.
    t = np.asarray(days, dtype=float)
    r = (math.log(1 - 2 * log_rate) - 2 * log_rate) / TRADING_DAYS
    spread = 2 * (t * r + 1) / (t * t * r) * (np.log(t * r + 1) / 2 - log_rate)
    return np.asarray(np.sqrt(mean_square * spread))


def band(values: Series, tests: int) -> tuple[Series, Series]:
    """Return two arrays: the mean of the values up to each day, and half its interval's width.

    The second is NaN before day `FIRST_DAY`. `tests` is how many verdicts are sought at once.
    """
    days = np.arange(1, len(values) + 1)
    radii = radius(np.cumsum(values**2) / days, days, tests)
    return np.cumsum(values) / days, np.where(days >= FIRST_DAY, radii, np.nan)


def judge(values: Series, tests: int, margin: float = 0) -> Verdict:
    """Return whether the mean of daily values is above zero, below it, or undecided.

    It is undecided unless the whole interval is more than `margin` from zero. The interval widens
    with `tests`, the number of verdicts that share the 5% chance of a false one.
    """
    days = len(values)
    if days < FIRST_DAY:
        return Verdict("undecided", days, float(values.mean()) if days else None)
    mean, reach = (float(series[-1]) for series in band(values, tests))
    low, high = mean - reach, mean + reach
    word: Word = "undecided"
    if low > margin:
        word = "ahead"
    elif high < -margin:
        word = "behind"
    return Verdict(word, days, mean, low, high, float(values.std(ddof=1)))


def smallest_mean(deviation: float, days: int, tests: int, margin: float = 0) -> float:
    """Return the smallest true mean that gets a verdict in `days`, about four times in five.

    `deviation` is that of the daily values, and `tests` and `margin` are as for `judge`.
    """
    reach = float(radius(deviation**2, days, tests))
    return margin + reach + _FOUR_IN_FIVE * deviation / math.sqrt(days)


def clustered_interval(
    values: ArrayLike, groups: Sequence[Hashable], error_rate: float = 0.05, least_error: float = 0
) -> tuple[float, float] | None:
    """Return Student's t interval for the mean, with a standard error clustered by group.

    That error is never below the one for independent samples, nor below `least_error`. None means
    fewer than two groups.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    count = len(numbers)
    if count < 2:
        return None
    from scipy.special import stdtrit  # On first use: it takes 0.2 s, and scipy.stats far longer.

    samples = np.asarray(values, dtype=float)
    residuals = np.bincount([numbers[group] for group in groups], samples - samples.mean())
    between = np.sqrt(count / (count - 1) * np.sum(residuals**2)) / len(samples)
    within = samples.std(ddof=1) / np.sqrt(len(samples))
    quantile = stdtrit(count - 1, 1 - error_rate / 2)
    reach = quantile * max(between, within, least_error)
    return float(samples.mean() - reach), float(samples.mean() + reach)
