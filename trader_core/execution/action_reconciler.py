"""Reconciles a book's past with the feed's current corporate actions and exchange rates."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

from trader_core.books.actions import (
    ACTION,
    Adjustment,
    PriorClose,
    adjust_position,
    book_adjustment,
    booked_terms,
    events_to_book,
)
from trader_core.books.book import SALES, ZERO, Book, Event, Position, scale_price
from trader_core.books.rates import OF_A_BUY, OF_A_SALE, converted, is_rate_correction
from trader_core.books.session import VISIBLE_SPLIT, ExDate, to_price
from trader_core.books.valuation import Valuation
from trader_core.common.problems import Notice
from trader_core.execution.listing import Listing
from trader_core.execution.past import Past
from trader_core.journal.handovers import Term
from trader_core.journal.journal import Journal
from trader_core.market.adjustment import row_of

RESTATED = "restated"
"""The cause of a split or dividend that only the rescaling of an adjusted feed has shown."""
_DAY = timedelta(days=1)


class ActionReconciler:
    def __init__(
        self,
        name: str,
        book: Book,
        valuation: Valuation,
        journal: Journal,
        listing: Listing,
        term: Term | None = None,
    ) -> None:
        """Without a `term`, it works on the book's present one."""
        self._name, self._book, self._valuation = name, book, valuation
        self._journal, self._listing = journal, listing
        self.past = Past(name, book, journal, listing.since, term)

    def follow(
        self, day: date, symbol: str, ex: ExDate | None, *, sure: bool = False
    ) -> list[Event]:
        """Make the book's record of an ex-date that of `ex`, and return the events that it took.

        None means that it is not listed. Unless the source is `sure`, the prices must agree.
        """
        held, booked = self.past.held_before(day, symbol), self.past.booked(day, symbol)
        if not (held > 0 or booked) or (ex := self._credible(day, symbol, ex, booked)) is None:
            return []
        assert self._book.mark
        late = day <= self._book.mark.day
        if not events_to_book(day, symbol, ex, held, booked, self._book.rates.of(symbol, day)) or (
            late and not (sure or ex.restructures or self._on_the_same_basis(day, symbol))
        ):
            return []
        was = booked_terms(booked)
        events = self._book_the_difference(day, symbol, ex)
        if late and booked_terms(self.past.booked(day, symbol)) != was:
            own = (event for event in events if event.cause == ACTION + symbol and event.day == day)
            kinds = " and ".join(dict.fromkeys(event.kind for event in own))
            text = (
                f"The {kinds.replace('_', '-')} was listed late, or has changed. It is "
                "booked on this date, and the days since are revalued. No trade is undone."
            )
            self._listing.tell(Notice(day, "late_action", text, symbol))
        return events

    def transferred(self, day: date, symbol: str) -> Decimal:
        events = self.past.of(symbol).values()
        return sum((event.cash for event in events if event.cause == f"split:{day}"), ZERO)

    def transfer(self, day: date, symbol: str, amount: Decimal) -> None:
        """Move value in or out because of a split, at the close before it, as no return."""
        eve = self._journal.books.marked_before(self._name, day, self._book.marks) or day - _DAY
        cause = f"split:{day}"
        self.past.book_late(
            Event(eve, "transfer", symbol, ZERO, amount, cause=cause, transfer=amount)
        )

    def follow_rates(self) -> None:
        """Put each trade in another currency at its day's rate, where that has been corrected."""
        for symbol in sorted(self._book.rates.currencies):
            trades: dict[tuple[date, str], list[Event]] = defaultdict(list)
            for event in self.past.of(symbol).values():
                if is_rate_correction(event.cause):
                    trades[event.day, str(event.cause)].append(event)
                elif event.kind in ("buy", "correction", *SALES):
                    trades[event.day, OF_A_BUY if event.kind == "buy" else OF_A_SALE].append(event)
            for (day, cause), events in trades.items():
                if owed := self._owed_at_the_rate(day, symbol, events):
                    self._add_to_result(day, self.past.continued_as(day, symbol), owed)
                    self.past.book_late(Event(day, "correction", symbol, ZERO, owed, cause=cause))

    def _owed_at_the_rate(self, day: date, symbol: str, events: Sequence[Event]) -> Decimal:
        """Return the cash that one day's buys, or its sales, lack at the rate that is known now."""
        booked_at, rate = events[0].rate, self._book.rates.of(symbol, day)
        if booked_at is None or rate is None:
            return ZERO
        trades = [event for event in events if not is_rate_correction(event.cause)]
        amount = sum((event.cash + (event.fee or ZERO) for event in trades), ZERO)
        corrected = sum((event.cash for event in events if is_rate_correction(event.cause)), ZERO)
        return converted(amount, rate / booked_at - 1) - corrected

    def _credible(
        self, day: date, symbol: str, ex: ExDate | None, booked: Sequence[Event]
    ) -> ExDate | None:
        """Return what should be booked, or None if what is booked stands."""
        listing = self._listing
        if ex is None and not listing.would_list(symbol, day):
            return None
        ex, was, around = ex or ExDate(), booked_terms(booked), listing.around(symbol, day)
        if was.restructures and not ex.restructures and listing.still_shows(symbol, day, was):
            return None
        if any(new not in listing.snapshot.column for new, _ in was.new_shares):
            return None
        if around and abs(math.log(was.split)) > VISIBLE_SPLIT and ex.split == 1:
            before, opened, _ = around
            listed, kept = (abs(math.log(before * e.scale(before) / opened)) for e in (ex, was))
            if kept + VISIBLE_SPLIT / 2 < listed:
                ex = ex._replace(split=was.split)
        for event in self.past.of(symbol).values():
            if _stands_for(event, "split", day):
                ex = ex._replace(split=was.split, in_kind=was.in_kind)
            if _stands_for(event, "dividend", day):
                ex = ex._replace(dividend=was.dividend)
        return ex

    def _on_the_same_basis(self, day: date, symbol: str) -> bool:
        """Days that were traded on adjusted prices have had their splits and dividends in those."""
        if not (before := self._listing.last_close(symbol, day - _DAY)):
            return False
        recorded = self._journal.days.bar(symbol, before[1])[0]
        return math.isnan(recorded) or math.isclose(recorded, before[0], rel_tol=1e-3)

    def _book_the_difference(self, day: date, symbol: str, ex: ExDate) -> list[Event]:
        """Book it, and carry each changed count of shares through the actions booked since."""
        book, past = self._book, self.past
        held, booked = past.held_before(day, symbol), past.booked(day, symbol)
        rate = book.rates.of(symbol, day)
        if not events_to_book(day, symbol, ex, held, booked, rate):
            return []
        self._valuation.store_prices()
        current = book.positions.get(symbol)
        still_held = bool(current and (current.opened or date.min) < day)
        position = book.positions[symbol] if still_held else self._as_sold(day, symbol)
        eve = self._eve(day, symbol, ex, position, held, use_bars=bool(booked) or not still_held)
        opening_price = partial(self._listing.opening_price, day)
        adjustment = adjust_position(
            day, symbol, position, ex, eve, booked, opening_price=opening_price, rate=rate
        )
        adjustment = self._as_of_now(day, symbol, adjustment)

        prices = {name: one.price for name, one in book.positions.items()}
        prices = (
            {symbol: position.price}
            | {n: h.price for n, h in adjustment.new_positions.items()}
            | prices
        )
        if still_held:
            book_adjustment(book, symbol, self._without_closed_heirs(day, adjustment))
            past.add_late()
        else:
            self._post_to_an_earlier_position(day, symbol, adjustment)
        assert book.mark
        if day <= book.mark.day:
            past.revalue(
                adjustment.events,
                self._listing.snapshot,
                lambda name, _: prices.get(name) or past.last_sale_price(name),
            )

        events = list(adjustment.events)
        for name in dict.fromkeys(str(event.symbol) for event in adjustment.events if event.shares):
            if later := past.next_booked(day, name):
                terms = booked_terms(past.booked(later, name))
                events += self._book_the_difference(later, name, terms)
        return events

    def _eve(
        self, day: date, symbol: str, ex: ExDate, position: Position, held: Decimal, use_bars: bool
    ) -> PriorClose:
        priced_since, close = position.priced_on >= day, position.price
        if (before := self._listing.last_close(symbol, day - _DAY)) and (priced_since or use_bars):
            close = before[0]
        elif priced_since:
            close = (close + ex.dividend) * ex.split
        return PriorClose(held, close, priced_since)

    def _as_sold(self, day: date, symbol: str) -> Position:
        """Return the position that was held on the eve, as it stood when its last share went."""
        assert self._book.mark
        sale = self.past.last_share(day, symbol) or Event(day, "", symbol, ZERO, ZERO)
        last = self._listing.last_close(symbol, self._book.mark.day)
        price, priced_on = last or (float(sale.price or 1), day - _DAY)
        paid, opened, decision = to_price(price), None, sale.decision
        if (buy := self.past.last_buy(symbol, day)) and buy.price:
            prices = self._listing.snapshot.prices.get(symbol)
            splits = prices.splits_since(buy.day, row_of(prices.bars, day) - 1) if prices else 1
            paid, opened, decision = to_price(float(buy.price) / splits), buy.day, buy.decision
        return Position(
            ZERO, paid, sale.stop, opened, decision, sale.gain or ZERO, price, priced_on
        )

    def _as_of_now(self, day: date, symbol: str, adjustment: Adjustment) -> Adjustment:
        """Square it with the sales since. Late shares get today's price, and no stop fires late."""
        assert self._book.mark
        events, positions = (
            list(adjustment.events),
            {symbol: adjustment.position, **adjustment.new_positions},
        )
        for name, position in positions.items():
            extra = sum((event.shares for event in adjustment.events if event.symbol == name), ZERO)
            corrections = list(self.past.corrections(day, name, extra)) if extra else []
            events += corrections
            self._book.correct_write_offs(corrections)
            position = position._replace(
                quantity=position.quantity + sum(event.shares for event in corrections),
                net_cash=position.net_cash + sum(event.cash for event in corrections),
            )
            last = self._listing.last_close(name, self._book.mark.day)
            if name != symbol and last and last[1] >= day:
                position = position._replace(price=last[0], priced_on=last[1])
            positions[name] = position
        return adjustment._replace(
            events=events, position=positions.pop(symbol), new_positions=positions
        )

    def _without_closed_heirs(self, day: date, adjustment: Adjustment) -> Adjustment:
        """An heir that had been sold, and stays sold, has only its result changed."""
        new_positions = dict(adjustment.new_positions)
        for name, heir in adjustment.new_positions.items():
            if not heir.quantity and self._add_to_result(day, name, heir.net_cash):
                del new_positions[name]
        return adjustment._replace(new_positions=new_positions)

    def _post_to_an_earlier_position(self, day: date, symbol: str, adjustment: Adjustment) -> None:
        book, past = self._book, self.past
        closing, successor = past.closing(day, symbol), past.continued_as(day, symbol)
        if successor != symbol and (held := book.positions.get(successor)):
            cost = to_price(float(held.average_price) / ExDate(adjustment.split).shares)
            stop = scale_price(held.stop, adjustment.factor)
            book.hold(successor, held._replace(average_price=cost, stop=stop))
        gain = book_adjustment(
            book, symbol, self._without_closed_heirs(day, adjustment), replaces=False
        )
        past.add_late()
        if closing:
            past.restate_gain(closing, symbol, gain)
        elif gain:
            self._add_to_result(day, successor, gain)

    def _add_to_result(self, day: date, symbol: str, amount: Decimal) -> bool:
        """Return False if the book has had no such position since that day."""
        if closing := self.past.closing(day, symbol):
            gain = self.past.of(symbol)[closing].gain or ZERO
            self.past.restate_gain(closing, symbol, gain + amount)
        elif held := self._book.positions.get(symbol):
            self._book.hold(symbol, held._replace(net_cash=held.net_cash + amount))
        return bool(closing or symbol in self._book.positions)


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
