"""Taking books through a range of days. Rule books share nothing, so each may have a core."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from trader_core.api.cycle import Problem
from trader_core.books.book import Book
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.build import Setup
from trader_core.config.setup import BookPlan
from trader_core.deciders.llm.budget import Cap
from trader_core.deciders.llm.decider import Advisers
from trader_core.deciders.rules import Desk
from trader_core.engine.day import Runner, flag_unpriced
from trader_core.journal.books import Recorder, adopt_books
from trader_core.journal.store import Journal, replacing
from trader_core.market.calendar import Calendar
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import Snapshot

Plans = Mapping[str, BookPlan]

_DAYS_PER_COMMIT = 250
_BARS_WORTH_A_PROCESS = 200_000


@dataclass(frozen=True, slots=True)
class Simulation:
    setup: Setup
    calendar: Calendar
    snapshot: Snapshot
    days: Sequence[date]
    skip: Collection[date]
    cap: Cap | None

    def run(self, journal: Journal, plans: Plans, progress: Progress) -> list[Problem]:
        own, *others = self._shares(plans)
        with ExitStack() as stack:
            gc.freeze()  # Or each process would copy every page that its collector looks at.
            stack.callback(gc.unfreeze)
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="trader-")))
            paths = [folder / f"{number}.db" for number in range(len(others))]
            pipes = [
                self._fork(stack, path, share) for path, share in zip(paths, others, strict=True)
            ]
            problems = self._trade(journal, own, progress, record_days=True)
            for path, share, pipe in zip(paths, others, pipes, strict=True):
                try:
                    problems += pipe.recv()
                except EOFError:
                    message = "The process that simulated it died."
                    problems += [Problem("book_failed", message, name) for name in share]
                else:
                    adopt_books(journal, path)
        return problems

    def _shares(self, plans: Plans) -> list[Plans]:
        """The books of each process, in order. Only on Linux is forking safe and cheap."""
        count = 1
        large = self.snapshot.rows.size >= _BARS_WORTH_A_PROCESS
        if sys.platform == "linux" and large and not any(plan.endpoint for plan in plans.values()):
            count = min(len(plans), 2 * len(os.sched_getaffinity(0)) - 1)
        books, total = list(plans.items()), len(plans)
        return [dict(books[n * total // count : (n + 1) * total // count]) for n in range(count)]

    def _fork(self, stack: ExitStack, path: Path, plans: Plans) -> Connection:
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)

        def work() -> None:
            with suppress(KeyboardInterrupt):
                with replacing(path) as journal:
                    journal.drop_indexes()
                    problems = self._trade(journal, plans, silently, record_days=False)
                sender.send(problems)

        process = context.Process(target=work, daemon=True)
        process.start()
        sender.close()
        for cleanup in (process.join, process.kill, receiver.close):
            stack.callback(cleanup)
        return receiver

    def _trade(
        self, journal: Journal, plans: Plans, progress: Progress, *, record_days: bool
    ) -> list[Problem]:
        setup, problems = self.setup, Problems()
        asks_a_model = any(plan.endpoint for plan in plans.values())
        if asks_a_model:  # Two commits a call need not each wait for the disk.
            journal.db.execute("PRAGMA synchronous = NORMAL")
        desks = [self._open_book(journal, name, plan) for name, plan in plans.items()]
        advisers = Advisers(setup, journal, problems, "backtest", silently, self.cap)
        runner = Runner(
            journal, self.calendar, self.snapshot, setup.symbols, setup.costs, advisers, problems,
            thorough=False,
        )  # fmt: skip

        def write() -> None:
            runner.days.write()
            for desk in desks:
                desk.recorder.write()
            journal.commit()
            gc.collect(0)

        with progress("Trading", len(self.days)) as tick, runner.simulating(desks) as advance:
            for number, day in enumerate(self.days, start=1):
                if record_days:
                    runner.record_prices(day)
                advance(day)
                if asks_a_model or number % _DAYS_PER_COMMIT == 0:  # Prompts read the journal.
                    write()
                if asks_a_model:
                    advisers.begin_day(
                        self.snapshot, DayFeeds(setup.sources, self.calendar.at_close(day))
                    )
                if day not in self.skip:
                    if record_days:
                        runner.record_universe(day)
                    for position, desk in enumerate(desks):
                        runner.decide(desk, runner.gate(desk, day), desks[position + 1 :])
                if self.cap and self.cap.reached:
                    break
                tick()
        flag_unpriced(desks, day, problems)
        write()
        return problems.listed()

    def _open_book(self, journal: Journal, name: str, plan: BookPlan) -> Desk:
        book, tables = Book(), self.setup.tables
        book.deposit(self.days[0], tables.account.cash)
        recorder = Recorder(journal, name, book, self.setup.book_config(name))
        return Desk(name, book, recorder, plan, live=name == tables.live)
