"""The smallest skill score that a number of symbols can show, and how many symbols it takes."""

import math

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.verdict import smallest_mean

MARGIN = 0.003
"""A verdict needs more than this, which a fixed preference without any skill can score."""
USEFUL_SCORE = 0.05
WAITS = (TRADING_DAYS // 2, TRADING_DAYS)
_FITTED = 7  # The constant and the six controls.
_FAT_TAILS = 1.1


def smallest_scores(
    symbols: int, tests: int, *, pair: bool, deviation: float | None = None, days: int = 0
) -> list[float] | None:
    """Return the smallest true skill that would likely get a verdict in half a year, and in a year.

    None means too few symbols. `tests` is how many verdicts are sought at once, and `pair` is for
    the gap between two books. `deviation` is that of the daily scores, once it has been measured.
    `days` have been scored so far: once they make half a year, both periods count from now.
    """
    if symbols < FEWEST_SYMBOLS:
        return None
    if deviation is None:
        books = 2 if pair else 1
        deviation = _FAT_TAILS * math.sqrt(books / (symbols - _FITTED))
    so_far = days if days >= WAITS[0] else 0
    return [smallest_mean(deviation, so_far + wait, tests, MARGIN) for wait in WAITS]


def symbols_needed(tests: int, *, pair: bool) -> int:
    """Return how many symbols it takes for `USEFUL_SCORE` to get a verdict within a year.

    `tests` is how many verdicts are sought at once, and `pair` is for the gap between two books.
    """
    books = 2 if pair else 1
    ratio = smallest_mean(_FAT_TAILS, TRADING_DAYS, tests) / (USEFUL_SCORE - MARGIN)
    return _FITTED + math.ceil(books * ratio**2)
