"""A comparison as the commands report it: its numbers, with the sentences that qualify them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from itertools import groupby
from typing import Any

from trader_core.analysis import metrics
from trader_core.analysis.agreement import Agreement
from trader_core.analysis.comparison import Comparison
from trader_core.analysis.coverage import section_coverage
from trader_core.analysis.pairs import Pair
from trader_core.analysis.performance import Performance
from trader_core.analysis.segments import changed_settings, unversioned_edits
from trader_core.analysis.skill import Skills
from trader_core.analysis.slippage import real_slippage
from trader_core.report import notices, sentences
from trader_core.report.health import current_problems, unfinished_note
from trader_core.report.hindsight import hindsights
from trader_core.report.live import live_book
from trader_core.report.records import plain
from trader_core.report.skill import skill_report

_DISAGREEMENTS_LISTED = 1000
_NO_SKILL = {"skill_tests": None, "skill_pairs": (), "twins": (), "skill_notes": ()}
MADE_UP = (
    "The prices and all other data are made up. Nothing here says anything about a real market."
)
SURVIVORS = (
    "A backtest cannot know what it leaves out: these symbols are today's survivors, "
    "so every return here is likely too high."
)


def summary(comparison: Comparison, scores: Skills | None, now: datetime) -> dict[str, Any]:
    """Return what is wrong, the live book, the skill scores, the table, verdicts and notes."""
    journal, books, benchmark = comparison.journal, comparison.books, comparison.benchmark
    pairs = {pair.shadow.name: pair for pair in comparison.pairs}
    happened = notices.notices_of(comparison)
    skills, of_pairs = skill_report(comparison, scores) if scores else ({}, _NO_SKILL)
    running = {*(journal.header.books or comparison.all_books), journal.header.live}
    states = journal.books.load()
    shown = journal.header.live or (books[0].name if books else "")
    running_books = {name: book for name, book in states.items() if name in running}
    problems = current_problems(journal, running_books, now)
    return {
        "from": comparison.first or None,
        "to": comparison.last or None,
        "against": books[0].name if books else None,
        "unfinished": bool(journal.header.unfinished),
        "made_up": bool(journal.header.made_up),
        "alerts": [{"code": problem.code, "text": str(problem)} for problem in problems],
        "standing": live_book(journal, shown, states[shown]) if shown in states else None,
        "books": [
            {**_book(comparison, book, pairs.get(book.name)), "skill": skills.get(book.name)}
            for book in books
        ],
        **of_pairs,
        "benchmark": benchmark
        and {"symbol": journal.header.benchmark, **metrics.of_returns(benchmark[1])},
        "equal_weight": (held := comparison.equal_weight)
        and {"symbols": held[2], **metrics.of_returns(held[1])},
        "currency": journal.header.currency,
        "segments": [row for book in books for row in _segments(book, comparison.last)],
        "code_changes": list(_code_changes(comparison)),
        "coverage": list(section_coverage(comparison)),
        "notices": [notices.record(notice) for notice in happened],
        "notes": [*_notes(comparison), *notices.sentences(happened)],
    }


def details(comparison: Comparison) -> dict[str, Any]:
    """Return where the books differ, which takes far longer to work out than the summary."""
    if not comparison.books:
        return {}
    report = Agreement(comparison).measures(_DISAGREEMENTS_LISTED)
    for row in report["confidence"]:
        row["sentence"] = sentences.confidence(row)
    slippage = real_slippage(comparison)
    return {
        **report,
        "monthly": {book.name: _monthly(comparison, book) for book in comparison.books},
        "latest_replay": comparison.journal.latest_replay,
        "execution": slippage and {**slippage, "sentence": sentences.slippage(slippage)},
    }


def _monthly(comparison: Comparison, book: Performance) -> dict[str, float]:
    """Return each month's return, by its year and month, as far as it lies in the window."""
    window = comparison.since[book.name], comparison.last
    days = zip(book.days[book.rows(*window)][1:], book.returns(*window).tolist(), strict=True)
    return {
        month: math.prod(1 + change for _, change in its_days) - 1
        for month, its_days in groupby(days, lambda day: day[0][:7])
    }


def _book(comparison: Comparison, book: Performance, pair: Pair | None) -> dict[str, Any]:
    setup, measures = book.setup_on(comparison.last), comparison.measures(book)
    models = book.models_used(comparison.since[book.name], comparison.last)
    return {
        "name": book.name,
        "live": book.name == comparison.journal.header.live,
        "strategy": setup.get("strategy"),
        "stand_in": bool(setup.get("model") and setup["model"]["stand_in"]),
        "unchecked": bool(comparison.journal.notices.unchecked(book.name, comparison.last)),
        "since": comparison.since[book.name],
        **measures,
        "trading_costs": f"{measures['trading_costs']:z.2f}",
        "model_cost": plain(measures["model_cost"]),
        "verdict": pair and pair.verdict.word,
        "gap": pair and _gap(pair, comparison.shadows),
        "hindsight": [asdict(one) for one in hindsights(models)],
    }


def _gap(pair: Pair, shadows: int) -> dict[str, Any]:
    verdict = pair.verdict
    return {
        "from": pair.days[0],
        "days": verdict.days,
        "annual": None if verdict.low is None else sentences.yearly(verdict.mean),
        "low": sentences.yearly(verdict.low),
        "high": sentences.yearly(verdict.high),
        "sentence": sentences.verdict(pair, shadows),
    }


def _segments(book: Performance, last: str) -> Iterator[dict[str, Any]]:
    segments = [segment for segment in book.segments if segment.first <= last]
    ends = [*(segment.first for segment in segments[1:]), last]
    for segment, end in zip(segments, ends, strict=False):
        yield {
            "book": book.name,
            "from": segment.first,
            "to": end,
            "changed": sentences.changes(segment.changes) or "start",
            "total_return": metrics.total_return(book.returns(segment.first, end)),
        }


def _code_changes(comparison: Comparison) -> Iterator[Mapping[str, str]]:
    for book in comparison.books:
        for edit in unversioned_edits(comparison.journal, book.name):
            if edit.day <= comparison.last:
                yield {"book": book.name, "date": edit.day, "version": edit.version}


def _notes(comparison: Comparison) -> Iterator[str]:
    header, books, last = comparison.journal.header, comparison.books, comparison.last
    yield from filter(None, [unfinished_note(comparison.journal)])
    if not books:
        yield "The journal has no days yet. Run `trader run` or `trader backtest` first."
        return
    unchecked = (comparison.journal.notices.unchecked(book.name, last) for book in books)
    yield from filter(None, unchecked)
    yield from _window_notes(comparison)
    for edit in _code_changes(comparison):
        yield (
            f"The code of {edit['book']} changed on {edit['date']}, and it stayed "
            f"{edit['version']}. Its days before and after count as one record."
        )
    yield from _unlike_the_reference(comparison)
    if stale := [b.name for b in books if b.stale[b.rows(comparison.first, last)].any()]:
        yield f"On some days a holding had no price, and stood at its last: {', '.join(stale)}."
    if header.currency not in (None, "USD") and any(
        book.usage and book.model_cost(comparison.first, last) is None for book in books
    ):
        yield f"A model's bill in {header.currency} needs its price, and a rate for USD."
    yield from _undecided_notes(comparison)
    if (benchmark := comparison.benchmark) and benchmark[0][-1:] != [last]:
        yield (
            f"The benchmark's bars end on {benchmark[0][-1]}."
            if benchmark[0]
            else "The journal lacks the benchmark's bars for some of these days."
        )
    if header.made_up:
        yield MADE_UP
    elif header.kind == "backtest" or header.began_as_backtest:
        yield SURVIVORS


def _unlike_the_reference(comparison: Comparison) -> Iterator[str]:
    """Books that differ in the same way share a sentence."""
    reference, alike = comparison.books[0], defaultdict[str, list[str]](list)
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
        yield f"{', '.join(names)} {'have' if names[1:] else 'has'} other {difference}."


def _window_notes(comparison: Comparison) -> Iterator[str]:
    first, last, scope = comparison.first, comparison.last, comparison.scope
    earliest = min(book.days[0] for book in comparison.books)
    for book in comparison.books:
        since = comparison.since[book.name]
        if book.days[0] == since > first:
            yield f"{book.name} began on {since}, and its figures cover only the days since."
        elif book.days[0] == first > earliest:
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
    shown = {book.name for book in comparison.books}
    for book in () if scope.books else comparison.all_books.values():
        if book.name not in shown:
            yield f"Left out: {book.name}, which ran from {book.days[0]} to {book.days[-1]}."


def _undecided_notes(comparison: Comparison) -> Iterator[str]:
    """Name whatever kept a book from deciding, so that standing still is not taken for a choice."""
    journal = comparison.journal
    for name, days in comparison.absences().items():
        if days:
            yield (
                f"{name} did not decide on {len(days)} day(s) on which others did, "
                f"the last being {days[-1]}. Those days count all the same."
            )
    run = journal.runs.last() if journal.header.kind == "backtest" else None
    for problem in run.problems if run else ():
        if problem.code == "book_failed" and any(b.name == problem.book for b in comparison.books):
            yield f"{problem.book} failed to decide on some or all days: {problem.message}"
    window = comparison.earliest, comparison.last
    capped = {
        b.name: journal.decisions.count_faults(b.name, "spending_cap", *window)
        for b in comparison.books
    }
    if counts := [f"{name} {sum(by_day.values()):,}" for name, by_day in capped.items() if by_day]:
        yield (
            "The daily cap (daily_calls or daily_cost in [budget]) left decisions unasked on "
            f"{len(set().union(*capped.values())):,} day(s): {', '.join(counts)}. "
            "They became HOLDs."
        )
