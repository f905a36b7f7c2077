"""The executor for a real broker, which reconciles first and only then sends."""

import secrets
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime
from decimal import Decimal

from trader_core.api.broker import Account, Broker
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Book
from trader_core.books.limits import Gate
from trader_core.books.session import ExDate
from trader_core.books.valuation import Valuation
from trader_core.common.problems import Problems
from trader_core.execution.broker.corporate_actions import BrokerListing
from trader_core.execution.broker.order_manager import OrderManager
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.reconcile import (
    book_statement,
    compare_shares,
    fetch_statement,
    release_paid_dividends,
)
from trader_core.execution.broker.sender import Sender
from trader_core.execution.ledger import Ledger, Listing
from trader_core.journal.broker import AccountState
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar


def fetch_account(
    name: str, broker: Broker | None, journal: Journal, problems: Problems, live: str | None = None
) -> Account | None:
    """Return the account; None for the simulator, or with a fault if the broker gave no answer.

    A journal belongs to one account, and any other is refused. From the simulator it can move on.
    """
    owner, hint = journal.header.broker, "Name a new journal for this one."
    if owner not in (None, "sim", name):
        raise InputError(f"{journal.path} belongs to the {owner} broker, not to {name}. {hint}")
    if broker is None:
        return None
    try:
        account = broker.account()
    except Exception as error:
        problems.fault("broker_error", f"The {name} broker failed: {describe(error)}", live)
        return None
    if (known := journal.broker.account()) and known.id != account.id:
        raise InputError(f"{journal.path} belongs to account {known.id}, not {account.id}. {hint}")
    return account


class BrokerExecutor:
    """Until the book is reconciled with the account, it neither decides nor sends anything."""

    def __init__(
        self,
        broker: Broker,
        account: Account,
        journal: Journal,
        calendar: Calendar,
        listing: Listing,
        at_broker: BrokerListing,
        problems: Problems,
        clock: Callable[[], datetime],
    ) -> None:
        self.account, self.reconciled = account, False
        self._broker, self._listing, self._actions, self._clock = broker, listing, at_broker, clock
        state = journal.broker.account() or AccountState(
            account.id, f"trader-{secrets.token_hex(4)}"
        )
        self._store = OrderStore(journal, state, calendar, problems)
        self._sender = Sender(broker, self._store, clock)
        self._today = self._sender.today
        self._next_open = calendar.after(self._today)
        self._market_is_open = calendar.last_closed(clock()) < self._today
        self._disputed: dict[str, Decimal] = {}
        self._split_early: set[str] = set()

    def serve(self, name: str, book: Book, valuation: Valuation, save: Callable[[], None]) -> None:
        """Work for this book from now on. `save` puts the book into the journal's transaction."""
        self._store.serve(name, book, save)
        self._name, self._valuation = name, valuation

    def settle(self, sessions: Sequence[date]) -> None:
        """If the broker gives no answer, the book stays untouched."""
        broker, store, book = self._broker, self._store, self._store.book
        try:
            statement = fetch_statement(broker, store)
        except Exception as error:
            store.fault("broker_error", f"The broker failed: {describe(error)}")
            return
        involved = {*book.positions, *book.buys}
        self._fetch_actions(involved)
        ledger = Ledger(self._name, book, self._valuation, store.journal, self._listing)
        book_statement(
            store, self._valuation, statement, ledger, self._listing, self._actions.by_ex_date(),
            sessions, self._today,
        )  # fmt: skip
        involved |= book.positions.keys()
        release_paid_dividends(broker, store, self._today)
        self._split_early = compare_shares(store, statement.shares, involved, self._coming())
        self._disputed = {s: statement.shares.get(s, ZERO) - book.shares(s) for s in book.frozen}
        if self.account.blocked:
            store.fault("account_blocked", "The broker has blocked trading on this account.")
        elif (cash := self._spendable()) < 0:
            store.fault(
                "overdraft", f"Overdrawn by {-cash:,.2f}. No entries until that is covered."
            )
        self.reconciled = True

    def restrict(self, gate: Gate) -> Gate | None:
        if not self.reconciled:
            return None
        closed, unpaid = gate.closed or self._closed(), self._store.account.unpaid_total()
        return gate._replace(closed=closed, spendable=self._spendable(), unpaid=unpaid)

    def save(self) -> None:
        if self.reconciled:
            self._store.save()

    def send(self) -> None:
        # At a blocked account, a stop that is withdrawn could not go back.
        if not self.reconciled or self.account.blocked:
            return
        self._fetch_actions({*self._store.book.buys, *self._store.book.positions})
        OrderManager(
            self._store,
            self._sender,
            self._clock,
            self._disputed,
            self._coming(),
            self._split_early,
            entries_allowed=lambda: not (self._store.journal.halted_since or self._closed()),
        ).run()

    def _fetch_actions(self, symbols: Collection[str]) -> None:
        self._actions.fetch(symbols)
        self._store.account.actions = self._actions.actions

    def _coming(self) -> dict[str, ExDate]:
        """Return what takes effect at the next open, and each spin-off that has no price yet."""
        coming, positions = {}, self._store.book.positions
        for (day, symbol), ex in self._actions.by_ex_date().items():
            unpriced = symbol in positions and positions[symbol].priced_on < day <= self._today
            # A stop that is lowered while the market is open protects nothing until the close.
            if day == self._next_open and not self._market_is_open:
                coming[symbol] = ex
            elif unpriced and ex.is_spin_off:
                coming[symbol] = ExDate(new_shares=ex.new_shares)
        return coming

    def _spendable(self) -> Decimal:
        return min(self._store.book.cash - self._store.account.unpaid_total(), self.account.cash)

    def _closed(self) -> str | None:
        if self.account.blocked:
            return "account_blocked"
        return "overdraft" if self._spendable() < 0 else None


class DryRunExecutor(BrokerExecutor):
    """Reads the account as a run does, and sends nothing."""

    def send(self) -> None:
        pass


class UnreachableBroker:
    """The executor of a book whose broker gave no answer. The book waits as it is."""

    def settle(self, sessions: Sequence[date]) -> None:
        pass

    def restrict(self, gate: Gate) -> None:
        return None

    def save(self) -> None:
        pass

    def send(self) -> None:
        pass
