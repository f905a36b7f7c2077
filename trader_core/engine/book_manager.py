"""The books that a command works on, each with its decider and executor.

A decider proposes a book's decisions. An executor fills its orders, in the simulator or at a
broker.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import ROUND_UP, Decimal
from functools import partial

from trader_core.api.errors import InputError
from trader_core.books.book import CENT, Book
from trader_core.books.handover import hand_over
from trader_core.books.sizing import Proposal
from trader_core.books.valuation import Valuation
from trader_core.common.problems import Problems
from trader_core.config.setup import Setup
from trader_core.deciders.decider import Decider
from trader_core.deciders.portfolio_view import EquityCurve
from trader_core.engine.market_data import MarketData
from trader_core.execution.action_reconciler import ActionReconciler
from trader_core.execution.broker.executor import BrokerExecutor, UnreachableBroker
from trader_core.execution.commands import backdate_commands, cancel_buys_at
from trader_core.execution.executor import Executor
from trader_core.execution.late_facts import (
    correct_records,
    revalue_for_a_late_bar,
    undo_write_offs,
)
from trader_core.execution.listed_actions import ListedActions
from trader_core.execution.restatements import (
    Rescalings,
    book_late_actions,
    book_rescalings,
    reprice_last_day,
)
from trader_core.execution.simulated import SimulatedExecutor
from trader_core.journal.journal import Journal
from trader_core.journal.outlooks import DayOutlooks

_NOTABLE_OVERDRAFT = Decimal("0.01")
"""As a share of equity. Less is usual after a corrected rate, and the next sale covers it."""


@dataclass(slots=True)
class ManagedBook:
    """A book with what a command needs to work on it, and the decisions that are not saved yet."""

    name: str
    book: Book
    valuation: Valuation
    executor: Executor
    decider: Decider | None
    """None for a book that cannot decide. Its orders and stops go on."""
    curve: EquityCurve
    decided_on: date | None = None
    """The last day of this command on which it took its turn without failing."""
    unsaved: list[Proposal] = field(default_factory=list)
    unsaved_outlooks: list[DayOutlooks] = field(default_factory=list)


class BookManager:
    """Holds a command's books: resumes stored ones, opens new ones, and hands the account over."""

    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        data: MarketData,
        deciders: Mapping[str, Decider],
        broker: BrokerExecutor | None = None,
        decided: float | None = None,
    ) -> None:
        """`broker` is None at the simulator, and also if a real broker gave no answer.

        `decided` is the Unix time at which the books decide, unless that is each day's close.
        """
        self._setup, self._journal, self._snapshot = setup, journal, data.snapshot
        self.timetable, self.decided = data.timetable, decided
        self.deciders, self._broker = deciders, broker
        self._dated = data.dated
        self._books: dict[str, ManagedBook] = {}
        self.books: Sequence[ManagedBook] = ()
        """The live book comes first, and the others as in the config."""
        self.notes: list[str] = []
        self.halted: float | None = None
        """The Unix time of the user's halt; None if there is none."""
        self._ready = False

    def resume(
        self,
        stored: Mapping[str, Book],
        listing: ListedActions,
        halted: float | None,
        present: float,
    ) -> None:
        """Take on the `stored` books, and correct their past for late prices and corporate actions.

        So it does for books that have lately left the config. `listing` has the feed's actions.
        `halted` is the Unix time of the user's halt, and `present` that of the run.
        """
        journal, snapshot, header = self._journal, self._snapshot, self._journal.header
        at_broker = header.live if self._setup.broker and header.broker != "sim" else None
        rescalings = Rescalings(snapshot, journal.days)
        retired = self._retired_books(stored, listing)
        self.halted = halted
        for book in (*stored.values(), *retired.values()):
            book.rates = snapshot.rates
            backdate_commands(book, self.timetable, present)
        correct_records({**stored, **retired}, journal, listing, rescalings)

        reconcilers = []
        for name, book in stored.items():
            if name != at_broker:
                book_rescalings(book, rescalings, listing)
            reprice_last_day(book, snapshot)
            managed = self._manage(name, book)
            if name == at_broker:
                self._connect_to_broker(managed)
            else:
                reconcilers.append(
                    (book, ActionReconciler(name, book, managed.valuation, journal, listing))
                )
        for name, book in retired.items():
            column = {s: at for at, s in enumerate({*snapshot.symbols, *book.positions})}
            reconcilers.append(
                (book, ActionReconciler(name, book, Valuation(book, column), journal, listing))
            )
        # All have read their past first, so a successor sees the account's as it was handed over.
        for book, reconciler in reconcilers:
            book_late_actions(book, reconciler, listing, rescalings)
        for name, book in retired.items():
            journal.books.save(name, book)
        if halted and header.live in stored and not at_broker:
            cancel_buys_at(stored[str(header.live)], self.timetable, halted)

    def _retired_books(self, running: Collection[str], listing: ListedActions) -> dict[str, Book]:
        """Return the books that no longer run, but still ran after the day `listing.since`.

        A correction can still touch their last days.
        """
        return {
            name: book
            for name, book in self._journal.books.load().items()
            if name not in running and name != self._journal.header.live
            if book.mark and book.mark.day > listing.since
        }

    def open_books(self, day: date) -> None:
        """Create the config's new books, and give the account to the `live` one.

        Only the first call acts. The other books must already have that day's fills and close.
        """
        if self._ready:
            return
        self._ready = True
        setup, header = self._setup, self._journal.header
        for name in self.deciders:
            if name not in self._books and name != setup.live:
                self._open_book(name, setup.cash, day)
        moving = header.broker == "sim" and setup.broker is not None
        changes_hands = moving or setup.live != header.live
        if changes_hands and (setup.live is None or self._give_account(setup.live, day, moving)):
            header = replace(header, live=setup.live)
            if moving:
                header = replace(header, broker=setup.broker_name, at_broker_since=str(day))
                self.notes.append(
                    f"{setup.live} has moved to {setup.broker_name}, and starts a segment there "
                    "with cash alone. The shadows go on."
                )
        if self._books and not header.broker:
            header = replace(header, broker=setup.broker_name)
        self._journal.header = header

    def save(self, managed: ManagedBook) -> None:
        """Put a book's new decisions, its state and its executor's into the open transaction."""
        managed.valuation.store_prices()
        self.save_history(managed)
        self._journal.books.save(
            managed.name, managed.book, self._setup.config_hashes.get(managed.name)
        )
        managed.executor.save()

    def save_history(self, managed: ManagedBook) -> None:
        """Put what a book has done since it was last saved into the open transaction."""
        self._journal.decisions.add(managed.name, managed.unsaved, self.decided)
        self._journal.guards.add(managed.unsaved)
        self._journal.outlooks.record(
            managed.name, self._snapshot.symbols, managed.unsaved_outlooks
        )
        managed.unsaved.clear()
        managed.unsaved_outlooks.clear()
        self._journal.books.save_history(managed.name, managed.book)

    def report_unpriced(self, day: date, problems: Problems) -> None:
        """Report each held symbol that has no price of that day, or did not trade on it."""
        holders: dict[tuple[str, date], list[str]] = {}
        for managed in self.in_config():
            for symbol, position in managed.book.positions.items():
                if position.priced_on < day:
                    holders.setdefault((symbol, position.priced_on), []).append(managed.name)
                elif self._snapshot.is_halted(symbol, day):
                    message = f"It did not trade on {day}, so no order or stop can fill."
                    problems.warn("no_trading", message, symbol=symbol)
        for (symbol, since), names in holders.items():
            message = (
                f"Held by {', '.join(names)}, and valued at its last price, which is of {since}."
            )
            problems.fault("stale_position", message, symbol=symbol)

    def report_overdrafts(self, problems: Problems) -> None:
        """Report each simulated book that a late correction has left with negative cash."""
        for managed in self.in_config():
            name, book = managed.name, managed.book
            if not (book.mark and isinstance(managed.executor, SimulatedExecutor)):
                continue
            short = -book.cash
            if short > book.mark.equity * _NOTABLE_OVERDRAFT:
                late = self._journal.events.last_taken_back(name)
                cause = f"{late.symbol} on {late.day}" if late else "an earlier day"
                message = (
                    f"It is overdrawn by {short:,.2f}, with an equity of {book.mark.equity:,.2f}. "
                    f"What it had booked for {cause} was corrected, by a late corporate action, "
                    "price or rate, after that cash had been spent or withdrawn. It buys nothing "
                    "until sales cover that."
                )
                if self._journal.header.kind == "run":
                    amount = short.quantize(CENT, ROUND_UP)
                    message += f" To cover it now, run `trader deposit {amount} --book {name}`."
                problems.fault("overdraft", message, name)

    def has_decided(self, name: str, day: date) -> bool:
        """Tell whether a book has taken its turn of that day, without failing."""
        return name in self._books and self._books[name].decided_on == day

    def in_config(self) -> list[ManagedBook]:
        """Return the books that are in the config, and so not a removed former live book."""
        return [managed for managed in self.books if managed.name in self._setup.config_hashes]

    def _give_account(self, live: str, day: date, moving: bool) -> bool:
        """Give the account to the book `live`, and tell whether that could be done.

        If it has to wait for the broker, `live` does not decide. `moving` means that the journal is
        moving from the simulator to a real broker.
        """
        broker = self._broker
        holder = None if moving else self._books.get(self._journal.header.live or "")
        if self._setup.broker and (broker is None or (holder and not broker.reconciled)):
            if live in self._books:
                self._books[live].decider = None
            return False
        cash = self._starting_cash(live, broker) if broker and not holder else self._setup.cash
        was_a_shadow = live in self._books
        successor = self._books.get(live) or self._open_book(live, cash, day)
        if holder:
            holder.valuation.store_prices()
            self._hand_over(holder.book, holder.name, successor, day)
            holder.executor = self._simulator(holder.name, holder.book, holder.valuation)
            self.notes.append(f"{live} has taken over the account from {holder.name}.")
        elif broker and was_a_shadow:  # What it has simulated is not at the broker.
            self._hand_over(Book(cash, rates=self._snapshot.rates), None, successor, day)
        if broker:
            self._connect_to_broker(successor)
            if not holder:
                broker.settle([])
        return True

    def _hand_over(
        self, account: Book, former: str | None, successor: ManagedBook, day: date
    ) -> None:
        """Make `successor` a copy of `account`, and record that it goes on from the book `former`.

        `former` is None if the account comes with cash alone.
        """
        hand_over(account, successor.book, successor.valuation, day)
        for name, book in ((former, account), (successor.name, successor.book)):
            if name:
                self._journal.events.add(name, book.events)
                book.events.clear()
        self._journal.handovers.record(successor.name, former)

    def _starting_cash(self, live: str, broker: BrokerExecutor) -> Decimal:
        """Return the configured cash, or the account's if that is less. Raise if it has none."""
        account = broker.account
        if account.cash >= self._setup.cash:
            return self._setup.cash
        if account.cash <= 0:
            raise InputError(f"Account {account.id} has no cash for {live} to trade with.")
        self.notes.append(
            f"{live} starts with {account.cash:,.2f}, all the cash that the account has."
        )
        return account.cash

    def _connect_to_broker(self, managed: ManagedBook) -> None:
        """Make the real broker the book's executor or, if it gave no answer, one that waits."""
        managed.executor = self._broker or UnreachableBroker()
        if self._broker:
            save = partial(self.save, managed)
            self._broker.attach(managed.name, managed.book, managed.valuation, save, self._dated)

    def _open_book(self, name: str, cash: Decimal, day: date) -> ManagedBook:
        """Create a book with this cash on that day, and manage it."""
        book = Book(rates=self._snapshot.rates)
        book.deposit(day, cash)
        book.mark_at(day, 0, 0)
        return self._manage(name, book)

    def _manage(self, name: str, book: Book) -> ManagedBook:
        """Add a book to those that are managed, with the simulator as its executor."""
        valuation = Valuation(book, self._snapshot.column)
        executor = self._simulator(name, book, valuation)
        decider = self.deciders.get(name)
        curve = EquityCurve(self._journal, name, book)
        books = {**self._books, name: ManagedBook(name, book, valuation, executor, decider, curve)}
        order = [self._setup.live, *self.deciders, *self._setup.config_hashes, *books]
        self._books = {known: books[known] for known in order if known in books}
        self.books = list(self._books.values())
        return books[name]

    def _simulator(self, name: str, book: Book, valuation: Valuation) -> SimulatedExecutor:
        """Return a simulated executor for the book, which can revalue past days for a late bar."""
        record = name, book, self._journal, self._snapshot
        return SimulatedExecutor(
            book,
            valuation,
            self._snapshot,
            self.timetable,
            costs=self._setup.costs,
            undo_write_offs=partial(undo_write_offs, *record),
            revalue=partial(revalue_for_a_late_bar, *record),
            dated=self._dated,
        )
