"""The daily skill score: how well a book's outlooks ranked the returns that followed.

Arrays have a row for each day of decision and a column for each symbol, with NaN for no value.

A view is a book's outlook on a symbol, smoothed over recent days. The controls are six traits, such
as momentum and volatility, whose effect is taken out of both the views and the returns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.common.views import MEMORY, STALE_AFTER, centred_ranks

FEWEST_SYMBOLS = 15
_NO_SPREAD = 1e-9
_USUAL_SCALE = 1e-4, 1e6
_CELLS_AT_ONCE = 50_000

Mask = NDArray[np.bool_]


class DailyScores(NamedTuple):
    """A skill score for each day, with the number of symbols behind it."""

    scores: Series
    """NaN on a day that does not count."""
    symbols: NDArray[np.intp]
    """How many had both a view and an outcome."""


class Scorer:
    """Scores any number of books on one market.

    Ranks depend on which symbols a book has a view of. Books mostly have the same, so a day is
    ranked again only if they differ from those of the book before.
    """

    def __init__(self, outcomes: Series, controls: Sequence[Series]) -> None:
        self._inputs = [outcomes, *controls]
        days, symbols = outcomes.shape
        self._among: Mask = np.zeros(outcomes.shape, dtype=bool)
        self._controls = np.zeros((days, len(controls), symbols), dtype=np.float32)
        self._inverse = np.zeros((days, len(controls), len(controls)))
        self._outcomes = np.zeros(outcomes.shape)
        """Their ranks, less what the controls explain."""

    def score(self, outlooks: Series, first: int = 0) -> DailyScores:
        """Return each day's skill score, given a book's outlooks by day and symbol.

        The days are consecutive, and begin at row `first` of the scorer's returns. A day with too
        few symbols scores NaN.
        """
        views = smoothed(outlooks)
        rows = np.arange(first, first + len(outlooks))
        among = ~np.isnan(views + self._inputs[0][rows])
        counts = among.sum(axis=1)
        scores = np.full(len(views), np.nan)
        counted = np.flatnonzero(counts >= FEWEST_SYMBOLS)
        step = _CELLS_AT_ONCE // views.shape[1] + 1
        for start in range(0, len(counted), step):
            days = counted[start : start + step]
            scores[days] = self._correlations(rows[days], views[days], among[days])
        return DailyScores(scores, counts)

    def score_pair(self, one: Series, other: Series, first: int = 0) -> DailyScores:
        """Return one book's score less the other's, from the outlooks that both gave."""
        absent = np.isnan(one) | np.isnan(other)
        ours, theirs = (self.score(np.where(absent, np.nan, o), first) for o in (one, other))
        return DailyScores(ours.scores - theirs.scores, ours.symbols)

    def _correlations(self, rows: NDArray[np.intp], views: Series, among: Mask) -> Series:
        """Return each day's correlation of the views with the ranked returns, net of the controls.

        Only the symbols in `among` count. A day on which either does not vary scores 0.
        """
        changed = (among != self._among[rows]).any(axis=1)
        if changed.any():
            self._rank(rows[changed], among[changed])
        centred = views - views.mean(axis=1, where=among, keepdims=True)
        ours = self._residuals(rows, np.where(among, centred, 0))
        theirs = self._outcomes[rows]
        sizes = np.linalg.norm([ours, theirs], axis=2)
        varied = sizes.min(axis=0) > _NO_SPREAD
        return np.asarray(np.vecdot(ours, theirs) / np.where(varied, sizes.prod(axis=0), np.inf))

    def _rank(self, rows: NDArray[np.intp], among: Mask) -> None:
        """Rank the returns and controls of the days in `rows`, among the symbols in that mask.

        It stores the controls' ranks, and what of the returns' ranks they do not explain.
        """
        inputs = np.stack([values[rows] for values in self._inputs], axis=1)
        ranked = centred_ranks(np.where(among[:, None], inputs, np.nan))
        controls = ranked[:, 1:]
        self._among[rows] = among
        self._controls[rows] = controls
        self._inverse[rows] = np.linalg.pinv(controls @ controls.mT, 1e-13, hermitian=True)
        self._outcomes[rows] = self._residuals(rows, ranked[:, 0])

    def _residuals(self, rows: NDArray[np.intp], centred: Series) -> Series:
        """Return what is left of centred values after regressing them on each day's controls.

        The controls' ranks are centred too, so the regression needs no constant.
        """
        controls = self._controls[rows].astype(float)
        slopes = np.matvec(self._inverse[rows], np.matvec(controls, centred))
        return np.asarray(centred - np.vecmat(slopes, controls))


def smoothed(outlooks: Series) -> Series:
    """Return each symbol's view: a moving average of its outlook less that day's mean outlook.

    It is NaN after five sessions without an outlook.
    """
    given = ~np.isnan(outlooks)
    values = np.where(given, outlooks, 0)
    peak = np.abs(values).max(initial=0)
    if peak and not _USUAL_SCALE[0] < peak < _USUAL_SCALE[1]:
        values /= peak
    means = values.sum(axis=1, keepdims=True) / given.sum(axis=1, keepdims=True).clip(min=1)
    views = (1 - MEMORY) * (values - means) * given
    for day in range(1, len(views)):
        views[day] += MEMORY * views[day - 1]
    days = np.arange(len(views))[:, None]
    last_given = np.maximum.accumulate(np.where(given, days, -STALE_AFTER), axis=0)
    return np.where(days - last_given < STALE_AFTER, views, np.nan)
