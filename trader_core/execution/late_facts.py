"""Corrects the books' records for what the feed now says about past days.

A write-off is a position that was closed for lack of prices. A term is a stretch of a book's
record, which ends when the book takes over the account.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal

from trader_core.books.book import ZERO, Book, Event, Mark, Order, Position, WriteOff
from trader_core.books.session import to_price
from trader_core.books.valuation import Valuation
from trader_core.common.problems import Notice
from trader_core.execution.action_reconciler import ActionReconciler
from trader_core.execution.history import BookHistory
from trader_core.execution.listed_actions import ListedActions
from trader_core.execution.restatements import Rescalings, book_late_actions
from trader_core.execution.revaluation import marks_since, revalue_at_new_prices
from trader_core.journal.handovers import Term
from trader_core.journal.journal import Journal
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot

# A correction of at least this fraction gets a notice.
_NOTABLE_RATE = Decimal("0.002")
_NOTABLE_CLOSE = 0.01
_RETURNS_WITHIN = timedelta(days=365)  # Any later, and its ticker may be another company's.


def correct_records(
    books: Mapping[str, Book], journal: Journal, listing: ListedActions, rescalings: Rescalings
) -> None:
    """Correct the books for the past exchange rates and prices that the feed has changed.

    It also gives back the holdings that were closed for lack of prices and trade again, and books
    late corporate actions in what a book simulated before it took over the account. Those since
    then are for its `ActionReconciler`.
    """
    _apply_corrected_rates(books, journal, listing)
    _apply_corrected_prices(books, journal, listing)
    for name, book in books.items():
        assert book.mark
        _correct_ended_terms(name, book, journal, listing, rescalings)
        undo_write_offs(name, book, journal, listing.snapshot, book.mark.day)


def _correct_ended_terms(
    name: str, book: Book, journal: Journal, listing: ListedActions, rescalings: Rescalings
) -> None:
    """Book late corporate actions in what the book simulated before it took over the account.

    Any cash or shares that this adds or takes are cancelled out on the day of the takeover, when
    the book gave up all that it had simulated. So what it has now does not change.
    """
    for term in journal.handovers.terms(name):
        if term.end is None or term.end.day <= listing.since:
            continue
        day = term.end.day
        journal.books.save(name, book)
        ended = Book(rates=book.rates)
        ended.add_mark(Mark(day, ZERO, ZERO, 0))
        for symbol, position in _positions_at_the_end(term, day, journal, listing):
            ended.hold(symbol, position)
        before = dict(ended.positions)
        reconciler = ActionReconciler(
            name, ended, Valuation(ended, listing.snapshot.column), journal, listing, term
        )
        book_late_actions(ended, reconciler, listing, rescalings)

        moves = [Event(day, "handover", None, ZERO, -ended.cash)] if ended.cash else []
        for symbol in sorted({*before, *ended.positions}):
            was = before[symbol].quantity if symbol in before else ZERO
            if extra := ended.shares(symbol) - was:
                moves.append(Event(day, "handover", symbol, -extra, ZERO))
        journal.handovers.add_late(term._replace(start=None), moves)
        for mark in ended.marks:
            if mark.day < day:
                book.restate(mark)
        if ended.mark and ended.mark.equity:
            at_handover = marks_since(journal, name, book, day)[0]
            book.restate(at_handover._replace(transfer=at_handover.transfer - ended.mark.equity))


def _positions_at_the_end(
    term: Term, day: date, journal: Journal, listing: ListedActions
) -> Iterator[tuple[str, Position]]:
    """Yield the symbol and position of each holding that a book gave up to take over the account.

    `term` is the stretch of its record that ended then, on `day`. Only the shares matter, and since
    when they were held.
    """
    events = journal.handovers.events(term, listing.since)
    last_closed = {event.symbol: event.day for _, event in events if event.gain is not None}
    for symbol, shares in journal.handovers.written_off(term).items():
        if last := listing.last_close(symbol, day):
            price, priced_on = last
            position = Position(
                quantity=shares,
                average_price=to_price(price),
                stop=None,
                opened=last_closed.get(symbol),
                decision=None,
                net_cash=ZERO,
                price=price,
                priced_on=priced_on,
            )
            yield symbol, position


def revalue_for_a_late_bar(
    name: str, book: Book, journal: Journal, snapshot: Snapshot, events: Sequence[Event]
) -> None:
    """Correct the recorded daily equity for events that the simulator booked from a late bar."""
    history = BookHistory(name, book, journal, min(e.day for e in events))

    def known_price(symbol: str, day: date) -> float:
        held = book.positions.get(symbol)
        return held.price if held else journal.days.close_up_to(symbol, day) or 0

    history.revalue(events, snapshot, known_price)


def undo_write_offs(name: str, book: Book, journal: Journal, snapshot: Snapshot, day: date) -> None:
    """Give the book back each holding that was closed for lack of prices, and has traded by `day`.

    Such a holding is forgotten after a year, or once another company has its symbol.
    """
    for write_off in list(book.write_offs):
        prices = snapshot.prices.get(write_off.symbol)
        priced_on = write_off.position.priced_on
        last = prices.last_close(min(day, priced_on + _RETURNS_WITHIN)) if prices else None
        if prices and last and last[1] > priced_on:
            book.write_offs.remove(write_off)
            if prices.goes_on_from(priced_on, last[1]):
                _undo_write_off(name, book, journal, write_off, prices)
        elif day > priced_on + _RETURNS_WITHIN:
            book.write_offs.remove(write_off)


def _undo_write_off(
    name: str, book: Book, journal: Journal, write_off: WriteOff, prices: Prices
) -> None:
    """Give back a holding that was closed for lack of prices, as of the day when it was closed.

    The cash that it brought is taken back. If that overdraws the book, a sale of it is queued.
    """
    assert book.mark
    symbol, day, position, proceeds = write_off

    def last_price(on: date) -> tuple[float, date]:
        last = prices.last_close(on)
        if last and last[1] > position.priced_on:
            return last
        return position.price, position.priced_on

    history = BookHistory(name, book, journal, day)
    if closing := history.closing_id(day, symbol):
        history.restate_gain(closing, symbol, None)
    book.add(symbol, position.at_price(*last_price(book.mark.day)))
    if book.exits.get(symbol) == day:
        del book.exits[symbol]
    rate = book.rates.of(symbol, day)
    event = Event(day, "delisting", symbol, position.quantity, -proceeds, rate=rate)
    history.book_late(event, lambda on: last_price(on)[0])
    for mark in marks_since(journal, name, book, max(day, history.took_over)):
        if last_price(mark.day)[1] < mark.day:
            book.restate(mark._replace(stale=mark.stale + 1))
    if book.cash < 0:
        sale = Order(0, book.mark.day, position.quantity, position.price)
        book.queued_sells.setdefault(symbol, sale)


def _apply_corrected_rates(
    books: Mapping[str, Book], journal: Journal, listing: ListedActions
) -> None:
    """Record the rates of past days that the feed has changed, and value the books by those."""
    recorded, rates = journal.rates.load(), listing.snapshot.rates
    span = journal.days.span()
    days = rates.changed_since(recorded, span[1]) if span else []
    if not days:
        return
    journal.rates.record(rates, days)

    def change(symbol: str, day: date) -> float:
        difference = rates.factor(symbol, day) - recorded.factor(symbol, day)
        if not difference:
            return 0
        return difference * (journal.days.close_up_to(symbol, day) or 0)

    def is_rated_now(symbol: str, day: date) -> bool:
        return recorded.lacks(symbol, day) and not rates.lacks(symbol, day)

    for name, book in books.items():
        revalue_at_new_prices(
            journal, name, book, rates.currencies, days[0], change=change, is_rated_now=is_rated_now
        )
    for currency, by_day in recorded.known.items():
        changes = {
            day: rates.known[currency][day] / by_day[day] - 1 for day in days if day in by_day
        }
        if large := [day for day, change in changes.items() if abs(change) >= _NOTABLE_RATE]:
            text = (
                f"The rate of {currency} has been corrected for {len(large):,} session(s) from "
                f"this one, here by {changes[large[0]]:+.1%}. Holdings and trades are revalued."
            )
            listing.report(Notice(large[0], "late_rate", text, currency))


def _apply_corrected_prices(
    books: Mapping[str, Book], journal: Journal, listing: ListedActions
) -> None:
    """Record the past closes and returns that the feed has changed, and value the books by those.

    The benchmark, the baseline and the score all rest on those returns.
    """
    snapshot, span = listing.snapshot, journal.days.span()
    if not (span and snapshot.days):
        return
    sessions = listing.calendar.between(max(listing.since, span[0]), span[1])
    tables = Snapshot(sessions, snapshot.prices, snapshot.prices)
    earlier = bisect_left(sessions, snapshot.days[0])  # The run records its own days anew.
    journal.days.restate_growth(sessions[:earlier], tables.column, tables.growth[:earlier])
    corrected = journal.days.correct_closes(sessions, tables.column, tables.close)
    if not corrected:
        return

    def change(symbol: str, day: date) -> float:
        old, new = corrected.get((day, symbol), (0, 0))
        return (new - old) * snapshot.rates.factor(symbol, day) if new else 0

    symbols = {symbol for _, symbol in corrected}
    for name, book in books.items():
        revalue_at_new_prices(journal, name, book, symbols, min(corrected)[0], change=change)
        for symbol, held in list(book.positions.items()):
            if closes := corrected.get((held.priced_on, symbol)):
                book.hold(symbol, held._replace(price=closes[1]))
    for (day, symbol), (old, new) in corrected.items():
        if abs(new / old - 1) >= _NOTABLE_CLOSE:
            text = (
                f"Its close has been corrected from {old:.6g} to {new:.6g}. That day is revalued."
            )
            listing.report(Notice(day, "late_price", text, symbol))
