"""The notes below the skill scores: which days do not count, and what widens the intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

from trader_core.analysis.memory import Cause
from trader_core.analysis.power import GOOD_SCORE, yearly_lead
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.skill import Skill
from trader_core.analysis.verdict import FIRST_DAY, radius
from trader_core.gateway.estimates import total_cost
from trader_core.journal.journal import Journal
from trader_core.report.amounts import money
from trader_core.report.power import more_symbols
from trader_core.report.sentences import listing, plural, score, short_listing

Scored = Mapping[str, Skill | None]
"""Each book's skill by its name; None if it has given no outlook."""

_DAYS_LEFT_OUT: Mapping[Cause, str] = {
    "cutoff": "before the knowledge cut-off, which a model may remember",
    "no_cutoff": "that a model may remember, since its knowledge cut-off is unknown",
    "unchecked": "that were past when an unchecked plugin read its own data",
    "remembered": "that a model was found to remember",
    "untested": "on which a model's memory was not tested",
    "tries": "on which other setups had been tried",
}


def skill_notes(journal: Journal, books: Scored, tests: int) -> Iterator[str]:
    """Yield the notes on these books' scores. `tests` is how many verdicts the report seeks."""
    yield from notes_on_doubts(books, tests, how_to_test_memory(journal))
    if cost := _cost_of_twins(journal, books):
        yield cost
    unscored = _grouped(books, lambda skill: _is_unscored(skill) and why_no_score(skill))
    for cause, names in unscored.items():
        yield f"No skill score for {short_listing(names, 'or')}: {cause}."
    skills = {name: skill for name, skill in books.items() if skill}
    for name, skill in skills.items():
        if skill.verdict.low == skill.verdict.high == 0:
            yield f"{name} has given all symbols the same outlook, which scores 0."
    still_open = [skill for skill in skills.values() if skill.verdict.word == "undecided"]
    if widest := max(still_open, key=lambda skill: skill.symbols, default=None):
        yield from filter(None, [more_symbols(widest.symbols, tests, widest.has_sectors)])
    payoffs = [skill.payoff for skill in skills.values() if skill.payoff and skill.verdict.low]
    if payoffs:
        yield (
            f"A good score is {GOOD_SCORE}. With it, on these symbols and days, a top_ranked book "
            f"of the best fifth would earn up to {yearly_lead(GOOD_SCORE, fmean(payoffs)):.0%} a "
            "year more than holding all, if it rebalanced daily and had no costs."
        )


def how_to_test_memory(journal: Journal) -> str:
    """Return a clause on what gets the memory of a journal's books tested."""
    if journal.header.kind == "backtest":
        return "repeat the backtest to its end, without --no-memory-test"
    return "backtest these days"


def notes_on_doubts(books: Scored, tests: int, remedy: str) -> Iterator[str]:
    """Yield the notes on days that do not count, on the memory test, and on earlier tries.

    `remedy` is a clause on what gets an untested memory tested.
    """
    for cause, which in _DAYS_LEFT_OUT.items():
        scores = [
            f"{name} {score(float(own.mean()))} over {len(own):,} {plural('day', len(own))}"
            for name, skill in books.items()
            if skill and (own := skill.left_out.get(cause)) is not None
        ]
        if scores:
            yield f"No verdict counts the days {which}. They score: {', '.join(scores)}."
    yield from notes_on_memory_and_tries(books, tests, remedy)


def notes_on_memory_and_tries(books: Scored, tests: int, remedy: str) -> Iterator[str]:
    """Yield those of `notes_on_doubts` that are on the memory test and on earlier tries."""
    for finding, names in _grouped(books, lambda skill: _memory_finding(skill, remedy)).items():
        yield f"{listing(names)}: {finding}"
    if widened := _grouped(books, lambda skill: _widening(skill, tests)):
        parts = [f"{share} wider for {listing(names)}" for share, names in widened.items()]
        yield (
            f"Earlier tries on these days (`trader tries`) make the interval {', and '.join(parts)}"
            ", while days to come start afresh."
        )


def left_out_sentences(skill: Skill | None) -> Iterator[str]:
    """Yield a sentence for each cause that keeps some of a book's scored days from counting."""
    for cause, scores in skill.left_out.items() if skill else ():
        yield (
            f"It scored {score(float(scores.mean()))} on {len(scores):,} "
            f"{plural('day', len(scores))} {_DAYS_LEFT_OUT[cause]}. Those count towards no verdict."
        )


def why_no_score(skill: Skill | None) -> str:
    """Return a clause that says why a book has no skill score."""
    if not skill:
        return "no outlook has been given"
    if skill.symbols < FEWEST_SYMBOLS:
        return f"that needs outlooks on {FEWEST_SYMBOLS} symbols, not {skill.symbols}"
    if skill.left_out:
        return "none of its days counts"
    return "a day counts once the two opens after it are known"


def _is_unscored(skill: Skill | None) -> bool:
    return not (skill and (skill.verdict.days or skill.left_out))


def _grouped(books: Scored, text_of: Callable[[Skill | None], object]) -> dict[object, list[str]]:
    """Return the books' names by the text that each gets, without those that get none."""
    groups = defaultdict(list)
    for name, skill in books.items():
        if text := text_of(skill):
            groups[text].append(name)
    return groups


def _memory_finding(skill: Skill | None, remedy: str) -> str | None:
    """Return sentences on what a book's memory test has found, or on why it had none."""
    if not skill:
        return None
    test = skill.memory_test
    if skill.is_untested:
        cause = f", since {test.failure}" if test and test.failure else ""
        return f"Memory not tested{cause}. For a verdict, {remedy}."
    if not test or test.failure:
        return None
    findings = []
    if test.remembered_to:
        findings.append(
            f"The model remembered up to {test.remembered_to}, whatever its stated cut-off: given "
            "only symbols and dates, it still had skill. Hindsight in its instructions can be why, "
            "and rarely luck."
        )
    if test.trace and skill.verdict.days:
        findings.append(
            f"Given only symbols and dates, the model scored {score(test.trace)} on the days that "
            "count. That may be luck or a faint memory, so a verdict has to clear it."
        )
    return " ".join(findings) or "Given only symbols and dates, the model showed no memory."


def _cost_of_twins(journal: Journal, books: Scored) -> str | None:
    """Return a sentence on what the blind twins' calls have cost; None if there were none."""
    if not any(skill and skill.memory_test for skill in books.values()):
        return None
    calls = journal.calls
    costs = [used.cost for twin in calls.blind_twins() for used in calls.usage(twin)]
    cost = total_cost(costs)
    amount = "an unknown amount" if cost is None else money(cost)
    return f"The memory test cost {amount}, which is in no book's model cost." if costs else None


def _widening(skill: Skill | None, tests: int) -> str | None:
    """Return by which percentage earlier tries widen an interval; None if they do not."""
    if not skill or skill.tests == tests or not skill.verdict.days:
        return None
    days = max(skill.verdict.days, FIRST_DAY)
    return f"{max(radius(1, days, skill.tests) / radius(1, days, tests) - 1, 0.01):.0%}"
