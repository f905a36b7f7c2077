"""Where a book's skill is: how long it lasts, in which symbols, and what is left after costs.

The sheet describes the days that count towards the book's verdict, and gives no verdict of its own.
Tables have a row for each day and a column for each symbol, with NaN for no value.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from trader_core.analysis.figures import Figure, figure_of
from trader_core.analysis.performance import Performance
from trader_core.analysis.scoring import (
    FEWEST_SYMBOLS,
    Mask,
    ScoredDays,
    correlations,
    sizes_of,
)
from trader_core.analysis.skill import Skill, Skills
from trader_core.analysis.top_fifth import PERIODS, TopFifth, Trading
from trader_core.api.allocation import Period
from trader_core.api.bars import Series
from trader_core.common.views import centred_ranks, standing
from trader_core.prompt.template import SHOWN

HORIZON = 20
QUANTILES = 5
_A_WEEK = 5
_WEEKLY_FROM, MONTHLY_FROM = 3, 15
"""For how many days an edge must last to be worth that period."""
_UNFADED = 2 / 3
"""For a monthly one, the share of its first week's score that its last two must have too."""

SliceKind = Literal["sector", "between_sectors", "section"]


class Slice(NamedTuple):
    """The score of some of a book's outlooks."""

    kind: SliceKind
    name: str
    score: Figure
    share: float | None = None
    """Its share of the scored outlooks. The scores of a kind, weighted by that, give the book's."""


class Spread(NamedTuple):
    """How the outlooks as they were given line up with the outcomes, with no controls."""

    rank_ic: Figure
    quantiles: Sequence[Figure]
    """Each fifth's outcome less the day's mean, from the worst outlooks to the best."""
    top_lead: Figure
    """The top fifth's outcome less that of the middle three."""
    bottom_lag: Figure
    """The middle three's outcome less that of the bottom fifth."""


class Sheet:
    """Works out the figures of one book's sheet. The book must have a day that counts."""

    def __init__(self, skills: Skills, book: Performance, skill: Skill) -> None:
        self._skills, self._book, self.skill = skills, book, skill
        self._first = first = skills.first_row(book)
        self._days = skills.market.days[first:]
        self._counted = np.flatnonzero(np.isin(self._days, skill.days))
        """The rows of the days that count, from `_first`."""
        self._scorer = skills.market.scorer_for([book.name])
        self._outlooks = skills.outlooks(book, first)
        self._views = self._scorer.views(self._outlooks, first)
        self.top = max(round(skill.symbols / QUANTILES), 1)
        """How many symbols are the best fifth."""

    def _parts(self) -> Iterator[ScoredDays]:
        return self._scorer.in_parts(self._views, self._first, self._counted)

    @cached_property
    def monthly(self) -> dict[str, tuple[Figure, int]]:
        """Each month's score and number of days, by its year and month."""
        months = np.array([day[:7] for day in self.skill.days])
        scores = {month: self.skill.scores[months == month] for month in np.unique(months).tolist()}
        return {month: (figure_of(own), len(own)) for month, own in scores.items()}

    @cached_property
    def decay(self) -> list[Figure]:
        """The score against the single day's return 1 to `HORIZON` days on."""
        scores = [[self._later(some, lag) for lag in range(HORIZON)] for some in self._parts()]
        return list(map(figure_of, np.concatenate(scores, axis=1)))

    def _later(self, some: ScoredDays, lag: int) -> Series:
        """Return these days' scores against the outcomes so many days later; NaN without those."""
        outcomes, among = self._scorer.outcomes, some.regression.among
        rows = (some.rows + lag).clip(max=len(outcomes) - 1)  # The last row has no outcome.
        ranks = some.regression.residuals(self._scorer.outcome_ranks(rows, among))
        counts = np.count_nonzero(among & ~np.isnan(outcomes[rows]), axis=1)
        return np.where(counts >= FEWEST_SYMBOLS, correlations(some.views, ranks), np.nan)

    @cached_property
    def followed(self) -> Series:
        """The means of `decay`, for as many days as the prices reach."""
        return np.array(
            list(takewhile(lambda mean: mean is not None, (f.mean for f in self.decay)))
        )

    @cached_property
    def lasts_days(self) -> int | None:
        """For how many days the edge lasts; None if the first day shows none.

        That is the opening stretch whose scores together lie furthest above zero, and any days
        right after it that are above zero by themselves.
        """
        if not self.decay[0].is_positive:
            return None
        sums = self.followed.cumsum()
        days = int((sums / np.sqrt(np.arange(1, len(sums) + 1))).argmax()) + 1
        return days + len(list(takewhile(lambda figure: figure.is_positive, self.decay[days:])))

    @property
    def rebalance(self) -> Period:
        """The period that suits the edge. Without an edge it is `top_ranked`'s usual one."""
        days = self.lasts_days or _WEEKLY_FROM
        if days < _WEEKLY_FROM:
            return "daily"
        scores = self.followed
        has_faded = scores[-2 * _A_WEEK :].mean() < _UNFADED * scores[:_A_WEEK].mean()
        return "weekly" if days < MONTHLY_FROM or has_faded else "monthly"

    @cached_property
    def spread(self) -> Spread:
        """The rank IC and the quantiles."""
        outlooks = self._outlooks[self._counted]
        outcomes = self._scorer.outcomes[self._first + self._counted]
        among = ~np.isnan(outlooks + outcomes)
        enough = among.sum(axis=1) >= FEWEST_SYMBOLS
        among, outlooks, outcomes = among[enough], outlooks[enough], outcomes[enough]
        ours, theirs = (centred_ranks(np.where(among, t, np.nan)) for t in (outlooks, outcomes))
        varies = np.isfinite(sizes_of(ours, theirs))
        fifths = _fifths(np.where(among, outlooks, np.nan)[varies], ours[varies])
        outcomes = outcomes[varies] - _daily_means(outcomes[varies], among[varies])[:, None]
        means = [_daily_means(outcomes, fifths == fifth) for fifth in range(1, QUANTILES + 1)]
        middle = _daily_means(outcomes, (fifths > 1) & (fifths < QUANTILES))
        return Spread(
            rank_ic=figure_of(correlations(ours, theirs)[varies]),
            quantiles=list(map(figure_of, means)),
            top_lead=figure_of(means[-1] - middle),
            bottom_lag=figure_of(middle - means[0]),
        )

    @cached_property
    def slices(self) -> list[Slice]:
        """The score by sector, between sectors, and by whether a section had something to show."""
        sections = self._section_masks()
        sectors = {n: name for name, n in self._skills.market.sector_numbers.items() if name}
        if not (sections or sectors):
            return []
        totals = defaultdict(list)
        between = []
        for some in self._parts():
            among = some.regression.among
            scale = among.sum(axis=1) / sizes_of(some.views, some.outcomes)
            shares = some.views * some.outcomes * scale[:, None]  # Their mean is the day's score.
            of_sector = self._scorer.sectors[some.rows]
            masks: dict[tuple[SliceKind, str], Mask] = {
                **{
                    ("sector", sectors[n]): of_sector == n
                    for n in sorted(sectors, key=sectors.__getitem__)
                },
                **{("section", name): on[some.rows - self._first] for name, on in sections.items()},
            }
            for key, mask in masks.items():
                totals[key].append([np.vecdot(shares, mask), (mask & among).sum(axis=1)])
            if sectors:
                between.append(self._between_sectors(some))
        slices = []
        for (kind, name), parts in totals.items():
            sums, counts = np.concatenate(parts, axis=1)
            if counts.any():
                share = float(counts.sum() / self.skill.counts.sum())
                slices.append(Slice(kind, name, figure_of(sums, counts), share))
        if between:
            part = Slice("between_sectors", "between sectors", figure_of(np.concatenate(between)))
            slices.insert(sum(one.kind == "sector" for one in slices), part)
        return slices

    def _between_sectors(self, some: ScoredDays) -> Series:
        """Return what the sectors' means add to each day's score if sectors are not held equal."""
        plain, among = some.regression.without_sectors(), some.regression.among
        views = plain.residuals(self._views[some.rows - self._first])
        outcomes = plain.residuals(self._scorer.outcome_ranks(some.rows, among))
        shared = np.vecdot(some.regression.sector_means(views), outcomes)
        return np.asarray(shared / sizes_of(views, outcomes))

    def _section_masks(self) -> Mapping[str, Mask]:
        """Return where each section had something to show and where not, if both have happened."""
        comparison, shape = self._skills.comparison, self._outlooks.shape
        row, column = comparison.prices.row, self._skills.market.column
        # By cell, the states of the last call about it, and its symbol's place in that call.
        latest: dict[int, tuple[Mapping[str, str], int]] = {}
        calls = comparison.journal.calls.section_states(self._book.name, self._days[0])
        for day, symbols, states in calls:
            if day <= self._days[-1]:
                for place, symbol in enumerate(symbols):
                    latest[(row[day] - self._first) * shape[1] + column[symbol]] = states, place
        cells = np.array(list(latest), np.intp)
        masks: dict[str, Mask] = {}
        due = self._book.is_due(comparison.prices.days)[self._first :][: shape[0]]
        for name in sorted({name for states, _ in latest.values() for name in states}):
            lacking = np.full(shape, np.nan)
            lacking.flat[cells] = [
                name in states and states[name][place] != SHOWN for states, place in latest.values()
            ]
            lacks = standing(lacking, due)
            if (lacks[self._counted] == 0).any() and (lacks[self._counted] == 1).any():
                masks |= {f"with {name}": lacks == 0, f"without {name}": lacks == 1}
        return masks

    @cached_property
    def contributions(self) -> dict[str, Figure]:
        """The score with each other book's view as one more control, by that book's name."""
        others = (book for book in self._skills.comparison.shown if book is not self._book)
        found = {
            book.name: self._beside(book) for book in others if self._skills.has_outlooks(book)
        }
        return {name: figure for name, figure in found.items() if figure.mean is not None}

    def _beside(self, other: Performance) -> Figure:
        """Return the score net of another book's view, on the days when that has enough views."""
        first, days = self._skills.first_row(other), self._skills.market.days
        theirs = np.full(self._scorer.outcomes.shape, np.nan)
        theirs[first:] = self._scorer.views(self._skills.outlooks(other, first), first)
        theirs[self._skills.comparison.memory.doubts(other, days).is_ruled_out] = np.nan
        scores = []
        for some in self._parts():
            views = theirs[some.rows]
            control = some.regression.residuals(np.nan_to_num(views))
            slopes = control / sizes_of(control, control)[:, None]
            ours, outcomes = (
                table - control * np.vecdot(table, slopes)[:, None]
                for table in (some.views, some.outcomes)
            )
            counts = np.count_nonzero(some.regression.among & ~np.isnan(views), axis=1)
            scores.append(np.where(counts >= FEWEST_SYMBOLS, correlations(ours, outcomes), np.nan))
        return figure_of(np.concatenate(scores))

    @property
    def covers_its_universe(self) -> bool:
        """Whether it has had a view on each symbol of its universe."""
        universe = self._skills.comparison.universe_of(self._book)[self._first + self._counted]
        return not np.isnan(self._views[:, universe.any(axis=0)]).all(axis=0).any()

    @cached_property
    def trading(self) -> dict[Period, Trading]:
        """What a `top_ranked` book of the best fifth would do, by its period."""
        comparison = self._skills.comparison
        start, end = int(self._counted[0]), int(self._counted[-1]) + 1
        rows = slice(self._first + start, self._first + end)
        universe = comparison.universe_of(self._book)[rows]
        universe = universe | ~universe.any(axis=1, keepdims=True)  # No book decided on that day.
        days, views = self._days[start : end + 1], self._views[start:end]
        book = TopFifth(days, views, self._scorer.outcomes[rows], universe, self.top)
        counted = ~comparison.memory.doubts(self._book, self._days).is_ruled_out[start:end]
        return {period: book.trade(period, counted) for period in PERIODS}


def _fifths(outlooks: Series, ranks: Series) -> Series:
    """Return each outlook's fifth of its day, from 1 up, and 0 for none. Ties stay together.

    The borders are those of Alphalens. Where ties make two of them equal, the middle rank decides.
    """
    counts = np.count_nonzero(~np.isnan(outlooks), axis=1, keepdims=True)
    places = np.arange(QUANTILES + 1) * (counts - 1) / QUANTILES
    ordered = np.sort(outlooks, axis=1)
    below, above = (
        np.take_along_axis(ordered, f(places).astype(int), 1) for f in (np.floor, np.ceil)
    )
    fifths = np.ones(outlooks.shape)
    for border in range(1, QUANTILES):
        fifths += outlooks > below[:, [border]]
    is_tied = (below[:, :-1] == above[:, 1:]).any(axis=1)
    by_rank = np.floor(QUANTILES * (ranks[is_tied] / counts[is_tied] + 0.5)) + 1
    fifths[is_tied] = by_rank
    return np.where(np.isnan(outlooks), 0, fifths)


def _daily_means(values: Series, among: Mask) -> Series:
    """Return each day's mean of the values in a mask; NaN if there are none."""
    counts = among.sum(axis=1)
    return np.asarray(values.sum(axis=1, where=among) / np.where(counts, counts, np.nan))
