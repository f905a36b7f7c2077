"""Gives a backtest's model books their blind twins, and records what those find."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial

from trader_core.common.deadlines import within
from trader_core.common.problems import Problems
from trader_core.config.setup import Setup
from trader_core.engine.blind_twins import BlindTwins
from trader_core.engine.market_data import MarketData
from trader_core.journal.hindsight import MemoryTest
from trader_core.journal.journal import Journal


def plan_twins(
    twins: BlindTwins,
    setup: Setup,
    data: MarketData,
    sessions: Sequence[date],
    deciding_days: Sequence[date],
) -> None:
    """Plan a twin for each real model of each book, on that book's days and symbols."""
    for book in setup.model_books:
        if not book.latest_endpoint:
            continue
        cutoff = book.latest_endpoint.model.knowledge_cutoff() or date.max
        due = (day for day in deciding_days if day > cutoff and book.is_due(day, data.calendar))
        symbols = {day: data.symbols_of(book, day) for day in due}
        later = [day for day in sessions if day > cutoff]
        for endpoint in book.real_endpoints:
            try:
                template = within(book.timeout_seconds, partial(book.blind_template, endpoint))
            except (Exception, SystemExit):
                break  # The book fails in its turn and says why, or else gets no verdict.
            twins.add(book.name, endpoint, template, later, symbols, weekly=book.weekly)


def record_memory_tests(
    tests: Mapping[str, MemoryTest], setup: Setup, journal: Journal, problems: Problems
) -> None:
    """Record each book's test, joined with those of its sources, and warn of those that failed."""
    for book in setup.books:
        names = [book.name, *(source.name for source in setup.sources_of(book.name))]
        if behind_it := [tests[name] for name in names if name in tests]:
            journal.hindsight.record_memory_test(book.name, MemoryTest.joined(behind_it))
    for name, test in tests.items():
        if test.failure:
            message = f"Memory not tested, so its skill gets no verdict: {test.failure}."
            problems.warn("memory_not_tested", message, name)
