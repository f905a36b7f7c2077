"""The executor for a real broker, which reconciles first and only then sends."""

from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime
from decimal import Decimal

from trader_core.api.broker import Broker
from trader_core.api.errors import ServiceError
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Book
from trader_core.books.limits import Restrictions
from trader_core.books.session import ExDate
from trader_core.books.valuation import Valuation
from trader_core.common.problems import Problems
from trader_core.execution.action_reconciler import ActionReconciler
from trader_core.execution.broker.account_check import AccountCheck
from trader_core.execution.broker.corporate_actions import BrokerActions
from trader_core.execution.broker.funds import Funds
from trader_core.execution.broker.inventory import Inventory
from trader_core.execution.broker.order_manager import OrderManager
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.ownership import new_tag, oversold_by
from trader_core.execution.broker.reconcile import (
    book_statement,
    compare_shares,
    fetch_statement,
    release_paid_dividends,
)
from trader_core.execution.broker.sender import Sender
from trader_core.execution.broker.stops import StopKeeper
from trader_core.execution.listed_actions import ListedActions
from trader_core.journal.broker import AccountState
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar
from trader_core.market.dated_universe import DatedUniverse


class BrokerExecutor:
    """Carries out the live book's orders at a real broker. It is an `Executor`.

    Until the book is reconciled with the account, it neither lets it decide nor sends anything.
    """

    def __init__(
        self,
        broker: Broker,
        account_check: AccountCheck,
        journal: Journal,
        calendar: Calendar,
        listing: ListedActions,
        at_broker: BrokerActions,
        problems: Problems,
        clock: Callable[[], datetime],
        *,
        shared: bool,
    ) -> None:
        self.account = account_check.account
        self.reconciled = False
        self._broker, self._listing, self._actions = broker, listing, at_broker
        self._others_buys, self._shared = account_check.others_buys, shared
        state = journal.broker.account() or AccountState(self.account.id, new_tag(journal.path))
        self._store = OrderStore(journal, state, calendar, problems)
        self._sender = Sender(broker, self._store, clock)
        self._funds = Funds(
            broker, self._store, self._sender, listing, account_check.others_buys, shared
        )
        self._today = self._sender.today
        self._unknown, self._lost = account_check.unknown, account_check.lost
        if not account_check.unknown:
            state.surveyed = self._today
        self._contested = {order.symbol for order in account_check.lost}
        """The symbols that another journal is trading as its own. Nothing is sent for them."""
        self._disputed: dict[str, Decimal] = {}
        self._split_early: set[str] = set()
        self._failed: set[tuple[str, str]] = set()

    @property
    def has_sent(self) -> bool:
        """Whether this run has tried to place, replace or cancel any order."""
        return self._sender.has_sent

    def unprotected(self) -> list[str]:
        """Return the holdings that should have a stop or a sale at the broker, and lack it."""
        return self._store.unprotected()

    def attach(
        self,
        name: str,
        book: Book,
        valuation: Valuation,
        save: Callable[[], None],
        dated: DatedUniverse | None,
    ) -> None:
        """Work for this book from now on. `save` puts the book into the journal's transaction.

        With `dated`, it buys only members.
        """
        self._dated = dated
        self._store.attach(name, book, save)
        self._name, self._valuation = name, valuation

    def settle(self, sessions: Sequence[date]) -> None:
        """Book the account's fills and corporate actions, and compare its shares with the book's.

        If the broker gives no answer, the book stays untouched.
        """
        broker, store, book = self._broker, self._store, self._store.book
        try:
            statement = fetch_statement(broker, store)
        except Exception as error:
            store.fault("broker_error", f"The broker failed: {describe(error)}")
            return
        involved = {*book.positions, *book.buys, *(one.symbol for one in store.orders if one.open)}
        self._fetch_actions(involved)
        reconciler = ActionReconciler(
            self._name, book, self._valuation, store.journal, self._listing
        )
        book_statement(
            store,
            self._valuation,
            statement,
            reconciler,
            self._listing,
            at_broker=self._actions.by_ex_date(),
            days=sessions,
            today=self._today,
        )
        if self._lost:
            self._withhold_marks()
        involved |= book.positions.keys()
        release_paid_dividends(broker, store, self._today)
        self._contested |= oversold_by(self._unknown, book, statement.shares)
        for symbol in sorted(self._contested & involved):
            message = (
                "Orders that the journal does not know are trading this holding, so the run leaves "
                "its sales and its stop alone."
            )
            store.fault("contested", message, symbol)
        # `trader recover` may yet show these shares to be the book's.
        undecided = self._contested | ({order.symbol for order in self._unknown} - involved)
        self._split_early = compare_shares(
            store,
            statement.shares,
            involved,
            self._coming_actions(),
            undecided,
            shared=self._shared,
        )
        self._disputed = {s: statement.shares.get(s, ZERO) - book.shares(s) for s in book.frozen}
        if self.account.blocked:
            store.fault("account_blocked", "The broker has blocked trading on this account.")
        elif (cash := self._own_cash()) < 0:
            store.fault(
                "overdraft", f"Overdrawn by {-cash:,.2f}. No entries until that is covered."
            )
        self.reconciled = True

    def _withhold_marks(self) -> None:
        """Discard the daily equity that this run has worked out, so that it is not recorded.

        It lacks the fills of orders that a lost copy of this journal has sent.
        """
        book, state = self._store.book, self._store.account
        assert book.mark
        book.marks.clear()
        state.booked_through = max(state.booked_through, book.mark.day)

    def restrict(self, restrictions: Restrictions) -> Restrictions | None:
        """Return the restrictions with the account's free cash, and any cause to bar all buys.

        None means that the book is not reconciled with the account, and may not decide.
        """
        if not self.reconciled:
            return None
        closed = restrictions.closed or self._entries_closed_by()
        spendable = self._own_cash()
        try:
            theirs = self._funds.cost_overnight(self._others_buys)
            spendable = min(spendable, self.account.cash - theirs)
        except ServiceError as error:
            self._store.fault("cash_unknown", f"No entries: {error}.")
            closed = closed or "cash_unknown"
        unpaid = self._store.account.unpaid_total()
        return restrictions._replace(closed=closed, spendable=spendable, unpaid=unpaid)

    def save(self) -> None:
        """Put the orders and the account's state into the journal's transaction, if reconciled."""
        if self.reconciled:
            self._store.save()

    def protect(self) -> None:
        """Before the book decides, send its earlier orders and place the stops that are missing."""
        self._manage_orders(adjusting=False)

    def send(self) -> None:
        """After the book has decided, send its orders, and place or move its stops."""
        self._manage_orders(adjusting=True)

    def _manage_orders(self, *, adjusting: bool) -> None:
        """Bring the broker's orders in line with the book's sales, buys and stops.

        `adjusting` is true once the book has decided. Until then, while the market is closed, the
        stops at the broker keep their prices.
        """
        # At a blocked account, a stop that is withdrawn could not go back.
        if not self.reconciled or self.account.blocked:
            return
        store, sender = self._store, self._sender
        self._fetch_actions({*store.book.buys, *store.book.positions})
        state, today = store.account, sender.today
        if sender.market_is_open and state.run_after_open != today:
            last = state.run_after_open
            state.after_two_opens = bool(last and store.calendar.after(last) == today)
            state.run_after_open = today
        inventory = Inventory(
            store, self._disputed, self._coming_actions(), self._split_early, sender.unknown
        )
        runs_after_open = state.after_two_opens and state.run_after_open == today
        stops = StopKeeper(store, sender, inventory, self._broker.adjusts_stops, runs_after_open)
        OrderManager(
            store,
            sender,
            inventory,
            stops,
            entries_allowed=lambda: not (store.journal.halted_since or self._entries_closed_by()),
            funds=self._funds,
            dated=self._dated,
            failed=self._failed,
        ).run(adjusting=adjusting, except_for=self._contested)

    def _fetch_actions(self, symbols: Collection[str]) -> None:
        """Get the broker's corporate actions in these symbols, and keep them with the account."""
        self._actions.fetch(symbols)
        self._store.account.actions = self._actions.actions

    def _coming_actions(self) -> dict[str, ExDate]:
        """Return by symbol the corporate actions that orders and stops must allow for.

        Those are the next open's, while the market is closed, and each spin-off since which the
        position has had no price.
        """
        coming = {}
        positions = self._store.book.positions
        next_open = self._store.calendar.after(self._today)
        for (day, symbol), ex in self._actions.by_ex_date().items():
            unpriced = symbol in positions and positions[symbol].priced_on < day <= self._today
            # A stop that is lowered while the market is open protects nothing until the close.
            if day == next_open and not self._sender.market_is_open:
                coming[symbol] = ex
            elif unpriced and ex.is_spin_off:
                coming[symbol] = ExDate(new_shares=ex.new_shares)
        return coming

    def _own_cash(self) -> Decimal:
        """Return the book's cash less its unpaid dividends, or the account's if that is less."""
        return min(self._store.book.cash - self._store.account.unpaid_total(), self.account.cash)

    def _entries_closed_by(self) -> str | None:
        """Return what bars all buys: "account_blocked", "unknown_orders", "overdraft" or None."""
        if self.account.blocked:
            return "account_blocked"
        if self._unknown:
            return "unknown_orders"
        return "overdraft" if self._own_cash() < 0 else None


class ReadingExecutor(BrokerExecutor):
    """Reads the account as a run does, and sends nothing."""

    def _manage_orders(self, *, adjusting: bool) -> None:
        """Do nothing, so that no order is sent."""


class UnreachableBroker:
    """The executor of a book whose broker gave no answer. The book waits as it is.

    Nothing is booked, saved or sent, and `restrict` returns None so that the book does not decide.
    """

    def settle(self, sessions: Sequence[date]) -> None:
        pass

    def restrict(self, restrictions: Restrictions) -> None:
        return None

    def save(self) -> None:
        pass

    def protect(self) -> None:
        pass

    def send(self) -> None:
        pass
