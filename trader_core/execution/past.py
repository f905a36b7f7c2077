"""A book's recent events, and what they say about the shares that it held on a day."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from itertools import groupby

from trader_core.books.actions import ACTION, booked_terms, is_ending
from trader_core.books.book import SALES, ZERO, Book, Event
from trader_core.books.rates import is_rate_correction
from trader_core.execution.listing import Key
from trader_core.execution.revaluation import revalue
from trader_core.journal.handovers import Term
from trader_core.journal.journal import Journal
from trader_core.market.snapshot import Snapshot

_DAY = timedelta(days=1)


class Past:
    """One term of a book, with the past of the account that it took over.

    It reads from a month before `since`, and follows the book's new events by itself.
    """

    def __init__(
        self, name: str, book: Book, journal: Journal, since: date, term: Term | None = None
    ) -> None:
        """Without a `term`, it is of the book's present one."""
        term = term or journal.handovers.terms(name)[-1]
        self._term, self._book, self._journal = term, book, journal
        self.took_over = term.start.day if term.start else date.min
        self._events: dict[str | None, dict[int, Event]] = defaultdict(dict)
        self._booked: dict[Key, list[Event]] = defaultdict(list)
        self._first, self._last_id = since - timedelta(days=30), 0
        inherited, whole_after = journal.handovers.inherited(term, self._first)
        self._since = max(since, whole_after)
        self._take(inherited)
        self._read()

    def keys(self, listed: Iterable[Key]) -> list[Key]:
        """Return the ex-dates to look at, in order."""
        return sorted(key for key in {*listed, *self._booked} if key[0] > self._since)

    def add_late(self) -> None:
        """Take the events that a late fact has just added to the book."""
        self._journal.handovers.add_late(self._term, self._book.events)
        self._book.events.clear()
        self._read()

    def book_late(self, event: Event, price: Callable[[date], float] = lambda day: 0) -> None:
        """Book an event of a past day, with its cash. `price` values its shares on each day."""
        self._catch_up()
        self._book.cash += event.cash
        self._book.events.append(event)
        self.add_late()
        revalue(
            self._journal, self._term.book, self._book, [event],
            lambda _, day: price(day), took_over=self.took_over,
        )  # fmt: skip

    def revalue(
        self, events: Sequence[Event], snapshot: Snapshot, fallback: Callable[[str, date], float]
    ) -> None:
        """Correct the book's marks for events that were booked late.

        Shares are valued at the feed's last close, or at their `fallback` price if it has none.
        """

        def price(symbol: str, day: date) -> float:
            prices = snapshot.prices.get(symbol)
            last = prices.last_close(day) if prices else None
            return last[0] if last else fallback(symbol, day)

        name = self._term.book
        revalue(
            self._journal,
            name,
            self._book,
            events,
            price=price,
            holdings=self.holdings,
            took_over=self.took_over,
        )

    def of(self, symbol: str, since: date = date.min) -> dict[int, Event]:
        """Return a symbol's events, by id."""
        self._catch_up()
        return {n: event for n, event in self._events[symbol].items() if event.day >= since}

    def booked(self, day: date, symbol: str) -> Sequence[Event]:
        self._catch_up()
        return self._booked.get((day, symbol), ())

    def next_booked(self, day: date, symbol: str) -> date | None:
        self._catch_up()
        return min((d for d, name in self._booked if name == symbol and d > day), default=None)

    def held_before(self, day: date, symbol: str) -> Decimal:
        return self._book.shares(symbol) - sum(e.shares for e in self.of(symbol, day).values())

    def holdings(self, day: date) -> dict[str, Decimal]:
        """Return the shares that were held at a day's close."""
        self._catch_up()
        symbols = {*self._book.positions, *filter(None, self._events)}
        return {symbol: n for symbol in symbols if (n := self.held_before(day + _DAY, symbol))}

    def sales_since(self, day: date, symbol: str) -> list[Event]:
        return [e for e in self.of(symbol, day).values() if e.kind in SALES and e.shares < 0]

    def last_sale_price(self, symbol: str) -> float:
        """Return the price at which the symbol was last sold; 0 if it never was."""
        sales = self.sales_since(date.min, symbol)
        return float(sales[-1].price or 0) if sales else 0.0

    def closing(self, day: date, symbol: str) -> int | None:
        """Return the id of the first event since that day to have closed a position."""
        return next((n for n, e in self.of(symbol, day).items() if e.gain is not None), None)

    def last_share(self, day: date, symbol: str) -> Event | None:
        """Return the event in which the position of that day's eve was closed, or was renamed."""
        events = self.of(symbol, day)
        if closing := self.closing(day, symbol):
            return events[closing]
        return next((event for event in events.values() if is_ending(event)), None)

    def continued_as(self, day: date, symbol: str) -> str:
        """Return the symbol under which the position of that day's eve has gone on."""
        since = day
        while not self.closing(day, symbol) and (last := self.last_share(since, symbol)):
            terms = booked_terms(self.booked(last.day, symbol))
            if terms.payout is None or not terms.new_shares:
                break
            symbol, day, since = terms.new_shares[0][0], last.day, last.day + _DAY
        return symbol

    def restate_gain(self, closing: int, symbol: str, gain: Decimal | None) -> None:
        """Set the result of a closed position. One that another book closed is that book's."""
        if not self._term.start or closing > self._term.start.event:
            self._journal.events.restate_gain(closing, gain)
        self._events[symbol][closing] = self._events[symbol][closing]._replace(gain=gain)

    def last_buy(self, symbol: str, before: date) -> Event | None:
        buys = [e for e in self.of(symbol).values() if e.kind == "buy" and e.day < before]
        return buys[-1] if buys else self._journal.events.last_buy(self._term.book, symbol, before)

    def corrections(self, day: date, symbol: str, extra: Decimal) -> Iterator[Event]:
        """Take back the sales of shares that never existed, given `extra` ones at a day's open.

        Those that turn out to have existed count again. It looks as far as the next action that
        changes the count of shares.
        """
        until = min(
            (
                later
                for (later, name), booked in self._booked.items()
                if name == symbol and later > day and any(e.shares for e in booked)
            ),
            default=date.max,
        )
        events = sorted(self.of(symbol, day).values(), key=lambda event: event.day)
        count = self.held_before(day, symbol) + extra
        for today, group in groupby((e for e in events if e.day < until), lambda e: e.day):
            same_day = list(group)
            done = [e for e in same_day if e.kind == "correction" and e.shares]
            count += sum(e.shares for e in same_day if e.kind != "correction")
            shares, cash = _taken_back(same_day, -count)
            count += shares
            if shares := shares - sum(event.shares for event in done):
                cash = round(cash, 4) - sum(event.cash for event in done)
                yield Event(today, "correction", symbol, shares, cash)

    def _catch_up(self) -> None:
        """Move the book's new events into the open transaction, where they get their ids."""
        if self._book.events:
            self._journal.events.add(self._term.book, self._book.events)
            self._book.events.clear()
            self._read()

    def _read(self) -> None:
        self._take(self._journal.handovers.events(self._term, self._first, self._last_id))

    def _take(self, events: Iterable[tuple[int, Event]]) -> None:
        for number, event in events:
            self._events[event.symbol][number], self._last_id = event, number
            if event.cause and event.cause.startswith(ACTION):
                self._booked[event.day, event.cause.removeprefix(ACTION)].append(event)


def _taken_back(same_day: Sequence[Event], missing: Decimal) -> tuple[Decimal, Decimal]:
    """Return the shares and the cash that undo a day's last sales, at their own prices."""
    shares = cash = ZERO
    repriced = sum(
        event.cash
        for event in same_day
        if event.kind == "correction" and not event.shares and not is_rate_correction(event.cause)
    )
    for event in reversed(same_day):
        is_trade = event.kind != "correction" and not (event.cause or "").startswith(ACTION)
        if is_trade and (part := min(-event.shares, missing - shares)) > 0:
            shares, cash = shares + part, cash + (event.cash + repriced) * part / event.shares
            repriced = 0
    return shares, cash
