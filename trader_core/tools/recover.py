"""`trader recover` takes back the account's orders and positions that the journal does not know."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

from trader_core.api.actions import CorporateAction
from trader_core.api.broker import AccountOrder, Broker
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
from trader_core.execution.broker.ownership import how_to_claim, new_tag, restore_first
from trader_core.execution.broker.survey import Survey, survey_account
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
    """Return a sentence if there is nothing to recover. No order is sent or cancelled."""
    if (broker := setup.broker) is None or setup.live is None:
        raise InputError("The sim broker has no account to recover from. Restore a backup.")
    with locked(path):
        with reading(path, missing_ok=True) as journal:
            problems, is_new = Problems(), journal.broker.account() is None
            survey = survey_account(
                setup.broker_name, broker, journal, problems, setup.live,
                shared=setup.shared, claimed=tag,
            )  # fmt: skip
            advice, has_books = restore_first(journal), bool(journal.books.names())
        if survey is None:
            raise InputError(problems.listed()[0].message)
        if setup.shared or tag:
            survey = replace(survey, unknown=survey.lost)
        if not survey.unknown:
            others = how_to_claim(survey.other_tags) if survey.other_tags else ""
            return f"The journal knows every order of its own. {others}".strip()
        if is_new and has_books:
            raise InputError(
                f"{path} has books that never traded at this account. Move it away, or name "
                "a new journal, and recover into that."
            )
        try:
            shares = dict(broker.positions())
            wanted = (
                _of_open_trades(survey.unknown, shares, broker, clock) if is_new else survey.unknown
            )
        except Exception as error:
            raise InputError(f"The {setup.broker_name} broker failed: {describe(error)}") from None
        confirm(wanted, {order.symbol: shares.get(order.symbol, ZERO) for order in wanted}, advice)
        if is_new:
            keep_an_earlier_journals(path)
        with writing(path) as journal:
            _take_back(setup, setup.live, journal, survey, wanted, clock)
            journal.commit()
    return reconcile(setup, path, clock)


def _of_open_trades(
    orders: Sequence[AccountOrder], shares: Mapping[str, Decimal], broker: Broker, clock: Clock
) -> list[AccountOrder]:
    """Return the open orders, and those since the first buy of what is held, under any symbol."""
    symbols, days = sorted({o.symbol for o in orders}), (orders[0].submitted.date(), clock().date())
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
    """Go back from a symbol's last buy, through those that it has added to."""

    def shares_moved(order: AccountOrder) -> Decimal:
        """Count them as they are after every later split."""
        status, moved = order.status, ZERO
        for part, sign in ((status, 1 if order.side == "buy" else -1), (status.leg, -1)):
            if part:
                day = (part.filled_at or order.submitted).date()
                later = (a.split for a in actions if a.symbol == last.symbol and a.ex_date > day)
                moved += sign * split_shares(part.filled, ExDate(math.prod(later)))
        return moved

    own = [order for order in orders if order.symbol == last.symbol]
    moves = [shares_moved(order) for order in own]
    first, before, since = last, sum(moves, ZERO), ZERO
    for order, moved in zip(reversed(own), reversed(moves), strict=True):
        before, since = before - moved, since + moved
        if order.side == "buy" and order.submitted <= last.submitted:
            first = order
            if before < 1 or held - since < 1:
                break
    return first


def _take_back(
    setup: Setup,
    live: str,
    journal: Journal,
    survey: Survey,
    wanted: Sequence[AccountOrder],
    clock: Clock,
) -> None:
    """Record the orders as sent and not yet reported on, so that a run books their fills."""
    now, header = clock(), journal.header
    calendar = calendar_of(setup.market.calendar, survey.unknown[0].submitted.date(), now.date())
    tickets = {o.client_id: _ticket(o, calendar, o in wanted) for o in survey.unknown}
    state, name = journal.broker.account(), header.live or live
    if state:
        book = journal.books.load()[name]
    else:
        state = AccountState(survey.account.id, new_tag(journal.path))
        first = min((tickets[o.client_id].day for o in wanted), default=calendar.last_closed(now))
        book = _opened_before(wanted, first, setup.cash, survey.account.cash)
        journal.header = replace(header, kind="run", broker=setup.broker_name, live=name)

    sent = {ticket.decision for ticket in journal.broker.open_orders()}
    for symbol in {order.symbol for order in wanted}:
        if (
            order := book.buys.get(symbol) or book.sells.get(symbol)
        ) and order.decision not in sent:
            book.cancel(order.day, symbol)  # The lost run has sent it, or something in its place.
    waiting = [tickets[o.client_id] for o in wanted if not o.status.final]
    waiting = [ticket for ticket in waiting if ticket.kind in ("buy", "sell")]
    day = calendar.last_closed(now)
    window = window_of(calendar, (day, day), setup.warmup, now)
    prices = load_bars(setup, [ticket.symbol for ticket in waiting], window, silently).prices
    for ticket in waiting:
        if not (last := ticket.symbol in prices and prices[ticket.symbol].last_close(ticket.day)):
            raise InputError(f"The feed has no price of {ticket.symbol}. Try again once it has.")
        ticket.decision, orders = 0, book.buys if ticket.kind == "buy" else book.sells
        allowed_for = calendar.after(ticket.day)  # Its stop was sent with that open's action in it.
        orders[ticket.symbol] = Order(
            0, ticket.day, ticket.quantity, last[0], ticket.stop, allowed_for
        )
    journal.books.save(name, book, setup.config_hashes.get(name))
    journal.broker.save(state, tickets.values())


def _ticket(order: AccountOrder, calendar: Calendar, is_wanted: bool) -> BrokerOrder:
    status = order.status
    kind: Kind = (
        "stop" if status.stop else "stop_sale" if "-stop_sale-" in order.client_id else "sell"
    )
    stop = status.leg.stop if status.leg else status.stop
    try:
        day = date.fromisoformat("-".join(order.client_id.split("-")[2:5]))
    except ValueError:
        day = calendar.last_closed(order.submitted)
    return BrokerOrder(
        order.client_id,
        "buy" if order.side == "buy" else kind,
        order.symbol,
        day,
        status.quantity,
        scale_price(stop, 1),
        order_id=status.id,
        open=is_wanted,
    )


def _opened_before(
    orders: Sequence[AccountOrder], day: date, configured: Decimal, in_account: Decimal
) -> Book:
    """Return a book with the cash that it had before these orders, as far as that can be known."""
    spent = ZERO
    for order in orders:
        for status, sign in (
            (order.status, 1 if order.side == "buy" else -1),
            (order.status.leg, -1),
        ):
            if status and status.average_price:
                spent += sign * status.filled * status.average_price + status.fees
    book = Book()
    book.deposit(day, max(min(configured, in_account + spent), spent))
    book.mark_at(day, 0, 0)
    return book
