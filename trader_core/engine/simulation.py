"""Takes a backtest's books through its days, in several processes if that pays."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from trader_core.api.cycle import Problem
from trader_core.common.alarm import keeping_the_alarm
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.setup import Setup
from trader_core.deciders.decider import Decider
from trader_core.deciders.model_advisor import ModelAdvisors
from trader_core.engine.book_manager import BookManager
from trader_core.engine.day import Engine, Turn
from trader_core.engine.decision_log import SparseLog
from trader_core.engine.market_data import MarketData
from trader_core.engine.past import TURNS_PER_COMMIT, Past, expected_bars, without_gc
from trader_core.engine.processes import Job, Workers, is_large, processes_for
from trader_core.engine.recording import recording_prices
from trader_core.engine.sectors import record_sectors
from trader_core.engine.signals import deciders_for
from trader_core.journal.drafts import Draft, indexing_afterwards, merge_part, new_part
from trader_core.journal.journal import Journal


class _Part(NamedTuple):
    """The books that a worker simulates, and the file in which it hands them over."""

    books: Sequence[str]
    file: Path


def start_workers(setup: Setup, first: date, last: date) -> Workers[Any]:
    """Start the workers that a backtest of these days is likely to need, which may be none."""
    count = _workers_for(setup, expected_bars(setup, first, last))
    return Workers(setup.rebuild, count, _simulate_in_a_worker)


def _workers_for(setup: Setup, bars_of_a_book: int) -> int:
    """Return how many workers should help this process with a backtest."""
    if setup.model_books or any(book.sources for book in setup.books):
        return 0
    books = len(setup.books)
    return min(processes_for(books, books * bars_of_a_book) - 1, books - _kept_here(setup))


def _kept_here(setup: Setup) -> int:
    """Return how many books this process must simulate. They are the first, to keep the order."""
    places = (at for at, book in enumerate(setup.books, start=1) if book.name in setup.in_python)
    return max(places, default=1)


class Simulation:
    """A backtest's books with their deciders, and the days to take them through."""

    def __init__(
        self,
        setup: Setup,
        data: MarketData,
        days: Sequence[date],
        skip: Collection[date],
        deciders: Mapping[str, Decider],
        advisors: ModelAdvisors | None = None,
    ) -> None:
        self._setup = setup
        self._data = data
        self._days = days
        self._skip = skip
        self._advisors = advisors
        self._deciders = dict(deciders)
        self._reads_history = any(decider.reads_history for decider in deciders.values())
        self._turns_per_commit = 1 if self._reads_history else TURNS_PER_COMMIT

    def run(self, draft: Draft, progress: Progress, workers: Workers[Any] | None) -> list[Problem]:
        """Simulate every book into the draft, and return the problems.

        The first books run here, and the others in the `workers`, whose files are then merged.
        """
        names, bars = list(self._deciders), self._data.snapshot.rows.size
        has_sources = any(book.sources for book in self._setup.books)
        if self._reads_history or has_sources or not is_large(len(names) * bars):
            return self._simulate(draft, names, progress)
        with indexing_afterwards(draft):
            if not workers or not (count := min(len(workers), _workers_for(self._setup, bars))):
                return self._simulate(draft, names, progress)
            kept = max(len(names) // (count + 1), _kept_here(self._setup))
            own, rest = names[:kept], names[kept:]
            parts = [
                _Part(
                    rest[n * len(rest) // count : (n + 1) * len(rest) // count],
                    workers.folder / f"{n}.db",
                )
                for n in range(count)
            ]
            jobs = [Job(", ".join(part.books), part) for part in parts]
            results = workers.run(jobs, here=self.simulate_part)
            problems = self._simulate(draft, own, progress)
            finished: dict[Path, list[Problem]] = {}
            for part in parts:
                while part.file not in finished:
                    finished.update([next(results)])
                problems += finished[part.file]
                merge_part(draft, part.file)
            return problems

    def simulate_part(self, part: _Part) -> Iterator[tuple[Path, list[Problem]]]:
        """Simulate some books into a file of their own. Yield that with the problems."""
        with closing(new_part(part.file)) as journal:
            problems = self._simulate(journal, part.books, None)
        yield part.file, problems

    def _simulate(
        self, journal: Journal, names: Sequence[str], progress: Progress | None
    ) -> list[Problem]:
        """Take these books through all days. With `progress`, also record the prices."""
        setup, data, problems = self._setup, self._data, Problems()
        setup = replace(setup, live=setup.live if setup.live in names else None)
        deciders = {name: self._deciders.pop(name) for name in names}
        manager = BookManager(setup, journal, data, deciders)
        engine = Engine(
            setup,
            journal,
            data.calendar,
            manager,
            SparseLog(),
            problems,
            turns_per_commit=self._turns_per_commit,
            open_day=self._advisors.open_day if self._advisors and self._reads_history else None,
        )
        with (progress or silently)("Trading", len(self._days)) as tick, keeping_the_alarm():
            turns = self._turns(tick)
            engine.run(self._recording(turns, journal, problems) if progress else turns)
        manager.report_unpriced(self._reached, problems)
        manager.report_overdrafts(problems)
        data.report_feed_warnings(problems)
        return problems.listed()

    def _recording(
        self, turns: Iterable[Turn], journal: Journal, problems: Problems
    ) -> Iterator[Turn]:
        """Yield the turns, first recording each one's prices, and with the first the sectors."""
        sources, symbols = self._setup.market.sources, self._data.snapshot.symbols
        for turn in recording_prices(turns, self._data, journal):
            if turn.sessions[0] == self._days[0]:
                record_sectors(sources, symbols, self._days[0], journal, problems)
            yield turn

    def _turns(self, tick: Callable[[], None]) -> Iterator[Turn]:
        """Yield a turn for each day, until the gateway stops the backtest."""
        for number, day in enumerate(self._days, start=1):
            self._reached = day
            yield Turn([day], None if day in self._skip else self._data.at_close(day))
            if self._advisors and self._advisors.gateway.has_stopped:
                return
            if number % TURNS_PER_COMMIT == 0 and not gc.isenabled():
                gc.collect(0)
            tick()


def _simulate_in_a_worker(
    setup: Setup, past: Past, part: _Part
) -> Iterator[tuple[Path, list[Problem]]]:
    """Simulate one part of a backtest, with the setup that this worker has built."""
    with without_gc(setup):
        data, window = past.market_data(setup), past.loaded.window
        setup = replace(setup, books=[book for book in setup.books if book.name in part.books])
        deciders = deciders_for(setup, data, None, (window.first, window.last), Problems())
        yield from Simulation(setup, data, past.days, past.skip, deciders).simulate_part(part)
