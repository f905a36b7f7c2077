"""Holds a book's past against the corporate actions that are listed now, and books what differs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property, partial

from trader_core.books.actions import (
    ACTION,
    PLAIN,
    Crossing,
    Eve,
    booked_terms,
    cross,
    outstanding,
    post,
)
from trader_core.books.book import CENT, SALES, ZERO, Book, Event, Position
from trader_core.books.session import VISIBLE_SPLIT, ExDate, to_price
from trader_core.books.valuation import Valuation
from trader_core.common.notices import Notice
from trader_core.journal.journal import Journal
from trader_core.market.adjustment import row_of
from trader_core.market.calendar import Calendar
from trader_core.market.snapshot import Snapshot

Key = tuple[date, str]
"""An ex-date and its symbol."""

RESTATED = "restated"
"""The cause of a split or dividend that only the rescaling of an adjusted feed has shown."""
_DAY = timedelta(days=1)


class Listing:
    """What the feed lists after the close of `since`, and the prices around it."""

    def __init__(
        self, snapshot: Snapshot, calendar: Calendar, since: date, tell: Callable[[Notice], None]
    ) -> None:
        self.snapshot, self.since, self.tell, self._calendar = snapshot, since, tell, calendar

    @cached_property
    def actions(self) -> Mapping[Key, ExDate]:
        return {
            (self.session_of(day), symbol): ex
            for symbol, prices in self.snapshot.prices.items()
            for day, ex in prices.actions().items()
            if day > self.since
        }

    def session_of(self, day: date) -> date:
        return self._calendar.after(day - _DAY)

    def last_close(self, symbol: str, day: date) -> tuple[float, date] | None:
        prices = self.snapshot.prices.get(symbol)
        return prices.last_close(day) if prices else None

    def around(self, symbol: str, day: date) -> tuple[float, float, float] | None:
        """Return the close before a day, and the next open and close, if the bars have them."""
        bars = prices.bars if (prices := self.snapshot.prices.get(symbol)) else None
        if bars and 0 < (row := row_of(bars, day)) < len(bars):
            return bars.close.item(row - 1), bars.open.item(row), bars.close.item(row)
        return None

    def would_list(self, symbol: str, day: date) -> bool:
        """Tell whether the feed's silence about a day means that nothing happened on it."""
        return bool(self.around(symbol, day)) and self.snapshot.prices[symbol].basis != "adjusted"


class Ledger:
    """One book's events since the listing's start."""

    def __init__(
        self, name: str, book: Book, valuation: Valuation, journal: Journal, listing: Listing
    ) -> None:
        self._name, self._book, self._valuation = name, book, valuation
        self._journal, self._listing = journal, listing
        self._events: dict[str | None, dict[int, Event]] = defaultdict(dict)
        self._booked: dict[Key, list[Event]] = defaultdict(list)
        self._last_id, self._handed_over = 0, date.min
        self._read()

    def keys(self, listed: Iterable[Key]) -> list[Key]:
        """Return the ex-dates to look at, in order. What a hand-over wrote off earns nothing."""
        start = max(self._listing.since, self._handed_over)
        return sorted(key for key in {*listed, *self._booked} if key[0] > start)

    def booked(self, day: date, symbol: str) -> Sequence[Event]:
        self._catch_up()
        return self._booked.get((day, symbol), ())

    def held_before(self, day: date, symbol: str) -> Decimal:
        self._catch_up()
        since = (event.shares for event in self._events[symbol].values() if event.day >= day)
        return self._book.shares(symbol) - sum(since)

    def sales_since(self, day: date, symbol: str) -> list[Event]:
        self._catch_up()
        return [e for e in self._events[symbol].values() if e.day >= day and _is_sale(e)]

    def follow(
        self, day: date, symbol: str, ex: ExDate | None, *, sure: bool = False
    ) -> list[Event]:
        """Make the book's record of an ex-date that of `ex`, and return the events that it took.

        None means that it is not listed. Unless the source is `sure`, the prices must agree.
        """
        book, held, booked = self._book, self.held_before(day, symbol), self.booked(day, symbol)
        if not (held > 0 or booked) or (ex := self._credible(day, symbol, ex, booked)) is None:
            return []
        assert book.mark
        late = day <= book.mark.day
        if not outstanding(day, symbol, ex, held, booked) or (
            late and not (sure or ex.restructures or self._on_the_same_basis(day, symbol))
        ):
            return []

        current = book.positions.get(symbol)
        if still_held := bool(current and (current.opened or date.min) < day):
            self._valuation.store_prices(symbol)
        closing = None if still_held else self._closing_sale(day, symbol)
        position = book.positions[symbol] if still_held else self._as_sold(day, symbol, closing)
        priced_since, before = (
            position.priced_on >= day,
            self._listing.last_close(symbol, day - _DAY),
        )
        close = position.price
        if before and (priced_since or booked or not still_held):
            close = before[0]
        elif priced_since:
            close = (close + ex.dividend) * ex.split
        opening_price = partial(self._opening_price, day)
        eve = Eve(held, close, priced_since)
        crossing = cross(day, symbol, position, ex, eve, booked, opening_price=opening_price)
        crossing = self._with_last_prices(self._without_shortfall(day, symbol, crossing), day)
        gain = post(book, symbol, crossing, replaces=still_held)
        if closing:
            self._journal.events.restate_gain(closing, gain)
            self._events[symbol][closing] = self._events[symbol][closing]._replace(gain=gain)
        if late:
            self._revalue(crossing, symbol)
            kinds = " and ".join(dict.fromkeys(e.kind for e in crossing.events if e.cause))
            text = (
                f"The {kinds.replace('_', '-')} was listed late, or has changed. It is "
                "booked on this date, and the days since are revalued. No trade is undone."
            )
            self._listing.tell(Notice(day, "late_action", text, symbol))
        return crossing.events

    def transferred(self, day: date, symbol: str) -> Decimal:
        self._catch_up()
        events = self._events[symbol].values()
        return sum((event.cash for event in events if event.cause == f"split:{day}"), ZERO)

    def transfer(self, day: date, symbol: str, amount: Decimal) -> None:
        """Move value in or out because of a split, at the close before it, as no return."""
        eve = self._journal.books.marked_before(self._name, day, self._book.marks)
        event = Event(eve, "transfer", symbol, ZERO, amount, cause=f"split:{day}", transfer=amount)
        self._book.cash += amount
        self._book.events.append(event)
        revalue(self._journal, self._name, self._book, [event], lambda *_: 0)

    def _credible(
        self, day: date, symbol: str, ex: ExDate | None, booked: Sequence[Event]
    ) -> ExDate | None:
        """Return what should be booked, or None if what is booked stands."""
        listing = self._listing
        if ex is None and not listing.would_list(symbol, day):
            return None
        ex = ex or ExDate()
        if not ex.restructures and any(event.kind not in PLAIN for event in booked):
            return None
        was, around = booked_terms(booked), listing.around(symbol, day)
        if around and abs(math.log(was.split)) > VISIBLE_SPLIT and ex.split == 1:
            before, opened, _ = around
            listed, kept = (abs(math.log(before * e.scale(before) / opened)) for e in (ex, was))
            if kept + VISIBLE_SPLIT / 2 < listed:
                ex = replace(ex, split=was.split)
        for event in self._events[symbol].values():
            if _stands_for(event, "split", day):
                ex = replace(ex, split=was.split)
            if _stands_for(event, "dividend", day):
                ex = replace(ex, dividend=was.dividend)
        return ex

    def _on_the_same_basis(self, day: date, symbol: str) -> bool:
        """Days that were traded on adjusted prices have had their splits and dividends in those."""
        if not (before := self._listing.last_close(symbol, day - _DAY)):
            return False
        recorded = self._journal.days.bar(symbol, before[1])[0]
        return math.isnan(recorded) or math.isclose(recorded, before[0], rel_tol=1e-3)

    def _opening_price(self, day: date, symbol: str) -> float | None:
        bars = prices.bars if (prices := self._listing.snapshot.prices.get(symbol)) else None
        if bars and (row := row_of(bars, day)) < len(bars) and bars.day(row) == day:
            return bars.open.item(row)
        return None

    def _closing_sale(self, day: date, symbol: str) -> int | None:
        events = self._events[symbol].items()
        return next((n for n, e in events if e.day >= day and e.gain is not None), None)

    def _as_sold(self, day: date, symbol: str, closing: int | None) -> Position:
        """Return the position that was held on the eve, as it stood when its last share went."""
        assert self._book.mark
        sale = self._events[symbol][closing] if closing else Event(day, "", symbol, ZERO, ZERO)
        price, priced_on = self._listing.last_close(symbol, self._book.mark.day) or (
            float(sale.price or 1),
            day - _DAY,
        )
        paid, opened, decision = to_price(price), None, sale.decision
        if (buy := self._journal.events.last_buy(self._name, symbol, day)) and buy.price:
            prices, opened, decision = (
                self._listing.snapshot.prices.get(symbol),
                buy.day,
                buy.decision,
            )
            splits = prices.splits_since(buy.day, row_of(prices.bars, day) - 1) if prices else 1
            paid = to_price(float(buy.price) / splits)
        return Position(
            ZERO, paid, sale.stop, opened, decision, sale.gain or ZERO, price, priced_on
        )

    def _without_shortfall(self, day: date, symbol: str, crossing: Crossing) -> Crossing:
        """Take back, at their own prices, the sales of shares that never existed."""
        events, position = list(crossing.events), crossing.position
        undone = sum(
            e.shares
            for e in self._events[symbol].values()
            if e.kind == "correction" and e.day >= day
        )
        for sale in reversed(self.sales_since(day, symbol)):
            left, undone = -sale.shares - undone, max(undone + sale.shares, ZERO)
            if (shares := min(left, -position.quantity)) > 0:
                cash = sale.cash * shares / sale.shares
                events.append(
                    Event(sale.day, "correction", symbol, shares, round(cash, 4), sale.price)
                )
                position = position._replace(
                    quantity=position.quantity + shares,
                    net_cash=position.net_cash + events[-1].cash,
                )
        return crossing._replace(events=events, position=position)

    def _with_last_prices(self, crossing: Crossing, day: date) -> Crossing:
        """Shares that come late are priced as of now. No stop fires on them in hindsight."""
        assert self._book.mark
        heirs = dict(crossing.heirs)
        for symbol, heir in heirs.items():
            if (last := self._listing.last_close(symbol, self._book.mark.day)) and last[1] >= day:
                heirs[symbol] = heir._replace(price=last[0], priced_on=last[1])
        return crossing._replace(heirs=heirs)

    def _revalue(self, crossing: Crossing, symbol: str) -> None:
        known = {symbol: crossing.position, **crossing.heirs}

        def price(name: str, day: date) -> float:
            last = self._listing.last_close(name, day)
            return last[0] if last else known[name].price

        revalue(self._journal, self._name, self._book, crossing.events, price)

    def _catch_up(self) -> None:
        """Move the book's new events into the open transaction, where they get their ids."""
        if self._book.events:
            self._journal.events.add(self._name, self._book.events)
            self._book.events.clear()
            self._read()

    def _read(self) -> None:
        since = self._listing.since - timedelta(days=30)
        for number, event in self._journal.events.since(self._name, since, self._last_id):
            self._events[event.symbol][number], self._last_id = event, number
            if event.kind == "handover":
                self._handed_over = event.day
            elif event.cause and event.cause.startswith(ACTION):
                self._booked[event.day, event.cause.removeprefix(ACTION)].append(event)


def _is_sale(event: Event) -> bool:
    return event.kind in SALES and event.shares < 0


def _stands_for(event: Event, kind: str, day: date) -> bool:
    """Tell whether an event that names no listed action has booked the one of that day.

    It is the user's own, or one that a rescaling showed, or one from journal format 1.
    """
    taken_in = event.kind == "settlement" and event.shares > 0
    booked_as = "split" if taken_in else event.kind
    if booked_as not in ("split", "dividend") or (event.cause or "").startswith(ACTION):
        return False
    days_later = (event.day - day).days
    if event.cause == RESTATED:
        return -7 <= days_later <= 7
    return booked_as == kind and (-30 if kind == "split" else 0) <= days_later <= 30


def revalue(
    journal: Journal,
    name: str,
    book: Book,
    events: Sequence[Event],
    price: Callable[[str, date], float],
) -> None:
    """Add events that are dated in the past to the book's marks of their days and since."""
    first = min(event.day for event in events)
    marks = {mark.day: mark for mark in [*journal.books.marks_since(name, first), *book.marks]}
    for day, mark in sorted(marks.items()):
        if due := [event for event in events if event.day <= day]:
            cash = sum(event.cash for event in due)
            shares = sum(float(e.shares) * price(str(e.symbol), day) for e in due if e.shares)
            equity = (mark.equity + cash + Decimal(f"{shares:.4f}")).quantize(CENT)
            moved = mark.transfer + sum(e.transfer or ZERO for e in due if e.day == day)
            book.add_mark(mark._replace(cash=mark.cash + cash, equity=equity, transfer=moved))
