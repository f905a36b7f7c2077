"""Reads from the journal what a book's sources think, for the books that trade on them."""

from collections.abc import Callable, Mapping
from datetime import date

import numpy as np

from trader_core.analysis.segments import same_outlooks_since
from trader_core.api.bars import Series
from trader_core.common.views import STALE_AFTER, Views, standing
from trader_core.config.setup import BookSetup, Setup, SignalsBookSetup
from trader_core.deciders.decider import SourceDay
from trader_core.engine.failures import failure_among, last_due
from trader_core.engine.members import renames_by_day
from trader_core.journal.decisions import Entry
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar
from trader_core.market.view import MarketView

ReadSource = Callable[[str, MarketView], SourceDay]
"""Returns what the book of that name thinks on the market's day."""

_SESSIONS_READ = 128  # An older outlook has less than 1e-19 of the weight.
_DECIMALS = 12  # So that views tie alike in a run, which starts afresh, and in a backtest.


class SourceBoard:
    """Has the views of a command's sources. Its days must be read in order."""

    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        has_decided: Callable[[str, date], bool],
    ) -> None:
        """`has_decided` tells whether a book has taken its turn of a day, without failing."""
        self._books = {book.name: book for book in setup.books}
        self._journal = journal
        self._has_decided = has_decided
        self._readers: dict[str, _SourceReader] = {}
        self._latest: dict[str, tuple[date, SourceDay]] = {}

    def read(self, name: str, market: MarketView) -> SourceDay:
        """Return what a source thinks on the market's day. It must have had its turn."""
        if name not in self._latest or self._latest[name][0] != market.day:
            self._latest[name] = market.day, self._read(self._books[name], market)
        return self._latest[name][1]

    def _read(self, book: BookSetup, market: MarketView) -> SourceDay:
        """Read a source's day. The faults of the books that it reads in turn are its own too."""
        name, calendar = book.name, market.dataset.calendar
        if name not in self._readers:
            # Symbols that are no longer loaded still count in the ranks of their days.
            symbols = dict.fromkeys([*market.snapshot.symbols, *self._journal.days.symbols()])
            column = {symbol: at for at, symbol in enumerate(symbols)}
            renames = renames_by_day(market, self._journal)
            self._readers[name] = _SourceReader(book, self._journal, calendar, column, renames)
        views, faults, failure, _ = self._readers[name].read(market.day)
        views = views[: len(market.snapshot.symbols)]
        if not self._has_decided(name, market.day):
            failure = "It has not decided today, with its present setup."
        elif self._awaits_scores(book, market):
            failure = f"Its scores of {market.day} are not there yet. Run again once they are."
        for earlier in (self.read(source, market) for source in book.sources):
            faults = {**earlier.faults, **faults}
            failure = failure or earlier.failure
        is_waiting = np.isnan(views).all() and not book.is_due(market.day, calendar)
        return SourceDay(views, faults, failure, bool(is_waiting))

    def _awaits_scores(self, book: BookSetup, market: MarketView) -> bool:
        """Tell whether a run for today has come before the scores of a book with daily ones."""
        if not (market.as_of.live and isinstance(book, SignalsBookSetup)):
            return False
        calendar = market.dataset.calendar
        today = calendar.number[market.day]
        sessions = calendar.days[today - 2 : today + 1]
        has_scores = [bool(self._journal.outlooks.on(book.name, str(day))) for day in sessions]
        return has_scores == [True, True, False]


class _SourceReader:
    """Follows one source's views through the days of a command, which must come in order.

    They start afresh when its setup changes, so that no outlook of another setup is traded on.
    """

    def __init__(
        self,
        book: BookSetup,
        journal: Journal,
        calendar: Calendar,
        column: Mapping[str, int],
        renames: Mapping[date, list[tuple[str, str]]],
    ) -> None:
        """`column` gives each symbol's place in the views. `renames` has the changes of ticker."""
        self._book = book
        self._journal = journal
        self._calendar = calendar
        self._column = column
        self._renames = renames
        self._views = Views(len(column))
        self._standing = np.full(len(column), np.nan)
        self._last_read: date | None = None

    def read(self, day: date) -> SourceDay:
        """Take in the outlooks of the sessions up to this one, and return its views and faults."""
        book, calendar = self._book, self._calendar
        sessions = self._unread(day)
        self._last_read = day
        given = self._journal.outlooks.table(book.name, list(map(str, sessions)), self._column)
        for session, outlooks in zip(sessions, given, strict=True):
            for old, new in self._renames.get(session, ()):
                if new in self._column:
                    self._rename(self._column[old], self._column[new])
            if book.weekly:
                due = [True, book.is_due(session, calendar)]
                outlooks = self._standing = standing(np.array([self._standing, outlooks]), due)[1]
            views = self._views.add(outlooks[None])[0].round(_DECIMALS)

        since = last_due(book, day, calendar)
        if not book.weekly and np.isnan(outlooks).all():  # Its market may be shut today.
            since = calendar.days[max(calendar.number[day] - STALE_AFTER, 0)]
        entries = [
            self._as_a_source_entry(entry, outlooks)
            for entry in self._journal.decisions.latest_entries(book.name, since, day)
        ]
        faults = {entry.symbol: entry.reason for entry in entries if entry.fault}
        failure = failure_among(entries)
        if not failure and np.isnan(outlooks).all():
            has_missed_its_day = book.weekly and not np.isnan(views).all()
            missed = (
                f"It gave no outlooks on {since}, its last day." if has_missed_its_day else None
            )
            failure = next(iter(faults.values()), missed)
        return SourceDay(views, faults, failure)

    def _rename(self, old: int, new: int) -> None:
        """Move a company's view and its standing outlook from column `old` to column `new`."""
        self._views.rename(old, new)
        self._standing[new], self._standing[old] = self._standing[old], np.nan

    def _as_a_source_entry(self, entry: Entry, outlooks: Series) -> Entry:
        """Return an entry as a fault if neither it nor the day's `outlooks` have one on it."""
        column = self._column.get(entry.symbol)
        is_studied = column is not None and not np.isnan(outlooks[column])
        if entry.fault or entry.outlook is not None or is_studied:
            return entry
        return entry._replace(fault="no_entry", reason="The reply has no outlook on it.")

    def _unread(self, day: date) -> list[date]:
        """Return the sessions up to `day` whose outlooks bear on the views and are not read yet."""
        calendar = self._calendar
        end = calendar.number[day] + 1
        if self._last_read:
            return list(calendar.days[calendar.number[self._last_read] + 1 : end])
        since = min(date.fromisoformat(same_outlooks_since(self._journal, self._book.name)), day)
        return [one for one in calendar.days[max(end - _SESSIONS_READ, 0) : end] if one >= since]
