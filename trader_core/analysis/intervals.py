"""An interval for a mean whose samples come in groups that are not independent within."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike


def clustered_interval(
    values: ArrayLike, groups: Sequence[Hashable], error_rate: float = 0.05, least_error: float = 0
) -> tuple[float, float] | None:
    """Return Student's t interval over the groups, never narrower than for independent samples."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    if (count := len(numbers)) < 2:
        return None
    samples = np.asarray(values, dtype=float)
    residuals = np.bincount([numbers[group] for group in groups], samples - samples.mean())
    between = np.sqrt(count / (count - 1) * np.sum(residuals**2)) / len(samples)
    within = samples.std(ddof=1) / np.sqrt(len(samples))
    reach = _student_t(1 - error_rate, count - 1) * max(between, within, least_error)
    return float(samples.mean() - reach), float(samples.mean() + reach)


def _student_t(coverage: float, freedom: int) -> float:
    """Return the two-sided quantile.

    With t = sqrt(n) tan(x), the density of x is cos(x) ** (n - 1).
    """
    angles = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)))
    return float(np.sqrt(freedom) * np.tan(np.interp(coverage, mass / mass[-1], angles)))
