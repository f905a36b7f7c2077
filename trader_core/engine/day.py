"""The one loop that takes books through their days, for every command that has them decide.

Each day the executor settles and protects, the decider proposes, the guards review, the limits and
sizing make orders, the journal commits them, and the executor sends them. The commands differ only
in the parts that they give it.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import partial
from itertools import chain, count
from typing import NamedTuple

from trader_core.api.plugin import Plugin
from trader_core.api.secrets import describe
from trader_core.books.limits import Restrictions
from trader_core.books.sizing import Proposal, place_orders
from trader_core.books.weights import place_weights, unmet_targets
from trader_core.common.own_data import own_call_of, own_data_of, sightings
from trader_core.common.problems import FatalError, Notice, Problems
from trader_core.config.setup import Setup, SignalsBookSetup
from trader_core.deciders.decider import BookDay, Decider
from trader_core.deciders.guards import Guards
from trader_core.engine.book_manager import BookManager, ManagedBook
from trader_core.engine.decision_log import DecisionLog
from trader_core.engine.failures import FailedDecisions
from trader_core.engine.setups import aim_has_changed, outlooks_are_outdated, record_setup
from trader_core.engine.sources import ReadSource, SourceBoard
from trader_core.execution.commands import order_sales
from trader_core.execution.revaluation import book_transfers
from trader_core.journal.journal import Journal
from trader_core.journal.outlooks import DayOutlooks
from trader_core.market.calendar import Calendar
from trader_core.market.view import MarketView

log = logging.getLogger(__name__)


class Turn(NamedTuple):
    """What one daily run does: the sessions to catch up on, and then the market to decide on.

    A backtest is a series of them.
    """

    sessions: Sequence[date]
    """The sessions to settle first. No book decides on one that it has missed."""
    market: MarketView | None
    """What to decide on; None if nothing may be decided now."""


class Engine:
    """Takes the books through their days. The command chooses its journal, books and log."""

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
        read_source: ReadSource | None = None,
    ) -> None:
        """Without `turns_per_commit`, it commits after each step, as real orders need.

        `open_day` is given the books that are due, before the first of them decides.
        `read_source` gives the sources' views, if those have been run before, outside `setup`.
        """
        self._setup = setup
        self._journal = journal
        self._calendar = calendar
        self._manager = manager
        self._log = decision_log
        self._problems = problems
        self._turns_per_commit = turns_per_commit
        self._open_day = open_day
        self._books = {book.name: book for book in setup.books}
        self._weekly = {book.name for book in setup.books if book.weekly}
        self._by_weight = {book.name for book in setup.books if book.by_weight}
        self._forecasts = {book.name for book in setup.books if book.is_a_forecast}
        self._ids = count(journal.decisions.last_id() + 1)
        self._guards = {book.name: Guards(book, problems) for book in setup.books if book.guards}
        self._setup_recorded = set() if decision_log.keeps_context else set(self._books)
        self._unchecked: set[str] = set()
        self._unmeasured: set[str] = set()
        self._sightings: dict[str, int] = {}
        self._place = {book.name: at for at, book in enumerate(setup.in_order_of_deciding)}
        self._sources = {name for book in setup.books for name in book.sources}
        self._read_source = read_source or SourceBoard(setup, journal, manager.has_decided).read
        self._failed = FailedDecisions(setup, journal, calendar)

    def run(self, turns: Iterable[Turn]) -> None:
        """In each turn, bring every book up to date, and then have the books decide and trade.

        Bringing it up to date ("settling") books the fills and closes of the turn's sessions.
        """
        manager = self._manager
        for number, (sessions, market) in enumerate(turns, start=1):
            for managed in manager.books:
                managed.executor.settle(sessions)
                if managed.book.transfers:
                    book_transfers(self._journal, managed.name, managed.book)
            if market:
                manager.open_books(market.day)
            if self._journal.selling_all:
                self._sell_all()
            if (self._turns_per_commit or 1) == 1:
                self._commit(manager.books)
            elif number % (self._turns_per_commit or 1) == 0:  # Nothing reads the books' state yet.
                for managed in manager.books:
                    manager.save_history(managed)
                self._journal.commit()
            for managed in manager.books:
                if market and managed.decider:
                    managed.executor.protect()
                else:
                    managed.executor.send()
            if market:
                self._decide_and_send(market)
        if self._turns_per_commit is not None:
            self._commit(manager.books)

    def _decide_and_send(self, market: MarketView) -> None:
        """Have each book decide, and send its orders before the next does.

        The live book goes first, but for its sources.
        """
        days = [
            (managed, managed.decider, day)
            for managed in self._manager.books
            if managed.decider and (day := self._book_day(managed, market))
        ]
        if self._sources:
            days.sort(key=lambda one: self._place[one[0].name])
        if self._open_day:
            self._open_day([(decider, day) for _, decider, day in days if self._is_due(day)])
        for managed, decider, day in days:
            self._decide(managed, decider, day)
            if self._turns_per_commit is None:
                self._commit([managed])
            elif managed.name in self._sources:
                self._manager.save(managed)
            managed.executor.send()

    def _is_due(self, day: BookDay) -> bool:
        """Tell whether the book decides today: by its schedule, or since its last decision failed.

        If not, only its guards act.
        """
        return bool(day.overdue) or self._books[day.name].is_due(day.market.day, self._calendar)

    def _decide(self, managed: ManagedBook, decider: Decider, day: BookDay) -> None:
        """Get a book's decisions, and place its orders. If its decider fails, its guards go on."""
        try:
            if sources := self._books[day.name].sources:
                day = day._replace(sources={s: self._read_source(s, day.market) for s in sources})
                if day.lacks_views():
                    message = f"None of its symbols has an outlook from {' and '.join(sources)}."
                    self._problems.warn("no_outlooks", message, day.name)
            is_outdated = self._has_changed_since_deciding(day)
            proposals = self._reviewed_proposals(managed, decider, day)
            if is_outdated:  # No view may take in the other setup's outlooks.
                managed.unsaved_outlooks = [
                    o._replace(settled=()) for o in managed.unsaved_outlooks
                ]
            else:
                managed.decided_on = day.market.day
        except (Exception, SystemExit) as error:
            self._book_failed(day.name, error)
            if self._is_due(day):
                self._failed.note_an_error(day.name)
            guards = self._guards.get(day.name)
            proposals = guards.review_all_but_buys(day, None) if guards else []
        day.book.start_week(day.market.day)
        if proposals or day.book.targets:
            self._place_orders(managed, day, proposals)
        if self._sightings.get(day.name) != sightings.count:
            self._sightings[day.name] = sightings.count
            is_live = day.market.as_of.live
            self._note_own_calls(day.name, day.market.day, is_live)
            if not is_live:
                self._note_own_data(day.name, day.market.day)

    def _has_changed_since_deciding(self, day: BookDay) -> bool:
        """Tell whether a source has decided in an earlier run of today, with another setup."""
        if not (day.settled and day.name in self._sources):
            return False
        return outlooks_are_outdated(self._setup, self._books[day.name], self._journal)

    def _reviewed_proposals(
        self, managed: ManagedBook, decider: Decider, day: BookDay
    ) -> list[Proposal]:
        """Get a book's proposals, have its guards review all but buys, and return those to record.

        It also notes the day's outlooks and, once, the book's setup.
        """
        name = day.name
        guards = self._guards.get(name)
        is_due = name not in self._weekly or self._is_due(day)
        if name not in self._setup_recorded:
            self._drop_old_targets(day)
        proposals = decider.propose(day) if is_due else []
        if is_due and name in self._failed.books:
            self._failed.note(name, day.market.day, proposals)
        if name in self._forecasts and day.book.positions:
            _sell_the_holdings(day, proposals)
        if targets := day.book.targets:
            for proposal in proposals:
                targets.pop(proposal.symbol, None)
        if guards:
            proposals = guards.review_all_but_buys(day, proposals if is_due else None)
        if is_due:
            proposals = self._log.entries(day, decider, proposals)
        today = day.market.day
        settled = day.settled and (() if self._takes_late_outlooks(day) else day.settled)
        if settled and not proposals:  # An earlier run of this day has decided everything.
            return proposals

        if is_due and self._log.keeps_context:
            outlooks = decider.outlooks(day, proposals)
            if outlooks is not None:
                managed.unsaved_outlooks.append(DayOutlooks(today, outlooks, settled))
        if day.settled and not proposals:
            return proposals
        if name not in self._setup_recorded:
            record_setup(self._setup, self._books[name], today, self._journal, self._problems)
            self._setup_recorded.add(name)
        return proposals

    def _takes_late_outlooks(self, day: BookDay) -> bool:
        """Tell whether a repeat of a day records the book's outlooks, though it has decided.

        They may have waited for a source, or for scores. A day that was decided ahead takes scores
        only until the next open, since later ones could know the outcome.
        """
        today, as_of = str(day.market.day), day.market.as_of
        if not isinstance(self._books[day.name], SignalsBookSetup):
            return bool(day.sources) and not self._journal.outlooks.on(day.name, today)
        if as_of.live and as_of.time < self._calendar.open(self._calendar.after(as_of.day)):
            return True
        if self._journal.outlooks.on(day.name, today):
            return False
        if self._journal.hindsight.decided_ahead(day.name).get(today):
            message = f"It took no scores for {today} before the next open, and takes none now."
            self._problems.warn("signals", message, day.name)
            return False
        return True

    def _drop_old_targets(self, day: BookDay) -> None:
        """Drop the target weights if the strategy, its settings, universe or sources changed."""
        book = day.book
        if not (book.targets or book.allocated):
            return
        if aim_has_changed(self._setup, self._books[day.name], self._journal):
            book.targets = {}
            book.allocated = None

    def _book_day(self, managed: ManagedBook, market: MarketView) -> BookDay | None:
        """Return what a book decides on today; None if its executor does not let it decide."""
        name, book = managed.name, self._books[managed.name]
        market = market.within(book.universe)
        closed = "forecast" if name in self._forecasts else None
        if name == self._setup.live and self._journal.halted_since:
            closed = "halted"
        restrictions = managed.executor.restrict(
            Restrictions(
                book.limits,
                market.day,
                self._calendar.number,
                market.universe,
                closed=closed,
                paused=market.snapshot.paused.get(market.day, ()),
                by_weight=name in self._by_weight,
                decided=self._manager.decided,
                abroad=market.snapshot.abroad,
                leaving=market.leaving,
            )
        )
        if restrictions is None:
            return None
        overdue = None
        if name in self._failed.books:
            symbols = chain(market.universe, managed.book.positions)
            overdue = self._failed.overdue(name, market.day, symbols)
        return BookDay(
            name,
            managed.book,
            restrictions,
            market,
            held=managed.valuation.held(),
            settled=self._log.settled(name, market.day),
            growth=managed.curve.growth,
            foresee=self._guards[name].foresee if name in self._guards else None,
            overdue=overdue,
        )

    def _place_orders(self, managed: ManagedBook, day: BookDay, proposals: list[Proposal]) -> None:
        """Give the proposals their ids, report their faults, and turn them into orders.

        Target weights of earlier days that are not met yet get orders too, unless the entry
        or the call of one of the book's sources has failed.
        """
        book, restrictions = managed.book, day.restrictions
        standing = []
        if book.targets and not day.settled and not day.source_failure():
            standing = unmet_targets(book, restrictions, day.market.close)
            standing = [one for one in standing if not day.source_fault(one.symbol)]
        has_weights = False
        for proposal in proposals + standing:
            proposal.id = next(self._ids)
            has_weights = has_weights or proposal.decision.weight_pct is not None
            if fault := proposal.decision.fault:
                self._problems.fault(fault, proposal.decision.reason, managed.name, proposal.symbol)
        managed.unsaved += proposals
        review = None
        if guards := self._guards.get(day.name):
            proposals = sorted(proposals, key=lambda proposal: not proposal.guard)
            review = partial(guards.review_buy, day)
        place_orders(book, restrictions, proposals, review)
        if has_weights:
            place_weights(book, restrictions, proposals + standing, review)
            managed.unsaved += (p for p in standing if p.outcome == "pending" or p.changes)

    def _plugins_of(self, name: str) -> list[Plugin]:
        """Return every plugin that takes part in a book's decisions, its sources' too."""
        books = [self._books[name], *self._setup.sources_of(name)]
        return [plugin for book in books for plugin in book.plugins]

    def _note_own_calls(self, name: str, day: date, is_live: bool) -> None:
        """Record, once, that a plugin of the book calls the outside, at a cost that is unknown."""
        if name in self._unmeasured:
            return
        for plugin in self._plugins_of(name):
            if what := own_call_of(type(plugin), live=is_live):
                text = f"{plugin.stamp()} {what}"
                self._journal.notices.add([Notice(day, "unmeasured_calls", text, book=name)])
                self._unmeasured.add(name)
                return

    def _note_own_data(self, name: str, day: date) -> None:
        """Warn and record, once, that a plugin of the book has read data by itself.

        The core cannot rule out look-ahead in that data, so the book counts as unchecked.
        """
        if name in self._unchecked:
            return
        for plugin in self._plugins_of(name):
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
        """Order the sale of all that the live book holds, including what was bought since."""
        for managed in self._manager.books:
            if managed.name == self._journal.header.live and (book := managed.book).mark:
                book.targets.clear()
                manager = self._manager
                timetable = manager.timetable
                decided = max(timetable.moment(book.mark.day, manager.decided), manager.halted or 0)
                managed.unsaved += order_sales(
                    self._journal, book, None, self._ids, timetable, decided
                )

    def _commit(self, books: Iterable[ManagedBook]) -> None:
        """Save these books with their new decisions, in one transaction."""
        for managed in books:
            self._manager.save(managed)
        self._journal.commit()

    def _book_failed(self, name: str, error: BaseException) -> None:
        """Report an error as a fault of this book, or raise it if it must end the command."""
        if isinstance(error, FatalError):
            raise error
        log.debug("Book %s failed", name, exc_info=error)
        self._problems.fault("book_failed", describe(error), name)


def _sell_the_holdings(day: BookDay, proposals: Iterable[Proposal]) -> None:
    """Turn a forecast's decisions into sales, where it has an earlier strategy's shares."""
    for one in proposals:
        if one.symbol in day.book.positions and not one.decision.fault:
            reason = f"Sold, since a forecast holds nothing. {one.decision.reason}"
            one.decision = one.decision._replace(action="sell", reason=reason)
