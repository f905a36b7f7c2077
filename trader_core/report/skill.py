"""The skill of each book and pair as the commands report it, with a sentence for each.

`tests` is how many verdicts are sought at once, which widens each interval. A `record` is the
result of `_figures`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.performance import Performance
from trader_core.analysis.power import smallest_scores
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.skill import Skill, Skills
from trader_core.analysis.twins import Twins, twins_in
from trader_core.analysis.verdict import FIRST_DAY
from trader_core.api import fmt
from trader_core.report.power import money, more_symbols
from trader_core.report.sentences import RELATIONS, plural

Record = dict[str, Any]

_WORDS_FOR_A_BOOK = {"ahead": "skill", "behind": "backwards", "undecided": "undecided"}


def score(value: float | None) -> str:
    """Format a skill score with its sign and three decimals, such as "+0.031". None gives "n/a"."""
    return fmt.ABSENT if value is None else f"{value:+z.3f}"


def skill_report(comparison: Comparison, skills: Skills) -> tuple[dict[str, Record], Record]:
    """Return two dicts: each book's skill record by its name, and more entries for the report.

    Those are `skill_tests` (how many verdicts are sought), `skill_pairs`, `twins` and
    `skill_notes`.
    """
    books = {book.name: _book_record(comparison, skills, book) for book in comparison.shown}
    pairs = [_pair_record(comparison, skills, book, skills.reference) for book in skills.shadows]
    return books, {
        "skill_tests": skills.tests,
        "skill_pairs": list(filter(None, pairs)),
        "twins": [_twins_record(skills, twins) for twins in twins_in(comparison)],
        "skill_notes": list(_notes(books, skills.tests)),
    }


def _book_record(comparison: Comparison, skills: Skills, book: Performance) -> Record:
    """Return the record of one book's skill: its figures, verdict, yearly cost and sentence."""
    skill = skills.of(book)
    record = _figures(skill, skills.tests, pair=False)
    record["verdict"] = _WORDS_FOR_A_BOOK.get(record["verdict"])
    record["yearly_cost"] = _decimal_text(comparison.yearly_model_cost(book))
    sources = [] if skill else comparison.sources_of(book, comparison.last)
    record["trades_on"] = [source.name for source in sources]
    findings = {
        "skill": "shows skill",
        "backwards": "has it backwards, and ranks the symbols worse than chance",
        "undecided": "is undecided",
    }
    if record["verdict"]:
        sentence = f"{book.name} {findings[record['verdict']]}: {_score_clause(record)}."
    elif sources:
        sentence = _reader_sentence(comparison, skills, book, sources)
    else:
        sentence = f"{book.name} has no skill score: {_why_no_score(record)}."
    return record | {"sentence": sentence + _cutoff_sentences(record)}


def _reader_sentence(
    comparison: Comparison, skills: Skills, book: Performance, sources: Sequence[Performance]
) -> str:
    """Return whose score a book trades on, followed by that of each source that is not shown."""
    names = " and ".join(source.name for source in sources)
    hidden = [source for source in sources if source not in comparison.shown]
    return " ".join(
        [
            f"{book.name} has no score of its own: it trades on the outlooks of {names}.",
            *(_book_record(comparison, skills, source)["sentence"] for source in hidden),
        ]
    )


def _pair_record(
    comparison: Comparison, skills: Skills, shadow: Performance, reference: Performance
) -> Record | None:
    """Return the record of how a shadow's skill compares with the reference's.

    It is None unless they have outlooks in common, on enough symbols.
    """
    skill = skills.of(shadow, reference)
    if not skill or skill.symbols < FEWEST_SYMBOLS:
        return None
    record = _figures(skill, skills.tests, pair=True)
    record["verdict"] = word = skill.verdict.word
    ours, theirs = map(comparison.yearly_model_cost, (shadow, reference))
    extra = None if ours is None or theirs is None else ours - theirs
    finding = _score_clause(record) if record["days"] else _why_no_score(record)
    sentence = f"In skill, {shadow.name} is {RELATIONS[word]} {reference.name}: {finding}."
    if record["low"] is not None:
        sentence += _trade_off_sentence(
            record, extra, comparison.journal.header.currency, costs_anything=bool(ours or theirs)
        )
        since = comparison.unchanged_since
        calls = (b.unmeasured_calls(since[b.name], comparison.last) for b in (shadow, reference))
        if extra is not None and any(calls):
            sentence += " The cost of a plugin's own calls is left out."
    return {
        "book": shadow.name,
        "against": reference.name,
        **record,
        "extra_yearly_cost": _decimal_text(extra),
        "sentence": sentence + _cutoff_sentences(record),
    }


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
        finding = "Nothing lies between them so far."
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


def _figures(skill: Skill | None, tests: int, *, pair: bool) -> Record:
    """Return a skill's score, interval, verdict and counts as a record. The unknown is None.

    It also has the smallest score that could get a verdict (`detectable`). That depends on `tests`,
    the number of verdicts sought at once, and on whether the skill is the gap of a `pair` of books.
    """
    if skill is None:
        absent = ("score", "low", "high", "verdict", "from", "detectable", "before_cutoff")
        return {**dict.fromkeys(absent), "days": 0, "symbols": 0}
    verdict = skill.verdict
    smallest = smallest_scores(
        skill.symbols, tests, pair=pair, deviation=verdict.deviation or None, days=verdict.days
    )
    detectable = None
    if smallest:
        detectable = dict(zip(("six_months", "twelve_months"), smallest, strict=True))
    before_cutoff = None
    if len(skill.before_cutoff):
        before_cutoff = {
            "score": float(skill.before_cutoff.mean()),
            "days": len(skill.before_cutoff),
        }
    return {
        "score": verdict.mean,
        "low": verdict.low,
        "high": verdict.high,
        "days": verdict.days,
        "symbols": skill.symbols,
        "verdict": verdict.word if verdict.days else None,
        "from": skill.days[0] if skill.days else None,
        "detectable": detectable,
        "before_cutoff": before_cutoff,
    }


def _score_clause(record: Record) -> str:
    """Return a clause with the score, its interval if it has one, and its number of days."""
    days = f"{record['days']:,} {plural('day', record['days'])}"
    if record["low"] is None:
        return f"{score(record['score'])} over {days}, and a verdict takes {FIRST_DAY}"
    return (
        f"{score(record['score'])} ({score(record['low'])} to {score(record['high'])}) over {days}"
    )


def _why_no_score(record: Record) -> str:
    """Return a clause that says why a book or a pair has no skill score."""
    if not record["symbols"]:
        return "no outlook has been given"
    if record["symbols"] < FEWEST_SYMBOLS:
        return f"that needs outlooks on {FEWEST_SYMBOLS} symbols, not {record['symbols']}"
    if record["before_cutoff"]:
        return "no scored day lies after the model's knowledge cut-off"
    return "a day counts once the two opens after it are known"


def _trade_off_sentence(
    record: Record, extra: Decimal | None, currency: str | None, *, costs_anything: bool
) -> str:
    """Return a sentence on what switching to the shadow would risk or gain, and at what price.

    `extra` is the shadow's yearly model cost less the reference's; None if unknown. The sentence
    has a leading space, and is empty if there is nothing to say. `costs_anything` says whether
    either book pays for a model.
    """
    if extra is None:
        price = "for a model cost that is not known"
    elif round(extra, 2):
        price = f"for {money(abs(extra), currency)} {'more' if extra > 0 else 'less'} a year"
    elif costs_anything:
        price = "for the same model cost"
    else:
        price = ""
    if record["verdict"] != "undecided":
        return f" That is {price}." if price else ""
    worst = f"at worst {max(0, -record['low']):.3f} lower"
    best = f"at best {max(0, record['high']):.3f} higher"
    bounds = worst if extra and extra < 0 else f"{worst} and {best}"
    return f" Its score is {', '.join(filter(None, [bounds, price]))}."


def _cutoff_sentences(record: Record) -> str:
    """Return sentences to append on the score before the knowledge cut-off; empty if none."""
    earlier = record["before_cutoff"]
    if not earlier:
        return ""
    return (
        f" On {earlier['days']:,} day(s) before the knowledge cut-off, which the model may "
        f"remember, it was {score(earlier['score'])}. Those count towards no verdict."
    )


def _notes(books: Mapping[str, Record], tests: int) -> Iterator[str]:
    """Yield notes on the books without a usable score, by cause, and on needing more symbols."""
    unscored = defaultdict(list)
    remembered = []
    for name, record in books.items():
        if record["trades_on"]:
            yield record["sentence"]
        elif record["before_cutoff"]:
            earlier = record["before_cutoff"]
            remembered.append(f"{name} {score(earlier['score'])} over {earlier['days']:,} day(s)")
        elif not record["verdict"]:
            unscored[_why_no_score(record)].append(name)
        if record["days"] and record["low"] == record["high"] == 0:
            yield f"{name} has given all symbols the same outlook, which scores 0."
    if remembered:
        yield (
            "Scores from before the knowledge cut-off, which a model may remember, count towards "
            f"no verdict: {', '.join(remembered)}."
        )
    for cause, names in unscored.items():
        yield f"No skill score for {_join_with_or(names)}: {cause}."
    open_questions = [r["symbols"] for r in books.values() if r["verdict"] in (None, "undecided")]
    if any(open_questions) and (advice := more_symbols(max(open_questions), tests)):
        yield advice


def _join_with_or(names: Sequence[str]) -> str:
    """Join names as "a, b or c"."""
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _decimal_text(amount: Decimal | None) -> str | None:
    """Return an amount as decimal text with two places. None stays None."""
    return None if amount is None else f"{amount:z.2f}"
