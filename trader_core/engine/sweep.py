"""`trader sweep` gives the engine one setting of a book after another, and keeps only the marks."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import groupby

import numpy as np

from trader_core.api.bars import Series
from trader_core.api.cycle import Problem
from trader_core.api.strategy import warmup_of
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.setup import BookSetup, Setup
from trader_core.deciders.choice import rule_decider
from trader_core.deciders.decider import Decider
from trader_core.engine.book_manager import BookManager, ManagedBook
from trader_core.engine.day import Engine, Turn
from trader_core.engine.decision_log import NoLog
from trader_core.engine.market_data import MarketData
from trader_core.engine.past import TURNS_PER_COMMIT, load_past, without_gc
from trader_core.engine.processes import in_processes, processes_for
from trader_core.engine.recording import recording_prices
from trader_core.engine.vetting import Vetting, identity_of
from trader_core.journal.drafts import Draft
from trader_core.journal.journal import Journal
from trader_core.market.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Swept:
    days: Sequence[date]
    symbols: Sequence[str]
    equity: Series
    cash: Series
    """Both have a row for each setting and a column for each day. It is NaN if that failed."""
    problems: Sequence[Problem]
    """Those of the config and the prices."""
    problems_of_settings: Sequence[Problems]
    prices: Journal
    """It has the prices, as a backtest records them, and no book."""
    vetting: Vetting
    """Most settings have had only some of its checks."""


def sweep(
    setup: Setup, first: date, last: date, progress: Progress, meanwhile: Callable[[], object]
) -> Swept:
    """`meanwhile` is work that this process can do while others simulate."""
    problems, books = Problems(), setup.books
    with without_gc():
        data, days = load_past(setup, first, last, (), progress, problems)
        _adjust_once(data.snapshot, days[0], max(warmup_of(book.strategy) for book in books))
        settings = _Settings(setup, data, days)
        count = processes_for(len(books), len(books) * data.snapshot.rows.size)
        shares = [partial(settings.simulate, settings.order[n::count]) for n in range(count)]
        prices, found = Draft(), [Problems() for _ in books]
        with in_processes(shares) as finished, progress("Trying settings", len(books)) as tick:
            for _ in recording_prices(settings.turns, data, prices):
                pass
            prices.commit()
            meanwhile()
            for number, own in finished:
                found[number].extend(own)
                tick()
    symbols = list(books[0].universe or data.universe)
    equity, cash = np.array(settings.marks)
    return Swept(days, symbols, equity, cash, problems.listed(), found, prices, Vetting(data, days))


def _adjust_once(snapshot: Snapshot, first: date, warmup: int) -> None:
    for symbol in snapshot.symbols:
        if span := snapshot.span(symbol, snapshot.index[first]):
            snapshot.stretches.keep(symbol, span.first, span.last, warmup)


class _Settings:
    def __init__(self, setup: Setup, data: MarketData, days: Sequence[date]) -> None:
        self._setup, self._data, self._vetting = setup, data, Vetting(data, days, sparing=True)
        self.turns = [Turn([day], data.at_close(day)) for day in days]
        kinds = [(identity_of(book.strategy), book.weekly) for book in setup.books]
        self.order = sorted(range(len(kinds)), key=kinds.__getitem__)
        """Settings that differ only in their limits and guards are adjacent, and share a study."""
        shape = 2, len(setup.books), len(days)
        self.marks = np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape)))).reshape(shape)
        """The equity and the cash, in memory that child processes share."""
        self.marks.fill(np.nan)

    def simulate(self, numbers: Sequence[int]) -> Iterator[tuple[int, list[Problem]]]:
        books = self._setup.books
        with closing(Draft()) as journal:
            for _, alike in groupby(numbers, key=lambda number: _study_of(books[number])):
                decider = None
                for number in alike:
                    book, problems = books[number], Problems()
                    if self._vetting.passes(book, problems):
                        decider = decider or rule_decider(book)
                        self.marks[:, number] = self._marks_of(book, decider, journal, problems)
                    if any(problem.code == "book_failed" for problem in problems.listed()):
                        self.marks[:, number], decider = np.nan, None
                    yield number, problems.listed()

    def _marks_of(
        self, book: BookSetup, decider: Decider, journal: Journal, problems: Problems
    ) -> Series:
        setup, data = replace(self._setup, books=[book]), self._data
        manager = _MarksOnly(setup, journal, data, {book.name: decider})
        engine = Engine(setup, journal, data.calendar, manager, NoLog(), problems, TURNS_PER_COMMIT)
        with without_gc():
            engine.run(self.turns)
        manager.flag_unpriced(self.turns[-1].sessions[-1], problems)
        marks = {
            mark.day: mark for mark in manager.books[0].book.marks
        }.values()  # Each day's last.
        return np.array([[float(m.equity) for m in marks], [float(m.cash) for m in marks]])


def _study_of(book: BookSetup) -> object:
    return type(book.strategy), book.strategy.config, book.weekly, book.timeout_seconds


class _MarksOnly(BookManager):
    def save(self, managed: ManagedBook) -> None:
        """The marks stay in the book, and all else is dropped."""
        managed.valuation.store_prices()
        managed.unsaved.clear()
        managed.book.events.clear()
