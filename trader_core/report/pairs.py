"""Answers the question that a pair of books asks, such as whether the news helps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.power import next_effect
from trader_core.analysis.segments import SetupChange, of_the_outlooks, setup_changes
from trader_core.analysis.skill import NOT_TESTED, Skill
from trader_core.analysis.verdict import FIRST_DAY
from trader_core.report.amounts import money
from trader_core.report.sentences import contrast, listing, plural, score, section_names

_SHARES = {
    1 / 10: "a tenth",
    1 / 5: "a fifth",
    1 / 4: "a quarter",
    1 / 3: "a third",
    1 / 2: "half",
    2 / 3: "two thirds",
    3 / 4: "three quarters",
}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


@dataclass(frozen=True, slots=True, eq=False)
class Side:
    """One book of a pair."""

    name: str
    setup: Mapping[str, Any]
    skill: Skill | None
    yearly_cost: Decimal | None


class PairAnswer:
    """Words what sets two books apart, and what to make of the gap in their skill.

    The candidate is the one that a user would rather have, other things being equal: the one with
    fewer sections, or else the cheaper, or else the shadow. The incumbent is the other.
    """

    def __init__(
        self, shadow: Side, reference: Side, gap: Skill, last: date, currency: str | None
    ) -> None:
        """`gap` is the shadow's score less the reference's, on the days up to `last`."""
        self._shadow, self._reference = shadow, reference
        self._gap = gap
        self._last = last
        self._currency = currency
        self._changes = _changes(reference.setup, shadow.setup)
        self._sections = _sections_apart(self._changes)
        ours, theirs = shadow.yearly_cost, reference.yearly_cost
        is_dearer = ours is not None and theirs is not None and round(ours - theirs, 2) > 0
        if self._sections:
            is_dearer = len(shadow.setup["stamps"]) > len(reference.setup["stamps"])
        self._candidate, self._incumbent = (reference, shadow) if is_dearer else (shadow, reference)

    @property
    def difference(self) -> str:
        """What the shadow has that the reference has not, such as "without news"."""
        return contrast(self._changes) or "nothing"

    @property
    def answer(self) -> str:
        """The sentences that a user acts on."""
        gap = self._gap
        if gap.is_untested:
            return f"No answer on {self._question()}: {NOT_TESTED}."
        if gap.left_out and not gap.verdict.days:
            return f"No answer on {self._question()}: none of the days counts towards a verdict."
        if not self._changes and gap.verdict.days:
            names = f"{self._shadow.name} and {self._reference.name}"
            return f"{names} are set up alike, so their gap is chance: {score_clause(gap)}."
        if gap.verdict.deviation == gap.verdict.mean == 0:
            return (
                f"{self._as_good()} exactly as good{self._saving()}: both rank the symbols alike."
            )
        if gap.verdict.word != "undecided":
            return self._decided()
        bounds, own = self._candidates_lead(), self._incumbent.skill
        if bounds and own and own.word(pair=False) == "skill":
            share = -bounds[1] / (own.verdict.mean or math.nan)
            if share < 1:
                within = f"to within {_in_words(share)} of the score"
                return f"{self._as_good()} as good {within}{self._saving()}. {self._gap_sentence()}"
        return self._too_early()

    @property
    def next_step(self) -> str | None:
        """What to do about the answer; None if it is nothing, or the answer says that."""
        gap, own = self._gap, self._incumbent.skill
        if gap.is_untested or not (self._changes and gap.verdict.days):
            return None
        bounds = self._candidates_lead()
        if gap.verdict.deviation == gap.verdict.mean == 0:
            return self._choosing(self._candidate)
        if bounds and gap.verdict.word != "undecided":
            return self._choosing(self._candidate if bounds[0] > 0 else self._incumbent)
        has_skill = own and own.word(pair=False) == "skill"
        if bounds and own and has_skill and -bounds[1] < (own.verdict.mean or 0):
            return f"If you can bear that loss, {self._choice(self._candidate)}."
        how = "Backtest more days or symbols" if gap.has_past_days else "Keep both books running"
        return f"{how}, and change nothing yet."

    def _choosing(self, side: Side) -> str:
        """Return the sentence that advises one side."""
        return f"So {self._choice(side)}."

    def _choice(self, side: Side) -> str:
        """Return a clause that advises one side, such as "keep news in the prompt"."""
        if not self._sections:
            return f"prefer {self._label(side)}"
        if side is self._candidate:
            return f"take {listing(self._sections)} out of the prompt, as in the book {side.name}"
        return f"keep {listing(self._sections)} in the prompt, as in the book {side.name}"

    def _decided(self) -> str:
        """Return which side is better, by how much, and at what cost."""
        bounds = self._candidates_lead()
        assert bounds
        is_better = bounds[0] > 0
        mean, low, high = abs(bounds[0]), *sorted(map(abs, bounds[1:]))
        size = f"{mean:.3f} {'higher' if is_better else 'lower'} ({low:.3f} to {high:.3f})"
        if self._sections:
            finding = self._sections_do("hurt" if is_better else "help")
            them = "it" if len(self._sections) == 1 else "them"
            return f"{_opening(finding)}. Without {them} the score is {size}.{self._price()}"
        return (
            f"{self._subject(opening=True)} is {'better' if is_better else 'worse'} than "
            f"{self._label(self._incumbent)}: its score is {size}.{self._price()}"
        )

    def _too_early(self) -> str:
        """Return that there is no answer yet, and when there may be one."""
        gap, own = self._gap, self._incumbent.skill
        sentences = [f"Too early to say {self._question()}."]
        if gap.verdict.days:
            sentences.append(self._gap_sentence())
        bounds, own_score = self._candidates_lead(), own.verdict.mean if own else None
        if bounds and own_score is not None and -bounds[1] >= max(own_score, 0):
            sentences.append(
                f"That range is no answer: {self._candidate.name} could still be worse by "
                f"{-bounds[1]:.3f}, more than {self._incumbent.name}'s whole score "
                f"({score(own_score)})."
            )
        effect, sessions = next_effect(gap.deviation(pair=True), gap.verdict.days, gap.tests)
        month = self._last + timedelta(days=sessions * 365.25 / TRADING_DAYS)
        when = f"{_MONTHS[month.month - 1]} {month.year}"
        if gap.has_past_days:
            when += ", in a backtest that runs on to then"
        sentences.append(
            f"On {gap.symbols:,} symbols, an effect of {effect:g} would show by {when}."
        )
        return " ".join(sentences) + self._price()

    def _candidates_lead(self) -> tuple[float, float, float] | None:
        """Return the candidate's score less the incumbent's, and its bounds; None without those."""
        verdict = self._gap.verdict
        if verdict.mean is None or verdict.low is None or verdict.high is None:
            return None
        if self._candidate is self._shadow:
            return verdict.mean, verdict.low, verdict.high
        return -verdict.mean, -verdict.high, -verdict.low

    def _gap_sentence(self) -> str:
        """Return a sentence with the shadow's score less the reference's."""
        names = f"{self._shadow.name} minus {self._reference.name}"
        return f"The gap in score, {names}, is {score_clause(self._gap)}."

    def _question(self) -> str:
        """Return a clause such as "whether news helps"."""
        if self._sections:
            return f"whether {self._sections_do('help')}"
        return f"whether {self._subject()} is as good as {self._label(self._incumbent)}"

    def _sections_do(self, verb: str) -> str:
        """Return a clause such as "news helps", or "news and earnings help"."""
        return f"{listing(self._sections)} {verb}{'s' if len(self._sections) == 1 else ''}"

    def _as_good(self) -> str:
        """Return the opening of a sentence that the candidate is as good, up to its verb."""
        if self._sections:
            return f"Leaving out {listing(self._sections)} is"
        return f"{self._subject(opening=True)} is"

    def _subject(self, *, opening: bool = False) -> str:
        """Name the candidate by what sets it apart. With `opening`, it starts a sentence."""
        label = self._label(self._candidate)
        if self._only_models_differ():
            return _opening(label) if opening else label
        if self._shadow.setup["strategy"] != self._reference.setup["strategy"]:
            return f"{label} ({self._candidate.setup['strategy'].partition('@')[0]})"
        apart = contrast(_changes(self._incumbent.setup, self._candidate.setup))
        return f"{label} ({apart})" if apart else label

    def _label(self, side: Side) -> str:
        """Name a side: by its model's table if only that differs, and else by its book."""
        return (
            f"the {side.setup['model']['name']} model" if self._only_models_differ() else side.name
        )

    def _only_models_differ(self) -> bool:
        ours, theirs = self._shadow.setup, self._reference.setup
        if not (ours["model"] and theirs["model"]) or not self._changes:
            return False
        has_another_name = ours["model"]["name"] != theirs["model"]["name"]
        return has_another_name and not _changes(theirs, {**ours, "model": theirs["model"]})

    def _saved(self) -> Decimal | None:
        """Return what the candidate costs less in a year; None if either's cost is not known."""
        less, more = self._candidate.yearly_cost, self._incumbent.yearly_cost
        return None if less is None or more is None else round(more - less, 2)

    def _saving(self) -> str:
        """Return a clause to append on what the candidate saves; empty if nothing is known to."""
        saved = self._saved()
        return f", and saves {money(saved, self._currency)} a year" if saved and saved > 0 else ""

    def _price(self) -> str:
        """Return a sentence to append on the yearly cost of the difference; empty without one."""
        saved = self._saved()
        if saved is None:
            return " The difference in model cost is not known."
        if saved <= 0:
            return ""
        amount = money(saved, self._currency)
        if self._sections:
            return f" {_opening(self._sections_do('cost'))} {amount} a year."
        if self._shadow.setup["strategy"] != self._reference.setup["strategy"]:
            return f" {self._incumbent.name} costs {amount} a year more."
        label = self._label(self._candidate)
        return f" {_opening(label) if self._only_models_differ() else label} saves {amount} a year."


def score_clause(skill: Skill) -> str:
    """Return a clause with the score, its interval if it has one, and its number of days."""
    verdict = skill.verdict
    days = f"{verdict.days:,} {plural('day', verdict.days)}"
    if verdict.low is None:
        return f"{score(verdict.mean)} over {days}, and a verdict takes {FIRST_DAY}"
    return f"{score(verdict.mean)} ({score(verdict.low)} to {score(verdict.high)}) over {days}"


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[SetupChange]:
    """Return the differences between two setups that bear on their outlooks.

    Between two strategies, that is the strategy and any model.
    """
    shown = {"shows_the_book": old.get("shows_the_book") or new.get("shows_the_book")}
    changes = list(
        setup_changes(of_the_outlooks({**old, **shown}), of_the_outlooks({**new, **shown}))
    )
    if old["strategy"] != new["strategy"]:
        return [change for change in changes if change.key in ("strategy", "model")]
    return changes


def _sections_apart(changes: list[SetupChange]) -> list[str]:
    """Return the sections that one setup has beyond the other's, if that is all that differs."""
    if [change.part for change in changes] != ["template"]:
        return []
    fewer, more = sorted((changes[0].old[1], changes[0].new[1]), key=len)
    if not set(fewer) < set(more):
        return []
    return [name for name in section_names(more) if name not in section_names(fewer)]


def _in_words(share: float) -> str:
    """Return a share below 1, rounded up to a plain fraction, such as "a third"."""
    plain = (words for most, words in _SHARES.items() if share <= most)
    return next(plain, f"{math.ceil(share * 100)}%")


def _opening(text: str) -> str:
    """Return text with its first word capitalised, unless that is a name such as rsi_revert."""
    return text[0].upper() + text[1:] if text.split()[0].rstrip(",").isalpha() else text
