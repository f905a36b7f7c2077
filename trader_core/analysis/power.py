"""The smallest skill score that a number of symbols can show, and how many symbols it takes."""

import math

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.verdict import smallest_mean

MARGIN = 0.003
"""A lasting taste without any skill can score about this much, so a verdict needs more."""
USEFUL_SCORE = 0.05
WAITS = (TRADING_DAYS // 2, TRADING_DAYS)
_FITTED = 7  # The constant and the six controls.
_FAT_TAILS = 1.1


def smallest_scores(
    symbols: int, tests: int, *, pair: bool, deviation: float | None = None, days: int = 0
) -> list[float] | None:
    """Return one for each of `WAITS`; None with too few symbols.

    `deviation` is that of the daily scores, once it has been measured. Past the first wait, they
    run on from the `days` that have counted so far.
    """
    if symbols < FEWEST_SYMBOLS:
        return None
    if deviation is None:
        deviation = _FAT_TAILS * math.sqrt((1 + pair) / (symbols - _FITTED))
    so_far = days if days >= WAITS[0] else 0
    return [smallest_mean(deviation, so_far + wait, tests, MARGIN) for wait in WAITS]


def symbols_needed(tests: int, *, pair: bool) -> int:
    """Return how many show `USEFUL_SCORE` within a year."""
    ratio = smallest_mean(_FAT_TAILS, TRADING_DAYS, tests) / (USEFUL_SCORE - MARGIN)
    return _FITTED + math.ceil((1 + pair) * ratio**2)
