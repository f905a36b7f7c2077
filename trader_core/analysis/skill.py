"""Each book's skill, and each shadow's against the reference's, from the journal.

A test is one verdict that is sought: on a book, or on a pair of books. All tests share one 5%
chance of a false verdict, so each needs more evidence the more there are.

A reference that gives no outlooks is paired with no book. Its source takes its place, or else the
first forecast.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.controls import LOOK_BACK, controls, outcomes, past_return
from trader_core.analysis.performance import Performance
from trader_core.analysis.power import MARGIN
from trader_core.analysis.prices import carried_forward
from trader_core.analysis.scoring import DailyScores, Scorer
from trader_core.analysis.timing import Delays, delayed, same_delays
from trader_core.analysis.verdict import Verdict, judge
from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Series
from trader_core.api.strategy import Strategy
from trader_core.common.views import standing
from trader_core.config.setup import BookSetup, ModelBookSetup
from trader_core.journal.database import IsoDay
from trader_core.journal.journal import Journal

Test = frozenset[str]
"""The name of a book, or those of a pair."""


@dataclass(frozen=True, slots=True)
class Skill:
    """The daily skill scores of one book, or of one less another, and the verdict on them."""

    days: Sequence[IsoDay]
    scores: Series
    """One for each of those days, which are the ones that count."""
    symbols: int
    """How many were scored on a usual day or, until a day is scored, the most with an outlook."""
    verdict: Verdict
    before_cutoff: Series
    """The scores of the days that a model may remember."""


class Skills:
    """Works out skill scores and their verdicts, and caches them.

    `of(book)` returns a book's `Skill`, and `of(shadow, reference)` that of the gap between two. A
    book is scored from the start of its segment, on the prices up to the last compared day.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._prices = comparison.prices
        self._days = self._prices.days[: self._prices.row[comparison.last] + 1]
        self._outlook_spans = comparison.journal.outlooks.spans()
        judged = judged_in(comparison.journal, comparison.all_books.values())
        first, last = comparison.shown[0], comparison.last
        running = [b for b in comparison.all_books.values() if b.days[0] <= last <= b.days[-1]]
        self.reference = _skill_reference(
            first, running, self._outlook_spans, first.comparable_since(last), last
        )
        """The book that the others' skill is measured against."""
        self.shadows = [book for book in comparison.shown if book is not self.reference]
        scored = [book.name for book in comparison.shown if book.name in self._outlook_spans]
        shown = {frozenset([name]) for name in scored}
        if self.reference.name in self._outlook_spans:
            shown = tests_among([self.reference.name, *scored])
        self._last: tuple[Delays, Scorer] | None = None
        self.of = cache(self._measure)
        self.tests = max(len(judged | shown), 1)

    def _measure(self, *books: Performance, since: IsoDay = "") -> Skill | None:
        """Return the skill of a book, or of a shadow less its reference; None without outlooks.

        No day before `since` is scored.
        """
        if any(book.name not in self._outlook_spans for book in books):
            return None
        comparison, days = self._comparison, self._days
        first = bisect_left(days, max(since, *(comparison.unchanged_since[b.name] for b in books)))
        outlooks = [self._outlooks(book, first) for book in books]
        most = int(np.all(~np.isnan(outlooks), axis=0).sum(axis=1).max())
        if not most:
            return None
        scorer = self._scorer_for([book.name for book in books])
        daily: DailyScores = (
            scorer.score(outlooks[0], first)
            if len(books) == 1
            else scorer.score_pair(outlooks[0], outlooks[1], first)
        )
        scored = ~np.isnan(daily.scores)
        scored[: max(bisect_left(days, str(comparison.scope.first or "")) - first, 0)] = False
        remembered = np.any([book.may_remember(days[first:]) for book in books], axis=0)
        counted = scored & ~remembered
        return Skill(
            days=[days[first + row] for row in np.flatnonzero(counted)],
            scores=daily.scores[counted],
            symbols=round(float(np.median(daily.symbols[scored]))) if scored.any() else most,
            verdict=judge(daily.scores[counted], self.tests, MARGIN),
            before_cutoff=daily.scores[scored & remembered],
        )

    def _outlooks(self, book: Performance, first: int) -> Series:
        """Return a book's outlooks by day and symbol, from row `first` on.

        On a weekly schedule, an outlook stands until the next is due.
        """
        prices = self._prices
        days = self._days[first:]
        given = self._comparison.journal.outlooks.table(book.name, days, prices.column)
        due = book.is_due(prices.days)[first : len(self._days)]
        return given if due.all() else standing(given, due)

    def _scorer_for(self, books: Sequence[str]) -> Scorer:
        """Return a scorer whose returns start at the first opens after these books decided."""
        delays = self._prices.delays(books)
        if self._last is None or not same_delays(delays, self._last[0]):
            on_time, traits = self._outcomes_and_controls
            self._last = delays, Scorer(delayed(on_time, delays, each_once=True), traits)
        return self._last[1]

    @cached_property
    def _outcomes_and_controls(self) -> tuple[Series, list[Series]]:
        """The returns that outlooks are scored on, and the tables of `controls`, by day and symbol.

        The controls are volatility, beta, momentum, and the last month's, week's and day's returns.
        """
        prices = self._prices
        count = len(self._days)
        closes, factors = (table[: LOOK_BACK + count] for table in self._closes_and_factors())
        closes = closes * factors
        opens = prices.opens[:count] * factors[LOOK_BACK:]
        traits = controls(closes, self._market_returns(closes))
        of_members = np.where(prices.excluded[:count], np.nan, outcomes(opens))
        return of_members, [trait[LOOK_BACK:] for trait in traits]

    def _closes_and_factors(self) -> tuple[Series, Series]:
        """Return a table of closes, and one of factors that adjust for splits and dividends.

        Both begin `LOOK_BACK` sessions before the journal's first day. Between two such events a
        factor stays exactly the same, so that equal returns stay tied.
        """
        prices = self._prices
        before = ((LOOK_BACK, 0), (0, 0))
        closes, growth = (
            np.pad(table, before, constant_values=np.nan)
            for table in (prices.closes, prices.growth)
        )
        for symbol, day, *earlier in self._comparison.journal.days.histories():
            end = LOOK_BACK + prices.row[day]
            cells = slice(end - len(earlier[0]), end), prices.column[symbol]
            unknown = np.isnan(closes[cells])
            for table, values in zip((closes, growth), earlier, strict=True):
                np.copyto(table[cells], values, where=unknown)
        growth[1:] /= closes[1:] / carried_forward(closes)[:-1]
        growth[0] = 1
        return closes, np.nancumprod(growth, axis=0, dtype=float)

    def _market_returns(self, closes: Series) -> Series:
        """Return the market's daily returns: the benchmark's, or else the mean of the universe."""
        prices = self._prices
        if prices.benchmark in prices.column:
            return past_return(closes[:, prices.column[prices.benchmark]], 1)
        returns = past_return(closes, 1)
        decided = np.flatnonzero(prices.in_universe.any(axis=1))
        latest = decided.searchsorted(np.arange(len(closes)) - LOOK_BACK, "right") - 1
        members = prices.in_universe[decided[latest.clip(min=0)]] & ~np.isnan(returns)
        counts = np.where(members.any(axis=1), members.sum(axis=1), np.nan)
        return np.asarray(returns.sum(axis=1, where=members) / counts)


def tests_among(books: Sequence[str]) -> set[Test]:
    """Return the verdicts on skill that these books call for, each as a set of names.

    They are each book alone, and each other book with the first: {a}, {b} and {a, b} for a and b.
    """
    return {frozenset(test) for name in books for test in ([name], [name, books[0]])}


def expected_tests(books: Sequence[BookSetup]) -> set[Test]:
    """Return the verdicts on skill that a report on these books will seek, before they have run.

    The live book, if there is one, comes first.
    """
    scored = [book.name for book in books if _gives_outlooks(book)]
    forecasts = [book.name for book in books if book.is_a_forecast]
    candidates = [books[0].name, *books[0].sources, *forecasts]
    if reference := next((name for name in candidates if name in scored), None):
        return tests_among([reference, *scored])
    return {frozenset([name]) for name in scored}


def _gives_outlooks(book: BookSetup) -> bool:
    """Tell, without running it, whether a book can be expected to give outlooks.

    Any can, but a portfolio that has no model, no study and no blend of sources.
    """
    strategy = book.strategy
    if isinstance(book, ModelBookSetup) or not isinstance(strategy, PortfolioStrategy):
        return True
    has_a_study = type(strategy).study is not Strategy.study
    has_its_own = type(strategy).own_outlooks is not PortfolioStrategy.own_outlooks
    return has_a_study or (has_its_own and len(book.sources) != 1)


def judged_in(journal: Journal, books: Collection[Performance]) -> set[Test]:
    """Return every book and pair whose skill the journal could ever judge, each as a set of names.

    They are each book that has given outlooks, and each such book paired with a reference that gave
    outlooks at the same time. They all share the allowed chance of a false verdict.
    """
    spans = journal.outlooks.spans()
    tests = {frozenset([name]) for name in spans}
    for book, first, last in _references(books):
        reference = _skill_reference(book, books, spans, first, last).name
        tests |= {
            frozenset([reference, name])
            for name, span in spans.items()
            if reference in spans
            and max(first, span[0], spans[reference][0]) <= min(last, span[1], spans[reference][1])
        }
    return tests


def _skill_reference(
    reference: Performance,
    books: Collection[Performance],
    spans: Mapping[str, tuple[IsoDay, IsoDay]],
    first: IsoDay,
    last: IsoDay,
) -> Performance:
    """Return the one of `books` that stands for the reference in skill, from `first` to `last`.

    That is the first to give outlooks then, of the reference, its sources and the forecasts.
    `spans` has each book's first and last day with outlooks.
    """
    names = reference.sources_on(last)
    sources = [book for book in books if book.name in names]
    sources.sort(key=lambda book: -len(book.sources_on(last)))  # A blend before its parts.
    forecasts = [book for book in books if book.is_a_forecast(last)]
    forecasts.sort(key=lambda book: book.days[-1] < last)
    for book in (reference, *sources, *forecasts):
        if book.name in spans and spans[book.name][0] <= last and first <= spans[book.name][1]:
            return book
    return reference


def _references(books: Iterable[Performance]) -> Iterator[tuple[Performance, IsoDay, IsoDay]]:
    """Yield each book that has been the reference, with the first day and the last of that.

    That is the live book or, where none has been live, the first of those that still run.
    """
    books = list(books)
    any_live = False
    for book in books:
        ends = [book.days[bisect_right(book.days, s.first) - 2] for s in book.segments[1:]]
        for segment, last in zip(book.segments, [*ends, book.days[-1]], strict=False):
            if segment.setup["live"]:
                any_live = True
                yield book, segment.first, last
    if books and not any_live:
        first_running = max(books, key=lambda book: book.days[-1])
        yield first_running, first_running.days[0], first_running.days[-1]
