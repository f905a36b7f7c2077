"""Whatever is wrong right now, and needs the user."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

from trader_core.analysis.segments import forecasts_in
from trader_core.api.cycle import Problem
from trader_core.books.book import Book
from trader_core.common.problems import HALTED
from trader_core.journal.broker import unprotected
from trader_core.journal.decisions import Filter
from trader_core.journal.journal import Journal
from trader_core.report.status import NO_RUN_AFTER_OPEN, lacks_run_after_open, missed_days

_RECENT_SESSIONS = 30
_LOST_ORDERS = ("order_failed", "order_expired", "order_lost")
"""Faults of which a later run of the same day says nothing, though the trade may be gone."""


def current_problems(
    journal: Journal, books: Mapping[str, Book], now: datetime
) -> Iterator[Problem]:
    """Yield what is wrong now and needs the user, with what risks money first."""
    if unfinished := unfinished_note(journal):
        yield Problem("unfinished", unfinished)
    if since := journal.halted_since:
        text = f"{halt_note(journal.selling_all)} The halt began on {since[:10]}."
        yield Problem("halted", text, fault=False)
    live = books.get(journal.header.live or "")
    if live and (symbols := _unprotected_holdings(journal, live)):
        yield Problem("no_stop", f"No stop protects some or all shares of {', '.join(symbols)}.")
    for name, book in books.items():
        for symbol, cause in book.frozen.items():
            text = f"{symbol} is frozen in {name}: {cause}. See `trader settle --help`."
            yield Problem("frozen", text)
    faults = list(_faulted_decisions(journal))
    yield from faults
    told = {fault.code for fault in faults} | {"mismatch"}
    yield from (fault for fault in _faults_of_last_run(journal) if fault.code not in told)
    missed = missed_days(journal, now)
    recent = journal.days.all()[-_RECENT_SESSIONS:]
    if missed and missed[-1] >= recent[0]:
        when = missed[-1]
        if len(missed) > 1:
            when = f"{len(missed):,} sessions, the last being {missed[-1]}"
        yield Problem("missed_days", f"Missed: no book decided on {when}.", fault=False)
    if lacks_run_after_open(journal):
        yield Problem("no_run_after_open", NO_RUN_AFTER_OPEN, fault=False)


def halt_note(selling_all: bool) -> str:
    """Return the sentences that say that the live book is halted.

    With `selling_all` they add that each run sells all that it holds.
    """
    if selling_all:
        return f"{HALTED} Until then, each run sells all that it holds."
    return HALTED


def unfinished_note(journal: Journal) -> str | None:
    """Return a sentence on how far a backtest got before it was cut short; None if it was not."""
    if not journal.header.unfinished:
        return None
    span = journal.days.span()
    reached = f", to {span[1]}" if span else ""
    return f"Unfinished{reached}: this backtest was cut short. Repeat its command to go on."


def _faults_of_last_run(journal: Journal) -> list[Problem]:
    """Return the last run's faults, led by those of lost orders from any run of the same day.

    A lost order is one that failed, expired or went missing. A later run does not report it again.
    """
    last = journal.runs.last()
    if not last:
        return []
    of_the_day = [problem for run in journal.runs.of_day(last.day) for problem in run.problems]
    lost = [problem for problem in of_the_day if problem.code in _LOST_ORDERS]
    return [problem for problem in dict.fromkeys([*lost, *last.problems]) if problem.fault]


def _unprotected_holdings(journal: Journal, live: Book) -> list[str]:
    """Return the symbols of the live book's holdings that need a stop and lack one.

    A holding needs one if it has had one, or if the limits give every buy one.
    """
    symbols: set[str] = set()
    if journal.broker.account():
        symbols.update(unprotected(live, journal.broker.open_orders()))
    setups = journal.books.setups(str(journal.header.live))
    if setups and setups[-1][1]["limits"].get("stop_loss_pct"):
        for symbol, held in live.positions.items():
            if not held.stop and symbol not in live.sells:
                symbols.add(symbol)
    return sorted(symbols)


def _faulted_decisions(journal: Journal) -> Iterator[Problem]:
    """Yield a problem for each book and cause of faulted decisions on the last day decided.

    They are read from the decisions, since a later run need not have met them again.
    """
    if journal.header.kind != "run" or not (day := journal.days.last_decided()):
        return
    decided: Counter[str] = Counter()
    reasons_by_cause: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in journal.decisions.find(Filter(first=day, last=day)):
        if row.retried:
            continue
        decided[row.book] += 1
        if row.fault:
            reasons_by_cause[row.book, row.fault].append(row.reason)
    forecasts = forecasts_in(journal) if reasons_by_cause else []
    for (book, fault), reasons in reasons_by_cause.items():
        failure = "gave no outlook" if book in forecasts else "failed to decide"
        if 1 < len(reasons) == decided[book]:
            share = f"all {len(reasons):,} symbols"
        else:
            share = f"{len(reasons):,} of {decided[book]:,} symbols"
        yield Problem(fault, f"{book} {failure} on {share} on {day}. {reasons[0]}")
