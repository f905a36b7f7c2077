"""Books the splits and dividends that a feed lists late, or shows only by rescaling its prices."""

import math
from datetime import date

import numpy as np

from trader_core.books.actions import adjust_position, book_adjustment
from trader_core.books.book import Book
from trader_core.books.session import ExDate
from trader_core.common.problems import Notice
from trader_core.execution.action_reconciler import RESTATED, ActionReconciler
from trader_core.execution.listed_actions import ActionKey, ListedActions
from trader_core.journal.days import Days
from trader_core.market.snapshot import Snapshot

_LARGEST_DIVIDEND = 1.15  # As the old close over the new. Any more is taken for a split.
_SMALLEST_GAP = 0.005  # As a log return.


class Rescalings:
    """Finds the splits and dividends that show only as a rescaling of the feed's past prices.

    A feed of adjusted prices lists no action: after a two-for-one split, it halves all earlier
    closes. This shows when they are compared with those that the journal has recorded.
    """

    def __init__(self, snapshot: Snapshot, days: Days) -> None:
        """Compare the feed with the recorded `days`, before the run records its own prices."""
        self._snapshot = snapshot
        self._closes = np.full_like(snapshot.close, np.nan)
        growth = snapshot.growth.copy()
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
        size = abs(moved[1:])
        before = moved.cumsum(axis=0)[:-1]
        residual = abs(self._scale[:-1] + moved[1:]) + abs(self._scale[1:]) + abs(before)
        self.closed_gaps: dict[ActionKey, ExDate] = {}
        """The gaps that were traded through, and that the feed has since adjusted away."""
        for row, column in np.argwhere((size > _SMALLEST_GAP) & (residual < size / 10)).tolist():
            key = snapshot.days[row + 1], snapshot.symbols[column]
            self.closed_gaps[key] = self._action_at(row, column)
            moved[row + 1, column] = 0
        self._drift = moved.cumsum(axis=0)

    def implied_action(self, symbol: str, day: date, carried: float) -> ExDate | None:
        """Return the split or dividend by which the feed has rescaled that day's close, if any.

        `carried` is the price that a position or an order has for that day. Unless that is still
        the close that the journal recorded, the answer is None.
        """
        if (row := self._snapshot.index.get(day)) is None:
            return None
        cell = row, self._snapshot.column[symbol]
        size = abs(self._scale[cell])
        rescaled = size >= 1e-4 and abs(self._drift[cell]) <= size / 4
        is_carried = math.isclose(carried, self._closes[cell])
        return self._action_at(*cell) if rescaled and is_carried else None

    def _action_at(self, row: int, column: int) -> ExDate:
        """Return the dividend or split that turns a recorded close into the feed's present one.

        `row` is the day's place in the snapshot, and `column` is the symbol's.
        """
        then, now = self._closes.item(row, column), self._snapshot.close.item(row, column)
        is_dividend = 1 < then / now < _LARGEST_DIVIDEND
        return ExDate(dividend=then - now) if is_dividend else ExDate(split=then / now)


def book_rescalings(book: Book, rescalings: Rescalings, listing: ListedActions) -> None:
    """Adjust positions and buys whose prices the feed has rescaled, as for a split or dividend.

    Otherwise a file that is downloaded again after a split would look like a crash.
    """
    assert book.mark
    for symbol, position in list(book.positions.items()):
        if ex := rescalings.implied_action(symbol, position.priced_on, position.price):
            day = book.mark.day
            rate = book.rates.of(symbol, day)
            book_adjustment(
                book, symbol, adjust_position(day, symbol, position, ex, cause=RESTATED, rate=rate)
            )
            event = f"dividend of {ex.dividend:.4g}" if ex.dividend else f"split of {ex.split:.4g}"
            text = f"The feed has rescaled its prices up to this day. That is booked as a {event}."
            listing.report(Notice(position.priced_on, "rescaled", text, symbol))
    for symbol, order in book.buys.items():
        if ex := rescalings.implied_action(symbol, order.day, order.close):
            order.rescale(ex)


def reprice_last_day(book: Book, snapshot: Snapshot) -> None:
    """When the last day is run again, value the book at that day's closes as they are now."""
    for symbol, position in list(book.positions.items()):
        if snapshot.days and position.priced_on == snapshot.days[-1]:
            close = snapshot.close.item(snapshot.index[position.priced_on], snapshot.column[symbol])
            if close > 0 and close != position.price:
                book.hold(symbol, position._replace(price=close))


def book_late_actions(
    book: Book, reconciler: ActionReconciler, listing: ListedActions, rescalings: Rescalings
) -> None:
    """Book new or changed corporate actions and rates of days that the book has been through."""
    assert book.mark
    gaps = rescalings.closed_gaps
    for day, symbol in reconciler.history.ex_dates([*listing.actions, *gaps]):
        if day > book.mark.day:
            break
        ex = listing.actions.get((day, symbol))
        position = book.positions.get(symbol)
        # The simulator has yet to meet a bar that comes late, and books its ex-date then.
        awaits_its_bar = position and position.priced_on < day and ex and ex.payout is None
        if gap := gaps.get((day, symbol)):
            reconciler.reconcile(day, symbol, gap.then(ex) if ex else gap, sure=True)
        elif not awaits_its_bar:
            reconciler.reconcile(day, symbol, ex)
    reconciler.reconcile_rates()
