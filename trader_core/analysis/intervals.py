"""An interval for a mean whose samples come in groups that are not independent within."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike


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
