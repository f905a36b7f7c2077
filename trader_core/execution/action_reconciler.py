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
from trader_core.books.rates import (
    BUY_RATE_CORRECTED,
    SALE_RATE_CORRECTED,
    converted,
    is_rate_correction,
)
from trader_core.books.session import VISIBLE_SPLIT, ExDate, to_price
from trader_core.books.valuation import Valuation
from trader_core.common.problems import Notice
from trader_core.execution.history import BookHistory
from trader_core.execution.listed_actions import ListedActions
from trader_core.journal.handovers import Term
from trader_core.journal.journal import Journal
from trader_core.market.adjustment import row_of

RESTATED = "restated"
"""The cause of a split or dividend that only the rescaling of an adjusted feed has shown."""
_DAY = timedelta(days=1)


class ActionReconciler:
    """Corrects a book's past where the feed now has other corporate actions or exchange rates."""

    def __init__(
        self,
        name: str,
        book: Book,
        valuation: Valuation,
        journal: Journal,
        listing: ListedActions,
        term: Term | None = None,
    ) -> None:
        """Without a `term`, it works on the book's present one."""
        self._name, self._book, self._valuation = name, book, valuation
        self._journal, self._listing = journal, listing
        self.history = BookHistory(name, book, journal, listing.since, term)

    def reconcile(
        self, day: date, symbol: str, ex: ExDate | None, *, sure: bool = False
    ) -> list[Event]:
        """Book what the symbol's action of that day still lacks, and return the new events.

        `ex` is the action as it is listed now, and None if none is. A split or dividend of a day
        that the book has been through is booked only if the caller is `sure` of it, or if the
        recorded prices were not already adjusted for it.
        """
        held = self.history.held_before(day, symbol)
        booked = self.history.booked(day, symbol)
        if not (held > 0 or booked):
            return []
        ex = self._terms_to_book(day, symbol, ex, booked)
        if ex is None:
            return []
        assert self._book.mark
        late = day <= self._book.mark.day
        if not events_to_book(day, symbol, ex, held, booked, self._book.rates.of(symbol, day)):
            return []
        if late and not (sure or ex.restructures or self._recorded_close_matches_feed(day, symbol)):
            return []
        was = booked_terms(booked)
        events = self._book_the_difference(day, symbol, ex)
        if late and booked_terms(self.history.booked(day, symbol)) != was:
            own = (event for event in events if event.cause == ACTION + symbol and event.day == day)
            kinds = " and ".join(dict.fromkeys(event.kind for event in own))
            text = (
                f"The {kinds.replace('_', '-')} was listed late, or has changed. It is "
                "booked on this date, and the days since are revalued. No trade is undone."
            )
            self._listing.report(Notice(day, "late_action", text, symbol))
        return events

    def transferred(self, day: date, symbol: str) -> Decimal:
        """Return the cash that `transfer` has booked so far for the symbol's split of that day."""
        events = self.history.events_of(symbol).values()
        return sum((event.cash for event in events if event.cause == f"split:{day}"), ZERO)

    def transfer(self, day: date, symbol: str, amount: Decimal) -> None:
        """Add cash to the book for that day's split, without counting it as a return.

        It makes up for a split that the broker has not applied, and is dated at the close before.
        """
        before = self._journal.books.marked_before(self._name, day, self._book.marks) or day - _DAY
        cause = f"split:{day}"
        self.history.book_late(
            Event(before, "transfer", symbol, ZERO, amount, cause=cause, transfer=amount)
        )

    def reconcile_rates(self) -> None:
        """Correct the cash of each trade in another currency whose day's rate has changed."""
        for symbol in sorted(self._book.rates.currencies):
            trades: dict[tuple[date, str], list[Event]] = defaultdict(list)
            for event in self.history.events_of(symbol).values():
                if is_rate_correction(event.cause):
                    trades[event.day, str(event.cause)].append(event)
                elif event.kind in ("buy", "correction", *SALES):
                    trades[
                        event.day,
                        BUY_RATE_CORRECTED if event.kind == "buy" else SALE_RATE_CORRECTED,
                    ].append(event)
            for (day, cause), events in trades.items():
                if owed := self._owed_at_the_rate(day, symbol, events):
                    self._add_to_result(day, self.history.continued_as(day, symbol), owed)
                    self.history.book_late(
                        Event(day, "correction", symbol, ZERO, owed, cause=cause)
                    )

    def _owed_at_the_rate(self, day: date, symbol: str, events: Sequence[Event]) -> Decimal:
        """Return the cash to add so that a day's buys, or its sales, are at the corrected rate.

        `events` are those trades, and any earlier corrections of their exchange rate.
        """
        booked_at = events[0].rate
        rate = self._book.rates.of(symbol, day)
        if booked_at is None or rate is None:
            return ZERO
        trades = [event for event in events if not is_rate_correction(event.cause)]
        amount = sum((event.cash + (event.fee or ZERO) for event in trades), ZERO)
        corrected = sum((event.cash for event in events if is_rate_correction(event.cause)), ZERO)
        return converted(amount, rate / booked_at - 1) - corrected

    def _terms_to_book(
        self, day: date, symbol: str, ex: ExDate | None, booked: Sequence[Event]
    ) -> ExDate | None:
        """Return the action that the book should have for that day; None to change nothing.

        That is the listed one, `ex`. But an action that is `booked` and no longer listed is kept if
        the prices still show it, and one that another event already books is not added.
        """
        listing = self._listing
        if ex is None and not listing.would_list(symbol, day):
            return None
        ex = ex or ExDate()
        was = booked_terms(booked)
        around = listing.prices_around(symbol, day)
        if was.restructures and not ex.restructures and listing.still_shows(symbol, day, was):
            return None
        if any(new not in listing.snapshot.column for new, _ in was.new_shares):
            return None
        if around and abs(math.log(was.split)) > VISIBLE_SPLIT and ex.split == 1:
            before, opened, _ = around
            listed, kept = (abs(math.log(before * e.scale(before) / opened)) for e in (ex, was))
            if kept + VISIBLE_SPLIT / 2 < listed:
                ex = ex._replace(split=was.split)
        for event in self.history.events_of(symbol).values():
            if _already_books(event, "split", day):
                ex = ex._replace(split=was.split, in_kind=was.in_kind)
            if _already_books(event, "dividend", day):
                ex = ex._replace(dividend=was.dividend)
        return ex

    def _recorded_close_matches_feed(self, day: date, symbol: str) -> bool:
        """Tell whether the journal has the feed's close before that day, or has none.

        If it has another, that day was traded on adjusted prices, which already allow for the split
        or dividend.
        """
        if not (before := self._listing.last_close(symbol, day - _DAY)):
            return False
        recorded = self._journal.days.bar(symbol, before[1])[0]
        return math.isnan(recorded) or math.isclose(recorded, before[0], rel_tol=1e-3)

    def _book_the_difference(self, day: date, symbol: str, ex: ExDate) -> list[Event]:
        """Book the events that `ex` still lacks, correct the equity since, and return them.

        Where that changes a count of shares, the actions that were booked later are corrected too.
        """
        book, history = self._book, self.history
        held = history.held_before(day, symbol)
        booked = history.booked(day, symbol)
        rate = book.rates.of(symbol, day)
        if not events_to_book(day, symbol, ex, held, booked, rate):
            return []
        self._valuation.store_prices()
        current = book.positions.get(symbol)
        still_held = bool(current and (current.opened or date.min) < day)
        position = book.positions[symbol] if still_held else self._position_when_sold(day, symbol)
        prior = self._prior_close(
            day, symbol, ex, position, held, use_bars=bool(booked) or not still_held
        )
        opening_price = partial(self._listing.opening_price, day)
        adjustment = adjust_position(
            day, symbol, position, ex, prior, booked, opening_price=opening_price, rate=rate
        )
        adjustment = self._with_later_sales(day, symbol, adjustment)

        prices = {symbol: position.price}  # For the symbols of which the feed has no bars.
        for positions in (adjustment.new_positions, book.positions):
            prices |= {name: one.price for name, one in positions.items()}
        if still_held:
            book_adjustment(book, symbol, self._without_sold_new_positions(day, adjustment))
            history.save_late_events()
        else:
            self._book_to_an_earlier_position(day, symbol, adjustment)
        assert book.mark
        if day <= book.mark.day:
            history.revalue(
                adjustment.events,
                self._listing.snapshot,
                lambda name, _: prices.get(name) or history.last_sale_price(name),
            )

        events = list(adjustment.events)
        for name in dict.fromkeys(str(event.symbol) for event in adjustment.events if event.shares):
            if later := history.next_ex_date(day, name):
                terms = booked_terms(history.booked(later, name))
                events += self._book_the_difference(later, name, terms)
        return events

    def _prior_close(
        self, day: date, symbol: str, ex: ExDate, position: Position, held: Decimal, use_bars: bool
    ) -> PriorClose:
        """Return the shares and the price at the close before the ex-date.

        The price is the position's own, unless that is of a later day or `use_bars` asks for the
        feed's.
        """
        priced_since = position.priced_on >= day
        close = position.price
        before = self._listing.last_close(symbol, day - _DAY)
        if before and (priced_since or use_bars):
            close = before[0]
        elif priced_since:
            close = (close + ex.dividend) * ex.split
        return PriorClose(held, close, priced_since)

    def _position_when_sold(self, day: date, symbol: str) -> Position:
        """Rebuild the position that was held before that day, as it stood once it was sold.

        It has no shares, but has its cost, its last stop and its profit or loss.
        """
        assert self._book.mark
        sale = self.history.final_event(day, symbol) or Event(day, "", symbol, ZERO, ZERO)
        last = self._listing.last_close(symbol, self._book.mark.day)
        price, priced_on = last or (float(sale.price or 1), day - _DAY)
        paid, opened, decision = to_price(price), None, sale.decision
        if (buy := self.history.last_buy(symbol, day)) and buy.price:
            prices = self._listing.snapshot.prices.get(symbol)
            splits = prices.splits_since(buy.day, row_of(prices.bars, day) - 1) if prices else 1
            paid, opened, decision = to_price(float(buy.price) / splits), buy.day, buy.decision
        return Position(
            quantity=ZERO,
            average_price=paid,
            stop=sale.stop,
            opened=opened,
            decision=decision,
            net_cash=sale.gain or ZERO,
            price=price,
            priced_on=priced_on,
        )

    def _with_later_sales(self, day: date, symbol: str, adjustment: Adjustment) -> Adjustment:
        """Add to an adjustment the corrections of the sales that were made since its day.

        Shares of other companies get their latest price, so that no stop fires on an old one.
        """
        assert self._book.mark
        events = list(adjustment.events)
        positions = {symbol: adjustment.position, **adjustment.new_positions}
        for name, position in positions.items():
            extra = sum((event.shares for event in adjustment.events if event.symbol == name), ZERO)
            corrections = list(self.history.corrected_sales(day, name, extra)) if extra else []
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

    def _without_sold_new_positions(self, day: date, adjustment: Adjustment) -> Adjustment:
        """Return the adjustment without the other companies' shares that are all sold by now.

        The cash that it had for each is added to that position's profit or loss.
        """
        new_positions = dict(adjustment.new_positions)
        for name, position in adjustment.new_positions.items():
            if not position.quantity and self._add_to_result(day, name, position.net_cash):
                del new_positions[name]
        return adjustment._replace(new_positions=new_positions)

    def _book_to_an_earlier_position(self, day: date, symbol: str, adjustment: Adjustment) -> None:
        """Book an adjustment of a position that has since been sold, renamed or merged."""
        book, history = self._book, self.history
        closing = history.closing_id(day, symbol)
        successor = history.continued_as(day, symbol)
        if successor != symbol and (held := book.positions.get(successor)):
            cost = to_price(float(held.average_price) / ExDate(adjustment.split).shares)
            stop = scale_price(held.stop, adjustment.factor)
            book.hold(successor, held._replace(average_price=cost, stop=stop))
        gain = book_adjustment(
            book, symbol, self._without_sold_new_positions(day, adjustment), replaces=False
        )
        history.save_late_events()
        if closing:
            history.restate_gain(closing, symbol, gain)
        elif gain:
            self._add_to_result(day, successor, gain)

    def _add_to_result(self, day: date, symbol: str, amount: Decimal) -> bool:
        """Add `amount` to the profit of the position held on that day. Tell if there was one."""
        if closing := self.history.closing_id(day, symbol):
            gain = self.history.events_of(symbol)[closing].gain or ZERO
            self.history.restate_gain(closing, symbol, gain + amount)
        elif held := self._book.positions.get(symbol):
            self._book.hold(symbol, held._replace(net_cash=held.net_cash + amount))
        return bool(closing or symbol in self._book.positions)


def _already_books(event: Event, kind: str, day: date) -> bool:
    """Tell whether an event already stands for a listed "split" or "dividend" (`kind`) of `day`.

    It must be dated near that day, and not be labelled as a listed action's. Such an event is the
    user's own, or was inferred from a feed's rescaled prices, or is from journal format 1.
    """
    taken_in = event.kind == "settlement" and event.shares > 0
    booked_as = "split" if taken_in else event.kind
    if booked_as not in ("split", "dividend") or (event.cause or "").startswith(ACTION):
        return False
    days_later = (event.day - day).days
    if event.cause == RESTATED:
        return -7 <= days_later <= 7
    earliest = -30 if kind == "split" else 0
    return booked_as == kind and earliest <= days_later <= 30
