"""A comparison as the commands report it: its numbers, with the sentences that qualify them.

The reference is the book that the others are measured against. A notice is a dated event that a
reader must know of, such as a halt or a bad bar. A note is any sentence that qualifies the figures.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from itertools import groupby
from typing import Any

from trader_core.analysis import metrics
from trader_core.analysis.agreement import Agreement
from trader_core.analysis.comparison import Comparison, real_slippage, section_coverage
from trader_core.analysis.pairs import Pair
from trader_core.analysis.performance import Performance
from trader_core.analysis.segments import changed_settings, has_a_stand_in, unversioned_edits
from trader_core.analysis.skill import Skills
from trader_core.report import forecasts, notices, sentences
from trader_core.report.health import health, unfinished_note
from trader_core.report.hindsight import hindsights
from trader_core.report.members import members_note, members_record
from trader_core.report.records import decimal_text
from trader_core.report.skill import skill_report
from trader_core.report.standing import standing

_DISAGREEMENTS_LISTED = 1000
_NO_SKILL = {"skill_tests": None, "skill_pairs": (), "twins": (), "skill_notes": ()}
MADE_UP = (
    "The prices and all other data are made up. Nothing here says anything about a real market."
)
UNVERIFIED = (
    "Unverified: nobody can check when these signals were made, or how many others were tried."
)
SURVIVORS = (
    "A backtest cannot know what it leaves out: these symbols are today's survivors, "
    "so every return here is likely too high."
)


def summary(comparison: Comparison, scores: Skills | None, now: datetime) -> dict[str, Any]:
    """Return the main part of what `trader compare --json` prints.

    It has the current `alerts`, the live book's `standing`, each of the `books` with its measures
    and verdicts, the `forecasts`, the benchmark, and the `notes`. Without `scores` it has no skill
    scores.
    """
    journal = comparison.journal
    books = comparison.books
    pairs = {pair.shadow.name: pair for pair in comparison.pairs}
    found_notices = notices.notices_of(comparison)
    skills, skill_keys = skill_report(comparison, scores) if scores else ({}, _NO_SKILL)
    states = journal.books.load()
    shown = journal.header.live or (books[0].name if books else "")
    return {
        "journal": journal.path.name,
        "kind": journal.header.kind,
        "from": comparison.first or None,
        "to": comparison.last or None,
        "against": books[0].name if books else None,
        "unfinished": bool(journal.header.unfinished),
        "made_up": bool(journal.header.made_up),
        **health(journal, states, now),
        "standing": standing(journal, shown, states[shown]) if shown in states else None,
        "books": [
            {**_book_record(comparison, book, pairs.get(book.name)), "skill": skills.get(book.name)}
            for book in books
        ],
        "forecasts": [
            {**_forecast_record(comparison, book), "skill": skills.get(book.name)}
            for book in comparison.forecasts
        ],
        **skill_keys,
        "benchmark": _benchmark_record(comparison),
        "equal_weight": _equal_weight_record(comparison),
        "members": members_record(comparison.member_coverage),
        "currency": journal.header.currency,
        "unit": journal.header.unit,
        "segments": [
            row for book in comparison.shown for row in _segment_records(book, comparison.last)
        ],
        "code_changes": list(_code_changes(comparison)),
        "coverage": list(section_coverage(comparison)),
        "notices": [notices.record(notice) for notice in found_notices],
        "notes": [*_notes(comparison), *notices.sentences(found_notices)],
    }


def details(comparison: Comparison) -> dict[str, Any]:
    """Return the rest of the report: where the books differ, monthly returns and real fill costs.

    It also has the latest replay's findings. It takes far longer to work out than the summary.
    """
    if not comparison.shown:
        return {}
    report = Agreement(comparison).measures(_DISAGREEMENTS_LISTED)
    for row in report["confidence"]:
        row["sentence"] = sentences.confidence(row)
    slippage = real_slippage(comparison)
    if slippage:
        slippage = {**slippage, "sentence": sentences.slippage(slippage)}
    return {
        **report,
        "monthly": {book.name: _monthly_returns(comparison, book) for book in comparison.books},
        "latest_replay": comparison.journal.latest_replay,
        "execution": slippage,
    }


def _benchmark_record(comparison: Comparison) -> dict[str, Any] | None:
    """Return the benchmark's symbol and measures; None if there is no benchmark."""
    if not comparison.benchmark:
        return None
    _, returns = comparison.benchmark
    return {"symbol": comparison.journal.header.benchmark, **metrics.of_returns(returns)}


def _equal_weight_record(comparison: Comparison) -> dict[str, Any] | None:
    """Return the measures of holding the reference's symbols; None if that cannot be measured."""
    if not comparison.equal_weight:
        return None
    _, returns, symbols = comparison.equal_weight
    return {"symbols": symbols, **metrics.of_returns(returns)}


def _monthly_returns(comparison: Comparison, book: Performance) -> dict[str, float]:
    """Return each month's return, by its year and month, as far as it lies in the window."""
    window = comparison.since[book.name], comparison.last
    days = zip(book.days[book.rows(*window)][1:], book.returns(*window).tolist(), strict=True)
    return {
        month: math.prod(1 + change for _, change in its_days) - 1
        for month, its_days in groupby(days, lambda day: day[0][:7])
    }


def _book_record(comparison: Comparison, book: Performance, pair: Pair | None) -> dict[str, Any]:
    """Return a book's entry in the report. `pair` is its pair with the reference, if it has one."""
    measures = comparison.measures(book)
    return {
        **_shared_entries(comparison, book, measures),
        "trading_costs": f"{measures['trading_costs']:z.2f}",
        "verdict": pair.verdict.word if pair else None,
        "gap": _gap_record(pair, comparison.shadows) if pair else None,
        "sources": book.sources_on(comparison.last),
    }


def _forecast_record(comparison: Comparison, forecast: Performance) -> dict[str, Any]:
    """Return a forecast's entry in the report: a book's, with counts in place of its returns."""
    return _shared_entries(comparison, forecast, comparison.forecast_measures(forecast))


def _shared_entries(
    comparison: Comparison, book: Performance, measures: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a book's or a forecast's name and labels, with its `measures`."""
    setup = book.setup_on(comparison.last)
    models = book.models_used(comparison.since[book.name], comparison.last)
    return {
        "name": book.name,
        "live": book.name == comparison.journal.header.live,
        "strategy": setup.get("strategy"),
        "stand_in": has_a_stand_in(setup),
        "unverified": comparison.memory.is_unverified(
            book, comparison.since[book.name], comparison.last
        ),
        "unchecked": bool(comparison.journal.notices.unchecked(book.name, comparison.last)),
        "since": comparison.since[book.name],
        **measures,
        "model_cost": decimal_text(measures["model_cost"]),
        "own_model_cost": decimal_text(measures["own_model_cost"]),
        "hindsight": [asdict(one) for one in hindsights(models)],
    }


def _gap_record(pair: Pair, shadows: int) -> dict[str, Any]:
    """Return a shadow's yearly gap in returns to the reference, with its interval and sentence.

    `shadows` is how many books are judged against the reference.
    """
    verdict = pair.verdict
    return {
        "from": pair.days[0],
        "days": verdict.days,
        "annual": None if verdict.low is None else sentences.yearly(verdict.mean),
        "low": sentences.yearly(verdict.low),
        "high": sentences.yearly(verdict.high),
        "sentence": sentences.verdict(pair, shadows),
    }


def _segment_records(book: Performance, last: str) -> Iterator[dict[str, Any]]:
    """Yield a record of each segment of a book up to `last`, with what changed and its return."""
    segments = [segment for segment in book.segments if segment.first <= last]
    ends = [*(segment.first for segment in segments[1:]), last]
    for segment, end in zip(segments, ends, strict=False):
        is_a_forecast, returns = book.is_a_forecast(segment.first), book.returns(segment.first, end)
        yield {
            "book": book.name,
            "from": segment.first,
            "to": end,
            "changed": sentences.changes(segment.changes) or "start",
            "total_return": None if is_a_forecast else metrics.total_return(returns),
        }


def _code_changes(comparison: Comparison) -> Iterator[Mapping[str, str]]:
    """Yield a record of each day on which a book's code changed while its version did not."""
    for book in comparison.shown:
        for edit in unversioned_edits(comparison.journal, book.name):
            if edit.day <= comparison.last:
                yield {"book": book.name, "date": edit.day, "version": edit.version}


def _notes(comparison: Comparison) -> Iterator[str]:
    """Yield the caveats on the comparison's figures, such as unequal setups or unknown costs.

    Dated events, such as halts and bad bars, are left to `notices`.
    """
    header = comparison.journal.header
    books = comparison.shown
    last = comparison.last
    if unfinished := unfinished_note(comparison.journal):
        yield unfinished
    if not books:
        yield "The journal has no days yet. Run `trader run` or `trader backtest` first."
        return
    unchecked = (comparison.journal.notices.unchecked(book.name, last) for book in books)
    yield from filter(None, unchecked)
    memory = comparison.memory
    if names := [b.name for b in books if memory.is_unverified(b, comparison.since[b.name], last)]:
        yield f"{', '.join(names)}: {UNVERIFIED}"
    yield from _window_notes(comparison)
    for edit in _code_changes(comparison):
        yield (
            f"The code of {edit['book']} changed on {edit['date']}, and it stayed "
            f"{edit['version']}. Its days before and after count as one record."
        )
    yield from _setup_notes(comparison)
    yield from forecasts.notes(comparison)
    if stale := [b.name for b in books if b.stale[b.rows(comparison.first, last)].any()]:
        yield f"On some days a holding had no price, and stood at its last: {', '.join(stale)}."
    if header.currency not in (None, "USD") and any(
        used.cost is None and comparison.since[book.name] <= used.day <= last
        for book in books
        for used in book.bills
    ):
        yield f"A model's bill in {header.currency} needs its price, and a rate for USD."
    for book in books:
        if count := book.unpriced_calls(comparison.since[book.name], last):
            yield (
                f"The model cost of {book.name} is a lower bound: {count:,} "
                f"{sentences.plural('call', count)} got no reply, and may have been billed."
            )
    yield from _unmeasured_cost_notes(comparison)
    yield from _missing_decision_notes(comparison)
    if comparison.benchmark:
        days, _ = comparison.benchmark
        if not days:
            yield "The journal lacks the benchmark's bars for some of these days."
        elif days[-1] != last:
            yield f"The benchmark's bars end on {days[-1]}."
    if members := comparison.member_coverage:
        yield members_note(members)
    shares_the_universe = not all(book.setup_on(last).get("universe") for book in books)
    has_leavers = members and members.has_leavers and shares_the_universe
    if header.made_up:
        yield MADE_UP
    elif (header.kind == "backtest" or header.began_as_backtest) and not has_leavers:
        began = "" if header.kind == "backtest" else "This journal began as a backtest. "
        yield began + SURVIVORS


def _unmeasured_cost_notes(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence on each book whose plugin calls an outside service, at an unknown cost."""
    for book in comparison.shown:
        window = comparison.since[book.name], comparison.last
        if calls := book.unmeasured_calls(*window):
            state = "n/a" if book.model_cost(*window) is None else "a lower bound"
            yield (
                f"The model cost of {book.name} is {state}: {calls[max(calls)]} by itself, "
                "and nobody measured what that costs."
            )


def _setup_notes(comparison: Comparison) -> Iterator[str]:
    """Yield sentences on the books whose limits, symbols or guards differ from the reference's.

    Books that differ in the same way share a sentence.
    """
    if not comparison.books:
        return
    reference = comparison.books[0]
    alike: dict[str, list[str]] = defaultdict(list)
    theirs = reference.setup_on(comparison.last)
    for book in comparison.books:
        ours = book.setup_on(comparison.last)
        limits, own = theirs.get("limits", {}), ours.get("limits", {})
        in_both = [c for c in changed_settings(limits, own) if c.key in own.keys() & limits.keys()]
        if differing := sentences.changes(in_both, ", "):
            alike[f"limits than {reference.name}: {differing}"].append(book.name)
        if ours.get("universe") != theirs.get("universe"):
            alike[f"symbols than {reference.name}"].append(book.name)
        if ours.get("guards") != theirs.get("guards"):
            guards = ", against ".join(
                sentences.guards(one.get("guards")) for one in (ours, theirs)
            )
            alike[f"guards than {reference.name}: {guards}"].append(book.name)
    for difference, names in alike.items():
        verb = "have" if len(names) > 1 else "has"
        yield f"{', '.join(names)} {verb} other {difference}."


def _window_notes(comparison: Comparison) -> Iterator[str]:
    """Yield sentences on which days the figures cover: late starts, segments and books left out."""
    first, last = comparison.first, comparison.last
    scope = comparison.scope
    earliest = min(book.days[0] for book in comparison.books or comparison.forecasts)
    for book in comparison.shown:
        since = comparison.since[book.name]
        if book.days[0] == since > first:
            yield f"{book.name} began on {since}, and its figures cover only the days since."
        elif book.days[0] == first > earliest and book in comparison.books:
            yield f"The table starts on {first}, the first day of {book.name}."
        for segment in book.segments[1:]:
            change = (
                f"{book.name} changed on {segment.first} ({sentences.changes(segment.changes)})"
            )
            if since < segment.first <= last:
                where = "table and verdicts pool" if scope.pool else "table pools"
                yield f"The {where} segments: {change}."
            elif segment.first == since:
                yield f"{change}, and its figures start there. --pool includes earlier segments."
    if scope.books:
        return
    shown = {book.name for book in comparison.shown}
    for book in comparison.all_books.values():
        if book.name not in shown:
            yield f"Left out: {book.name}, which ran from {book.days[0]} to {book.days[-1]}."


def _missing_decision_notes(comparison: Comparison) -> Iterator[str]:
    """Yield sentences on what kept books from deciding: absences, failures and the daily cap.

    Without them, standing still would be taken for a choice.
    """
    journal = comparison.journal
    for name, days in comparison.absences().items():
        if days:
            yield (
                f"{name} did not decide on {len(days)} {sentences.plural('day', len(days))} on "
                f"which others did, the last being {days[-1]}. Those days count all the same."
            )
    if journal.header.kind == "backtest" and (run := journal.runs.last()):
        shown = {book.name for book in comparison.shown}
        for problem in run.problems:
            if problem.code == "book_failed" and problem.book in shown:
                yield f"{problem.book} failed to decide on some or all days: {problem.message}"
    window = comparison.earliest, comparison.last
    capped = {
        b.name: journal.decisions.count_faults(b.name, "spending_cap", *window)
        for b in comparison.shown
    }
    counts = [f"{name} {sum(by_day.values()):,}" for name, by_day in capped.items() if by_day]
    if counts:
        day_count = len(set().union(*capped.values()))
        yield (
            "The daily cap (daily_calls or daily_cost in [budget]) left decisions unasked on "
            f"{day_count:,} {sentences.plural('day', day_count)}: {', '.join(counts)}. "
            "They became HOLDs."
        )
