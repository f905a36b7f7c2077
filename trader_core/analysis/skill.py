"""Each book's skill, and each shadow's against the reference's, from the journal.

`tests` is how many verdicts share the 5% chance of a false one. On past days that includes the
earlier tries in the folder.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.memory import Cause, Doubts
from trader_core.analysis.multiplicity import judged_in, skill_reference, tests_among
from trader_core.analysis.performance import Performance
from trader_core.analysis.power import MARGIN, usual_deviation
from trader_core.analysis.scored_market import ScoredMarket
from trader_core.analysis.scoring import DailyScores, Mask
from trader_core.analysis.verdict import FIRST_DAY, Verdict, judge, radius
from trader_core.api.bars import Series
from trader_core.common.views import standing
from trader_core.journal.database import IsoDay
from trader_core.journal.hindsight import MemoryTest, Tried

NOT_TESTED = "memory not tested"
_WORDS_FOR_A_BOOK = {"ahead": "skill", "behind": "backwards", "undecided": "undecided"}


@dataclass(frozen=True, slots=True)
class Skill:
    """The daily skill scores of one book, or of one less another, and the verdict on them."""

    days: Sequence[IsoDay]
    scores: Series
    """One for each of those days, which are the ones that count."""
    counts: NDArray[np.intp]
    """How many symbols were scored on each of them."""
    symbols: int
    """How many were scored on a usual day or, until a day is scored, the most with an outlook."""
    verdict: Verdict
    tests: int
    tried: Tried
    """The earlier tries that are in `tests`. There are none if only days decided ahead count."""
    left_out: Mapping[Cause, Series]
    """The scores of the days that do not count, by the cause."""
    is_untested: bool
    """The days would give a verdict, but are past ones on which no blind twin cleared the model."""
    has_past_days: bool
    """Some of the days that count were decided when their outcome existed already."""
    memory_test: MemoryTest | None
    payoff: float | None
    """The mean of the `DailyScores.payoffs` of all scored days."""
    has_sectors: bool

    def deviation(self, *, pair: bool) -> float:
        """Return the deviation of the daily scores or, until that is measured, the usual one."""
        measured = self.verdict.deviation
        return measured or usual_deviation(self.symbols, pair=pair, has_sectors=self.has_sectors)

    def word(self, *, pair: bool) -> str | None:
        """Return the verdict as reports name it for a book, or for a `pair`; None with no days."""
        if self.is_untested:
            return NOT_TESTED
        if not self.verdict.days:
            return None
        return self.verdict.word if pair else _WORDS_FOR_A_BOOK[self.verdict.word]


def judge_skill(
    days: Sequence[IsoDay], daily: DailyScores, doubts: Doubts, tests: int, tried: Tried
) -> Skill:
    """Return the verdict on those of the daily scores that count.

    `tests` is how many verdicts are sought now. Past days also bear what was `tried` before, so
    they are left out where the days that were decided ahead give a narrower interval by themselves.
    """
    scored = ~np.isnan(daily.scores)
    causes = doubts.causes.copy()
    counted = scored & ~doubts.is_ruled_out
    if (counted & ~doubts.is_untested).any():
        causes[counted & doubts.is_untested] = "untested"
        counted &= ~doubts.is_untested
    if _is_narrower_alone(counted & doubts.is_ahead, tests, counted, tried.tests(tests)):
        causes[counted & ~doubts.is_ahead] = "tries"
        counted &= doubts.is_ahead
    trace = doubts.test.trace if doubts.test else None
    has_past_days = bool((counted & ~doubts.is_ahead).any())
    if doubts.is_ahead.any() and not has_past_days:
        tried, trace = Tried(), None
    verdict = judge(daily.scores[counted], tried.tests(tests), MARGIN + (trace or 0))
    symbols = np.median(daily.symbols[scored]) if scored.any() else daily.outlooks
    return Skill(
        days=list(compress(days, counted)),
        scores=daily.scores[counted],
        counts=daily.symbols[counted],
        symbols=round(float(symbols)),
        verdict=verdict,
        tests=tried.tests(tests),
        tried=tried,
        left_out={
            cause: daily.scores[scored & (causes == cause)]
            for cause in dict.fromkeys(causes[scored & ~counted])
        },
        is_untested=verdict.low is not None and bool(doubts.is_untested[counted].any()),
        has_past_days=has_past_days,
        memory_test=doubts.test,
        payoff=float(daily.payoffs[scored].mean()) if scored.any() else None,
        has_sectors=daily.has_sectors,
    )


def _is_narrower_alone(some: Mask, their_tests: int, every: Mask, all_tests: int) -> bool:
    """Tell whether some of the days give a narrower interval than all. No score enters into it."""
    if some.sum() < FIRST_DAY:
        return False
    return bool(radius(1, some.sum(), their_tests) < radius(1, every.sum(), all_tests))


class Skills:
    """Works out skill scores and their verdicts, and caches them.

    `of(book)` returns a book's `Skill`, and `of(shadow, reference)` that of the gap between two. A
    book is scored from the start of its segment, on the prices up to the last compared day.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.market = ScoredMarket(comparison.journal, comparison.prices, comparison.last)
        self._outlook_spans = comparison.journal.outlooks.spans()
        judged = judged_in(comparison.journal, comparison.all_books.values())
        first, last = comparison.shown[0], comparison.last
        running = [b for b in comparison.all_books.values() if b.days[0] <= last <= b.days[-1]]
        self.reference = skill_reference(
            first, running, self._outlook_spans, first.comparable_since(last), last
        )
        """The book that the others' skill is measured against."""
        self.shadows = [book for book in comparison.shown if book is not self.reference]
        scored = [book.name for book in comparison.shown if book.name in self._outlook_spans]
        shown = {frozenset([name]) for name in scored}
        if self.reference.name in self._outlook_spans:
            shown = tests_among([self.reference.name, *scored])
        self.of = cache(self._measure)
        self.tests = max(len(judged | shown), 1)
        """How many verdicts this journal and this comparison seek, without earlier tries."""

    def has_outlooks(self, book: Performance) -> bool:
        """Tell whether a book has ever given an outlook."""
        return book.name in self._outlook_spans

    def first_row(self, book: Performance) -> int:
        """Return the row of the market's days from which a book is scored."""
        return bisect_left(self.market.days, self.comparison.unchanged_since[book.name])

    def _measure(self, *books: Performance, since: IsoDay = "") -> Skill | None:
        """Return the skill of a book, or of a shadow less its reference; None without outlooks.

        No day before `since` is scored.
        """
        if not all(map(self.has_outlooks, books)):
            return None
        comparison = self.comparison
        starts = [comparison.unchanged_since[book.name] for book in books]
        first = bisect_left(self.market.days, max(since, *starts))
        days = self.market.days[first:]
        outlooks = [self.outlooks(book, first) for book in books]
        if np.isnan(outlooks).any(axis=0).all():
            return None
        scorer = self.market.scorer_for([book.name for book in books])
        doubts, *of_the_other = (comparison.memory.doubts(book, days) for book in books)
        if of_the_other:
            daily = scorer.score_pair(outlooks[0], outlooks[1], first)
            doubts = doubts.joined(*of_the_other)
        else:
            daily = scorer.score(outlooks[0], first)
        daily.scores[: bisect_left(days, str(comparison.scope.first or ""))] = np.nan
        tried = Tried.joined(
            comparison.journal.hindsight.tries(book.name, start, comparison.last)
            for book, start in zip(books, starts, strict=True)
        )
        return judge_skill(days, daily, doubts, self.tests, tried)

    def outlooks(self, book: Performance, first: int) -> Series:
        """Return a book's outlooks by day and symbol, from row `first` on.

        On a weekly schedule, an outlook stands until the next is due.
        """
        comparison, days = self.comparison, self.market.days
        given = comparison.journal.outlooks.table(book.name, days[first:], self.market.column)
        due = book.is_due(comparison.prices.days)[first : len(days)]
        return given if due.all() else standing(given, due)
