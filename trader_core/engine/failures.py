"""Tells a model's failed call from one bad entry, and finds the weekly decisions to make again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from functools import partial

from trader_core.books.sizing import Proposal
from trader_core.config.setup import BookSetup, ModelBookSetup, Setup
from trader_core.deciders.decider import SOURCE_FAILED
from trader_core.journal.decisions import Entry
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar

_NOT_ANSWERED = {
    *("timeout", "service_error", "interrupted", "spending_cap", "max_cost", "no_access"),
    *("batch_stopped", "wording_changed", SOURCE_FAILED),
}


def last_due(book: BookSetup, day: date, calendar: Calendar) -> date:
    """Return the last session up to `day` on which the book's schedule has it decide."""
    number = calendar.number[day]
    while number > 0 and not book.is_due(calendar.days[number], calendar):
        number -= 1
    return calendar.days[number]


def failure_among(entries: Sequence[Entry]) -> str | None:
    """Return why a call behind a book's decisions of one day has failed; None if none has.

    One has if it got no reply, or if most of its several entries are faulted. So it is if most of
    all the day's entries are.
    """
    if unanswered := _unanswered(entries):
        return unanswered.reason
    by_call = defaultdict(list)
    for entry in entries:
        if entry.call:
            by_call[entry.call].append(entry)
    of_the_day = [entry for entry in entries if entry.call or entry.fault == "section_missing"]
    for together in [*by_call.values(), of_the_day]:
        faulted = [entry for entry in together if entry.fault]
        if len(together) > 1 and len(faulted) > len(together) / 2:
            return faulted[0].reason
    return None


def _unanswered(entries: Sequence[Entry]) -> Entry | None:
    """Return the first entry whose question got no reply, or None."""
    return next((entry for entry in entries if entry.fault in _NOT_ANSWERED), None)


class FailedDecisions:
    """Finds the weekly books whose last decision has failed, so that it is made at the next run."""

    def __init__(self, setup: Setup, journal: Journal, calendar: Calendar) -> None:
        self._journal = journal
        self._calendar = calendar
        self.books = {book.name: book for book in setup.books if book.weekly}
        """The weekly books."""
        self._broken: set[str] = set()
        """Those whose last turn in this command has raised."""
        self._latest: dict[str, tuple[date, Sequence[Entry]]] = {}

    def note(self, name: str, day: date, proposals: Iterable[Proposal]) -> None:
        """Keep what one of `books` has decided, since a sweep has no journal to read it from."""
        entries = [
            Entry(
                one.symbol, one.decision.fault, one.decision.reason, one.call, one.decision.outlook
            )
            for one in proposals
        ]
        self._latest[name] = day, entries
        self._broken.discard(name)

    def note_an_error(self, name: str) -> None:
        """Keep that a book has failed as a whole, when it was to decide."""
        self._broken.add(name)

    def overdue(self, name: str, today: date, symbols: Iterable[str]) -> Collection[str] | None:
        """Return the symbols on which one of `books` has failed to decide; None on its own day.

        Those are all of `symbols` if the book failed as a whole. What would pay for another call,
        such as a useless reply, is tried again only once.
        """
        since = last_due(self.books[name], today, self._calendar)
        if since == today:
            return None
        day, entries = self._latest.get(name, (date.min, ()))
        if name in self._broken or (day < since and self._failed_in_a_run(name, since, today)):
            return set(symbols)
        was_a_retry = day > since
        if day < since:
            read, one_day = partial(self._journal.decisions.latest_entries, name), timedelta(days=1)
            later = read(since + one_day, today - one_day)
            entries, was_a_retry = later or read(since, since), bool(later)
        has_failed = _unanswered(entries) if was_a_retry else failure_among(entries)
        may_retry = not (was_a_retry and isinstance(self.books[name], ModelBookSetup))
        has_raised = may_retry and any(one.fault == "strategy_error" for one in entries)
        return {one.symbol for one in entries if one.fault} if has_failed or has_raised else None

    def _failed_in_a_run(self, name: str, since: date, today: date) -> bool:
        """Tell whether the book failed as a whole in a run for `since`, and not decided since."""
        journal = self._journal
        problems = (one for run in journal.runs.of_day(str(since)) for one in run.problems)
        if not any((one.code, one.book) == ("book_failed", name) for one in problems):
            return False
        days = journal.decisions.days_of(name, with_faults=True)
        return not any(str(since) <= day < str(today) for day in days)
