"""The one loop that takes books through their days, for every command that has them decide.

Each day the executor settles and protects, the decider proposes, the guards review, the limits and
sizing make orders, the journal commits them, and the executor sends them. The commands differ only
in the parts that they give it.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import partial
from itertools import count
from typing import NamedTuple

from trader_core.api.secrets import describe
from trader_core.books.limits import Restrictions
from trader_core.books.sizing import Proposal, place_orders
from trader_core.books.weights import place_weights, unmet_targets
from trader_core.common.own_data import own_data_of, sightings
from trader_core.common.problems import FatalError, Notice, Problems
from trader_core.config.setup import Setup
from trader_core.deciders.decider import BookDay, Decider
from trader_core.deciders.guards import Guards
from trader_core.engine.book_manager import BookManager, ManagedBook
from trader_core.engine.decision_log import DecisionLog
from trader_core.engine.setups import aim_has_changed, record_setup
from trader_core.execution.commands import order_sales
from trader_core.execution.revaluation import book_transfers
from trader_core.journal.journal import Journal
from trader_core.journal.outlooks import DayOutlooks
from trader_core.market.calendar import Calendar
from trader_core.market.view import MarketView

log = logging.getLogger(__name__)


class Turn(NamedTuple):
    """What one daily run does. A backtest is a series of them."""

    sessions: Sequence[date]
    """The sessions to settle first. No book decides on one that it has missed."""
    market: MarketView | None
    """What to decide on; None if nothing may be decided now."""


class Engine:
    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        calendar: Calendar,
        manager: BookManager,
        decision_log: DecisionLog,
        problems: Problems,
        turns_per_commit: int | None = None,
        open_day: Callable[[Sequence[tuple[Decider, BookDay]]], None] | None = None,
    ) -> None:
        """Without `turns_per_commit`, it commits after each step, as real orders need.

        `open_day` is given the books that are due, before the first of them decides.
        """
        self._open_day = open_day
        self._setup, self._journal, self._calendar, self._manager = (
            setup,
            journal,
            calendar,
            manager,
        )
        self._log, self._problems, self._turns_per_commit = decision_log, problems, turns_per_commit
        self._books = {book.name: book for book in setup.books}
        self._ids = count(journal.decisions.last_id() + 1)
        self._guards = {book.name: Guards(book, problems) for book in setup.books if book.guards}
        self._setup_recorded = set() if decision_log.keeps_context else set(self._books)
        self._unchecked: set[str] = set()
        self._sightings: dict[str, int] = {}

    def run(self, turns: Iterable[Turn]) -> None:
        manager, every_step = self._manager, self._turns_per_commit is None
        for number, (sessions, market) in enumerate(turns, start=1):
            for managed in manager.books:
                managed.executor.settle(sessions)
                if managed.book.transfers:
                    book_transfers(self._journal, managed.name, managed.book)
            if market:
                manager.open_books(market.day)
            if self._journal.selling_all:
                self._sell_all()
            if number % (self._turns_per_commit or 1) == 0:
                self._commit(manager.books)
            for managed in manager.books:
                if market and managed.decider:
                    managed.executor.protect()
                else:
                    managed.executor.send()
            # Each book's orders go out before the next book decides, and the live book is first.
            for managed, decider, day, is_due in self._deciding(market) if market else ():
                self._decide(managed, decider, day, is_due)
                if every_step:
                    self._commit([managed])
                managed.executor.send()
        if not every_step:
            self._commit(manager.books)

    def _deciding(self, market: MarketView) -> list[tuple[ManagedBook, Decider, BookDay, bool]]:
        """Return the books that may decide, each with whether its schedule has it do so today."""
        deciding = []
        for managed in self._manager.books:
            if managed.decider and (day := self._book_day(managed, market)):
                is_due = self._books[day.name].is_due(market.day, self._calendar)
                deciding.append((managed, managed.decider, day, is_due))
        if self._open_day:
            self._open_day([(decider, day) for _, decider, day, is_due in deciding if is_due])
        return deciding

    def _decide(self, managed: ManagedBook, decider: Decider, day: BookDay, is_due: bool) -> None:
        """A decider that fails costs only its own book."""
        name, guards = day.name, self._guards.get(day.name)
        try:
            if name not in self._setup_recorded:
                self._drop_old_targets(day, decider)
            proposals = decider.propose(day) if is_due else None
            for proposal in (proposals or ()) if day.book.targets else ():
                day.book.targets.pop(proposal.symbol, None)
            proposals = guards.review_all_but_buys(day, proposals) if guards else proposals or []
            if is_due:
                proposals = self._log.entries(day, decider, proposals)
            is_repeat = day.settled and not proposals
            is_kept = is_due and not is_repeat and self._log.keeps_context
            if is_kept and (given := decider.outlooks(day, proposals)) is not None:
                managed.unsaved_outlooks.append(DayOutlooks(day.market.day, given, day.settled))
            if name not in self._setup_recorded and not is_repeat:
                record_setup(
                    self._setup,
                    self._books[name],
                    decider,
                    day.market.day,
                    self._journal,
                    self._problems,
                )
                self._setup_recorded.add(name)
        except (Exception, SystemExit) as error:
            self._book_failed(name, error)
            proposals = guards.review_all_but_buys(day, None) if guards else []
        self._place_orders(managed, day, proposals)
        if self._sightings.get(name) != sightings.count and not day.market.as_of.live:
            self._sightings[name] = sightings.count
            self._note_own_data(name, day.market.day)

    def _drop_old_targets(self, day: BookDay, decider: Decider) -> None:
        """Nothing that an earlier setup has wanted may trade for this one."""
        book, setup = day.book, self._books[day.name]
        if (book.targets or book.allocated) and aim_has_changed(setup, decider, self._journal):
            book.targets, book.allocated = {}, None

    def _book_day(self, managed: ManagedBook, market: MarketView) -> BookDay | None:
        """Return None if the book's executor does not let it decide."""
        name, day, book = managed.name, market.day, self._books[managed.name]
        market = market.within(book.universe) if book.universe else market
        closed = "halted" if name == self._setup.live and self._journal.halted_since else None
        limits = Restrictions(
            book.limits, day, self._calendar.number, market.universe, closed,
            market.snapshot.paused.get(day, ()), book.by_weight,
            decided=self._manager.decided, abroad=market.snapshot.abroad,
        )  # fmt: skip
        if (restrictions := managed.executor.restrict(limits)) is None:
            return None
        settled = self._log.settled(name, market.day)
        foresee = self._guards[name].foresee if name in self._guards else None
        held = managed.valuation.held()
        return BookDay(
            name, managed.book, restrictions, market, held, settled, managed.curve.growth, foresee
        )

    def _place_orders(self, managed: ManagedBook, day: BookDay, proposals: list[Proposal]) -> None:
        book, restrictions, standing = managed.book, day.restrictions, []
        book.start_week(restrictions.day)
        if not (proposals or book.targets):
            return
        if book.targets and not day.settled:
            standing = unmet_targets(book, restrictions, day.market.close)
        by_weight = False
        for proposal in proposals + standing:
            proposal.id = next(self._ids)
            by_weight = by_weight or proposal.decision.weight_pct is not None
            if fault := proposal.decision.fault:
                self._problems.fault(fault, proposal.decision.reason, managed.name, proposal.symbol)
        managed.unsaved += proposals
        review = None
        if guards := self._guards.get(day.name):
            proposals = sorted(proposals, key=lambda proposal: not proposal.guard)
            review = partial(guards.review_buy, day)
        place_orders(book, restrictions, proposals, review)
        if by_weight:
            place_weights(book, restrictions, proposals + standing, review)
            managed.unsaved += (p for p in standing if p.outcome == "pending" or p.changes)

    def _note_own_data(self, name: str, day: date) -> None:
        for plugin in () if name in self._unchecked else self._books[name].plugins:
            if what := own_data_of(type(plugin)):
                text = (
                    f"{name} is unchecked for look-ahead: {plugin.stamp()} {what}, and the core "
                    "cannot cut that at the day decided on. Use `market.bars` or `market.table`."
                )
                self._journal.notices.add([Notice(day, "unchecked", text, book=name)])
                self._problems.warn("unchecked", text)
                self._unchecked.add(name)
                return

    def _sell_all(self) -> None:
        """The user wants out, also of what has filled since they said so."""
        for managed in self._manager.books:
            if managed.name == self._journal.header.live and (book := managed.book).mark:
                book.targets.clear()
                manager, timetable = self._manager, self._manager.timetable
                decided = max(timetable.moment(book.mark.day, manager.decided), manager.halted or 0)
                managed.unsaved += order_sales(
                    self._journal, book, None, self._ids, timetable, decided
                )

    def _commit(self, books: Iterable[ManagedBook]) -> None:
        for managed in books:
            self._manager.save(managed)
        self._journal.commit()

    def _book_failed(self, name: str, error: BaseException) -> None:
        if isinstance(error, FatalError):
            raise error
        log.debug("Book %s failed", name, exc_info=error)
        self._problems.fault("book_failed", describe(error), name)
