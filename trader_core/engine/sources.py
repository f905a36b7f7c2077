"""Reads what a book's sources think, and which of a book's decisions have failed."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date, timedelta

import numpy as np

from trader_core.analysis.segments import segments_of
from trader_core.books.sizing import Proposal
from trader_core.common.problems import Problems
from trader_core.common.views import Views, standing
from trader_core.config.setup import BookSetup, ModelBookSetup, Setup
from trader_core.deciders.decider import SOURCE_FAILED, SourceDay
from trader_core.engine.members import renames_by_day
from trader_core.journal.decisions import Fault
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar
from trader_core.market.view import MarketView
from trader_core.prompt.template import Layout

ReadSource = Callable[[str, MarketView], SourceDay]
"""Returns what the book of that name thinks on the market's day."""

_SESSIONS_READ = 128  # An older outlook has less than 1e-19 of the weight.
_DECIMALS = 12  # So that views tie alike in a run, which starts afresh, and in a backtest.
_NOT_ANSWERED = {
    *("timeout", "service_error", "interrupted", "spending_cap", "max_cost", "no_access"),
    *("wording_changed", SOURCE_FAILED),
}
_OF_A_WHOLE_REPLY = {"truncated", "refused", "unfinished", "empty_reply", "invalid_json"}


def _last_due(book: BookSetup, day: date, calendar: Calendar) -> date:
    """Return the last session up to `day` on which the book's schedule has it decide."""
    number = calendar.number[day]
    while number > 0 and not book.is_due(calendar.days[number], calendar):
        number -= 1
    return calendar.days[number]


def _failed_calls(book: BookSetup, faults: Mapping[str, Fault]) -> dict[str, Fault]:
    """Return those of a book's faults that stand for a failed call, and not for one bad entry.

    A call has failed if it got no reply, or if its reply on several symbols cannot be read at all.
    """
    codes = _NOT_ANSWERED
    if isinstance(book, ModelBookSetup) and book.template.layout is not Layout.ONE_SYMBOL:
        codes = codes | _OF_A_WHOLE_REPLY
    return {symbol: fault for symbol, fault in faults.items() if fault.code in codes}


class FailedDecisions:
    """Finds the weekly books whose last decision has failed, so that it is made at the next run."""

    def __init__(self, setup: Setup, journal: Journal, calendar: Calendar) -> None:
        self._journal = journal
        self._calendar = calendar
        self.books = {
            book.name: book
            for book in setup.books
            if book.weekly and (book.sources or isinstance(book, ModelBookSetup))
        }
        """The weekly books that depend on a model, or on another book."""
        self._latest: dict[str, tuple[date, Mapping[str, Fault]]] = {}

    def note(self, name: str, day: date, proposals: Iterable[Proposal]) -> None:
        """Keep the faults of one of `books`, which has decided. A sweep has no journal for them."""
        faults = {
            one.symbol: Fault(one.decision.fault, one.decision.reason)
            for one in proposals
            if one.decision.fault
        }
        self._latest[name] = day, faults

    def overdue(self, name: str, today: date) -> Collection[str] | None:
        """Return the faulted symbols of one of `books`, if a call failed; None on its own day."""
        book, calendar = self.books[name], self._calendar
        since = _last_due(book, today, calendar)
        if since == today:
            return None
        day, faults = self._latest.get(name, (date.min, {}))
        if day < since:
            faults = self._journal.decisions.latest_faults(name, since, today - timedelta(days=1))
        return faults.keys() if _failed_calls(book, faults) else None


class SourceBoard:
    """Has the views of a command's sources. Its days must be read in order."""

    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        has_decided: Callable[[str, date], bool],
        problems: Problems,
    ) -> None:
        """`has_decided` tells whether a book has taken its turn of a day, without failing."""
        self._books = {book.name: book for book in setup.books}
        self._journal = journal
        self._has_decided = has_decided
        self._problems = problems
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
        views, faults, failure = self._readers[name].read(market.day)
        views = views[: len(market.snapshot.symbols)]
        if not self._has_decided(name, market.day):
            failure = "It could not decide."
        for earlier in (self.read(source, market) for source in book.sources):
            faults = {**earlier.faults, **faults}
            failure = failure or earlier.failure
        if not failure and np.isnan(views).all() and book.is_due(market.day, calendar):
            message = "It has given no outlooks, so the books that read it had none to trade on."
            self._problems.warn("no_outlooks", message, name)
        return SourceDay(views, faults, failure)


class _SourceReader:
    """Follows one source's views through the days of a command, which must come in order.

    They start afresh with the source's segment, so that no outlook of another setup is traded on.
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
        self._standing = np.full((1, len(column)), np.nan)
        self._last_read: date | None = None

    def read(self, day: date) -> SourceDay:
        """Take in the outlooks of the sessions up to this one, and return its views and faults."""
        book, calendar = self._book, self._calendar
        sessions = self._unread(day)
        self._last_read = day
        given = self._journal.outlooks.table(book.name, list(map(str, sessions)), self._column)
        if book.weekly:
            due = [True, *(book.is_due(session, calendar) for session in sessions)]
            given = standing(np.vstack([self._standing, given]), due)[1:]
            self._standing = given[-1:]
        for session, outlooks in zip(sessions, given, strict=True):
            for old, new in self._renames.get(session, ()):
                if new in self._column:
                    self._views.rename(self._column[old], self._column[new])
            views = self._views.add(outlooks[None])[0].round(_DECIMALS)

        faults = self._journal.decisions.latest_faults(
            book.name, _last_due(book, day, calendar), day
        )
        failed = _failed_calls(book, faults)
        if np.isnan(given[-1]).all():
            failed = dict(faults)
        return SourceDay(
            views=views,
            faults={symbol: fault.reason for symbol, fault in faults.items()},
            failure=next((fault.reason for fault in failed.values()), None),
        )

    def _unread(self, day: date) -> list[date]:
        """Return the sessions up to `day` whose outlooks bear on the views and are not read yet."""
        calendar = self._calendar
        end = calendar.number[day] + 1
        if self._last_read:
            return list(calendar.days[calendar.number[self._last_read] + 1 : end])
        segments = segments_of(self._journal, self._book.name)
        since = min(date.fromisoformat(segments[-1].first), day) if segments else day
        return [one for one in calendar.days[max(end - _SESSIONS_READ, 0) : end] if one >= since]
