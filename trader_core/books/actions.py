"""What a corporate action does to a position: one calculation for every book, on time or late.

It books the difference between what was due and what is booked. So an action that is listed late,
corrected or withdrawn takes the same path as one that is on time.
"""

import math
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import NamedTuple

from trader_core.books.book import (
    CENT,
    ZERO,
    Book,
    Event,
    Position,
    scale_price,
    split_shares,
    tidy,
)
from trader_core.books.rates import converted
from trader_core.books.session import ExDate, to_price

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
    split: ExDate
    factor: float
    """What it has multiplied the stop by."""


def is_ending(event: Event) -> bool:
    """Tell whether it is the event in which a company's shares have ceased to exist."""
    return event.kind not in PLAIN and event.cause == f"{ACTION}{event.symbol}"


def booked_terms(booked: Sequence[Event]) -> ExDate:
    """Return the terms that these events of one ex-date add up to."""
    split = math.prod(float(e.price or 1) for e in booked if e.kind == "split")
    dividend, in_kind = (sum(e.price or ZERO for e in booked if e.kind == k) for k in PLAIN[1:])
    new_shares, payout = {}, None
    for key, last in {(e.kind, e.symbol): e for e in booked if e.kind not in PLAIN}.items():
        if not sum(event.shares for event in booked if (event.kind, event.symbol) == key):
            continue
        if is_ending(last):
            payout = float(last.price or 0)
        else:
            new_shares[str(last.symbol)] = float(last.price or 0)
    ratio, brought = float(ExDate(split).ratio), tuple(new_shares.items())
    return ExDate(ratio, float(dividend), brought, payout=payout, in_kind=float(in_kind))


def outstanding(
    day: date, symbol: str, ex: ExDate, held: Decimal, booked: Sequence[Event], rate: Decimal | None
) -> list[Event]:
    """Return the events that turn what is booked into what the shares `held` were due."""
    if not booked:
        return _due(day, symbol, ex, held, rate)
    was = booked_terms(booked)
    if math.isclose(ex.dividend, was.dividend, rel_tol=0.01):  # Sources round differently.
        ex = ex._replace(dividend=was.dividend)
    due = {(event.kind, event.symbol): event for event in _due(day, symbol, ex, held, rate)}
    changes = []
    for key in dict.fromkeys([*due, *((event.kind, event.symbol) for event in booked)]):
        wanted = due.get(key) or Event(day, *key, ZERO, ZERO)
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


def _due(day: date, symbol: str, ex: ExDate, held: Decimal, rate: Decimal | None) -> list[Event]:
    def paid(each: Decimal) -> Decimal:
        return converted(shares * each, rate).quantize(CENT)

    if held <= 0:
        return []
    shares, events = split_shares(held, ex), []
    if shares != held:
        events.append(Event(day, "split", symbol, shares - held, ZERO, Decimal(repr(ex.split))))
    for kind, cash in (("dividend", ex.dividend), ("in_kind", ex.in_kind)):
        if cash:
            each = to_price(cash)
            events.append(Event(day, kind, symbol, ZERO, paid(each), each, rate=rate))
    kind = "spin_off" if ex.payout is None else "rename" if ex.is_rename else "merger"
    for new, each_brings in ex.new_shares:
        if each_brings:
            brought, ratio = split_shares(shares, ExDate(each_brings)), Decimal(repr(each_brings))
            events.append(Event(day, kind, new, brought, ZERO, ratio))
    if ex.payout is not None:
        each = to_price(ex.payout)
        events.append(Event(day, kind, symbol, -shares, paid(each), each, rate=rate))
    return events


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
    eve = eve or Eve(position.quantity, position.price)
    cause = cause or ACTION + symbol
    owed = outstanding(day, symbol, ex, eve.shares, booked, rate)
    events = [event._replace(cause=cause) for event in owed]
    if not booked and len(events) == 1 and ex.dividend and ex == ExDate(1, ex.dividend):
        return _after_a_dividend(position, events[0], eve)
    was, now = booked_terms(booked), booked_terms([*booked, *events])
    split = ExDate(now.split / was.split)
    if was.restructures:
        was = was._replace(spun_off=ex.spun_off)
    factor = now._replace(spun_off=ex.spun_off).scale(eve.close) / was.scale(eve.close)
    whole = eve.close * now.scale(eve.close)  # A share with all that it brings.

    cost_factor = _kept(now, eve.close) / _kept(was, eve.close)

    heirs: dict[str, Position] = {}
    crossed = position._replace(
        quantity=tidy(position.quantity + sum(e.shares for e in events if e.symbol == symbol)),
        average_price=position.average_price
        if cost_factor == 1
        else to_price(float(position.average_price) * cost_factor),
        stop=scale_price(position.stop, factor),
        net_cash=position.net_cash + sum(event.cash for event in events),
        price=position.price if eve.priced_since else position.price * factor,
    )
    passed_on = ex.spun_off if ex.payout is None else whole - ex.payout
    for new, each_brings in ex.new_shares:
        if (shares := sum(e.shares for e in events if e.symbol == new != symbol)) > 0:
            quoted = opening_price(new) if ex.payout is None else None
            price = quoted or max(passed_on / len(ex.new_shares) / each_brings, _LOWEST_PRICE)
            # A price that only the parent's fall implies is too rough to put a stop under.
            has_stop = position.stop and (quoted or ex.payout is not None)
            stop = scale_price(crossed.stop, price / (whole - ex.spun_off)) if has_stop else None
            cost = to_price(float(crossed.average_price) * price / whole)
            heirs[new] = crossed._replace(
                quantity=Decimal(shares),
                average_price=cost,
                stop=stop,
                net_cash=-converted(shares * cost, rate),
                price=price,
                priced_on=day - timedelta(days=1),
            )
    for new in {str(event.symbol) for event in events} - {symbol, *heirs}:
        if taken := sum(event.shares for event in events if event.symbol == new):
            heirs[new] = crossed._replace(quantity=Decimal(taken), stop=None, net_cash=ZERO)
    if heirs:
        kept = 1 if was.restructures else 1 - ex.spun_off / whole
        crossed = crossed._replace(
            average_price=to_price(float(crossed.average_price) * kept),
            net_cash=crossed.net_cash - sum(heir.net_cash for heir in heirs.values()),
        )
    return Crossing(events, crossed, heirs, split, factor)


def _after_a_dividend(position: Position, dividend: Event, eve: Eve) -> Crossing:
    """Nearly every action is an ordinary dividend, for which the rest of `cross` does nothing."""
    factor = ExDate(1, float(dividend.price or 0)).scale(eve.close)
    quantity, cost, stop, opened, decision, net_cash, price, priced_on = position
    crossed = Position(
        tidy(quantity), cost, scale_price(stop, factor), opened, decision, net_cash + dividend.cash,
        price if eve.priced_since else price * factor, priced_on,
    )  # fmt: skip
    return Crossing([dividend], crossed, {}, _NO_ACTION, factor)


def _kept(terms: ExDate, close: float) -> float:
    """Return the factor that carries a share's cost across. A dividend does not lower that."""
    return ExDate(terms.split, in_kind=terms.in_kind).scale(close)


def post(book: Book, symbol: str, crossing: Crossing, *, replaces: bool = True) -> Decimal | None:
    """Put a crossing into the book. Return the position's whole result if that has ended it.

    Unless it `replaces` the book's position, it is of an earlier one, which was sold.
    """
    events, position, heirs, split, _ = crossing
    book.cash += sum(event.cash for event in events)
    if replaces:
        book.hold(symbol, None)
        if sale := book.sells.get(symbol):
            sale.quantity = split_shares(sale.quantity, split)
    for new, heir in heirs.items():
        if left_over := book.add(new, heir):
            position = position._replace(net_cash=position.net_cash + left_over)
    gain, ending = None, next((event for event in events if is_ending(event)), events[-1])
    received = (e.symbol for e in events if e.kind != "spin_off" and e.symbol in heirs)
    if position.quantity:
        book.add(symbol, position)
    elif successor := next((new for new in received if new in book.positions), None):
        held = book.positions[successor]
        book.hold(successor, held._replace(net_cash=held.net_cash + position.net_cash))
        if replaces and symbol in book.queued_sells:
            book.queued_sells.setdefault(successor, book.queued_sells.pop(symbol))
        if replaces and ending.shares < 0 and successor not in book.sells and symbol in book.sells:
            sale = book.sells[successor] = book.sells.pop(symbol)
            part = min(sale.quantity / -ending.shares, Decimal(1))
            sale.quantity = part * heirs[successor].quantity
    else:
        gain = position.net_cash
        if replaces:
            book.exits[symbol] = ending.day
    if replaces and not position.quantity:
        events = [e._replace(gain=gain, stop=position.stop) if e is ending else e for e in events]
    book.events += events
    for name in (symbol, *heirs):
        if name in book.sells and name not in book.positions:
            book.cancel(ending.day, name)
    return gain
