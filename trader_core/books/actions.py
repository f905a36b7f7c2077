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
"""Each event of a listed action has this prefix, and the company's symbol, as its `cause`."""
_SAME_COMPANY = ("split", "dividend", "in_kind")
"""The kinds of event that leave the company as it is."""
_LOWEST_PRICE = 1e-4
_NO_ACTION = ExDate()


class PriorClose(NamedTuple):
    """The shares held, and their price, at the close before an ex-date."""

    shares: Decimal
    close: float
    priced_since: bool = False
    """True if the position's own price already dates from the ex-date or later."""


class Adjustment(NamedTuple):
    """What a corporate action does to a position: its events, and the positions after it."""

    events: list[Event]
    position: Position
    """Its quantity is below zero where more was sold than there turns out to have been."""
    new_positions: dict[str, Position]
    """The shares that it brings of other companies. A negative quantity takes shares back."""
    split: float
    """The split that it adds to what was booked; 1 if there is none."""
    factor: float
    """What it has multiplied the stop by."""


def is_ending(event: Event) -> bool:
    """Tell whether this is the event in which a merger or rename ends a company's shares."""
    return event.kind not in _SAME_COMPANY and event.cause == f"{ACTION}{event.symbol}"


def booked_terms(booked: Sequence[Event], spun_off: float = 0.0) -> ExDate:
    """Return the split, dividend, new shares and payout that one ex-date's events add up to.

    `spun_off` is the value that left each share in a spin-off. No event records it, so the caller
    may supply it.
    """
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


def events_to_book(
    day: date,
    symbol: str,
    ex: ExDate,
    held: Decimal,
    booked: Sequence[Event],
    rate: Decimal | None,
    cause: str | None = None,
) -> list[Event]:
    """Return the events that are still lacking for `held` shares to get what `ex` brings them.

    `booked` are the action's events so far: if they paid a dividend of 0.50 and `ex` says 0.60, one
    event pays the other 0.10 a share. `rate` converts cash to the account's currency.
    """
    if not booked:
        return _events_due(day, symbol, ex, held, rate, cause)
    was = booked_terms(booked)
    if math.isclose(ex.dividend, was.dividend, rel_tol=0.01):  # Sources round differently.
        ex = ex._replace(dividend=was.dividend)
    due = {
        (event.kind, event.symbol): event
        for event in _events_due(day, symbol, ex, held, rate, cause)
    }
    changes = []
    for key in dict.fromkeys([*due, *((event.kind, event.symbol) for event in booked)]):
        wanted = due.get(key) or Event(day, *key, ZERO, ZERO, cause=cause)
        done = [event for event in booked if (event.kind, event.symbol) == key]
        shares = wanted.shares - sum(event.shares for event in done)
        cash = wanted.cash - sum(event.cash for event in done)
        price = wanted.price
        if wanted.kind == "split":
            price = Decimal(repr(float(price or 1) / was.split))
        elif wanted.kind in _SAME_COMPANY:
            price = (price or ZERO) - sum(event.price or ZERO for event in done)
        if shares or cash:
            changes.append(wanted._replace(shares=shares, cash=cash, price=price))
    return changes


def _events_due(
    day: date, symbol: str, ex: ExDate, held: Decimal, rate: Decimal | None, cause: str | None
) -> list[Event]:
    """Return all the events that an ex-date brings to the holder of `held` shares."""
    if held <= 0:
        return []
    shares = split_shares(held, ex)
    events = []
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
    """Return the kind of event that an ex-date makes: spin_off, rename or merger."""
    if ex.payout is None:
        return "spin_off"
    return "rename" if ex.is_rename else "merger"


def adjust_position(
    day: date,
    symbol: str,
    position: Position,
    ex: ExDate,
    prior: PriorClose | None = None,
    booked: Sequence[Event] = (),
    *,
    opening_price: Callable[[str], float | None] = lambda symbol: None,
    cause: str | None = None,
    rate: Decimal | None = None,
) -> Adjustment:
    """Work out what a corporate action does to a position, beyond the events already `booked`.

    The position's value stays as it was, and the book is not touched. Without `prior`, the
    position's own shares and price are those of the close before. `opening_price` gives a spun-off
    company's open that day, and `rate` converts cash to the account's currency. `cause` labels the
    events, by default as a listed action's.
    """
    held, close, priced_since = prior or PriorClose(position.quantity, position.price)
    events = events_to_book(day, symbol, ex, held, booked, rate, cause or ACTION + symbol)
    was, now = booked_terms(booked), booked_terms([*booked, *events], ex.spun_off)
    if was.restructures:
        was = was._replace(spun_off=ex.spun_off)
    factor = now.scale(close) / was.scale(close)
    cost = position.average_price
    cost_factor = _cost_factor(now, close) / _cost_factor(was, close)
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
    adjusted = new_position(
        quantity=tidy(position.quantity + shares),
        average_price=cost,
        stop=scale_price(position.stop, factor),
        opened=position.opened,
        decision=position.decision,
        net_cash=position.net_cash + cash,
        price=position.price if priced_since else position.price * factor,
        priced_on=position.priced_on,
    )

    new_positions: dict[str, Position] = {}
    if any(received.values()):
        whole = close * now._replace(spun_off=0).scale(close)  # A share with all that it brings.
        new_positions = _new_positions(day, adjusted, ex, received, whole, opening_price, rate)
        kept = 1 if was.restructures else 1 - ex.spun_off / whole
        adjusted = adjusted._replace(
            average_price=to_price(float(cost) * kept),
            net_cash=adjusted.net_cash - sum(gained.net_cash for gained in new_positions.values()),
        )
    return Adjustment(events, adjusted, new_positions, now.split / was.split, factor)


def _new_positions(
    day: date,
    parent: Position,
    ex: ExDate,
    received: Mapping[str, Decimal],
    whole: float,
    opening_price: Callable[[str], float | None],
    rate: Decimal | None,
) -> dict[str, Position]:
    """Return a position in each other company whose shares a spin-off, merger or rename brings.

    Each gets its part of the parent's cost and stop. A negative count in `received` takes shares
    back. `whole` is the price of one of the parent's shares with all that it brings.
    """
    new_positions = {}
    passed_on = ex.spun_off if ex.payout is None else whole - ex.payout
    for new, each_brings in ex.new_shares:
        if (shares := received.get(new, ZERO)) > 0:
            quoted = opening_price(new) if ex.payout is None else None
            price = quoted or max(passed_on / len(ex.new_shares) / each_brings, _LOWEST_PRICE)
            # A price that only the parent's fall implies is too rough to put a stop under.
            has_stop = parent.stop and (quoted or ex.payout is not None)
            stop = scale_price(parent.stop, price / (whole - ex.spun_off)) if has_stop else None
            cost = to_price(float(parent.average_price) * price / whole)
            new_positions[new] = parent._replace(
                quantity=shares,
                average_price=cost,
                stop=stop,
                net_cash=-converted(shares * cost, rate),
                price=price,
                priced_on=day - timedelta(days=1),
            )
    for new, shares in received.items():
        if shares and new not in new_positions:
            new_positions[new] = parent._replace(quantity=shares, stop=None, net_cash=ZERO)
    return new_positions


def _cost_factor(terms: ExDate, close: float) -> float:
    """Return what an action multiplies a share's average cost by: 0.5 for a two-for-one split.

    A dividend does not lower the cost. `close` is the last before the action.
    """
    return 1 / terms.shares - terms.in_kind / close


def book_adjustment(
    book: Book, symbol: str, adjustment: Adjustment, *, replaces: bool = True
) -> Decimal | None:
    """Put an adjustment into the book. Return the position's profit or loss if that ends it.

    With `replaces` false, the adjustment is of an earlier position that was sold, and what it
    leaves is added to the book's present one.
    """
    events, position, new_positions, split, _ = adjustment
    cash = ZERO
    for event in events:
        cash += event.cash
    book.cash += cash
    if replaces:
        book.hold(symbol, None)
        if sale := book.sells.get(symbol):
            sale.quantity = split_shares(sale.quantity, ExDate(split))
    for new, gained in new_positions.items():
        if left_over := book.add(new, gained):
            position = position._replace(net_cash=position.net_cash + left_over)
    gain = None
    if position.quantity:
        book.add(symbol, position)
    else:
        gain = _end_position(book, symbol, adjustment._replace(position=position), replaces)
        if replaces:
            ending = _ending_event(events)
            closing = ending._replace(gain=gain, stop=position.stop)
            events = [closing if event is ending else event for event in events]
    book.events += events
    for name in (symbol, *new_positions):
        if name in book.sells and name not in book.positions:
            book.cancel(_ending_event(events).day, name)
    return gain


def _end_position(
    book: Book, symbol: str, adjustment: Adjustment, replaces: bool
) -> Decimal | None:
    """Pass an emptied position's profit and pending sales to the company that it has become.

    If the book holds no such company, return the profit or loss instead. With `replaces` false, the
    position is an earlier one that was sold, and the pending sales stay as they are.
    """
    ending, net_cash = _ending_event(adjustment.events), adjustment.position.net_cash
    received = (
        e.symbol
        for e in adjustment.events
        if e.kind != "spin_off" and e.symbol in adjustment.new_positions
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
        sale.quantity = part * adjustment.new_positions[successor].quantity
    return None


def _ending_event(events: Sequence[Event]) -> Event:
    """Return the event in which the company's shares cease to exist, or else the last one."""
    return next(filter(is_ending, events), events[-1])
