"""`trader backtest`: the daily step over a range of past days."""

import gc
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.strategy import ModelStrategy
from trader_core.books.book import Book
from trader_core.books.limits import Gate
from trader_core.common.json_text import digest, dump
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.build import Setup
from trader_core.config.registry import PluginError
from trader_core.config.setup import BookPlan
from trader_core.deciders.llm.budget import (
    Cap,
    Estimate,
    estimate,
    estimated_tokens,
    no_new_calls,
    total_cap,
)
from trader_core.deciders.llm.prompts import Briefing
from trader_core.deciders.lookahead import find_lookahead
from trader_core.engine.market_data import history_start, load_bars, probe_sources, report_loading
from trader_core.engine.processes import Simulation
from trader_core.engine.run import utc_now
from trader_core.journal.calls import replies_that_stand
from trader_core.journal.runs import record_run
from trader_core.journal.store import Journal, discard, locked, peeking, replacing, writing
from trader_core.market.calendar import calendar_of
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import Snapshot
from trader_core.prompt.sections import Gatherer

_SYMBOLS_CHECKED = 5
_RESULT_TABLES = ("days", "books", "segments", "marks", "decisions", "events", "runs")


@dataclass(frozen=True, slots=True)
class Consent:
    """Asked before money is spent or paid replies are lost. Each raises to refuse."""

    spend: Callable[[Sequence[Estimate]], None] = lambda estimates: None
    replace: Callable[[str], None] = lambda loss: None
    given: bool = False
    """Beforehand, also for calls that no estimate foresaw."""


def backtest(
    setup: Setup,
    path: Path,
    first: date,
    last: date,
    *,
    books: Sequence[str] = (),
    skip: Collection[date] = (),
    max_cost: Decimal | None = None,
    consent: Consent = Consent(),
    progress: Progress = silently,
) -> list[Problem]:
    """Simulate the range. A repeat simulates it again, and reuses every reply already paid for."""
    with locked(path), _without_gc():
        with peeking(path) as journal:
            in_use = journal.book_names() or journal.get("halted")
            if in_use and journal.get("kind") != "backtest":
                raise InputError(
                    f"{path} is a journal of real runs. Name another file with --journal."
                )
            test = _Backtest(setup, first, last, books, progress)
            endpoints = [plan.endpoint for plan in test.plans.values() if plan.endpoint]
            cap = None if max_cost is None else total_cap(max_cost, endpoints)
            paid = journal.value(
                "SELECT count(reply) FROM calls WHERE cost IS NULL OR cost + 0 > 0"
            )
            identity = test.identity(first, last, skip)
            real_models = any(not endpoint.model.stand_in for endpoint in endpoints)
            resumes = real_models and journal.get("identity") == identity
            if paid and not resumes:
                consent.replace(f"{path} holds {paid:,} paid replies of another config or range.")
            checksum = test.checksum() if real_models else None
            unchanged = resumes and journal.get("checksum") == checksum
            if estimates := test.estimates(journal, unchanged):
                consent.spend(estimates)
            elif real_models and not consent.given:
                cap = no_new_calls()
        if endpoints and not resumes:
            discard(path)
        with (writing if endpoints else replacing)(path) as journal:
            journal.set("identity", identity)
            journal.set("checksum", checksum)
            return test.simulate(journal, skip, cap)


@contextmanager
def _without_gc() -> Iterator[None]:
    """The collector would walk the buffered records again and again. Each write runs it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Backtest:
    def __init__(
        self, setup: Setup, first: date, last: date, books: Sequence[str], progress: Progress
    ) -> None:
        setup.check()
        self._setup, self._progress, self._problems = setup, progress, Problems()
        self.plans = dict(self._plans(books))
        self._require_a_book()
        now, asked = utc_now(), f"from {first} to {last}"
        last = min(last, now.date())
        self._calendar = calendar_of(setup.tables.universe.calendar, min(first, last), last)
        last = min(last, self._calendar.last_closed(now - setup.bar_feed.delay))
        start = history_start(first, (plan.strategy for plan in self.plans.values()))
        loaded = load_bars(setup, setup.bar_loader(), (), start, last, progress)
        self._snapshot = Snapshot(
            self._calendar.between(first, last), [*loaded.prices, *loaded.failures], loaded.prices
        )
        self._days = self._snapshot.priced_days(setup.symbols)
        report_loading(setup, loaded, self._snapshot, self._snapshot.symbols, self._problems)
        if not self._days:
            raise InputError(f"There are no bars {asked}. {self._why_no_bars(first, last)}".strip())
        if setup.tables.discovery:
            self._problems.warn(
                "no_screen", "A backtest uses the fixed symbols alone, without discovery."
            )
        if any(plan.endpoint for plan in self.plans.values()):
            probe_sources(setup, self._calendar.at_close(self._days[0]))
        self._refuse_cheats()

    def _why_no_bars(self, first: date, last: date) -> str:
        if not self._calendar.between(first, last):
            return "The market has had no session in that range."
        if ends := [p.bars.day(-1) for p in self._snapshot.prices.values() if len(p.bars)]:
            return f"The last before it is of {max(ends)}."
        return " ".join(map(str, self._problems.listed()[:3])) or "They begin later."

    def checksum(self) -> int:
        checksum = 0
        for _, prices in sorted(self._snapshot.prices.items()):
            for column in prices.bars.columns():
                checksum = zlib.crc32(column.data, checksum)
        return checksum

    def identity(self, first: date, last: date, skip: Collection[date]) -> str:
        """A hash of what was asked for. New bars keep the replies to unchanged prompts."""
        books = {
            name: [
                plan.strategy.stamp(),
                plan.strategy.config,
                plan.limits,
                plan.endpoint.identity(),
            ]
            for name, plan in self.plans.items()
            if plan.endpoint
        }
        templates = [plan.template.id for plan in self.plans.values() if plan.template]
        return digest(
            dump([books, templates, self._setup.tables.account, first, last, sorted(skip)])
        )

    def estimates(self, journal: Journal, unchanged: bool) -> list[Estimate]:
        """For each book that asks a model, from the prompts of the last day."""
        estimates, day, snapshot = [], self._days[-1], self._snapshot
        columns = [snapshot.column[symbol] for symbol in self._setup.symbols]
        per_day = (snapshot.rows[:, columns] >= 0).sum(axis=1)
        most = int(per_day.clip(max=self._setup.tables.budget.daily_calls).sum())
        sample = [s for s in self._setup.symbols if snapshot.row(s, day) is not None][:3]
        for name, plan in self.plans.items():
            if not plan.template or not plan.endpoint or plan.endpoint.model.stand_in:
                continue
            if (calls := most - (replies_that_stand(journal, name) if unchanged else 0)) > 0:
                briefing = Briefing(
                    snapshot, self._feeds(day), self._setup.tables.universe.benchmark, Gatherer()
                )
                gate = Gate(plan.limits, day, self._calendar.number, sample)
                briefs = briefing.prompts(journal, plan.template, name, Book(), gate, sample)
                tokens = max(estimated_tokens(prompt.messages) for prompt, _ in briefs)
                estimates.append(estimate(journal, plan.endpoint, calls, calls * tokens))
        return estimates

    def simulate(self, journal: Journal, skip: Collection[date], cap: Cap | None) -> list[Problem]:
        tables = self._setup.tables
        for table in _RESULT_TABLES:
            journal.db.execute(f"DELETE FROM {table}")
        journal.set("kind", "backtest")
        journal.set("broker", "sim")
        journal.set("live", tables.live if tables.live in self.plans else None)
        journal.set("benchmark", tables.universe.benchmark)
        journal.set("calendar", tables.universe.calendar)
        journal.commit()
        simulation = Simulation(self._setup, self._calendar, self._snapshot, self._days, skip, cap)
        found = simulation.run(journal, self.plans, self._progress)
        problems = sorted([*self._problems.listed(), *found], key=lambda p: not p.fault)
        record_run(journal, self._days[-1], utc_now(), problems)
        journal.commit()
        return problems

    def _feeds(self, day: date) -> DayFeeds:
        return DayFeeds(self._setup.sources, self._calendar.at_close(day))

    def _plans(self, named: Sequence[str]) -> Iterator[tuple[str, BookPlan]]:
        setup = self._setup
        for name in sorted(
            dict.fromkeys(named or setup.book_names), key=lambda n: n != setup.tables.live
        ):
            try:
                if named or not isinstance(setup.strategy(name), ModelStrategy):
                    yield name, setup.plan(name)
            except PluginError as error:
                if name == setup.tables.live:
                    raise
                self._problems.fault("book_failed", str(error), name)

    def _refuse_cheats(self) -> None:
        prices = [self._snapshot.prices.get(symbol) for symbol in self._setup.symbols]
        longest = sorted((p for p in prices if p and len(p.bars)), key=lambda p: -len(p.bars))
        for name, plan in list(self.plans.items()):
            for one in longest[:_SYMBOLS_CHECKED]:
                try:
                    cheat = find_lookahead(plan.strategy, one.seen_on(len(one.bars) - 1))
                except (Exception, SystemExit):
                    continue  # A study that raises becomes faulted HOLDs, with the cause.
                if cheat:
                    self._problems.fault("look_ahead", f"Refused. {cheat}", name)
                    del self.plans[name]
                    break
        self._require_a_book()

    def _require_a_book(self) -> None:
        if not self.plans:
            causes = [str(problem) for problem in self._problems.listed() if problem.book]
            none = "There is no rule book. Name an LLM book with --book; its calls cost money."
            raise InputError("\n".join(causes) or none)
