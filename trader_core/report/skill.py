"""The skill of each book and pair as the commands report it, with a sentence for each."""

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
from trader_core.report.sentences import RELATIONS

Record = dict[str, Any]

_WORDS_FOR_A_BOOK = {"ahead": "skill", "behind": "backwards", "undecided": "undecided"}


def score(value: float | None) -> str:
    return fmt.ABSENT if value is None else f"{value:+z.3f}"


def skill_report(comparison: Comparison, skills: Skills) -> tuple[dict[str, Record], Record]:
    """Return each book's skill by its name, and what goes at the top of the report."""
    reference, *shadows = comparison.books
    books = {book.name: _book(comparison, skills, book) for book in comparison.books}
    pairs = [_pair(comparison, skills, shadow, reference) for shadow in shadows]
    return books, {
        "skill_tests": skills.tests,
        "skill_pairs": list(filter(None, pairs)),
        "twins": [_twins(skills, twins) for twins in twins_in(comparison)],
        "skill_notes": list(_notes(books, skills.tests)),
    }


def _book(comparison: Comparison, skills: Skills, book: Performance) -> Record:
    skill = skills.of(book)
    record = _figures(skill, skills.tests, pair=False)
    record["verdict"] = _WORDS_FOR_A_BOOK.get(record["verdict"])
    record["yearly_cost"] = _money(comparison.yearly_model_cost(book))
    findings = {
        "skill": "shows skill",
        "backwards": "has it backwards, and ranks the symbols worse than chance",
        "undecided": "is undecided",
    }
    if record["verdict"]:
        sentence = f"{book.name} {findings[record['verdict']]}: {_measured(record)}."
    else:
        sentence = f"{book.name} has no skill score: {_why_none(record)}."
    return record | {"sentence": sentence + _remembered(record)}


def _pair(
    comparison: Comparison, skills: Skills, shadow: Performance, reference: Performance
) -> Record | None:
    """Return None unless they have outlooks in common, on enough symbols."""
    skill = skills.of(shadow, reference)
    if not skill or skill.symbols < FEWEST_SYMBOLS:
        return None
    record = _figures(skill, skills.tests, pair=True)
    record["verdict"] = word = skill.verdict.word
    ours, theirs = map(comparison.yearly_model_cost, (shadow, reference))
    extra = None if ours is None or theirs is None else ours - theirs
    finding = _measured(record) if record["days"] else _why_none(record)
    sentence = f"In skill, {shadow.name} is {RELATIONS[word]} {reference.name}: {finding}."
    if record["low"] is not None:
        sentence += _trade_off(
            record, extra, comparison.journal.header.currency, costs_anything=bool(ours or theirs)
        )
    return {
        "book": shadow.name,
        "against": reference.name,
        **record,
        "extra_yearly_cost": _money(extra),
        "sentence": sentence + _remembered(record),
    }


def _twins(skills: Skills, twins: Twins) -> Record:
    name, original, gap = twins.twin.name, twins.original.name, twins.return_gap
    skill = skills.of(twins.twin, twins.original, since=twins.first)
    skill_gap = skill.verdict.mean if skill else None
    gaps = [] if gap is None else [f"{abs(gap) * 100:.1f} points of return"]
    gaps += [] if skill_gap is None else [f"{abs(skill_gap):.3f} of skill score"]
    causes = ["an unequal start"] * (not twins.started_alike) + ["the halt"] * twins.halted
    causes += ["the real broker's fills"] * twins.at_a_broker
    finding = f"Since {twins.first} they are {' and '.join(gaps)} apart"
    if not gap and not skill_gap:
        finding = "Nothing lies between them so far."
    elif causes:
        finding += f". Beside chance, their returns differ by {' and '.join(causes)}."
    else:
        finding += ": that is the scale of chance."
    return {
        "book": name,
        "of": original,
        "from": twins.first,
        "return_gap": gap,
        "skill_gap": skill_gap,
        "sentence": f"{name} is a twin of {original}. {finding}",
    }


def _figures(skill: Skill | None, tests: int, *, pair: bool) -> Record:
    if skill is None:
        absent = ("score", "low", "high", "verdict", "from", "detectable", "before_cutoff")
        return {**dict.fromkeys(absent), "days": 0, "symbols": 0}
    verdict, earlier = skill.verdict, skill.before_cutoff
    smallest = smallest_scores(
        skill.symbols, tests, pair=pair, deviation=verdict.deviation or None, days=verdict.days
    )
    return {
        "score": verdict.mean,
        "low": verdict.low,
        "high": verdict.high,
        "days": verdict.days,
        "symbols": skill.symbols,
        "verdict": verdict.word if verdict.days else None,
        "from": skill.days[0] if skill.days else None,
        "detectable": smallest
        and dict(zip(("six_months", "twelve_months"), smallest, strict=True)),
        "before_cutoff": {"score": float(earlier.mean()), "days": len(earlier)}
        if len(earlier)
        else None,
    }


def _measured(record: Record) -> str:
    days = f"{record['days']:,} day{'s' * (record['days'] != 1)}"
    if record["low"] is None:
        return f"{score(record['score'])} over {days}, and a verdict takes {FIRST_DAY}"
    return (
        f"{score(record['score'])} ({score(record['low'])} to {score(record['high'])}) over {days}"
    )


def _why_none(record: Record) -> str:
    if not record["symbols"]:
        return "no outlook has been given"
    if record["symbols"] < FEWEST_SYMBOLS:
        return f"that needs outlooks on {FEWEST_SYMBOLS} symbols, not {record['symbols']}"
    if record["before_cutoff"]:
        return "no scored day lies after the model's knowledge cut-off"
    return "a day counts once the two opens after it are known"


def _trade_off(
    record: Record, extra: Decimal | None, currency: str | None, *, costs_anything: bool
) -> str:
    """Say what switching to the shadow would risk or gain, and at what price."""
    if extra is None:
        price = "for a model cost that is not known"
    elif round(extra, 2):
        price = f"for {money(abs(extra), currency)} {'more' if extra > 0 else 'less'} a year"
    else:
        price = "for the same model cost" * costs_anything
    if record["verdict"] != "undecided":
        return f" That is {price}." * bool(price)
    worst = f"at worst {max(0, -record['low']):.3f} lower"
    best = f"at best {max(0, record['high']):.3f} higher"
    bounds = worst if extra and extra < 0 else f"{worst} and {best}"
    return f" Its score is {', '.join(filter(None, [bounds, price]))}."


def _remembered(record: Record) -> str:
    if not (earlier := record["before_cutoff"]):
        return ""
    return (
        f" On {earlier['days']:,} day(s) before the knowledge cut-off, which the model may "
        f"remember, it was {score(earlier['score'])}. Those count towards no verdict."
    )


def _notes(books: Mapping[str, Record], tests: int) -> Iterator[str]:
    """Name the books without a score, by cause, and say if more symbols are needed."""
    unscored, remembered = defaultdict(list), []
    for name, record in books.items():
        if record["before_cutoff"]:
            earlier = record["before_cutoff"]
            remembered.append(f"{name} {score(earlier['score'])} over {earlier['days']:,} day(s)")
        elif not record["verdict"]:
            unscored[_why_none(record)].append(name)
        if record["days"] and record["low"] == record["high"] == 0:
            yield f"{name} has given all symbols the same outlook, which scores 0."
    if remembered:
        yield (
            "Scores from before the knowledge cut-off, which a model may remember, count towards "
            f"no verdict: {', '.join(remembered)}."
        )
    for cause, names in unscored.items():
        yield f"No skill score for {_listed(names)}: {cause}."
    open_questions = [r["symbols"] for r in books.values() if r["verdict"] in (None, "undecided")]
    if any(open_questions):
        yield from filter(None, [more_symbols(max(open_questions), tests)])


def _listed(names: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _money(amount: Decimal | None) -> str | None:
    return None if amount is None else f"{amount:z.2f}"
