"""Whether all is well, and else what needs the user. The page, `status` and `compare` all show it.

An *alert* is wrong now. It says what that means for the money, and what to do. Once it is mended,
it is at most a note.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from trader_core.analysis.segments import forecasts_in
from trader_core.api.cycle import Problem
from trader_core.books.book import Book
from trader_core.common.problems import HALTED
from trader_core.journal.broker import unprotected
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.journal.failed_runs import failed_run
from trader_core.journal.journal import Journal
from trader_core.journal.runs import Run
from trader_core.market.calendar import calendar_of
from trader_core.report.sentences import plural

NO_RUN_AFTER_OPEN = (
    "No run after the open has been made this past week. Without one, a sale whose stop is slow to "
    "cancel comes a day late, a partial fill has no stop until the evening, and some stops stay as "
    "they are. Use `trader daemon`, or schedule `trader run` after the open too."
)
_RECENT_SESSIONS = 30
_GRACE = timedelta(hours=3)
_REHEARSAL_IS_OLD = timedelta(days=2)
_LOST_ORDERS = ("order_failed", "order_expired", "order_lost")
_LAST_THE_DAY = (*_LOST_ORDERS, "guard_failed")
"""Faults of which a later run of the same day says nothing, though the trade may be gone."""

_RUN_AGAIN = "Mend the cause, and run `trader run` again before the next open."
_ASKED_AGAIN = (
    *("timeout", "service_error", "interrupted", "section_missing", "source_failed"),
    *("strategy_error", "tool_error", "no_tools", "wording_changed"),
)
"""The faults of decisions that a repeat of the day makes again."""
_AFTER_A_FAULT = {
    **dict.fromkeys(_LOST_ORDERS, "That trade was not made. Check the account at your broker."),
    "book_failed": f"It made no new decision, and its holdings and stops stay. {_RUN_AGAIN}",
    "guard_failed": "That book bought nothing more that day. Mend the guard before the next close.",
    "broker_error": f"Orders may not have been sent. Check the account. {_RUN_AGAIN}",
    "backup_failed": "No trade is affected. Mend the cause, and the next run makes one.",
    "observer_failed": "No trade is affected, but its message is lost. Check [observers].",
    "report_failed": "No trade is affected. Check `report` in the config.",
}
_AFTER_ANY_FAULT = f"Holdings and stops stay as they were. {_RUN_AGAIN}"


def health(journal: Journal, books: Mapping[str, Book], now: datetime) -> dict[str, Any]:
    """Return the `alerts` and the `health` of a report, given the journal's books.

    `health` has `all_clear`, a sentence that is None unless a recent run has succeeded and there is
    no alert. It also has the notes on what is `mended`, the last run's `warnings`, and the alert
    that is `overdue` from the time `overdue_at` on, unless another run has come by then.
    """
    run, header = journal.runs.last(), journal.header
    running = {*(header.books or books), header.live}
    books = {name: book for name, book in books.items() if name in running}
    missed = missed_days(journal, now)
    overdue_at = _overdue_at(journal, run) if run and header.kind == "run" else None
    overdue = _overdue_text(journal, run) if run and overdue_at else None

    alerts = list(_failures(journal))
    decided = str(journal.days.last_decided() or "")
    is_overdue = overdue_at and now >= overdue_at
    if since := [day for day in missed if day > decided]:
        cause = overdue if is_overdue else _runs_decide_nothing(journal)
        alerts.append(Problem("missed_days", f"{cause} No book decided on {_sessions(since)}."))
    elif overdue and is_overdue:
        alerts.append(Problem("overdue", overdue))
    alerts += _current_problems(journal, books)
    all_clear = None
    if run and header.kind == "run" and not alerts:
        all_clear = f"The last run, for {run.day}, finished on {_in_utc(run.finished)}."
    return {
        "alerts": [{"code": alert.code, "text": str(alert)} for alert in alerts],
        "health": {
            "all_clear": all_clear,
            "mended": list(_mended(journal, books, [day for day in missed if day < decided])),
            "warnings": [
                str(one)
                for one in (run.problems if run else ())
                if not one.fault and one.code != "missed_days"
            ],
            "overdue_at": overdue_at and overdue_at.astimezone(UTC).isoformat(),
            "overdue": overdue,
        },
    }


def without_an_alert(journal_name: str, kind: str | None) -> str:
    """Return what to say of a journal that has no alert, and no run to earn an all-clear."""
    if kind == "backtest":
        return f"{journal_name} is a backtest. It trades no money, and finished without a fault."
    return f"No run has finished in {journal_name} yet. Start with `trader run`."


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


def lacks_run_after_open(journal: Journal) -> bool:
    """Tell whether the live book is at a real broker, and its last week had no run after an open.

    Without such runs, some sales and stops are placed late.
    """
    account = journal.broker.account()
    span = journal.days.span()
    return bool(account and span and not account.runs_after_open(span[1]))


def missed_days(journal: Journal, now: datetime) -> list[str]:
    """Return the sessions on which nothing was decided before the next open.

    A rehearsal has missed none after its last day.
    """
    span = journal.days.span()
    if not span or journal.header.kind != "run":
        return []
    decided = {day for day, _ in journal.days.universes()}
    sessions = journal.days.all()
    if not journal.header.rehearsal:
        today = max(span[1], now.date())
        calendar = calendar_of(str(journal.header.calendar), span[0], today, as_far_as_known=True)
        over = calendar.between(span[0], calendar.last_opened(now))[:-1]
        sessions = sorted({*sessions, *map(str, over)})
    return [day for day in sessions if day not in decided]


def _failures(journal: Journal) -> Iterator[Problem]:
    """Yield an alert if the last run could not finish, or if a backtest was cut short."""
    if journal.header.kind != "backtest" and (failed := failed_run(journal.path)):
        text = f"The last run failed. {_closed(failed.cause)} That was on {_in_utc(failed.when)}."
        if not failed.has_traded:
            text += f" It ordered nothing. {_meanwhile(journal)} Mend that, and run `trader run`."
        yield Problem("run_failed", text)
    if unfinished := unfinished_note(journal):
        yield Problem("unfinished", unfinished)


def _meanwhile(journal: Journal) -> str:
    """Return a sentence on what becomes of the holdings while no run is made."""
    if journal.broker.account():
        return "The holdings stay at the broker, with only the stops that rest there."
    return "The simulated holdings stay, and the next run books any fills and stops since."


def _runs_decide_nothing(journal: Journal) -> str:
    """Return the alert that runs go on, but none of late could decide."""
    return (
        f"Runs go on, but decide nothing. {_meanwhile(journal)} A run decides only between a "
        "close and the next open, and only with that day's prices. Check the schedule and the feed."
    )


def _overdue_at(journal: Journal, run: Run) -> datetime | None:
    """Return the time from which the next run is overdue; None if the calendar ends before.

    That is three hours later after the next close than the last day's first run came after its own,
    but no sooner than six hours after that close, and no later than the open that follows.
    """
    if journal.header.rehearsal:
        return datetime.fromisoformat(run.finished) + _REHEARSAL_IS_OLD
    day = date.fromisoformat(run.day)
    end = day + timedelta(days=30)
    calendar = calendar_of(str(journal.header.calendar), day, end, as_far_as_known=True)
    sessions = calendar.between(day, end)
    if len(sessions) < 3:
        return None
    first_run = datetime.fromisoformat(journal.runs.of_day(run.day)[0].finished)
    usual = max(first_run - calendar.close(sessions[0]), _GRACE)
    return min(calendar.close(sessions[1]) + usual + _GRACE, calendar.open(sessions[2]))


def _overdue_text(journal: Journal, run: Run) -> str:
    """Return the alert that a run is overdue."""
    last = f"The last one, for {run.day}, finished on {_in_utc(run.finished)}."
    if journal.header.rehearsal:
        return (
            f"No recent run. {last} All its days were run with --as-of, so no money waits on it. "
            "To go on, run `trader run`."
        )
    return (
        f"A run is overdue. {last} Nothing is decided until the next. {_meanwhile(journal)} "
        "Run `trader run` now, and check the scheduler or `trader daemon`."
    )


def _current_problems(journal: Journal, books: Mapping[str, Book]) -> Iterator[Problem]:
    """Yield what the journal shows to be wrong now, with what risks money first."""
    if since := journal.halted_since:
        text = f"{halt_note(journal.selling_all)} The halt began on {since[:10]}."
        yield Problem("halted", f"{text} Its sales and stops go on.", fault=False)
    live = books.get(journal.header.live or "")
    if live and (symbols := _unprotected_holdings(journal, live)):
        yield Problem(
            "no_stop",
            f"No stop protects some or all shares of {', '.join(symbols)}, so nothing limits their "
            "loss. At a broker, `trader run` places a stop that is missing. Shares that were "
            f"bought without one get none: `trader sell {symbols[0]}` sells them.",
        )
    for name, book in books.items():
        for symbol, cause in book.frozen.items():
            text = f"{symbol} is frozen in {name}: {cause}. No more of it is bought until you"
            yield Problem("frozen", f"{text} settle that. See `trader settle --help`.")
    faults = list(_faulted_decisions(journal, books))
    yield from faults
    told = {fault.code for fault in faults} | {"mismatch"}
    for fault in _faults_of_last_run(journal):
        if fault.code not in told:
            yield Problem(fault.code, _with_advice(journal, fault))
    if lacks_run_after_open(journal):
        yield Problem("no_run_after_open", NO_RUN_AFTER_OPEN, fault=False)


def _with_advice(journal: Journal, fault: Problem) -> str:
    """Return a run's fault, with what it means and what to do unless it names a command itself."""
    if "`trader " in fault.message:
        return str(fault)
    advice = _AFTER_A_FAULT.get(fault.code, _AFTER_ANY_FAULT)
    if journal.header.kind == "backtest":
        advice = "The results lack what that prevented. Mend the cause, and repeat the backtest."
    return f"{_closed(str(fault))} {advice}"


def _faults_of_last_run(journal: Journal) -> list[Problem]:
    """Return the last run's faults, led by those of that day that cost a trade for good."""
    last = journal.runs.last()
    if not last:
        return []
    of_the_day = [problem for run in journal.runs.of_day(last.day) for problem in run.problems]
    lost = [problem for problem in of_the_day if problem.code in _LAST_THE_DAY]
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


def _latest_decisions(journal: Journal, book: str) -> list[DecisionRow]:
    """Return a book's decisions of the last day decided.

    A weekly book has none on most days. Then those of its own last day count, if all failed.
    """
    if journal.header.kind != "run" or not (last := journal.days.last_decided()):
        return []

    def on(day: date) -> list[DecisionRow]:
        rows = journal.decisions.find(Filter([book], first=day, last=day))
        return [row for row in rows if not row.retried]

    if rows := on(last):
        return rows
    own_last = journal.decisions.last_day_of(book)
    rows = on(date.fromisoformat(own_last)) if own_last else []
    return rows if all(row.fault for row in rows) else []


def _faulted_decisions(journal: Journal, books: Mapping[str, Book]) -> Iterator[Problem]:
    """Yield a problem for each book and cause of faults among its latest decisions.

    They are read from the decisions, since a later run need not have met them again.
    """
    for book in books:
        rows = _latest_decisions(journal, book)
        by_cause = defaultdict(list)
        for row in rows:
            if row.fault:
                by_cause[row.fault].append(row)
        for fault, faulted in by_cause.items():
            share = f"{len(faulted):,} of {len(rows):,} symbols"
            if 1 < len(faulted) == len(rows):
                share = f"all {len(rows):,} symbols"
            failure, effect = "failed to decide", "It traded none of those, and its stops stay."
            if book in forecasts_in(journal):
                failure, effect = "gave no outlook", "No book traded those on its outlooks."
            first = faulted[0]
            what = f"{book} {failure} on {share} on {first.day}. {_closed(first.reason)}"
            yield Problem(fault, " ".join(filter(None, [what, effect, _remedy(first)])))


def _remedy(row: DecisionRow) -> str | None:
    """Return what to do about a faulted decision; None if its reason says that."""
    if row.fault == "spending_cap":
        return None
    if row.fault in _ASKED_AGAIN:
        return f"{_RUN_AGAIN} That decides only what is missing."
    return (
        f"It decides anew on its next day. See `trader why {row.id}`, and if this recurs, change "
        "its model or its settings."
    )


def _mended(journal: Journal, books: Mapping[str, Book], missed: Sequence[str]) -> Iterator[str]:
    """Yield a note on the missed days and the failed decisions of the last weeks."""
    recent = journal.days.all()[-_RECENT_SESSIONS:]
    if journal.header.kind != "run" or not recent:
        return
    if missed and missed[-1] >= recent[0]:
        yield (
            f"Missed: no book decided on {_sessions(missed)}. Earlier orders and stops went on, "
            "and a later run booked them. Nothing needs doing."
        )
    for book in books:
        current = {row.day for row in _latest_decisions(journal, book)}
        counts = journal.decisions.count_faults(book, None, recent[0], recent[-1])
        if days := sorted(counts.keys() - current):
            count = sum(counts[day] for day in days)
            yield (
                f"{book} had {count:,} failed {plural('decision', count)}, on {_sessions(days)}. "
                "Each became a HOLD, and traded nothing."
            )


def _closed(text: str) -> str:
    """Return text with a full stop, unless it ends as a sentence already."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _sessions(days: Sequence[str]) -> str:
    """Return one day as it is, and several as their count and the last."""
    return days[-1] if len(days) == 1 else f"{len(days):,} sessions, the last being {days[-1]}"


def _in_utc(time: str) -> str:
    """Format an ISO time that is in UTC as "2025-03-14 at 21:05 UTC"."""
    return f"{time[:10]} at {time[11:16]} UTC"
