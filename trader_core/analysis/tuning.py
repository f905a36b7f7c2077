"""Judges many settings of one book at once, allowing for how many were tried."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trader_core.analysis import metrics
from trader_core.api.bars import Series

LEVEL = 0.05
FEWEST_DAYS = 60
_BLOCK_DAYS, _DRAWS, _YEARS_BEFORE_A_CHOICE = 10, 1000, 3


class Choice(NamedTuple):
    setting: int
    days: slice
    """The returns for which it is kept."""


def excess_returns(returns: Series, exposures: Series, holding: Series) -> Series:
    """Return by how much each setting, a row, beats holding as much as it has held on average."""
    return returns - np.outer(exposures, holding)


def p_value(excess: Series) -> float | None:
    """Return the chance that the best of these rows would do so well if none had an edge.

    This is Hansen's test of superior predictive ability. None means too few days, or no trades.
    """
    varying = np.unique(excess[excess.std(axis=1) > 0], axis=0) if excess.size else excess
    if excess.shape[1] < FEWEST_DAYS or not len(varying):
        return None
    # Scaled once here. Left to scale each draw anew, the library takes twenty times as long.
    losses = np.ascontiguousarray(-varying.T / varying.std(axis=1))
    test = spa_test()(np.zeros(len(losses)), losses, _BLOCK_DAYS, _DRAWS, studentize=False, seed=0)
    test.compute()
    return float(test.pvalues["consistent"])


def spa_test() -> Any:
    """The import takes a second."""
    from arch.bootstrap import SPA

    return SPA


def walk_forward(days: Sequence[date], returns: Series) -> list[Choice]:
    """At each year's end from the third on, take the best Sharpe ratio so far for the next year.

    `days` are those of the returns. The choices begin once any setting has such a ratio.
    """
    new_years = [at for at in range(1, len(days)) if days[at].year != days[at - 1].year]
    choices = []
    for start, end in pairwise([*new_years[_YEARS_BEFORE_A_CHOICE - 1 :], len(days)]):
        if (chosen := best_of([metrics.sharpe(row[:start]) for row in returns])) is not None:
            choices.append(Choice(chosen, slice(start, end)))
    return choices


def best_of(measures: Sequence[float | None]) -> int | None:
    """Return the place of the highest; of equal ones, the first."""
    known = [(measure, -at) for at, measure in enumerate(measures) if measure is not None]
    return -max(known)[1] if known else None
