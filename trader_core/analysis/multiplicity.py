"""Counts the verdicts on skill that are sought at once.

A test is one verdict that is sought: on a book, or on a pair of books. All tests share one 5%
chance of a false verdict, so each needs more evidence the more there are.

A reference that gives no outlooks is paired with no book. Its source takes its place, or else the
first forecast.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from trader_core.analysis.performance import Performance
from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.strategy import Strategy
from trader_core.config.setup import BookSetup, ModelBookSetup
from trader_core.journal.database import IsoDay
from trader_core.journal.journal import Journal

Test = frozenset[str]
"""The name of a book, or those of a pair."""


def tests_among(books: Sequence[str]) -> set[Test]:
    """Return the verdicts on skill that these books call for, each as a set of names.

    They are each book alone, and each other book with the first: {a}, {b} and {a, b} for a and b.
    """
    return {frozenset(test) for name in books for test in ([name], [name, books[0]])}


def expected_tests(books: Sequence[BookSetup]) -> set[Test]:
    """Return the verdicts on skill that a report on these books will seek, before they have run.

    The live book, if there is one, comes first.
    """
    scored = [book.name for book in books if gives_outlooks(book)]
    forecasts = [book.name for book in books if book.is_a_forecast]
    candidates = [books[0].name, *books[0].sources, *forecasts]
    if reference := next((name for name in candidates if name in scored), None):
        return tests_among([reference, *scored])
    return {frozenset([name]) for name in scored}


def gives_outlooks(book: BookSetup) -> bool:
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
        reference = skill_reference(book, books, spans, first, last).name
        tests |= {
            frozenset([reference, name])
            for name, span in spans.items()
            if reference in spans
            and max(first, span[0], spans[reference][0]) <= min(last, span[1], spans[reference][1])
        }
    return tests


def skill_reference(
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
