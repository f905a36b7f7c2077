"""A real broker, as a run deals with it: reconcile, then execute."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

from trader_core.api.broker import Account, Broker
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO
from trader_core.books.limits import Gate
from trader_core.books.session import ExDate
from trader_core.common.problems import Problems
from trader_core.deciders.rules import Desk
from trader_core.execution.broker.corporate_actions import Actions
from trader_core.execution.broker.order_manager import Execution
from trader_core.execution.broker.order_store import AccountState, Ledger, account_state
from trader_core.execution.broker.reconcile import (
    book_statement,
    compare_shares,
    fetch_statement,
    release_paid_dividends,
)
from trader_core.execution.broker.sender import Sender
from trader_core.journal.store import Journal
from trader_core.market.calendar import Calendar
from trader_core.market.snapshot import Snapshot


class Venue:
    def __init__(
        self,
        broker: Broker,
        account: Account,
        journal: Journal,
        desk: Desk,
        calendar: Calendar,
        problems: Problems,
        clock: Callable[[], datetime],
        *,
        dry_run: bool,
    ) -> None:
        state = account_state(journal) or AccountState(account.id, f"trader-{secrets.token_hex(4)}")
        self._ledger = Ledger(journal, desk, state, calendar, problems)
        self._broker, self._account, self._clock, self._dry_run = broker, account, clock, dry_run
        self._sender = Sender(broker, self._ledger, clock)
        self._today = self._sender.today
        self._next_open = calendar.after(self._today)
        self._market_is_open = calendar.last_closed(clock()) < self._today
        assert desk.book.mark
        self._actions = Actions(broker, self._ledger, desk.book.mark.day, self._next_open)
        self._disputed: dict[str, Decimal] = {}
        self._split_early: set[str] = set()

    def reconcile(self, snapshot: Snapshot, days: Sequence[date]) -> bool:
        """False, with the book untouched, if the broker did not answer."""
        ledger, book = self._ledger, self._ledger.desk.book
        try:
            statement = fetch_statement(self._broker, ledger)
        except Exception as error:
            ledger.fault("broker_error", f"The broker failed: {describe(error)}")
            return False
        involved = {*book.positions, *book.buys}
        self._actions.fetch(involved)
        book_statement(ledger, statement, self._actions, snapshot, days, self._today)
        release_paid_dividends(self._broker, ledger, self._today)
        self._split_early = compare_shares(ledger, statement.shares, involved, self._coming())
        self._disputed = {
            symbol: statement.shares.get(symbol, ZERO) - book.shares(symbol)
            for symbol in book.frozen
        }
        if self._account.blocked:
            ledger.fault("account_blocked", "The broker has blocked trading on this account.")
        elif (cash := self._spendable()) < 0:
            ledger.fault(
                "overdraft", f"Overdrawn by {-cash:,.2f}. No entries until that is covered."
            )
        return True

    def serve(self, desk: Desk) -> None:
        """Go on with the book that has taken the account over."""
        self._ledger.desk = desk

    def tighten(self, gate: Gate) -> Gate:
        """Add to the limits what the account itself does not allow."""
        closed = gate.closed or self._closed()
        unpaid = self._ledger.state.unpaid_total()
        return replace(gate, closed=closed, spendable=self._spendable(), unpaid=unpaid)

    def execute(self) -> None:
        if self._dry_run or self._account.blocked:  # A stop that is withdrawn could not go back.
            return
        self._actions.fetch(self._ledger.desk.book.buys)
        Execution(
            self._ledger,
            self._sender,
            self._clock,
            self._disputed,
            self._coming(),
            self._split_early,
            entries_allowed=lambda: not (self._ledger.journal.get("halted") or self._closed()),
        ).run()

    def save(self) -> None:
        self._ledger.save()

    def _coming(self) -> dict[str, ExDate]:
        # A stop lowered now would protect nothing for the rest of the day.
        if self._market_is_open:
            return {}
        return {s: ex for (s, day), ex in self._actions.known.items() if day == self._next_open}

    def _spendable(self) -> Decimal:
        return min(
            self._ledger.desk.book.cash - self._ledger.state.unpaid_total(), self._account.cash
        )

    def _closed(self) -> str | None:
        if self._account.blocked:
            return "account_blocked"
        return "overdraft" if self._spendable() < 0 else None
