"""`trader recover` takes back the account's orders and positions that the journal does not know."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

from trader_core.api.actions import CorporateAction
from trader_core.api.broker import AccountOrder, Broker, OrderStatus
from trader_core.api.cycle import Cycle
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.books.book import ZERO, Book, Order, scale_price, split_shares
from trader_core.books.session import ExDate
from trader_core.common.clock import Clock
from trader_core.common.problems import Problems
from trader_core.common.progress import silently
from trader_core.config.setup import Setup
from trader_core.engine.market_data import load_bars, window_of
from trader_core.engine.run import reconcile
from trader_core.execution.broker.account_check import AccountCheck, check_account
from trader_core.execution.broker.ownership import how_to_claim, new_tag, restore_first
from trader_core.journal.backups import keep_an_earlier_journals
from trader_core.journal.broker import AccountState, BrokerOrder, Kind
from trader_core.journal.file import locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar, calendar_of

Confirm = Callable[[Sequence[AccountOrder], Mapping[str, Decimal], str], None]
"""Gets the orders, their symbols' shares and any advice, and raises unless the user agrees."""


def recover(
    setup: Setup, path: Path, clock: Clock, confirm: Confirm, tag: str | None = None
) -> Cycle | str:
    """Add the account's unknown orders to the journal, if the user confirms, and book the fills.

    Return the run that books them, or a sentence if there is nothing to recover. No order is sent
    or cancelled. `tag` is how a lost journal's client ids begin, to claim its orders at a shared
    account.
    """
    if (broker := setup.broker) is None or setup.live is None:
        raise InputError("The sim broker has no account to recover from. Restore a backup.")
    with locked(path):
        with reading(path, missing_ok=True) as journal:
            problems = Problems()
            is_new = journal.broker.account() is None
            account_check = check_account(
                setup.broker_name,
                broker,
                journal,
                problems,
                setup.live,
                shared=setup.shared,
                claimed=tag,
            )
            advice = restore_first(journal)
            has_books = bool(journal.books.names())
        if account_check is None:
            raise InputError(problems.listed()[0].message)
        if setup.shared or tag:
            account_check = replace(account_check, unknown=account_check.lost)
        if not account_check.unknown:
            others = how_to_claim(account_check.other_tags) if account_check.other_tags else ""
            return f"The journal knows every order of its own. {others}".strip()
        if is_new and has_books:
            raise InputError(
                f"{path} has books that never traded at this account. Move it away, or name "
                "a new journal, and recover into that."
            )
        try:
            shares = dict(broker.positions())
            wanted = account_check.unknown
            if is_new:
                wanted = _orders_of_open_trades(account_check.unknown, shares, broker, clock)
        except Exception as error:
            raise InputError(f"The {setup.broker_name} broker failed: {describe(error)}") from None
        confirm(wanted, {order.symbol: shares.get(order.symbol, ZERO) for order in wanted}, advice)
        if is_new:
            keep_an_earlier_journals(path)
        with writing(path) as journal:
            _record_orders(setup, setup.live, journal, account_check, wanted, clock)
            journal.commit()
    return reconcile(setup, path, clock)


def _orders_of_open_trades(
    orders: Sequence[AccountOrder], shares: Mapping[str, Decimal], broker: Broker, clock: Clock
) -> list[AccountOrder]:
    """Return the orders that are open, or that belong to a position which is still held.

    Those are all in its symbol since the buy that opened it. A position is followed through
    renames, mergers and spin-offs. `shares` are the account's.
    """
    symbols = sorted({order.symbol for order in orders})
    days = orders[0].submitted.date(), clock().date()
    actions = sorted(broker.corporate_actions(symbols, *days), key=lambda action: action.ex_date)
    buys = [o for o in orders if o.side == "buy" and (o.status.filled or not o.status.final)]
    entered: dict[str, datetime] = {}
    for buy in {buy.symbol: buy for buy in buys}.values():
        names = {buy.symbol}
        for action in actions:
            if (
                action.new_symbol
                and action.symbol in names
                and action.ex_date > buy.submitted.date()
            ):
                names.add(action.new_symbol)
        if not buy.status.final or any(shares.get(name) for name in names):
            first = _first_buy(buy, orders, shares.get(buy.symbol, ZERO), actions)
            entered = dict.fromkeys(names, first.submitted) | entered
    return [
        order
        for order in orders
        if not order.status.final
        or (order.symbol in entered and order.submitted >= entered[order.symbol])
    ]


def _first_buy(
    last: AccountOrder,
    orders: Sequence[AccountOrder],
    held: Decimal,
    actions: Sequence[CorporateAction],
) -> AccountOrder:
    """Return the buy that opened the position to which the symbol's `last` buy belongs.

    It goes back through the orders until none of the shares came earlier. `held` is the account's
    count now, and `actions` give the splits since.
    """

    def shares_moved(order: AccountOrder) -> Decimal:
        """Return the net shares that an order has bought, as they are after every later split."""
        moved = ZERO
        for part, sign in _signed_parts(order):
            day = (part.filled_at or order.submitted).date()
            later = (a.split for a in actions if a.symbol == last.symbol and a.ex_date > day)
            moved += sign * split_shares(part.filled, ExDate(math.prod(later)))
        return moved

    own = [order for order in orders if order.symbol == last.symbol]
    moves = [shares_moved(order) for order in own]
    first = last
    before, since = sum(moves, ZERO), ZERO  # The net shares bought before an order, and from it on.
    for order, moved in zip(reversed(own), reversed(moves), strict=True):
        before, since = before - moved, since + moved
        if order.side == "buy" and order.submitted <= last.submitted:
            first = order
            if before < 1 or held - since < 1:
                break
    return first


def _record_orders(
    setup: Setup,
    live: str,
    journal: Journal,
    account_check: AccountCheck,
    wanted: Sequence[AccountOrder],
    clock: Clock,
) -> None:
    """Add the account's unknown orders to the journal, and open the live book if it has none.

    The `wanted` ones are recorded as sent and not yet reported on, so that a run books their fills.
    The others are recorded as ended.
    """
    now, header = clock(), journal.header
    calendar = calendar_of(
        setup.market.calendar, account_check.unknown[0].submitted.date(), now.date()
    )
    broker_orders = {
        o.client_id: _broker_order_from(o, calendar, o in wanted) for o in account_check.unknown
    }
    state, name = journal.broker.account(), header.live or live
    if state:
        book = journal.books.load()[name]
    else:
        state = AccountState(account_check.account.id, new_tag(journal.path))
        first = min(
            (broker_orders[o.client_id].day for o in wanted), default=calendar.last_closed(now)
        )
        book = _book_before(wanted, first, setup.cash, account_check.account.cash)
        journal.header = replace(header, kind="run", broker=setup.broker_name, live=name)

    sent = {one.decision for one in journal.broker.open_orders()}
    for symbol in {order.symbol for order in wanted}:
        order = book.buys.get(symbol) or book.sells.get(symbol)
        if order and order.decision not in sent:
            book.cancel(order.day, symbol)  # The lost run has sent it, or something in its place.
    waiting = [broker_orders[o.client_id] for o in wanted if not o.status.final]
    waiting = [one for one in waiting if one.kind in ("buy", "sell")]
    day = calendar.last_closed(now)
    window = window_of(calendar, (day, day), setup.warmup, now)
    prices = load_bars(setup, [one.symbol for one in waiting], window, silently).prices
    for one in waiting:
        last = prices[one.symbol].last_close(one.day) if one.symbol in prices else None
        if not last:
            raise InputError(f"The feed has no price of {one.symbol}. Try again once it has.")
        one.decision = 0
        orders = book.buys if one.kind == "buy" else book.sells
        allowed_for = calendar.after(one.day)  # Its stop was sent with that open's action in it.
        orders[one.symbol] = Order(
            0, one.day, one.quantity, close=last[0], stop=one.stop, crossed=allowed_for
        )
    journal.books.save(name, book, setup.config_hashes.get(name))
    journal.broker.save(state, broker_orders.values())


def _broker_order_from(order: AccountOrder, calendar: Calendar, is_wanted: bool) -> BrokerOrder:
    """Return the journal's record of an account's order. It is open only if it `is_wanted`."""
    status = order.status
    kind: Kind = "sell"
    if order.side == "buy":
        kind = "buy"
    elif status.stop:
        kind = "stop"
    elif "-stop_sale-" in order.client_id:
        kind = "stop_sale"
    stop = status.leg.stop if status.leg else status.stop
    try:
        day = date.fromisoformat("-".join(order.client_id.split("-")[2:5]))
    except ValueError:
        day = calendar.last_closed(order.submitted)
    return BrokerOrder(
        order.client_id,
        kind,
        order.symbol,
        day,
        status.quantity,
        scale_price(stop, 1),
        order_id=status.id,
        open=is_wanted,
    )


def _book_before(
    orders: Sequence[AccountOrder], day: date, configured: Decimal, in_account: Decimal
) -> Book:
    """Return a new book, dated `day`, with the cash that it is taken to have had before `orders`.

    That is the `configured` cash, or less if the cash `in_account` and what the orders spent come
    to less. It is never less than they spent.
    """
    spent = ZERO
    for order in orders:
        for status, sign in _signed_parts(order):
            if status.average_price:
                spent += sign * status.filled * status.average_price + status.fees
    book = Book()
    book.deposit(day, max(min(configured, in_account + spent), spent))
    book.mark_at(day, 0, 0)
    return book


def _signed_parts(order: AccountOrder) -> Iterator[tuple[OrderStatus, int]]:
    """Yield the status of an order and of its attached stop, each with +1 if it buys, else -1."""
    yield order.status, 1 if order.side == "buy" else -1
    if order.status.leg:
        yield order.status.leg, -1
