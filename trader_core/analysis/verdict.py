"""Is a gap more than luck? An answer that stays valid however often it is read.

The bound is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and
Ramdas, "Time-uniform central limit theory and asymptotic confidence sequences".
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.api.bars import Series

ERROR_RATE = 0.05
FIRST_DAY = 20
LONGEST_WAIT = 30 * TRADING_DAYS

Word = Literal["ahead", "behind", "undecided"]


@dataclass(frozen=True, slots=True)
class Verdict:
    word: Word
    days: int
    gap: float | None = None
    """The mean daily difference, times 252. So are `low` and `high`."""
    low: float | None = None
    high: float | None = None
    days_needed: int | None = None
    """How many more a gap like this would take to tell; None if over thirty years."""


def radius(mean_square: ArrayLike, days: ArrayLike, shadows: int) -> Series:
    """Return half the interval's width.

    It is tuned for a year, and shadows share the error rate.
    """
    a, t = ERROR_RATE / shadows, np.asarray(days, dtype=float)
    r = (math.log(1 - 2 * math.log(a)) - 2 * math.log(a)) / TRADING_DAYS
    spread = 2 * (t * r + 1) / (t * t * r) * np.log(np.sqrt(t * r + 1) / a)
    return np.asarray(np.sqrt(mean_square * spread))


def band(differences: Series, shadows: int) -> tuple[Series, Series]:
    """Return the mean difference after each day, and its radius, NaN before `FIRST_DAY`."""
    days = np.arange(1, len(differences) + 1)
    radii = radius(np.cumsum(differences**2) / days, days, shadows)
    return np.cumsum(differences) / days, np.where(days >= FIRST_DAY, radii, np.nan)


def judge(differences: Series, shadows: int) -> Verdict:
    days = len(differences)
    if days < FIRST_DAY:
        return Verdict("undecided", days)
    mean, reach = (float(series[-1]) for series in band(differences, shadows))
    annual = [value * TRADING_DAYS for value in (mean, mean - reach, mean + reach)]
    if abs(mean) > reach:
        return Verdict("ahead" if mean > 0 else "behind", days, annual[0], annual[1], annual[2])
    later = radius(np.mean(differences**2), days + np.arange(1, LONGEST_WAIT + 1), shadows)
    enough = np.flatnonzero(later < abs(mean))
    needed = int(enough[0]) + 1 if len(enough) else None
    return Verdict("undecided", days, annual[0], annual[1], annual[2], needed)
