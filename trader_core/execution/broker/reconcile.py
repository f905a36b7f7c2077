"""Books what happened at the broker since the last run, and checks the result against it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from trader_core.api.broker import Broker, OrderStatus
from trader_core.books.book import ZERO, split_shares
from trader_core.books.session import ExDate, to_price
from trader_core.books.valuation import Valuation
from trader_core.execution.action_reconciler import ActionReconciler
from trader_core.execution.broker.corporate_actions import DUST, AccountActions
from trader_core.execution.broker.order_store import Fill, OrderStore
from trader_core.execution.broker.reads import with_retries
from trader_core.execution.listed_actions import ActionKey, ListedActions
from trader_core.market.snapshot import Snapshot

_LONGEST_WAIT_FOR_A_DIVIDEND = timedelta(days=120)


@dataclass(frozen=True, slots=True)
class Statement:
    """The broker's order statuses by client id, and its shares, read before anything is booked."""

    orders: Mapping[str, OrderStatus | None]
    shares: Mapping[str, Decimal]


def fetch_statement(broker: Broker, store: OrderStore) -> Statement:
    """Read the open orders' statuses and the account's positions.

    It reads again, up to three times, until the positions hold still, so that no fill falls between
    the two.
    """
    client_ids = dict.fromkeys(one.parent or one.client_id for one in store.orders if one.open)
    shares = dict(with_retries(broker, broker.positions))
    for _ in range(3):
        orders = {one: with_retries(broker, broker.find, one) for one in client_ids}
        before = shares
        if orders:
            shares = dict(with_retries(broker, broker.positions))
        if shares == before:
            break
    return Statement(orders, shares)


def book_statement(
    store: OrderStore,
    valuation: Valuation,
    statement: Statement,
    reconciler: ActionReconciler,
    listing: ListedActions,
    at_broker: Mapping[ActionKey, ExDate],
    days: Sequence[date],
    today: date,
) -> None:
    """Book corporate actions, fills and each close's equity, in the order in which they happened.

    `days` are the sessions whose closes to record, and `today` is the last to have opened.
    `listing` has the feed's actions, and `at_broker` the broker's.
    """
    fills = _new_fills(store, statement, today)
    snapshot = listing.snapshot
    book, state = store.book, store.account
    assert book.mark
    sessions = {day for day in days if day >= book.mark.day}
    actions = AccountActions(store, reconciler, listing, at_broker, statement.shares, fills)
    ex_dates: dict[date, list[str]] = defaultdict(list)
    for day, symbol in actions.keys:
        if day <= today:
            ex_dates[day].append(symbol)

    for day in sorted({*sessions, *(fill.day for fill in fills), *ex_dates}):
        for symbol in ex_dates[day]:
            actions.book(day, symbol)
        of_the_day = [fill for fill in fills if fill.day == day]
        for fill in sorted(of_the_day, key=lambda fill: fill.broker_order.kind != "buy"):
            store.book_fill(fill, _simulated_price(fill, snapshot))
            fills.remove(fill)
        if day in sessions and day >= state.booked_through:
            valuation.reprice(snapshot.session(day))
            valuation.store_prices()
            valuation.mark(day)
    actions.settle_share_counts(book.mark.day)
    store.release_orders(today)


def release_paid_dividends(broker: Broker, store: OrderStore, today: date) -> None:
    """Take each dividend that the broker has paid off the unpaid list, so that it can be spent."""
    state = store.account
    waiting = [day for _, day, _ in state.unpaid if today - day < _LONGEST_WAIT_FOR_A_DIVIDEND]
    if waiting:
        with suppress(Exception):  # They stay unspent until a later run sees them paid.
            payments = broker.dividend_payments(min(waiting))
            state.unpaid = [
                (symbol, ex_day, amount)
                for symbol, ex_day, amount in state.unpaid
                if not any(paid == symbol and day >= ex_day for paid, day in payments)
            ]


def compare_shares(
    store: OrderStore,
    shares: Mapping[str, Decimal],
    involved: Collection[str],
    coming: Mapping[str, ExDate],
    except_for: Collection[str],
    *,
    shared: bool,
) -> set[str]:
    """Compare the account's `shares` with the journal's, and bar buys of each symbol that differs.

    Shares of a symbol in which the book is not `involved`, and a surplus at a `shared` account, are
    recorded as others'. Symbols in `except_for` are passed over. Return those whose count differs
    only because the broker has already applied their `coming` split.
    """
    book, others = store.book, store.account.others
    split_early = set()
    for symbol in sorted({*shares, *others, *book.positions, *book.frozen}.difference(except_for)):
        found = shares.get(symbol, ZERO)
        expected = book.shares(symbol) + others.get(symbol, ZERO)
        if abs(found - expected) < DUST:
            book.frozen.pop(symbol, None)
        elif symbol in coming and abs(found - split_shares(expected, coming[symbol])) < DUST:
            split_early.add(symbol)
        elif shared and found >= book.shares(symbol):
            others[symbol] = found - book.shares(symbol)
            book.frozen.pop(symbol, None)
        elif symbol in involved or symbol in book.frozen:
            book.frozen[symbol] = (
                f"the broker has {found:f} shares where {expected:f} were expected"
            )
            message = (
                f"Entries are frozen: {book.frozen[symbol]}. See `trader settle {symbol} --help`."
            )
            store.fault("mismatch", message, symbol)
        elif found:
            others[symbol] = found
        else:
            del others[symbol]
    return split_early


def _new_fills(store: OrderStore, statement: Statement, today: date) -> list[Fill]:
    """Update each open order from the statement, and return what has filled since the last run."""
    fills: list[Fill] = []
    for broker_order in [one for one in store.orders if one.open]:
        if status := broker_order.status(statement.orders.get):
            fills += store.apply_status(broker_order, status, today)
        elif broker_order.order_id:
            broker_order.open = False
            store.fault(
                "order_lost",
                f"The broker no longer knows {broker_order.client_id}.",
                broker_order.symbol,
            )
    return fills


def _simulated_price(fill: Fill, snapshot: Snapshot) -> Decimal | None:
    """Return the market price at which the simulator would have filled, if the bar is known."""
    broker_order = fill.broker_order
    if fill.day not in snapshot.index or broker_order.symbol not in snapshot.column:
        return None
    if snapshot.row(broker_order.symbol, fill.day) is None:
        return None
    opened = float(snapshot.open[snapshot.index[fill.day], snapshot.column[broker_order.symbol]])
    if broker_order.kind == "stop" and broker_order.stop:
        return to_price(min(opened, float(broker_order.stop)))
    return to_price(opened)
