"""The daily skill score: how well a book's outlooks ranked the returns that followed.

Arrays have a row for each day of decision and a column for each symbol, with NaN for no value.

A view is the rank of a book's outlook on a symbol, smoothed over recent days. The controls are six
traits, such as momentum and volatility, and the sectors. Their effect is taken out of both the
views and the returns.
"""

from collections.abc import Iterator, Sequence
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
Rows = NDArray[np.intp]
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


class ScoredDays(NamedTuple):
    """Some days of one book, with its views and the ranked outcomes net of the controls."""

    rows: Rows
    regression: "Regression"
    views: Series
    outcomes: Series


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
        self.outcomes = outcomes
        self._traits = controls
        self.sectors = np.zeros(outcomes.shape, np.int32) if sectors is None else sectors
        self._renames = renames or {}
        days, symbols = outcomes.shape
        self._among: Mask = np.zeros(outcomes.shape, dtype=bool)
        self._ranks = np.zeros((days, 1 + len(controls), symbols), dtype=np.float32)
        """Those of the outcome, and then those of each control."""
        self._inverse = np.zeros((days, len(controls), len(controls)))
        self._unexplained = np.zeros(outcomes.shape)
        """The outcomes' ranks, less what the controls explain."""
        self._payoffs = np.zeros(days)

    def views(self, outlooks: Series, first: int) -> Series:
        """Return a book's views, given its outlooks on consecutive days from row `first` on."""
        return views_of(outlooks, {row - first: pairs for row, pairs in self._renames.items()})

    def score(self, outlooks: Series, first: int = 0) -> DailyScores:
        """Return each day's skill score, given a book's outlooks by day and symbol.

        The days are consecutive, and begin at row `first` of the scorer's returns. A day with too
        few symbols scores NaN.
        """
        views = self.views(outlooks, first)
        rows = np.arange(first, first + len(outlooks))
        counts = np.count_nonzero(~np.isnan(views + self.outcomes[rows]), axis=1)
        scores = np.full(len(views), np.nan)
        for some in self.in_parts(views, first, np.flatnonzero(counts >= FEWEST_SYMBOLS)):
            scores[some.rows - first] = correlations(some.views, some.outcomes)
        payoffs = np.where(np.isnan(scores), np.nan, self._payoffs[rows])
        most = int((~np.isnan(outlooks)).sum(axis=1).max())
        return DailyScores(scores, counts, payoffs, most, bool(self.sectors[rows[-1]].any()))

    def score_pair(self, one: Series, other: Series, first: int = 0) -> DailyScores:
        """Return one book's score less the other's, from the outlooks that both gave."""
        absent = np.isnan(one) | np.isnan(other)
        ours, theirs = (self.score(np.where(absent, np.nan, o), first) for o in (one, other))
        return ours._replace(scores=ours.scores - theirs.scores)

    def in_parts(self, views: Series, first: int, days: Rows) -> Iterator[ScoredDays]:
        """Yield what some `days` of the views are scored on, for a few of those days at a time.

        The views begin at row `first`, and `days` are counted from there.
        """
        step = _CELLS_AT_ONCE // views.shape[1] + 1
        for start in range(0, len(days), step):
            own, rows = views[days[start : start + step]], first + days[start : start + step]
            among = ~np.isnan(own + self.outcomes[rows])
            changed = (among != self._among[rows]).any(axis=1)
            if changed.any():
                self._rank(rows[changed], among[changed])
            ranks = self._ranks[rows]
            regression = Regression(ranks[:, 1:], self.sectors[rows], among, self._inverse[rows])
            yield ScoredDays(rows, regression, regression.residuals(own), self._unexplained[rows])

    def outcome_ranks(self, rows: Rows, among: Mask) -> Series:
        """Return the ranks of these rows' outcomes among some symbols. A missing one gets 0."""
        ranks: Series = self._ranks[rows, 0].astype(float)
        differ = (among != self._among[rows]).any(axis=1)
        ranks[differ] = centred_ranks(np.where(among[differ], self.outcomes[rows[differ]], np.nan))
        return ranks

    def _rank(self, rows: Rows, among: Mask) -> None:
        """Rank the returns and controls of the days in `rows`, among the symbols in that mask.

        It stores the ranks, and what of the returns' ranks the controls do not explain.
        """
        inputs = np.stack([values[rows] for values in (self.outcomes, *self._traits)], axis=1)
        ranks = centred_ranks(np.where(among[:, None], inputs, np.nan))
        regression = Regression(ranks[:, 1:], self.sectors[rows], among)
        self._among[rows] = among
        self._ranks[rows] = ranks
        self._inverse[rows] = regression.inverse
        self._unexplained[rows] = unexplained = regression.residuals(ranks[:, 0])
        scale = np.linalg.norm(unexplained, axis=1).clip(_NO_SPREAD) * np.sqrt(among.sum(axis=1))
        self._payoffs[rows] = np.vecdot(unexplained, np.where(among, inputs[:, 0], 0)) / scale


def correlations(one: Series, other: Series) -> Series:
    """Return each day's correlation of two centred tables. It is 0 if either does not vary."""
    return np.asarray(np.vecdot(one, other) / sizes_of(one, other))


def sizes_of(one: Series, other: Series) -> Series:
    """Return each day's product of two tables' lengths, or infinity if either does not vary."""
    ours, theirs = (np.sqrt(np.vecdot(table, table)) for table in (one, other))
    return np.where(np.minimum(ours, theirs) > _NO_SPREAD, ours * theirs, np.inf)


class Regression:
    """Takes the effect of some days' controls and sectors out of any values."""

    def __init__(
        self,
        ranks: NDArray[np.floating],
        sectors: Sectors,
        among: Mask,
        inverse: Series | None = None,
    ) -> None:
        """`ranks` are the controls', by day, control and symbol. `inverse` saves working it out."""
        self.among = among
        """The symbols that count."""
        self._controls = controls = ranks.astype(float, copy=False)
        self._peers = peers = _Peers(sectors, among)
        if inverse is None:
            if peers.has_sectors:  # Ranks are centred on the whole market already.
                controls = np.stack(list(map(peers.centred, controls.swapaxes(0, 1))), axis=1)
            inverse = np.linalg.pinv(controls @ controls.mT, 1e-13, hermitian=True)
        self.inverse = inverse

    def residuals(self, values: Series) -> Series:
        """Return what is left of the values after regressing them on each day's controls.

        Centring on the peers stands for the constant and for one indicator of each sector.
        """
        centred = self._peers.centred(values)
        slopes = np.matvec(self.inverse, np.matvec(self._controls, centred))
        return centred - self._peers.centred(np.vecmat(slopes, self._controls))

    def without_sectors(self) -> "Regression":
        """Return the regression on the same controls, in which sectors are not held equal."""
        return Regression(self._controls, np.zeros(self.among.shape, np.int32), self.among)

    def sector_means(self, values: Series) -> Series:
        """Return, for each symbol that counts, the mean of the values in its sector."""
        return np.where(self.among, values, 0) - self._peers.centred(values)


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
        if not self.has_sectors:
            return np.asarray(counted - self._among * (counted.sum(axis=1) / self._sizes)[:, None])
        sums = np.bincount(self._groups.ravel(), counted.ravel(), len(self._sizes))
        return np.where(self._among, counted - (sums / self._sizes)[self._groups], 0)
