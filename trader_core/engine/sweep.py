"""`trader sweep` backtests one setting of a book after another, keeping only equity and cash."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.memory import Doubts
from trader_core.analysis.multiplicity import gives_outlooks
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.tries import Look, Try, setup_of_a_try
from trader_core.analysis.tuning import SourcesRecord
from trader_core.api.bars import Series
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.strategy import warmup_of
from trader_core.common.alarm import keeping_the_alarm
from trader_core.common.json_text import digest
from trader_core.common.problems import Problems
from trader_core.config.code import code_fingerprint
from trader_core.config.schema import AccountTable
from trader_core.config.setup import BookSetup, Setup, SignalsBookSetup
from trader_core.deciders.choice import decider_for
from trader_core.deciders.decider import Decider, SourceDay
from trader_core.engine.backtest import Backtest, backtest_header, simulate
from trader_core.engine.book_manager import BookManager, ManagedBook
from trader_core.engine.day import Engine, Turn
from trader_core.engine.decision_log import NoLog
from trader_core.engine.market_data import MarketData
from trader_core.engine.past import TURNS_PER_COMMIT, Past, expected_bars, load_past, without_gc
from trader_core.engine.processes import Job, Workers, processes_for
from trader_core.engine.recording import recording_prices
from trader_core.engine.setups import setup_record
from trader_core.engine.sources import SourceBoard
from trader_core.engine.vetting import Vetting, identity_of
from trader_core.gateway.estimates import total_cost
from trader_core.gateway.gateway import LEFT_FOR_A_REPEAT
from trader_core.journal.drafts import Draft
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore


@dataclass(frozen=True, slots=True)
class SweepOutcome:
    """The daily equity and cash of each setting of a sweep, and what went wrong."""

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
    """Runs all checks on a setting. In the sweep, most have had only some."""
    sources: SourcesRecord


def sweep(
    setup: Setup,
    accounts: Sequence[AccountTable],
    asked: Backtest,
    meanwhile: Callable[[], object],
) -> SweepOutcome:
    """Backtest one book's settings over the days in `asked`, each with one of `accounts`.

    They are the setup's first books. The others are their sources, which are backtested once,
    beforehand. `meanwhile` is work that this process can do while others simulate.
    """
    problems, progress = Problems(), asked.progress
    books, sources = setup.books[: len(accounts)], setup.books[len(accounts) :]
    look = Look(setup.tries_file, "sweep", problems)
    bars = len(books) * expected_bars(setup, asked.first, asked.last)
    count = processes_for(len(books), bars)
    workers = Workers(setup.rebuild, count if count > 1 else 0, _simulate_in_a_worker)
    with workers, without_gc(setup):
        data, days = load_past(setup, asked.first, asked.last, (), progress, problems)
        of_sources = replace(setup, books=sources)
        views, record = _backtest_sources(of_sources, data, days, asked, look, problems)
        simulator = _SettingsSimulator(setup, accounts, data, days, views)
        finished = simulator.simulate(simulator.order)
        if count := len(workers):
            jobs = [Job("some settings", simulator.order[n::count]) for n in range(count)]
            workers.share((Past.of(data, days, ()), accounts, views))
            finished = workers.run(jobs, here=simulator.simulate)
        prices = Draft()
        found = [Problems() for _ in books]
        equity, cash = np.empty((2, len(books), len(days)))
        with progress("Trying settings", len(books)) as tick:
            for _ in recording_prices(simulator.turns, data, prices):
                pass
            prices.commit()
            meanwhile()
            for number, marks, own in finished:
                equity[number], cash[number] = marks
                found[number].extend(own)
                tick()
    symbols = list(books[0].universe or data.universe)
    completed = [at for at in range(len(books)) if equity[at, 0] >= 0]
    _enter_settings(look, [replace(setup, books=[books[at], *sources]) for at in completed], days)
    return SweepOutcome(
        days=days,
        symbols=symbols,
        equity=equity,
        cash=cash,
        problems=problems.listed(),
        problems_of_settings=found,
        prices=prices,
        vetting=Vetting(data, days),
        sources=record,
    )


def _enter_settings(look: Look, settings: Sequence[Setup], days: Sequence[date]) -> None:
    """Enter the settings that give outlooks as tries. Each is the first book of its setup."""
    tries = {}
    fingerprint: Callable[[type], str | None] = cache(code_fingerprint)
    for setup in settings:
        book, market = setup.books[0], setup.market
        if gives_outlooks(book) and len(book.universe or market.symbols) >= FEWEST_SYMBOLS:
            code = fingerprint(type(book.strategy))
            record = setup_of_a_try(setup_record(setup, book), code, market.listed)
            tries[digest(record)] = Try(book.name, record, str(days[0]), str(days[-1]))
    look.enter(list(tries.values()), tests=len(tries))


def _backtest_sources(
    setup: Setup,
    data: MarketData,
    days: Sequence[date],
    asked: Backtest,
    look: Look,
    problems: Problems,
) -> tuple[Mapping[tuple[str, date], SourceDay], SourcesRecord]:
    """Backtest the setup's books. Return what each thinks on each day, and their record.

    Raise `InputError` if one of them cannot run, or does not get to the last day.
    """
    if not setup.books:
        return {}, SourcesRecord()
    own = Problems()
    vetting = Vetting(data, days)
    with closing(Draft()) as draft, ReplyStore(setup.reply_store, "backtest") as replies:
        draft.header = backtest_header(setup, data)
        may_run = all(vetting.passes(book, own) for book in setup.books)
        is_finished = may_run and simulate(setup, data, days, asked, draft, replies, look, own)
        ending = [p for p in own.listed() if p.code in ("book_failed", *LEFT_FOR_A_REPEAT)]
        if ending or not is_finished:
            raise InputError(
                f"The sweep needs all its sources' days. {(ending or own.listed())[0]}"
            )
        board = SourceBoard(setup, draft, lambda name, day: True)
        views = {
            (book.name, day): board.read(book.name, data.at_close(day))
            for day in days
            for book in setup.books
        }
        costs = [usage.cost for book in setup.books for usage in draft.calls.usage(book.name)]
        look.enter_books(draft, [book.name for book in setup.books], scoring=True)
        comparison = Comparison(draft, Scope())
        recorded = comparison.prices.days
        doubts = [comparison.memory.doubts(book, recorded) for book in comparison.shown]
    problems.extend(own.listed())
    models = [one.record for book in setup.model_books for one in book.endpoints]
    has_signals = any(isinstance(book, SignalsBookSetup) for book in setup.books)
    return views, SourcesRecord(
        models, total_cost(costs), reduce(Doubts.joined, doubts), has_signals
    )


class _Simulated(NamedTuple):
    """What came of the setting with this index."""

    number: int
    marks: Series
    """A row of its equity and one of its cash at each close. It is NaN if the setting failed."""
    problems: Sequence[Problem]


def _simulate_in_a_worker(
    setup: Setup,
    common: tuple[Past, Sequence[AccountTable], Mapping[tuple[str, date], SourceDay]],
    numbers: Sequence[int],
) -> Iterator[_Simulated]:
    """Backtest some of a sweep's settings, with the setup that this worker has built."""
    past, accounts, views = common
    with without_gc(setup):
        data = past.market_data(setup)
        yield from _SettingsSimulator(setup, accounts, data, past.days, views).simulate(numbers)


class _SettingsSimulator:
    """Backtests a sweep's settings, in any process."""

    def __init__(
        self,
        setup: Setup,
        accounts: Sequence[AccountTable],
        data: MarketData,
        days: Sequence[date],
        views: Mapping[tuple[str, date], SourceDay],
    ) -> None:
        """The setup's first books each have one of `accounts`. `views` are by source and day."""
        books = setup.books[: len(accounts)]
        self._setup = replace(setup, books=books)
        self._accounts = accounts
        self._views = views
        self._data = data
        self._vetting = Vetting(data, days, sparing=True)
        self.turns = [Turn([day], data.at_close(day)) for day in days]
        kinds = [(identity_of(book.strategy), book.weekly) for book in books]
        self.order = sorted(range(len(kinds)), key=kinds.__getitem__)
        """Settings that differ only in their limits and guards are adjacent, and share a study."""
        warmup = max(warmup_of(book.strategy) for book in books)
        data.snapshot.stretches.keep_from_now_on(warmup)

    def simulate(self, numbers: Sequence[int]) -> Iterator[_Simulated]:
        """Backtest the settings at these indexes, and yield what came of each."""
        books = self._setup.books
        failed = np.full((2, len(self.turns)), np.nan)
        with closing(Draft()) as journal:
            for _, alike in groupby(numbers, key=lambda number: _study_key(books[number])):
                decider = None
                for number in alike:
                    book, marks = books[number], failed
                    problems = Problems()
                    if self._vetting.passes(book, problems):
                        decider = decider or decider_for(book)
                        marks = self._backtest(number, decider, journal, problems)
                    if any(problem.code == "book_failed" for problem in problems.listed()):
                        marks, decider = failed, None
                    yield _Simulated(number, marks, problems.listed())

    def _backtest(
        self, number: int, decider: Decider, journal: Journal, problems: Problems
    ) -> Series:
        """Run one setting through all days, and return a row of its equity and one of its cash."""
        book, account = self._setup.books[number], self._accounts[number]
        setup = replace(self._setup, books=[book], cash=account.cash, costs=account.costs)
        data = self._data
        manager = _MarksOnly(setup, journal, data, {book.name: decider})
        engine = Engine(
            setup,
            journal,
            data.calendar,
            manager,
            NoLog(),
            problems,
            TURNS_PER_COMMIT,
            read_source=lambda name, market: self._views[name, market.day],
        )
        with without_gc(setup), keeping_the_alarm():
            engine.run(self.turns)
        manager.report_unpriced(self.turns[-1].sessions[-1], problems)
        last_of_each_day = {mark.day: mark for mark in manager.books[0].book.marks}
        marks = last_of_each_day.values()
        return np.array([[float(m.equity) for m in marks], [float(m.cash) for m in marks]])


def _study_key(book: BookSetup) -> object:
    """Return a value that is equal for settings that can share a decider and its study."""
    return type(book.strategy), book.strategy.config, book.weekly, book.timeout_seconds


class _MarksOnly(BookManager):
    """A book manager that writes no book to the journal."""

    def save(self, managed: ManagedBook) -> None:
        """Bring the book's prices up to date, and drop its history."""
        managed.valuation.store_prices()
        self.save_history(managed)

    def save_history(self, managed: ManagedBook) -> None:
        """Drop the book's decisions and events. Its worth at each close stays in memory."""
        managed.unsaved.clear()
        managed.book.events.clear()
