"""The daily skill score: how well a book's outlooks ranked the returns that followed.

Arrays have a row for each day of decision and a column for each symbol, with NaN for no value.

A view is the rank of a book's outlook on a symbol, smoothed over recent days. The controls are six
traits, such as momentum and volatility, and the sectors. Their effect is taken out of both the
views and the returns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.common.views import Renames, centred_ranks, views_of

FEWEST_SYMBOLS = 15
FEWEST_IN_A_SECTOR = 5
_NO_SPREAD = 1e-9
_CELLS_AT_ONCE = 50_000

Mask = NDArray[np.bool_]
Sectors = NDArray[np.int32]
"""A number from 1 up for each symbol's sector, by day and symbol. 0 is for none."""


class DailyScores(NamedTuple):
    """A skill score for each day, with the number of symbols behind it."""

    scores: Series
    """NaN on a day that does not count."""
    symbols: NDArray[np.intp]
    """How many had both a view and an outcome."""
    payoffs: Series
    """What a score of 1 would have earned on a symbol whose view is one deviation above average."""
    outlooks: int
    """The most symbols that had an outlook on one day."""
    has_sectors: bool


class Scorer:
    """Scores any number of books on one market.

    Ranks depend on which symbols a book has a view of. Books mostly have the same, so a day is
    ranked again only if they differ from those of the book before.
    """

    def __init__(
        self,
        outcomes: Series,
        controls: Sequence[Series],
        sectors: Sectors | None = None,
        renames: Renames | None = None,
    ) -> None:
        self._inputs = [outcomes, *controls]
        self._sectors = np.zeros(outcomes.shape, np.int32) if sectors is None else sectors
        self._renames = renames or {}
        days, symbols = outcomes.shape
        self._among: Mask = np.zeros(outcomes.shape, dtype=bool)
        self._controls = np.zeros((days, len(controls), symbols), dtype=np.float32)
        self._inverse = np.zeros((days, len(controls), len(controls)))
        self._outcomes = np.zeros(outcomes.shape)
        """Their ranks, less what the controls explain."""
        self._payoffs = np.zeros(days)

    def score(self, outlooks: Series, first: int = 0) -> DailyScores:
        """Return each day's skill score, given a book's outlooks by day and symbol.

        The days are consecutive, and begin at row `first` of the scorer's returns. A day with too
        few symbols scores NaN.
        """
        views = views_of(outlooks, {row - first: pairs for row, pairs in self._renames.items()})
        rows = np.arange(first, first + len(outlooks))
        among = ~np.isnan(views + self._inputs[0][rows])
        counts = among.sum(axis=1)
        scores = np.full(len(views), np.nan)
        counted = np.flatnonzero(counts >= FEWEST_SYMBOLS)
        step = _CELLS_AT_ONCE // views.shape[1] + 1
        for start in range(0, len(counted), step):
            days = counted[start : start + step]
            scores[days] = self._correlations(rows[days], views[days], among[days])
        payoffs = np.where(np.isnan(scores), np.nan, self._payoffs[rows])
        most = int((~np.isnan(outlooks)).sum(axis=1).max())
        return DailyScores(scores, counts, payoffs, most, bool(self._sectors[rows[-1]].any()))

    def score_pair(self, one: Series, other: Series, first: int = 0) -> DailyScores:
        """Return one book's score less the other's, from the outlooks that both gave."""
        absent = np.isnan(one) | np.isnan(other)
        ours, theirs = (self.score(np.where(absent, np.nan, o), first) for o in (one, other))
        return ours._replace(scores=ours.scores - theirs.scores)

    def _correlations(self, rows: NDArray[np.intp], views: Series, among: Mask) -> Series:
        """Return each day's correlation of the views with the ranked returns, net of the controls.

        Only the symbols in `among` count. A day on which either does not vary scores 0.
        """
        changed = (among != self._among[rows]).any(axis=1)
        if changed.any():
            self._rank(rows[changed], among[changed])
        ours = self._residuals(rows, views, _Peers(self._sectors[rows], among))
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
        peers = _Peers(self._sectors[rows], among)
        controls = ranked[:, 1:]
        self._among[rows] = among
        self._controls[rows] = controls
        if peers.has_sectors:  # Ranks are centred on the whole market already.
            controls = np.stack(list(map(peers.centred, controls.swapaxes(0, 1))), axis=1)
        self._inverse[rows] = np.linalg.pinv(controls @ controls.mT, 1e-13, hermitian=True)
        self._outcomes[rows] = unexplained = self._residuals(rows, ranked[:, 0], peers)
        scale = np.linalg.norm(unexplained, axis=1).clip(_NO_SPREAD) * np.sqrt(among.sum(axis=1))
        self._payoffs[rows] = np.vecdot(unexplained, np.where(among, inputs[:, 0], 0)) / scale

    def _residuals(self, rows: NDArray[np.intp], values: Series, peers: "_Peers") -> Series:
        """Return what is left of the values after regressing them on each day's controls.

        Centring on the peers stands for the constant and for one indicator of each sector.
        """
        controls = self._controls[rows].astype(float)
        centred = peers.centred(values)
        slopes = np.matvec(self._inverse[rows], np.matvec(controls, centred))
        return centred - peers.centred(np.vecmat(slopes, controls))


class _Peers:
    """Groups each day's counted symbols by sector. Those of no large sector form one group."""

    def __init__(self, sectors: Sectors, among: Mask) -> None:
        self._among = among
        width = int(sectors.max()) + 1
        of_the_rest = width * np.arange(len(among))[:, None]
        groups = sectors + of_the_rest
        sizes = np.bincount(groups[among], minlength=width * len(among))
        self._groups = np.where(sizes[groups] >= FEWEST_IN_A_SECTOR, groups, of_the_rest)
        self._sizes = np.bincount(self._groups[among], minlength=len(sizes)).clip(min=1)
        self.has_sectors = width > 1

    def centred(self, values: Series) -> Series:
        """Return each value less the mean of its group, and 0 for a symbol that does not count."""
        counted = np.where(self._among, values, 0)
        sums = np.bincount(self._groups.ravel(), counted.ravel(), len(self._sizes))
        return np.where(self._among, counted - (sums / self._sizes)[self._groups], 0)
