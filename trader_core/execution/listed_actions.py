"""The corporate actions that a feed lists now, and the prices around them."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from functools import cached_property

from trader_core.api.bars import Bars
from trader_core.books.session import ExDate
from trader_core.common.problems import Notice
from trader_core.market.adjustment import row_of
from trader_core.market.calendar import Calendar
from trader_core.market.snapshot import Snapshot

ActionKey = tuple[date, str]
"""An ex-date and its symbol."""


class ListedActions:
    """The corporate actions that the feed lists after day `since`, and the prices around them."""

    def __init__(
        self, snapshot: Snapshot, calendar: Calendar, since: date, report: Callable[[Notice], None]
    ) -> None:
        """`report` records a notice in the journal, and warns the user of it."""
        self.snapshot = snapshot
        self.calendar = calendar
        self.since = since
        self.report = report

    @cached_property
    def actions(self) -> Mapping[ActionKey, ExDate]:
        """Each listed action, keyed by the session at whose open it takes effect and its symbol."""
        return {
            (self.session_of(day), symbol): ex
            for symbol, prices in self.snapshot.prices.items()
            for day, ex in prices.actions().items()
            if day > self.since
        }

    def session_of(self, day: date) -> date:
        """Return that day if it is a session, or else the next session."""
        return self.calendar.after(day - timedelta(days=1))

    def last_close(self, symbol: str, day: date) -> tuple[float, date] | None:
        """Return the symbol's last close up to that day, with its date; None if it has none."""
        prices = self.snapshot.prices.get(symbol)
        return prices.last_close(day) if prices else None

    def prices_around(self, symbol: str, day: date) -> tuple[float, float, float] | None:
        """Return the close before a day, and the next open and close, if the bars have them."""
        bars = self._bars(symbol)
        if bars and 0 < (row := row_of(bars, day)) < len(bars):
            return bars.close.item(row - 1), bars.open.item(row), bars.close.item(row)
        return None

    def would_list(self, symbol: str, day: date) -> bool:
        """Tell whether the feed would list an action of that day, had there been one.

        It would if it has bars on both sides of that day's open, and they are not fully adjusted.
        """
        has_bars = bool(self.prices_around(symbol, day))
        return has_bars and self.snapshot.prices[symbol].basis != "adjusted"

    def opening_price(self, day: date, symbol: str) -> float | None:
        """Return a symbol's open on a day, as traded; None if it has no bar."""
        bars = self._bars(symbol)
        if bars and (row := row_of(bars, day)) < len(bars) and bars.day(row) == day:
            return bars.open.item(row)
        return None

    def still_shows(self, symbol: str, day: date, booked: ExDate) -> bool:
        """Tell whether to keep a `booked` spin-off, merger or rename that is no longer listed.

        It is kept if there are no bars to judge by. A spin-off is also kept if the price fell by at
        least half of what was spun off, unless the feed now lists it on another day.
        """
        if not (around := self.prices_around(symbol, day)):
            return True
        moved = any(
            name == symbol and dict(ex.new_shares).keys() & dict(booked.new_shares).keys()
            for (_, name), ex in self.actions.items()
        )
        before, opened, _ = around
        worth = sum(n * (self.opening_price(day, new) or 0) for new, n in booked.new_shares)
        fall = before * booked.scale(before) - opened
        return booked.is_spin_off and not moved and fall >= (worth or before / 10) / 2

    def _bars(self, symbol: str) -> Bars | None:
        """Return a symbol's loaded bars; None if it has none."""
        prices = self.snapshot.prices.get(symbol)
        return prices.bars if prices else None
