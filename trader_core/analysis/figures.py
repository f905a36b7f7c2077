"""A mean of daily values with its ordinary 95% interval, as the skill sheet gives its figures.

Unlike a verdict's interval, this one allows neither for repeated looks nor for other figures.
"""

from typing import NamedTuple

import numpy as np

from trader_core.api.bars import Series

_FEWEST_DAYS = 5


class Figure(NamedTuple):
    """A mean, and the bounds of its interval. What too few days leave unknown is None."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def is_positive(self) -> bool:
        """Whether its whole interval is above zero."""
        return self.low is not None and self.low > 0

    def times(self, factor: float) -> "Figure":
        """Return it multiplied by a positive factor."""
        return Figure(*(None if value is None else value * factor for value in self))


def figure_of(sums: Series, counts: Series | None = None) -> Figure:
    """Return the mean of daily values, without those that are NaN.

    With `counts`, each day's value is the sum of that many, and the mean is that of all of them.
    """
    counts = np.ones(len(sums)) if counts is None else counts
    known = ~np.isnan(sums) & (counts > 0)
    sums, counts, days = sums[known], counts[known], int(known.sum())
    if not days:
        return Figure()
    mean = float(sums.sum() / counts.sum())
    if days < _FEWEST_DAYS:
        return Figure(mean)
    error = np.linalg.norm(sums - mean * counts) / counts.sum() * np.sqrt(days / (days - 1))
    reach = float(_students_t(days - 1) * error)
    return Figure(mean, mean - reach, mean + reach)


def _students_t(freedom: int) -> float:
    """Return the quantile for 95%, to within 2%. scipy's would take 0.2 s to import."""
    return 1.96 + 2.37 / freedom + 2.82 / freedom**2
