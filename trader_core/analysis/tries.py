"""Counts what has been tried in a folder, so that trying until something works gives no verdict.

A setup is whatever determines a book's outlooks. A look is a command that scores some setups on
past days for the first time.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.segments import models_of, of_the_outlooks, segments_of
from trader_core.analysis.skill import Skill, Skills
from trader_core.common.clock import utc_now
from trader_core.common.json_text import digest
from trader_core.common.problems import Problems
from trader_core.journal.database import IsoDay
from trader_core.journal.hindsight import Tried
from trader_core.journal.journal import Journal
from trader_core.journal.tries import Command, Result, Sample, Tries, reading_tries, writing_tries

ASKS_A_MODEL = "(model)"
"""The family of all setups that ask a model. That of any other is its strategy's name."""
SCORED_AT_ONCE = 1_000_000
"""A backtest of rules with more books times days times symbols leaves its score to `compare`."""

_SAMPLED_DAYS = 128
_SAME_OUTLOOK = 1e-3  # Of their deviation. Prices that were adjusted again round differently.
_SHARE_OF_CORRECTIONS = 0.05


@dataclass(frozen=True, slots=True)
class Try:
    """One book's setup, on the days that a command tries it on."""

    book: str
    setup: Mapping[str, Any]
    """As `setup_of_a_try` gives it."""
    first: IsoDay
    last: IsoDay
    sample: Sample = field(default_factory=dict)
    instructions: str | None = None


class Look:
    """Enters one command's tries in the folder's file, and tells what was tried before them."""

    def __init__(self, path: Path, command: Command, problems: Problems) -> None:
        self._path = path
        self._command: Command = command
        self._problems = problems
        self._number: int | None = None
        """Set once it has entered a new setup."""
        with reading_tries(path):  # So that damage is known before anything is spent.
            pass

    def enter(
        self, tries: Sequence[Try], tests: int, figures: Sequence[Mapping[str, Any] | None] = ()
    ) -> list[Tried]:
        """Enter tries that are judged among `tests`, and return what was tried before each.

        To add each one's `figures` once they are known, enter them again.
        """
        if not tries:
            return []
        found = []
        with writing_tries(self._path, self._warn) as file:
            entered = set()
            for at, one in enumerate(tries):
                row, sample = self._find_or_add(file, one)
                among = file.update_setup(row, tests, {**one.sample, **sample}, one.instructions)
                if row not in entered:
                    place = one.book, self._command, one.first, one.last
                    file.add_result(row, Result(*place, figures[at] if figures else None))
                entered.add(row)
                families = families_of(one.setup)
                looks = file.looks_before(file.look_of(row), families, one.first, one.last)
                found.append(Tried(among, looks))
        return found

    def enter_books(
        self, journal: Journal, books: Collection[str], *, scoring: bool
    ) -> Skills | None:
        """Enter these books' latest segments, and record in the journal what came before them.

        With `scoring` their scores are kept too, unless they are rules in a large journal. Return
        what has worked them out; None if there is no try.
        """
        tries = list(_tries_in(journal, books))
        if not tries:
            return None
        comparison = Comparison(journal, Scope())
        skills = Skills(comparison)
        for one, tried in zip(tries, self.enter(tries, skills.tests), strict=True):
            journal.hindsight.record_tries(one.book, one.first, tried)
        is_quick = journal.size <= SCORED_AT_ONCE
        is_wanted = is_quick or self._command == "score"
        scored = [one for one in tries if scoring and (is_wanted or models_of(one.setup))]
        figures = []
        for one in scored:
            book = comparison.all_books[one.book]
            figures.append(figures_of(skills.of(book), book.model_cost(one.first, one.last)))
        self.enter(scored, skills.tests, figures)
        return skills

    def remembered(self, twin: str, day: IsoDay | None) -> IsoDay | None:
        """Enter up to which day a blind twin remembers, and return the latest in this folder."""
        with writing_tries(self._path, self._warn) as file:
            return file.remembered(twin, day)

    def _find_or_add(self, file: Tries, one: Try) -> tuple[int, Sample]:
        """Return the id and the stored sample of a try's setup, which is added if it is new.

        A setup that reads the same is another if its outlooks are other ones: a model was asked
        afresh, say, or a table or a notebook's class was edited.
        """
        key = digest(_identity(one.setup))
        for row, sample in file.samples(key):
            if _agree(one.sample, sample):
                return row, sample
        self._number = self._number or file.next_look()
        now = utc_now().isoformat(timespec="seconds")
        return file.add_setup(key, _family(one.setup), self._number, now, one.setup), {}

    def _warn(self, message: str) -> None:
        self._problems.warn("tries_not_kept", message)


def tried_before_new(path: Path, families: Collection[str], first: IsoDay, last: IsoDay) -> Tried:
    """Return what a new setup of these families would have to allow for on these days."""
    with reading_tries(path) as file:
        return Tried(looks=file.looks_before(file.next_look(), families, first, last))


def setup_of_a_try(
    recorded: Mapping[str, Any], code: str | None, symbols: Sequence[str] | None
) -> dict[str, Any]:
    """Return the part of a book's recorded setup that determines its outlooks.

    `code` is its strategy's fingerprint, and `symbols` are those that the config lists.
    """
    universe = recorded.get("universe") or symbols
    return of_the_outlooks(recorded) | {"code": code or None, "universe": digest(universe or [])}


def setup_in(journal: Journal, book: str, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Return `setup_of_a_try` for a book of a journal, with its latest code and symbols."""
    code = next((row.fingerprint for row in reversed(journal.books.code(book))), None)
    return setup_of_a_try(recorded, code, journal.header.symbols)


def families_of(setup: Mapping[str, Any]) -> set[str]:
    """Return the family of a setup, and those of its sources, whose earlier tries it bears too."""
    return {_family(one) for one in (setup, *setup.get("sources", {}).values())}


def figures_of(skill: Skill | None, cost: object) -> dict[str, Any]:
    """Return what the file keeps of a book's skill. `cost` is that of its calls, or None."""
    figures: dict[str, Any] = {"cost": None if cost is None else str(cost)}
    if skill:
        left_out = [score for scores in skill.left_out.values() for score in scores.tolist()]
        figures |= {
            "score": skill.verdict.mean,
            "low": skill.verdict.low,
            "high": skill.verdict.high,
            "days": skill.verdict.days,
            "verdict": skill.word(pair=False),
            "uncounted_score": sum(left_out) / len(left_out) if left_out else None,
        }
    return figures


def sample_days(days: Sequence[IsoDay]) -> list[IsoDay]:
    """Choose some of the days, by a rule that picks the same ones from ranges that overlap."""
    return sorted(days, key=_shuffled)[:_SAMPLED_DAYS]


def sample_of(outlooks: Mapping[IsoDay, Mapping[str, float]]) -> Sample:
    """Sum up each of these days' outlooks in a few numbers, which a change of any one moves."""
    sample = {}
    for day, of_the_day in outlooks.items():
        if of_the_day:
            hashes = np.array(list(map(_shuffled, of_the_day)))
            values = np.array(list(of_the_day.values()))
            weighted = (values - values.mean()) @ (hashes / 2**32 - 0.5)
            sample[day] = int(hashes.sum()), float(weighted), float(values.std())
    return sample


def _tries_in(journal: Journal, books: Collection[str]) -> Iterator[Try]:
    """Yield the latest segment of each of these books that gives enough outlooks for a score."""
    for book in books:
        segments, span = segments_of(journal, book), journal.books.span(book)
        if not (segments and span):
            continue
        first, setup = segments[-1].first, segments[-1].setup
        days = journal.outlooks.days_with(book, first, FEWEST_SYMBOLS)
        if days:
            yield Try(
                book=book,
                setup=setup_in(journal, book, setup),
                first=first,
                last=str(span[1]),
                sample=sample_of(
                    {day: journal.outlooks.on(book, day) for day in sample_days(days)}
                ),
                instructions=journal.calls.system_text(book, days[-1]) if setup["model"] else None,
            )


def _family(setup: Mapping[str, Any]) -> str:
    return ASKS_A_MODEL if setup["model"] else str(setup["strategy"]).partition("@")[0]


def _identity(setup: Mapping[str, Any]) -> dict[str, Any]:
    """Return a try's setup without its `defaults`, which only serve to describe a change.

    Signals go by their content, whichever file holds it.
    """
    if signals := setup.get("signals"):
        return {key: setup.get(key) for key in ("strategy", "schedule")} | {
            "of": signals["content"]
        }
    identity = {key: value for key, value in setup.items() if key != "defaults"}
    if sources := setup.get("sources"):
        identity["sources"] = {name: _identity(source) for name, source in sources.items()}
    return identity


def _agree(one: Sample, other: Sample) -> bool:
    """Tell whether two samples have the same outlooks, but for a few days of corrected prices.

    Up to half of the days may have other symbols, as when a repeat has made up for failed calls.
    """
    both = [(one[day], other[day]) for day in one.keys() & other.keys()]
    alike = [(ours, theirs) for ours, theirs in both if ours[0] == theirs[0]]
    differ = [
        abs(ours - theirs) > _SAME_OUTLOOK * spread
        for (_, ours, spread), (_, theirs, their_spread) in alike
        if spread or their_spread
    ]
    return 2 * len(alike) >= len(both) and sum(differ) <= _SHARE_OF_CORRECTIONS * len(differ)


@cache
def _shuffled(text: str) -> int:
    """Return a sort key that puts texts into a fixed random order. It has 32 bits."""
    return zlib.crc32(text.encode())
