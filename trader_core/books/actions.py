"""What a corporate action does to a position: one calculation for every book, on time or late.

It books the difference between what was due and what is booked. So an action that is listed late,
corrected or withdrawn takes the same path as one that is on time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

from trader_core.books.book import (
    CENT,
    ZERO,
    Book,
    Event,
    Position,
    new_event,
    new_position,
    scale_price,
    split_shares,
    tidy,
)
from trader_core.books.rates import converted
from trader_core.books.session import ExDate, exact_ratio, to_price

ACTION = "action:"
"""With the company's symbol after it, the cause of each event of a listed action."""
PLAIN = ("split", "dividend", "in_kind")
"""The kinds of event that leave the company as it is."""
_LOWEST_PRICE = 1e-4
_NO_ACTION = ExDate()


class Eve(NamedTuple):
    """How things stood at the close before an ex-date."""

    shares: Decimal
    close: float
    priced_since: bool = False
    """The position's own price is of after the ex-date already."""


class Crossing(NamedTuple):
    events: list[Event]
    position: Position
    """Its quantity is below zero where more was sold than there turns out to have been."""
    heirs: dict[str, Position]
    """What it has brought of other companies. Below zero, it takes shares back."""
    split: float
    factor: float
    """What it has multiplied the stop by."""


def is_ending(event: Event) -> bool:
    """Tell whether it is the event in which a company's shares have ceased to exist."""
    return event.kind not in PLAIN and event.cause == f"{ACTION}{event.symbol}"


def booked_terms(booked: Sequence[Event], spun_off: float = 0.0) -> ExDate:
    """Return the terms that these events of one ex-date add up to. No event records `spun_off`."""
    if not booked and not spun_off:
        return _NO_ACTION
    split, dividend, in_kind = 1.0, ZERO, ZERO
    restructurings: dict[tuple[str, str | None], list[Event]] = {}
    for event in booked:
        if event.kind == "dividend":
            dividend += event.price or ZERO
        elif event.kind == "split":
            split *= float(event.price or 1)
        elif event.kind == "in_kind":
            in_kind += event.price or ZERO
        else:
            restructurings.setdefault((event.kind, event.symbol), []).append(event)
    new_shares, payout = {}, None
    for events in restructurings.values():
        if not sum(event.shares for event in events):
            continue
        last = events[-1]
        if is_ending(last):
            payout = float(last.price or 0)
        else:
            new_shares[str(last.symbol)] = float(last.price or 0)
    if split != 1:
        split = float(exact_ratio(split))
    brought = tuple(new_shares.items())
    return ExDate(split, float(dividend), brought, spun_off, payout, float(in_kind))


def outstanding(
    day: date,
    symbol: str,
    ex: ExDate,
    held: Decimal,
    booked: Sequence[Event],
    rate: Decimal | None,
    cause: str | None = None,
) -> list[Event]:
    """Return the events that turn what is booked into what the shares `held` were due."""
    if not booked:
        return _due(day, symbol, ex, held, rate, cause)
    was = booked_terms(booked)
    if math.isclose(ex.dividend, was.dividend, rel_tol=0.01):  # Sources round differently.
        ex = ex._replace(dividend=was.dividend)
    due = {(event.kind, event.symbol): event for event in _due(day, symbol, ex, held, rate, cause)}
    changes = []
    for key in dict.fromkeys([*due, *((event.kind, event.symbol) for event in booked)]):
        wanted = due.get(key) or Event(day, *key, ZERO, ZERO, cause=cause)
        done = [event for event in booked if (event.kind, event.symbol) == key]
        shares = wanted.shares - sum(event.shares for event in done)
        cash, price = wanted.cash - sum(event.cash for event in done), wanted.price
        if wanted.kind == "split":
            price = Decimal(repr(float(price or 1) / was.split))
        elif wanted.kind in PLAIN:
            price = (price or ZERO) - sum(event.price or ZERO for event in done)
        if shares or cash:
            changes.append(wanted._replace(shares=shares, cash=cash, price=price))
    return changes


def _due(
    day: date, symbol: str, ex: ExDate, held: Decimal, rate: Decimal | None, cause: str | None
) -> list[Event]:
    if held <= 0:
        return []
    shares, events = split_shares(held, ex), []
    if shares != held:
        ratio = Decimal(repr(ex.split))
        events.append(Event(day, "split", symbol, shares - held, ZERO, ratio, cause=cause))
    for kind, per_share in (("dividend", ex.dividend), ("in_kind", ex.in_kind)):
        if per_share:
            each = to_price(per_share)
            cash = converted(shares * each, rate).quantize(CENT)
            events.append(new_event(day, kind, symbol, ZERO, cash, each, cause=cause, rate=rate))
    for new, each_brings in ex.new_shares:
        if each_brings:
            brought, ratio = split_shares(shares, ExDate(each_brings)), Decimal(repr(each_brings))
            events.append(
                Event(day, _restructuring_kind(ex), new, brought, ZERO, ratio, cause=cause)
            )
    if ex.payout is not None:
        kind, each = _restructuring_kind(ex), to_price(ex.payout)
        cash = converted(shares * each, rate).quantize(CENT)
        events.append(Event(day, kind, symbol, -shares, cash, each, cause=cause, rate=rate))
    return events


def _restructuring_kind(ex: ExDate) -> str:
    if ex.payout is None:
        return "spin_off"
    return "rename" if ex.is_rename else "merger"


def cross(
    day: date,
    symbol: str,
    position: Position,
    ex: ExDate,
    eve: Eve | None = None,
    booked: Sequence[Event] = (),
    *,
    opening_price: Callable[[str], float | None] = lambda symbol: None,
    cause: str | None = None,
    rate: Decimal | None = None,
) -> Crossing:
    """Carry a position across an ex-date, leaving its value as it was."""
    held, close, priced_since = eve or (position.quantity, position.price, False)
    events = outstanding(day, symbol, ex, held, booked, rate, cause or ACTION + symbol)
    was, now = booked_terms(booked), booked_terms([*booked, *events], ex.spun_off)
    if was.restructures:
        was = was._replace(spun_off=ex.spun_off)
    factor = now.scale(close) / was.scale(close)
    cost, cost_factor = position.average_price, _kept(now, close) / _kept(was, close)
    if cost_factor != 1:
        cost = to_price(float(cost) * cost_factor)

    shares = cash = ZERO
    received: dict[str, Decimal] = {}
    for event in events:
        cash += event.cash
        if event.symbol == symbol:
            shares += event.shares
        elif event.symbol:
            received[event.symbol] = received.get(event.symbol, ZERO) + event.shares
    crossed = new_position(
        quantity=tidy(position.quantity + shares),
        average_price=cost,
        stop=scale_price(position.stop, factor),
        opened=position.opened,
        decision=position.decision,
        net_cash=position.net_cash + cash,
        price=position.price if priced_since else position.price * factor,
        priced_on=position.priced_on,
    )

    heirs: dict[str, Position] = {}
    if any(received.values()):
        whole = close * now._replace(spun_off=0).scale(close)  # A share with all that it brings.
        heirs = _heirs(day, crossed, ex, received, whole, opening_price, rate)
        kept = 1 if was.restructures else 1 - ex.spun_off / whole
        crossed = crossed._replace(
            average_price=to_price(float(cost) * kept),
            net_cash=crossed.net_cash - sum(heir.net_cash for heir in heirs.values()),
        )
    return Crossing(events, crossed, heirs, now.split / was.split, factor)


def _heirs(
    day: date,
    parent: Position,
    ex: ExDate,
    received: Mapping[str, Decimal],
    whole: float,
    opening_price: Callable[[str], float | None],
    rate: Decimal | None,
) -> dict[str, Position]:
    """Return a position for the shares `received` of each other company, or taken back.

    Each gets its part of the parent's cost and stop. `whole` is the price of one of the parent's
    shares with all that it brings.
    """
    heirs = {}
    passed_on = ex.spun_off if ex.payout is None else whole - ex.payout
    for new, each_brings in ex.new_shares:
        if (shares := received.get(new, ZERO)) > 0:
            quoted = opening_price(new) if ex.payout is None else None
            price = quoted or max(passed_on / len(ex.new_shares) / each_brings, _LOWEST_PRICE)
            # A price that only the parent's fall implies is too rough to put a stop under.
            has_stop = parent.stop and (quoted or ex.payout is not None)
            stop = scale_price(parent.stop, price / (whole - ex.spun_off)) if has_stop else None
            cost = to_price(float(parent.average_price) * price / whole)
            heirs[new] = parent._replace(
                quantity=shares,
                average_price=cost,
                stop=stop,
                net_cash=-converted(shares * cost, rate),
                price=price,
                priced_on=day - timedelta(days=1),
            )
    for new, shares in received.items():
        if shares and new not in heirs:
            heirs[new] = parent._replace(quantity=shares, stop=None, net_cash=ZERO)
    return heirs


def _kept(terms: ExDate, close: float) -> float:
    """Return the factor that carries a share's cost across. A dividend does not lower that."""
    return 1 / terms.shares - terms.in_kind / close


def post(book: Book, symbol: str, crossing: Crossing, *, replaces: bool = True) -> Decimal | None:
    """Put a crossing into the book. Return the position's whole result if that has ended it.

    Unless it `replaces` the book's position, it is of an earlier one, which was sold.
    """
    events, position, heirs, split, _ = crossing
    cash = ZERO
    for event in events:
        cash += event.cash
    book.cash += cash
    if replaces:
        book.hold(symbol, None)
        if sale := book.sells.get(symbol):
            sale.quantity = split_shares(sale.quantity, ExDate(split))
    for new, heir in heirs.items():
        if left_over := book.add(new, heir):
            position = position._replace(net_cash=position.net_cash + left_over)
    gain = None
    if position.quantity:
        book.add(symbol, position)
    else:
        gain = _end_position(book, symbol, crossing._replace(position=position), replaces)
        if replaces:
            ending = _ending(events)
            closing = ending._replace(gain=gain, stop=position.stop)
            events = [closing if event is ending else event for event in events]
    book.events += events
    for name in (symbol, *heirs):
        if name in book.sells and name not in book.positions:
            book.cancel(_ending(events).day, name)
    return gain


def _end_position(book: Book, symbol: str, crossing: Crossing, replaces: bool) -> Decimal | None:
    """Pass an emptied position's result and pending sales to the company that it has become.

    If the book holds no such company, return the result instead.
    """
    ending, net_cash = _ending(crossing.events), crossing.position.net_cash
    received = (
        e.symbol for e in crossing.events if e.kind != "spin_off" and e.symbol in crossing.heirs
    )
    successor = next((new for new in received if new in book.positions), None)
    if not successor:
        if replaces:
            book.exits[symbol] = ending.day
        return net_cash
    held = book.positions[successor]
    book.hold(successor, held._replace(net_cash=held.net_cash + net_cash))
    if replaces and symbol in book.queued_sells:
        book.queued_sells.setdefault(successor, book.queued_sells.pop(symbol))
    if replaces and ending.shares < 0 and successor not in book.sells and symbol in book.sells:
        sale = book.sells[successor] = book.sells.pop(symbol)
        part = min(sale.quantity / -ending.shares, Decimal(1))
        sale.quantity = part * crossing.heirs[successor].quantity
    return None


def _ending(events: Sequence[Event]) -> Event:
    """Return the event in which the company's shares cease to exist, or else the last one."""
    return next(filter(is_ending, events), events[-1])
