"""Keeps simulated books whole when a feed changes what it says about past days."""

import math
from datetime import date

import numpy as np

from trader_core.books.actions import adjust_position, book_adjustment
from trader_core.books.book import Book
from trader_core.books.session import ExDate
from trader_core.common.problems import Notice
from trader_core.execution.action_reconciler import RESTATED, ActionReconciler
from trader_core.execution.listing import Key, Listing
from trader_core.journal.days import Days
from trader_core.market.snapshot import Snapshot

_LARGEST_DIVIDEND, _SMALLEST_GAP = 1.15, 0.005


class Rescalings:
    """How the feed's past differs from the journal's, where no listed action explains that."""

    def __init__(self, snapshot: Snapshot, days: Days) -> None:
        """The run must not have recorded its own prices yet."""
        self._snapshot = snapshot
        self._closes, growth = np.full_like(snapshot.close, np.nan), snapshot.growth.copy()
        for row, day in enumerate(snapshot.days):
            if recorded := days.get(day):
                columns = np.array([snapshot.column.get(s, -1) for s in recorded.symbols], int)
                known = columns >= 0
                recorded_growth = np.where(recorded.closes > 0, recorded.growth, np.nan)
                self._closes[row, columns[known]] = recorded.closes[known]
                growth[row, columns[known]] = recorded_growth[known]
        self._scale = np.log(self._closes / snapshot.close)
        # A past that is rescaled whole keeps its returns. One that is corrected in part does not.
        moved = np.nan_to_num(np.log(growth)) - np.nan_to_num(np.log(snapshot.growth))
        size, before = abs(moved[1:]), moved.cumsum(axis=0)[:-1]
        misfit = abs(self._scale[:-1] + moved[1:]) + abs(self._scale[1:]) + abs(before)
        self.closed_gaps: dict[Key, ExDate] = {}
        """The gaps that were traded through, and that the feed has since adjusted away."""
        for row, column in np.argwhere((size > _SMALLEST_GAP) & (misfit < size / 10)).tolist():
            key = snapshot.days[row + 1], snapshot.symbols[column]
            self.closed_gaps[key], moved[row + 1, column] = self._explanation(row, column), 0
        self._drift = moved.cumsum(axis=0)

    def since(self, symbol: str, day: date, carried: float) -> ExDate | None:
        """Return the event that explains why the feed now shows another close than `carried`."""
        if (row := self._snapshot.index.get(day)) is None:
            return None
        cell = row, self._snapshot.column[symbol]
        size = abs(self._scale[cell])
        rescaled = size >= 1e-4 and abs(self._drift[cell]) <= size / 4
        is_carried = math.isclose(carried, self._closes[cell])
        return self._explanation(*cell) if rescaled and is_carried else None

    def _explanation(self, row: int, column: int) -> ExDate:
        then, now = self._closes.item(row, column), self._snapshot.close.item(row, column)
        is_dividend = 1 < then / now < _LARGEST_DIVIDEND
        return ExDate(dividend=then - now) if is_dividend else ExDate(split=then / now)


def follow_rescaling(book: Book, rescalings: Rescalings, listing: Listing) -> None:
    """A file that is downloaded again after a split must not look like a crash."""
    assert book.mark
    for symbol, position in list(book.positions.items()):
        if ex := rescalings.since(symbol, position.priced_on, position.price):
            day, rate = book.mark.day, book.rates.of(symbol, book.mark.day)
            book_adjustment(
                book, symbol, adjust_position(day, symbol, position, ex, cause=RESTATED, rate=rate)
            )
            event = f"dividend of {ex.dividend:.4g}" if ex.dividend else f"split of {ex.split:.4g}"
            text = f"The feed has rescaled its prices up to this day. That is booked as a {event}."
            listing.tell(Notice(position.priced_on, "rescaled", text, symbol))
    for symbol, order in book.buys.items():
        if ex := rescalings.since(symbol, order.day, order.close):
            order.rescale(ex)


def follow_corrected_closes(book: Book, snapshot: Snapshot) -> None:
    """When the last day is run again, value the book at that day's closes as they are now."""
    for symbol, position in list(book.positions.items()):
        if [position.priced_on] == snapshot.days[-1:]:
            close = snapshot.close.item(snapshot.index[position.priced_on], snapshot.column[symbol])
            if close > 0 and close != position.price:
                book.hold(symbol, position._replace(price=close))


def follow_late_actions(
    book: Book, reconciler: ActionReconciler, listing: Listing, rescalings: Rescalings
) -> None:
    """Book what is new about the days that the book has been through."""
    assert book.mark
    gaps = rescalings.closed_gaps
    for day, symbol in reconciler.past.keys([*listing.actions, *gaps]):
        ex, position = listing.actions.get((day, symbol)), book.positions.get(symbol)
        if day > book.mark.day:
            break
        # The simulator has yet to meet a bar that comes late, and books its ex-date then.
        unmet = position and position.priced_on < day and ex and ex.payout is None
        if gap := gaps.get((day, symbol)):
            reconciler.follow(day, symbol, gap.then(ex) if ex else gap, sure=True)
        elif not unmet:
            reconciler.follow(day, symbol, ex)
    reconciler.follow_rates()
