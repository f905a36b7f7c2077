"""Whatever is wrong right now, and needs the user."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from trader_core.books.book import Book
from trader_core.common.problems import HALTED
from trader_core.journal.broker import unprotected
from trader_core.journal.decisions import Filter
from trader_core.journal.journal import Journal
from trader_core.report.status import NO_RUN_AFTER_OPEN, lacks_run_after_open, missed_days

_RECENT_SESSIONS = 30
_LOST_ORDERS = ("order_failed", "order_expired", "order_lost")
"""Faults of which a later run of the same day says nothing, though the trade may be gone."""


class Alert(NamedTuple):
    code: str
    text: str


def alerts(journal: Journal, books: Mapping[str, Book], now: datetime) -> Iterator[Alert]:
    """Yield what risks money first."""
    if unfinished := unfinished_note(journal):
        yield Alert("unfinished", unfinished)
    if since := journal.halted_since:
        selling = " Until then, each run sells all that it holds." * journal.selling_all
        yield Alert("halted", f"{HALTED}{selling} The halt began on {since[:10]}.")
    live = books.get(journal.header.live or "")
    if live and (bare := _without_a_stop(journal, live)):
        yield Alert("no_stop", f"No stop protects some or all shares of {', '.join(bare)}.")
    for name, book in books.items():
        for symbol, cause in book.frozen.items():
            text = f"{symbol} is frozen in {name}: {cause}. See `trader settle --help`."
            yield Alert("frozen", text)
    faults = list(_faulted_decisions(journal))
    yield from faults
    run, told = journal.runs.last(), {alert.code for alert in faults} | {"mismatch"}
    problems = [p for one in journal.runs.of_day(run.day if run else "") for p in one.problems]
    lost = [problem for problem in problems if problem.code in _LOST_ORDERS]
    for problem in dict.fromkeys([*lost, *(run.problems if run else ())]):
        if problem.fault and problem.code not in told:
            yield Alert(problem.code, str(problem))
    missed, recent = missed_days(journal, now), journal.days.all()[-_RECENT_SESSIONS:]
    if missed and missed[-1] >= recent[0]:
        when = f"{len(missed):,} sessions, the last being {missed[-1]}" if missed[1:] else missed[0]
        yield Alert("missed_days", f"Missed: no book decided on {when}.")
    if lacks_run_after_open(journal):
        yield Alert("no_run_after_open", NO_RUN_AFTER_OPEN)


def unfinished_note(journal: Journal) -> str | None:
    if not journal.header.unfinished:
        return None
    reached = f", to {span[1]}" if (span := journal.days.span()) else ""
    return f"Unfinished{reached}: this backtest was cut short. Repeat its command to go on."


def _without_a_stop(journal: Journal, live: Book) -> list[str]:
    """A holding needs one if it has had one, or if the limits give every buy one."""
    bare = set(unprotected(live, journal.broker.open_orders()) if journal.broker.account() else ())
    setups = journal.books.setups(str(journal.header.live))
    if setups and setups[-1][1]["limits"].get("stop_loss_pct"):
        bare.update(
            s for s, held in live.positions.items() if not held.stop and s not in live.sells
        )
    return sorted(bare)


def _faulted_decisions(journal: Journal) -> Iterator[Alert]:
    """Those of the last day that was decided, which a later run need not have met again."""
    if journal.header.kind != "run" or not (day := journal.days.last_decided()):
        return
    counts, alike = defaultdict[str, int](int), defaultdict[tuple[str, str], list[str]](list)
    for row in journal.decisions.find(Filter(first=day, last=day)):
        counts[row.book] += not row.retried
        if row.fault and not row.retried:
            alike[row.book, row.fault].append(row.reason)
    for (book, fault), reasons in alike.items():
        share = f"{len(reasons):,} of {counts[book]:,} symbols"
        share = f"all {len(reasons):,} symbols" if 1 < len(reasons) == counts[book] else share
        yield Alert(fault, f"{book} failed to decide on {share} on {day}. {reasons[0]}")
