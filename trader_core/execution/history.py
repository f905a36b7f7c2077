"""A book's recent events, and what they say about the shares that it held on a day."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from itertools import groupby

from trader_core.books.actions import ACTION, booked_terms, is_ending
from trader_core.books.book import SALES, ZERO, Book, Event
from trader_core.books.rates import is_rate_correction
from trader_core.execution.listed_actions import ActionKey
from trader_core.execution.revaluation import revalue
from trader_core.journal.handovers import Term
from trader_core.journal.journal import Journal
from trader_core.market.snapshot import Snapshot

_DAY = timedelta(days=1)


class BookHistory:
    """A book's recent events, and those of the book from which it took the account over.

    It covers one term: a stretch of the book's record, which ends and begins anew each time that
    the book becomes the live one. Events are read from a month before `since`, and the book's new
    ones are picked up at each query.
    """

    def __init__(
        self, name: str, book: Book, journal: Journal, since: date, term: Term | None = None
    ) -> None:
        """Without a `term`, it covers the book's present one."""
        term = term or journal.handovers.current_term(name)
        self._term, self._book, self._journal = term, book, journal
        self.took_over = term.start.day if term.start else date.min
        """The day on which the book took over an account; the earliest date if it did not."""
        self._events: dict[str | None, dict[int, Event]] = defaultdict(dict)
        self._booked: dict[ActionKey, list[Event]] = defaultdict(list)
        self._first = since - timedelta(days=30)
        self._last_id = 0
        inherited, whole_after = journal.handovers.inherited(term, self._first)
        self._since = max(since, whole_after)
        self._remember(inherited)
        self._read_new_events()

    def ex_dates(self, listed: Iterable[ActionKey]) -> list[ActionKey]:
        """Return the date and symbol of each `listed` or booked corporate action, in order.

        Those from before the days that this history covers are left out.
        """
        return sorted(key for key in {*listed, *self._booked} if key[0] > self._since)

    def save_late_events(self) -> None:
        """Move the book's new events into the journal, filed under this stretch of its record.

        They count there even if the book has taken over the account since.
        """
        self._journal.handovers.add_late(self._term, self._book.events)
        self._book.events.clear()
        self._read_new_events()

    def book_late(self, event: Event, price: Callable[[date], float] = lambda day: 0) -> None:
        """Book an event of a past day, with its cash, and correct the equity recorded since.

        `price` values the event's shares on each day.
        """
        self._save_new_events()
        self._book.cash += event.cash
        self._book.events.append(event)
        self.save_late_events()
        revalue(
            self._journal,
            self._term.book,
            self._book,
            [event],
            price=lambda _, day: price(day),
            took_over=self.took_over,
        )

    def revalue(
        self, events: Sequence[Event], snapshot: Snapshot, fallback: Callable[[str, date], float]
    ) -> None:
        """Correct the book's recorded daily cash and equity for events that were booked late.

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

    def events_of(self, symbol: str, since: date = date.min) -> dict[int, Event]:
        """Return a symbol's events from that day on, by id."""
        self._save_new_events()
        return {n: event for n, event in self._events[symbol].items() if event.day >= since}

    def booked(self, day: date, symbol: str) -> Sequence[Event]:
        """Return the events that are booked for the symbol's corporate action of that day."""
        self._save_new_events()
        return self._booked.get((day, symbol), ())

    def next_ex_date(self, day: date, symbol: str) -> date | None:
        """Return the symbol's first booked ex-date after that day, if there is one."""
        self._save_new_events()
        return min((d for d, name in self._booked if name == symbol and d > day), default=None)

    def held_before(self, day: date, symbol: str) -> Decimal:
        """Return the shares that were held before that day's open."""
        return self._book.shares(symbol) - sum(
            e.shares for e in self.events_of(symbol, day).values()
        )

    def holdings(self, day: date) -> dict[str, Decimal]:
        """Return the shares that were held at a day's close."""
        self._save_new_events()
        symbols = {*self._book.positions, *filter(None, self._events)}
        return {symbol: n for symbol in symbols if (n := self.held_before(day + _DAY, symbol))}

    def sales_since(self, day: date, symbol: str) -> list[Event]:
        return [e for e in self.events_of(symbol, day).values() if e.kind in SALES and e.shares < 0]

    def last_sale_price(self, symbol: str) -> float:
        """Return the price at which the symbol was last sold; 0 if it never was."""
        sales = self.sales_since(date.min, symbol)
        return float(sales[-1].price or 0) if sales else 0.0

    def closing_id(self, day: date, symbol: str) -> int | None:
        """Return the id of the first event since that day to have closed a position."""
        return next((n for n, e in self.events_of(symbol, day).items() if e.gain is not None), None)

    def final_event(self, day: date, symbol: str) -> Event | None:
        """Return the sale, rename or merger that ended the position held before that day."""
        events = self.events_of(symbol, day)
        if closing := self.closing_id(day, symbol):
            return events[closing]
        return next((event for event in events.values() if is_ending(event)), None)

    def continued_as(self, day: date, symbol: str) -> str:
        """Return the symbol of the position held before that day, after renames and mergers."""
        since = day
        while not self.closing_id(day, symbol) and (last := self.final_event(since, symbol)):
            terms = booked_terms(self.booked(last.day, symbol))
            if terms.payout is None or not terms.new_shares:
                break
            symbol = terms.new_shares[0][0]
            day, since = last.day, last.day + _DAY
        return symbol

    def restate_gain(self, closing: int, symbol: str, gain: Decimal | None) -> None:
        """Set the position's profit or loss on the event that closed it, whose id is `closing`.

        The journal is left alone if that event is of the book that had the account before.
        """
        if not self._term.start or closing > self._term.start.event:
            self._journal.events.restate_gain(closing, gain)
        self._events[symbol][closing] = self._events[symbol][closing]._replace(gain=gain)

    def last_buy(self, symbol: str, before: date) -> Event | None:
        """Return the book's last buy of a symbol before that day; None if it made none."""
        buys = [e for e in self.events_of(symbol).values() if e.kind == "buy" and e.day < before]
        return buys[-1] if buys else self._journal.events.last_buy(self._term.book, symbol, before)

    def corrected_sales(self, day: date, symbol: str, extra: Decimal) -> Iterator[Event]:
        """Yield corrections of the later sales, if `extra` more shares were held at a day's open.

        `extra` may be negative. Sales of shares that never existed are undone, and undone sales of
        shares that turn out to have existed count again. It looks as far as the next action that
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
        events = sorted(self.events_of(symbol, day).values(), key=lambda event: event.day)
        count = self.held_before(day, symbol) + extra
        for today, group in groupby((e for e in events if e.day < until), lambda e: e.day):
            same_day = list(group)
            done = [e for e in same_day if e.kind == "correction" and e.shares]
            count += sum(e.shares for e in same_day if e.kind != "correction")
            shares, cash = _undo_sales(same_day, -count)
            count += shares
            shares -= sum(event.shares for event in done)
            if shares:
                cash = round(cash, 4) - sum(event.cash for event in done)
                yield Event(today, "correction", symbol, shares, cash)

    def _save_new_events(self) -> None:
        """Move the book's new events into the open transaction, where they get their ids."""
        if self._book.events:
            self._journal.events.add(self._term.book, self._book.events)
            self._book.events.clear()
            self._read_new_events()

    def _read_new_events(self) -> None:
        """Read the events that the journal has gained since the last look."""
        self._remember(self._journal.handovers.events(self._term, self._first, self._last_id))

    def _remember(self, events: Iterable[tuple[int, Event]]) -> None:
        """Index events by symbol and, if a corporate action caused them, by its ex-date."""
        for number, event in events:
            self._events[event.symbol][number] = event
            self._last_id = number
            if event.cause and event.cause.startswith(ACTION):
                self._booked[event.day, event.cause.removeprefix(ACTION)].append(event)


def _undo_sales(same_day: Sequence[Event], missing: Decimal) -> tuple[Decimal, Decimal]:
    """Return the shares and cash that undo a day's last sales, up to `missing` shares.

    Each sale is undone at its own price.
    """
    shares = cash = ZERO
    repriced = sum(
        event.cash
        for event in same_day
        if event.kind == "correction" and not event.shares and not is_rate_correction(event.cause)
    )
    for event in reversed(same_day):
        is_trade = event.kind != "correction" and not (event.cause or "").startswith(ACTION)
        if is_trade and (part := min(-event.shares, missing - shares)) > 0:
            shares += part
            cash += (event.cash + repriced) * part / event.shares
            repriced = 0
    return shares, cash
