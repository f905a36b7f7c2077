"""The skill of each book and pair as the commands report it, with a sentence for each."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.performance import Performance
from trader_core.analysis.power import smallest_scores
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.segments import signals_of
from trader_core.analysis.skill import NOT_TESTED, Skill, Skills
from trader_core.analysis.twins import Twins, twins_in
from trader_core.report.pairs import PairAnswer, Side, score_clause
from trader_core.report.skill_notes import left_out_sentences, skill_notes, why_no_score

Record = dict[str, Any]

_FINDINGS = {
    "skill": "shows skill",
    "backwards": "has it backwards, and ranks the symbols worse than chance",
    "undecided": "is undecided",
    NOT_TESTED: f"has no verdict, with its {NOT_TESTED}",
}
_OF_NO_SKILL = (
    *("score", "low", "high", "verdict", "from", "detectable"),
    *("before_cutoff", "tests", "remembered_to"),
)


def skill_report(comparison: Comparison, skills: Skills) -> tuple[dict[str, Record], Record]:
    """Return two dicts: each book's skill record by its name, and more entries for the report.

    Those are `skill_tests` (how many verdicts are sought), `skill_pairs`, `twins` and
    `skill_notes`.
    """
    books = {book.name: book_record(comparison, skills, book) for book in comparison.shown}
    pairs = [_pair_record(comparison, skills, book, skills.reference) for book in skills.shadows]
    of_readers = [record["sentence"] for record in books.values() if record["trades_on"]]
    scored = {b.name: skills.of(b) for b in comparison.shown if not books[b.name]["trades_on"]}
    return books, {
        "skill_tests": skills.tests,
        "skill_pairs": list(filter(None, pairs)),
        "twins": [_twins_record(skills, twins) for twins in twins_in(comparison)],
        "skill_notes": [*of_readers, *skill_notes(comparison.journal, scored, skills.tests)],
    }


def pair_record(
    shadow: Side, reference: Side, gap: Skill, currency: str | None, last: str
) -> Record:
    """Return the record of how a shadow's skill compares with the reference's, up to `last`."""
    words = PairAnswer(shadow, reference, gap, date.fromisoformat(last), currency)
    ours, theirs = shadow.yearly_cost, reference.yearly_cost
    return {
        "book": shadow.name,
        "against": reference.name,
        **_figures(gap, pair=True),
        "verdict": gap.word(pair=True) or "undecided",
        "extra_yearly_cost": None
        if ours is None or theirs is None
        else _decimal_text(ours - theirs),
        "difference": words.difference,
        "answer": words.answer,
        "sentence": words.answer,
        "next_step": words.next_step,
    }


def book_record(comparison: Comparison, skills: Skills, book: Performance) -> Record:
    """Return the record of one book's skill: its figures, verdict, yearly cost and sentence."""
    skill = skills.of(book)
    record = _figures(skill, pair=False)
    record["yearly_cost"] = _decimal_text(comparison.yearly_model_cost(book))
    sources = [] if skill else comparison.sources_of(book, comparison.last)
    record["trades_on"] = [source.name for source in sources]
    signals = signals_of(book.setup_on(comparison.last))
    record["unverified"] = bool(signals and skill and skill.has_past_days)
    if skill and record["verdict"]:
        label = " (unverified)" if record["unverified"] else ""
        sentence = f"{book.name}{label} {_FINDINGS[record['verdict']]}: {score_clause(skill)}."
    elif sources:
        sentence = _reader_sentence(comparison, skills, book, sources)
    else:
        sentence = f"{book.name} has no skill score: {why_no_score(skill)}."
    return record | {"sentence": " ".join([sentence, *left_out_sentences(skill)])}


def _reader_sentence(
    comparison: Comparison, skills: Skills, book: Performance, sources: Sequence[Performance]
) -> str:
    """Return whose score a book trades on, followed by that of each source that is not shown."""
    names = " and ".join(source.name for source in sources)
    hidden = [source for source in sources if source not in comparison.shown]
    return " ".join(
        [
            f"{book.name} has no score of its own: it trades on the outlooks of {names}.",
            *(book_record(comparison, skills, source)["sentence"] for source in hidden),
        ]
    )


def _pair_record(
    comparison: Comparison, skills: Skills, shadow: Performance, reference: Performance
) -> Record | None:
    """Return a pair's record; None unless both have outlooks on enough of the same symbols."""
    gap = skills.of(shadow, reference)
    if not gap or gap.symbols < FEWEST_SYMBOLS:
        return None
    books, last = (shadow, reference), comparison.last
    ours, theirs = (
        Side(book.name, book.setup_on(last), skills.of(book), comparison.yearly_model_cost(book))
        for book in books
    )
    record = pair_record(ours, theirs, gap, comparison.journal.header.currency, last)
    calls = (book.unmeasured_calls(comparison.unchanged_since[book.name], last) for book in books)
    if record["extra_yearly_cost"] is not None and any(calls):
        record["sentence"] += " The cost of a plugin's own calls is left out."
    return record


def _twins_record(skills: Skills, twins: Twins) -> Record:
    """Return the record of how far two books of one setup have drifted in return and in skill."""
    name, original = twins.twin.name, twins.original.name
    return_gap = twins.return_gap
    skill = skills.of(twins.twin, twins.original, since=twins.first)
    skill_gap = skill.verdict.mean if skill else None
    gaps = []
    if return_gap is not None:
        gaps.append(f"{abs(return_gap) * 100:.1f} points of return")
    if skill_gap is not None:
        gaps.append(f"{abs(skill_gap):.3f} of skill score")
    causes = []
    if not twins.started_alike and return_gap is not None:
        causes.append("an unequal start")
    if twins.halted:
        causes.append("the halt")
    if twins.at_a_broker:
        causes.append("the real broker's fills")
    finding = f"Since {twins.first} they are {' and '.join(gaps)} apart"
    if not return_gap and not skill_gap:
        finding = "They have not differed so far."
    elif causes:
        finding += f". Beside chance, their returns differ by {' and '.join(causes)}."
    else:
        finding += ": that is the scale of chance."
    return {
        "book": name,
        "of": original,
        "from": twins.first,
        "return_gap": return_gap,
        "skill_gap": skill_gap,
        "sentence": f"{name} is a twin of {original}. {finding}",
    }


def _figures(skill: Skill | None, *, pair: bool) -> Record:
    """Return a skill's score, interval, verdict and counts as a record. The unknown is None.

    It also has the smallest score that could get a verdict (`detectable`), for a book or for the
    gap of a `pair` of them.
    """
    if skill is None:
        return {**dict.fromkeys(_OF_NO_SKILL), "days": 0, "symbols": 0, "left_out": []}
    verdict = skill.verdict
    detectable = None
    if skill.symbols >= FEWEST_SYMBOLS:
        smallest = smallest_scores(skill.deviation(pair=pair), skill.tests, verdict.days)
        detectable = dict(zip(("six_months", "twelve_months"), smallest, strict=True))
    left_out = {
        cause: {"score": float(scores.mean()), "days": len(scores)}
        for cause, scores in skill.left_out.items()
    }
    return {
        "score": verdict.mean,
        "low": verdict.low,
        "high": verdict.high,
        "days": verdict.days,
        "symbols": skill.symbols,
        "verdict": skill.word(pair=pair),
        "from": skill.days[0] if skill.days else None,
        "tests": skill.tests,
        "remembered_to": skill.memory_test.remembered_to if skill.memory_test else None,
        "detectable": detectable,
        "before_cutoff": left_out.get("cutoff") or left_out.get("no_cutoff"),
        "left_out": [{"cause": cause, **figures} for cause, figures in left_out.items()],
    }


def _decimal_text(amount: Decimal | None) -> str | None:
    """Return an amount as decimal text with two places, or six if under a cent. None stays None."""
    if amount is None:
        return None
    return f"{amount:z.6f}" if 0 < abs(amount) < Decimal("0.01") else f"{amount:z.2f}"
