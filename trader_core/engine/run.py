"""`trader run`: one day for all books."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

from trader_core.api.broker import Broker
from trader_core.api.cycle import Cycle
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.books.book import Book
from trader_core.books.handover import hand_over
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.build import Setup
from trader_core.deciders.llm.decider import Advisers
from trader_core.deciders.rules import Desk
from trader_core.engine.day import Runner, flag_unpriced
from trader_core.engine.observers import observed, summarise
from trader_core.engine.opening import Opening, open_run
from trader_core.execution.broker.corporate_actions import LATE_NOTICE
from trader_core.execution.broker.executor import Venue
from trader_core.execution.restatements import follow_restatements
from trader_core.journal.books import Recorder
from trader_core.journal.calls import close_interrupted
from trader_core.journal.runs import record_run
from trader_core.journal.store import Journal, locked, peeking, writing

log = logging.getLogger(__name__)


def utc_now() -> datetime:
    return datetime.now(UTC)


def run(
    setup: Setup,
    path: Path,
    *,
    as_of: date | None = None,
    dry_run: bool = False,
    real_money: bool = False,
    clock: Callable[[], datetime] = utc_now,
    progress: Progress = silently,
) -> Cycle:
    def cycle() -> Cycle:
        setup.check()
        broker = setup.broker()
        if broker and as_of:
            raise InputError(
                "--as-of works only with the sim broker: a real one cannot trade the past."
            )
        if broker and broker.real_money and not (real_money or dry_run):
            raise InputError(
                "This account trades real money. Add --real-money if that is what you want."
            )
        problems = Problems()
        with nullcontext() if dry_run and not path.exists() else locked(path):
            with peeking(path) as journal:
                opening = open_run(
                    setup, journal, broker, as_of, clock(), problems, progress, dry_run=dry_run
                )
            with (peeking if dry_run else writing)(path) as journal:
                return _Run(
                    setup, journal, opening, broker, problems, clock, progress, dry_run
                ).complete()

    return cycle() if dry_run else observed(setup, as_of or clock().date(), cycle)


class _Run:
    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        opening: Opening,
        broker: Broker | None,
        problems: Problems,
        clock: Callable[[], datetime],
        progress: Progress,
        dry_run: bool,
    ) -> None:
        self._setup = setup
        self._journal = journal
        self._opening = opening
        self._problems = problems
        self._broker, self._clock, self._dry_run = broker, clock, dry_run
        self._day, self._snapshot = opening.feeds.as_of.day, opening.snapshot
        close_interrupted(journal)
        self._advisers = Advisers(setup, journal, problems, "run", progress)
        self._runner = Runner(
            journal, opening.calendar, opening.snapshot, opening.universe, setup.costs,
            self._advisers, problems, thorough=True,
        )  # fmt: skip
        self._desks = {name: self._desk(name, book) for name, book in opening.books.items()}
        self._venue: Venue | None = None
        self._notes: list[str] = []

    def complete(self) -> Cycle:
        journal, opening = self._journal, self._opening
        first_event = (journal.value("SELECT max(id) FROM events") or 0) + 1
        priced = self._snapshot.priced_days()
        self._flag_stale(self._day in priced)
        if when := opening.next_decision:
            self._notes.append(
                f"The market is open. The next decision can be made at {when:%Y-%m-%d %H:%M %Z}."
            )
        deciding = not when and self._day in priced

        if priced and self._left_behind(priced[-1]):
            self._notes.append(
                f"The bars end on {priced[-1]}, so nothing was done. Update them, or use --as-of."
            )
            priced = []
        self._catch_up(priced)
        if deciding:
            self._seat_books()
        self._write()
        if self._venue:
            self._venue.execute()
        if deciding:
            self._decide()
        flag_unpriced(self._in_config(), self._day, self._problems)

        problems = self._problems.listed()
        record_run(journal, self._day, self._clock(), problems)
        journal.commit()
        books = [summarise(journal, desk, self._day, first_event) for desk in self._in_config()]
        return Cycle(self._day, self._dry_run, books, problems, self._notes)

    def _left_behind(self, last_bar: date) -> bool:
        """A run of today on old files is a slip. It must not use up the days that they have."""
        local = self._opening.feeds.as_of.live and not self._setup.bar_feed.remote
        return local and self._day - last_bar > LATE_NOTICE

    def _catch_up(self, days: list[date]) -> None:
        """Fills, stops and marks up to today. No book decides on a day that was missed."""
        holder = self._desks.get(self._journal.get("live")) if self._broker else None
        simulated = [desk for desk in self._desks.values() if desk is not holder]
        follow_restatements([desk.book for desk in simulated], self._snapshot, self._runner.days)
        if self._desks or (self._day in days and not self._opening.next_decision):
            with self._runner.simulating(simulated) as advance:
                for day in days:
                    self._runner.record_prices(day)
                    advance(day)
        if holder:
            self._connect(holder, days)

    def _connect(self, holder: Desk, days: list[date]) -> None:
        if self._broker and (account := self._opening.account):
            venue = Venue(
                self._broker, account, self._journal, holder, self._opening.calendar,
                self._problems, self._clock, dry_run=self._dry_run,
            )  # fmt: skip
            self._venue = venue if venue.reconcile(self._snapshot, days) else None

    def _seat_books(self) -> None:
        """Open the books that are new, and hand the account over if `live` has changed."""
        journal, account = self._journal, self._opening.account
        live, holder = self._setup.tables.live, self._desks.get(journal.get("live"))
        cash = self._setup.tables.account.cash
        for name in self._opening.plans:
            if name not in self._desks and name != live:
                self._open_book(name, cash)
        if live is None or (holder and holder.name == live):
            journal.set("live", live)
            return
        if self._broker and not (self._venue if holder else account):
            return
        if account and not holder and account.cash < cash:
            if (cash := account.cash) <= 0:
                raise InputError(f"Account {account.id} has no cash for {live} to trade with.")
            self._notes.append(
                f"{live} starts with {cash:,.2f}, all the cash that the account has."
            )
        if holder:
            self._hand_over(holder.book, self._desks.get(live) or self._open_book(live, cash))
            self._notes.append(f"{live} has taken over the account from {holder.name}.")
        elif live not in self._desks:
            self._open_book(live, cash)
        elif account:  # A former shadow: what it has simulated is not at the broker.
            self._hand_over(Book(cash), self._desks[live])
        journal.set("live", live)
        if self._venue:
            self._venue.serve(self._desks[live])
        else:
            self._connect(self._desks[live], [])

    def _hand_over(self, account: Book, successor: Desk) -> None:
        successor.recorder.mark(
            hand_over(account, successor.book, self._day, self._snapshot.column)
        )

    def _open_book(self, name: str, cash: Decimal) -> Desk:
        desk = self._desks[name] = self._desk(name, Book())
        desk.book.deposit(self._day, cash)
        desk.recorder.mark(desk.book.mark_at(self._day, 0, 0))
        return desk

    def _decide(self) -> None:
        self._runner.record_universe(self._day)
        self._runner.days.write()
        self._advisers.begin_day(self._snapshot, self._opening.feeds)
        desks = [desk for desk in self._in_config() if desk.plan]
        if self._broker and not self._venue:
            unreconciled = (self._setup.tables.live, self._journal.get("live"))
            desks = [desk for desk in desks if desk.name not in unreconciled]
        for position, desk in enumerate(desks):
            gate = self._runner.gate(
                desk, self._day, "halted" if self._journal.get("halted") else None
            )
            venue = self._venue if desk.live else None
            try:
                self._runner.decide(
                    desk, venue.tighten(gate) if venue else gate, desks[position + 1 :]
                )
            except InputError:
                raise
            except Exception as error:
                log.debug("Book %s failed", desk.name, exc_info=True)
                self._problems.fault("book_failed", describe(error), desk.name)
                continue
            desk.recorder.write()
            self._journal.commit()
            if venue:
                venue.execute()
        if self._journal.get("halted"):
            self._notes.append("Halted: no book makes new entries until `trader resume`.")

    def _flag_stale(self, market_has_bars: bool) -> None:
        snapshot, no_bar = self._snapshot, f"No bar for {self._day}, so no decision."
        for symbol in self._opening.universe:
            if symbol not in snapshot.prices or snapshot.row(symbol, self._day) is not None:
                continue
            if last := snapshot.last_bar(symbol, self._day):
                self._problems.fault("stale", f"{no_bar} The last is of {last}.", symbol=symbol)
            else:  # Beside others that trade, it has merely not been listed yet.
                tell = self._problems.warn if market_has_bars else self._problems.fault
                tell("unlisted", f"{no_bar} It has none so far.", symbol=symbol)

    def _write(self) -> None:
        if self._desks:
            universe = self._setup.tables.universe
            for key, value in (
                ("kind", "run"),
                ("broker", self._setup.tables.broker.name),
                ("benchmark", universe.benchmark),
                ("calendar", universe.calendar),
            ):
                self._journal.set(key, value)
        self._runner.days.write()
        for desk in self._desks.values():
            desk.recorder.write()
        if self._venue:
            self._venue.save()
        self._journal.commit()

    def _desk(self, name: str, book: Book) -> Desk:
        recorder = Recorder(self._journal, name, book, self._setup.book_config(name))
        return Desk(
            name, book, recorder, self._opening.plans.get(name), name == self._setup.tables.live
        )

    def _in_config(self) -> list[Desk]:
        return [self._desks[name] for name in self._setup.book_names if name in self._desks]
