"""Notices what has happened between two runs: edits of the config, a halt, missed days."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

from trader_core.analysis.segments import segments_of
from trader_core.api.feed import AsOf
from trader_core.common.problems import Notice, Problems
from trader_core.config.setup import Setup
from trader_core.engine.day import Turn
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar

_SUGGEST_FOR = timedelta(days=7)
_SYMBOLS_NAMED = 8


def command_time(journal: Journal, as_of: AsOf, now: datetime) -> datetime:
    """Return the time that counts as now for commands such as `halt`.

    That is `now` or, in a rehearsal, the close of the day that `--as-of` names.
    """
    return now if as_of.live or journal.header.rehearsal is False else as_of.time


def halt_began(journal: Journal, present: datetime) -> float | None:
    """Return the Unix time of the user's halt; None if there is none.

    A halt that is later than `present` holds from the day of the last run.
    """
    if not (since := journal.halted_since):
        return None
    began = datetime.fromisoformat(since)
    span = journal.days.span()
    last_run = datetime.combine(span[1] if span else present.date(), time.min, UTC)
    return (began if began <= present else last_run).timestamp()


def note_changes(
    setup: Setup,
    journal: Journal,
    calendar: Calendar,
    turn: Turn,
    today: date,
    halted: float | None,
    problems: Problems,
) -> None:
    """Record or warn of halted and missed days, and of edited symbols, cash and book names.

    `halted` is the Unix time of the user's halt, if any. The turn's days must not be in the journal
    yet.
    """
    notices = list(_halted_days(journal, calendar, turn.sessions, today, halted))
    if turn.market:
        notices += _symbol_changes(setup, journal, today)
        for missed in _missed_days(journal, calendar, today):
            problems.warn(missed.kind, missed.text)
            notices.append(missed)
    journal.notices.add(notices)
    for message in _cash_warnings(setup, journal):
        problems.warn("cash_edited", message)
    for old, new in _renamed_books(setup, journal, today):
        message = (
            f"It has the settings of {old}, which is gone from the config. To keep that book's "
            f"record under the new name, run `trader rename {old} {new}`."
        )
        problems.warn("book_renamed", message, new)


def new_segment_note(setup: Setup, journal: Journal, today: date) -> str | None:
    """Return a line that names the books whose changed setup starts a segment today, if any."""
    names = [
        book.name
        for book in setup.in_order_of_deciding
        if any(one.changes and one.first == str(today) for one in segments_of(journal, book.name))
    ]
    if not names:
        return None
    return (
        f"A changed setup starts a new segment for {', '.join(names)}, so the figures in "
        "`trader compare` start afresh today."
    )


def _halted_days(
    journal: Journal, calendar: Calendar, sessions: Sequence[date], today: date, began: float | None
) -> Iterator[Notice]:
    """Yield a notice for each new session under the halt that `began` at that Unix time."""
    span, live = journal.days.span(), journal.header.live
    if span and live and began:
        for day in sessions:
            if day > span[1] and (day == today or calendar.close(day).timestamp() > began):
                yield Notice(day, "halted", "", book=live)


def _missed_days(journal: Journal, calendar: Calendar, today: date) -> Iterator[Notice]:
    """Yield one notice of the sessions since the last decision and before today, if any."""
    last = journal.days.last_decided()
    days = calendar.between(last + timedelta(days=1), today - timedelta(days=1)) if last else []
    if days:
        when = str(days[0])
        if len(days) > 1:
            when = f"{len(days):,} sessions, {days[0]} to {days[-1]}"
        text = f"Missed: no book decided on {when}. Their orders and stops went on."
        yield Notice(days[-1], "missed_days", text)


def _symbol_changes(setup: Setup, journal: Journal, today: date) -> Iterator[Notice]:
    """Record the config's symbols in the journal, and yield a notice if they have changed."""
    members = setup.market.members
    was, now = journal.header.symbols, setup.market.listed
    journal.header = replace(journal.header, symbols=now)
    if was is None or list(was) == now:
        return
    if members and not members.chosen:
        text = f"The universe has followed a list of members since {today}."
        yield Notice(today, "universe", f"{text} Verdicts run across that.")
    else:
        changes = {"added": set(now).difference(was), "removed": set(was).difference(now)}
        parts = [f"{verb} {_list_symbols(symbols)}" for verb, symbols in changes.items() if symbols]
        text = f"The symbols changed on {today}: {'; '.join(parts)}. Verdicts run across that."
        yield Notice(today, "universe", text)


def _list_symbols(symbols: Collection[str]) -> str:
    """Return the first few symbols as text, and how many more there are."""
    listed = ", ".join(sorted(symbols)[:_SYMBOLS_NAMED])
    more = len(symbols) - _SYMBOLS_NAMED
    return f"{listed} and {more:,} more" if more > 0 else listed


def _cash_warnings(setup: Setup, journal: Journal) -> Iterator[str]:
    """Yield a warning if `account.cash` was edited, as that changes no book that exists.

    The setting may say what the books began with, or that plus what has been moved since.
    """
    header = journal.header
    moves: dict[str, list[Decimal]] = defaultdict(list)
    for event in journal.events.of_kinds(("deposit", "withdrawal"), "", str(date.max)):
        moves[event.book].append(Decimal(event.cash))
    for name, book in journal.books.load().items():
        moves[name] += [move.amount for move in book.transfers]
    if header.cash is None:  # The account may have had less for the live book.
        openings = (m[0] for name, m in moves.items() if name != header.live or not setup.broker)
        journal.header = header = replace(header, cash=str(next(openings, setup.cash)))
    began = Decimal(str(header.cash))
    since = [began + sum(later) for _, *later in moves.values()]
    if moves and setup.cash not in (began, *since):
        gap = setup.cash - max(since, key=lambda amount: abs(amount - began))
        yield (
            f"account.cash is {setup.cash:,f}, but the books began with {began:,f}, and it counts "
            f"only for new ones. To change theirs, run "
            f"`trader {'deposit' if gap > 0 else 'withdraw'} {abs(gap):f}`."
        )


def _renamed_books(setup: Setup, journal: Journal, today: date) -> Iterator[tuple[str, str]]:
    """Yield the old and new name of each book that seems to have been renamed in the last week."""
    books = journal.books
    for old in (name for name in books.names() if name not in setup.config_hashes):
        settings, ended = books.config_hash(old), books.span(old)
        for new in (name for name, config in setup.config_hashes.items() if config == settings):
            span = books.span(new)
            began = span[0] if span else today
            if ended and ended[1] <= began and today - began <= _SUGGEST_FOR:
                yield old, new
