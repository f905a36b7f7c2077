"""Scores a replay of whole days: the skill of the new outlooks less that of the recorded ones."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.memory import Doubts
from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.multiplicity import judged_in
from trader_core.analysis.performance import Performance
from trader_core.analysis.scored_market import ScoredMarket
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.skill import Skill, judge_skill
from trader_core.analysis.tries import Look, Try, figures_of, sample_days, sample_of, setup_in
from trader_core.api.bars import Series
from trader_core.common.json_text import dump
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.common.views import standing
from trader_core.engine.blind_twins import BlindTwins
from trader_core.engine.setups import prompt_record
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.estimates import Confirm, total_cost
from trader_core.gateway.gateway import Gateway
from trader_core.journal.database import IsoDay
from trader_core.journal.hindsight import MemoryTest, Tried
from trader_core.prompt.blind_twin import blind_template
from trader_core.prompt.template import Prompt
from trader_core.replay.changes import Change
from trader_core.replay.originals import Opinion
from trader_core.replay.trials import Replay, Trial
from trader_core.replay.verify import template_today
from trader_core.report.pairs import Side
from trader_core.report.skill import pair_record
from trader_core.report.skill_notes import how_to_test_memory, notes_on_doubts

_Opinions = Mapping[IsoDay, Mapping[str, Opinion]]
"""By day and symbol."""


@dataclass(frozen=True, slots=True, eq=False)
class _Variant:
    """One book with one change, on the days that had its latest replayed prompt and model."""

    name: str
    book: Performance
    trials: Sequence[Trial]
    days: Sequence[IsoDay]
    """The journal's days on which an outlook of those trials stands."""
    recorded: Mapping[str, Any]
    """The book's setup."""
    setup: Mapping[str, Any]
    """That setup with the change."""
    prompt: Prompt
    """One of the changed prompts."""
    knows_no_more: bool
    """Its model and its instructions are the book's, so it can remember only what that can."""


class ReplayedSkill:
    """Judges each change of a replay by its effect on a book's skill, which counts as a look."""

    def __init__(self, replay: Replay, gateway: Gateway, confirm: Confirm) -> None:
        """Plan the blind twin of each other model or instructions, before anything is asked."""
        self._replay = replay
        self._problems = Problems()
        self._look = Look(replay.builder.tries_file, "replay", self._problems)
        self.twins = BlindTwins(replay.journal, gateway, confirm, self._look)
        self._comparison = Comparison(replay.journal, Scope())
        prices = self._comparison.prices
        self._market = ScoredMarket(replay.journal, prices, prices.days[-1])
        self._variants = list(self._find_variants())
        for variant in self._variants:
            if not variant.knows_no_more:
                self._plan_twin(variant)

    def report(self, desk: BatchDesk, progress: Progress) -> dict[str, Any]:
        """Return the `skill_pairs` and the `skill_notes`, once the replay has been asked."""
        replay = self._replay
        asked = {variant: self._opinions(variant) for variant in self._variants}
        asked = {variant: both for variant, both in asked.items() if _are_enough(*both)}
        if not asked:
            return no_skill_pairs(f"that needs outlooks on {FEWEST_SYMBOLS} symbols")
        is_finished = not (replay.reached_max_cost or replay.denial)
        wanted = {variant.name for variant in asked if is_finished}
        memory = self.twins.test(wanted, desk, progress)
        judged = judged_in(replay.journal, self._comparison.all_books.values())
        tests = len(judged) + 2 * len(asked)  # Each variant alone, and beside its book.
        tries = [self._try_of(variant, new) for variant, (_, new) in asked.items()]
        pairs, figures = [], []
        recorded: dict[str, Skill] = {}
        replayed: dict[str, Skill] = {}
        for (variant, both), tried in zip(
            asked.items(), self._look.enter(tries, tests), strict=True
        ):
            old, new, gap = self._judge(variant, both, tests, tried, memory.get(variant.name))
            costs = [_cost_of(opinions, variant) for opinions in both]
            yearly = [cost and cost * _times_a_year(variant, both[0]) for cost in costs]
            reference = Side(variant.book.name, variant.recorded, old, yearly[0])
            shadow = Side(variant.name, variant.setup, new, yearly[1])
            pairs.append(pair_record(shadow, reference, gap, None, variant.days[-1]))
            recorded[variant.book.name] = old
            (recorded if variant.knows_no_more else replayed)[variant.name] = new
            figures.append(figures_of(new, costs[1]))
        self._look.enter(tries, tests, figures)
        notes = [
            *notes_on_doubts(recorded, tests, how_to_test_memory(replay.journal)),
            *notes_on_doubts(replayed, tests, "repeat the replay, and let its blind twin finish"),
            *map(str, self._problems.listed()),
        ]
        return {"skill_pairs": pairs, "skill_notes": notes}

    def _find_variants(self) -> Iterator[_Variant]:
        """Yield a variant for each change and each book whose decisions it is tried on."""
        for change, trials in self._replay.trials.items():
            by_book = defaultdict(list)
            for trial in sorted(trials, key=lambda trial: trial.original.day):
                by_book[trial.original.book].append(trial)
            for name, own in by_book.items():
                yield self._variant(change, self._comparison.all_books[name], own)

    def _variant(self, change: Change, book: Performance, trials: Sequence[Trial]) -> _Variant:
        """Return a book with a change, given its trials in the order of their days."""
        latest = trials[-1]
        original, last = latest.original, str(latest.original.day)
        alike = [
            trial
            for trial in trials
            if trial.original.template == original.template
            and trial.original.model["model"] == original.model["model"]
        ]
        prompt = self._replay.question(latest.changed).prompt
        changed = prompt_record(prompt.template, prompt.schema, latest.changed.endpoint.record)
        prices = self._comparison.prices
        first, end = prices.row[str(alike[0].original.day)], prices.row[last] + 1
        due = book.is_due(prices.days)
        while end < len(due) and not due[end]:
            end += 1
        has_the_same_task = prompt.messages.system == original.prompt().messages.system
        return _Variant(
            name=f"{book.name} {change}",
            book=book,
            trials=alike,
            days=prices.days[first:end],
            recorded=book.setup_on(last),
            setup={**book.setup_on(last), **json.loads(dump(changed))},
            prompt=prompt,
            knows_no_more=has_the_same_task and not change.model,
        )

    def _plan_twin(self, variant: _Variant) -> None:
        """Plan a variant's blind twin, on the days and symbols that are replayed."""
        added, group_size = variant.prompt.messages.system, None
        with suppress(Exception):  # Without its plugin, the whole stored text stands in.
            template = template_today(self._replay.builder.registry, variant.prompt.template)
            if template.instructions() == added:
                added, group_size = template.strategy.own_instructions(), template.group_size
        symbols = defaultdict(list)
        for trial in variant.trials:
            symbols[trial.original.day].append(trial.original.symbol)
        endpoint = variant.trials[-1].changed.endpoint
        prices = self._comparison.prices
        sessions = list(map(date.fromisoformat, prices.days[prices.row[variant.days[0]] :]))
        self.twins.add(
            variant.name,
            endpoint,
            blind_template(added, endpoint.model, group_size),
            sessions[: len(variant.days) + 2],  # An outcome is known two opens later.
            symbols,
            weekly=bool(variant.setup.get("schedule")),
        )

    def _opinions(self, variant: _Variant) -> tuple[_Opinions, _Opinions]:
        """Return the recorded and the new opinions, on the decisions that were asked again."""
        old: dict[IsoDay, dict[str, Opinion]] = defaultdict(dict)
        new: dict[IsoDay, dict[str, Opinion]] = defaultdict(dict)
        for trial in variant.trials:
            if opinion := self._replay.opinion(trial.changed):
                day, symbol = str(trial.original.day), trial.original.symbol
                old[day][symbol], new[day][symbol] = trial.original.opinion, opinion
        return old, new

    def _try_of(self, variant: _Variant, new: _Opinions) -> Try:
        """Return a variant as the folder's file of tries takes it."""
        return Try(
            book=variant.book.name,
            setup=setup_in(self._replay.journal, variant.book.name, variant.setup),
            first=variant.days[0],
            last=variant.days[-1],
            sample=sample_of({day: _outlooks_in(new[day]) for day in sample_days(list(new))}),
            instructions=variant.prompt.messages.system,
        )

    def _judge(
        self,
        variant: _Variant,
        opinions: tuple[_Opinions, _Opinions],
        tests: int,
        tried: Tried,
        memory: MemoryTest | None,
    ) -> tuple[Skill, Skill, Skill]:
        """Return the skill of the recorded outlooks, of the new ones, and of the new less those."""
        comparison, book, days = self._comparison, variant.book, variant.days
        first = comparison.prices.row[days[0]]
        scorer = self._market.scorer_for([book.name])
        old, new = (self._table(variant, one) for one in opinions)
        of_old = comparison.memory.doubts(book, days)
        none_ahead = np.zeros(len(days), dtype=bool)
        of_new = replace(of_old, is_ahead=none_ahead)
        if not variant.knows_no_more:
            of_new = Doubts.of_models([variant.setup["model"]], days, memory, none_ahead)
            if variant.setup.get("further_models"):  # Those are asked as before.
                of_new = of_new.joined(replace(of_old, is_ahead=none_ahead))
        before = comparison.journal.hindsight.tries(book.name, book.days[0], days[-1])
        gap = scorer.score_pair(new, old, first)
        return (
            judge_skill(days, scorer.score(old, first), of_old, tests, before),
            judge_skill(days, scorer.score(new, first), of_new, tests, tried),
            judge_skill(days, gap, of_new.joined(of_old), tests, Tried.joined([tried, before])),
        )

    def _table(self, variant: _Variant, opinions: _Opinions) -> Series:
        """Return the outlooks that stand on each of a variant's days, by day and symbol."""
        prices = self._comparison.prices
        table = np.full((len(variant.days), len(prices.column)), np.nan)
        first = prices.row[variant.days[0]]
        for day, of_the_day in opinions.items():
            outlooks = _outlooks_in(of_the_day)
            columns = [prices.column[symbol] for symbol in outlooks]
            table[prices.row[day] - first, columns] = list(outlooks.values())
        return standing(table, variant.book.is_due(prices.days)[first : first + len(table)])


def answers_of(pairs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the answer of each of a replay's pairs, after its book if there are several."""
    has_several = len({pair["against"] for pair in pairs}) > 1
    return [f"{p['against']}: {p['answer']}" if has_several else p["answer"] for p in pairs]


def no_skill_pairs(cause: str) -> dict[str, Any]:
    """Return the entries of a replay's report that has no skill score, with the reason."""
    return {"skill_pairs": [], "skill_notes": [f"No skill score: {cause}."]}


def _outlooks_in(opinions: Mapping[str, Opinion]) -> dict[str, float]:
    """Return the outlooks among one day's opinions, by symbol."""
    outlooks = ((symbol, opinion.decision.outlook) for symbol, opinion in opinions.items())
    return {symbol: outlook for symbol, outlook in outlooks if outlook is not None}


def _are_enough(old: _Opinions, new: _Opinions) -> bool:
    """Tell whether both have outlooks on enough of the same symbols, on any day."""
    shared = (_outlooks_in(old[day]).keys() & _outlooks_in(new[day]).keys() for day in new)
    return any(len(symbols) >= FEWEST_SYMBOLS for symbols in shared)


def _cost_of(opinions: _Opinions, variant: _Variant) -> Decimal | None:
    """Return what the calls behind these opinions cost at full price; None if that is unknown."""
    answers = {one.answer.call: one.answer for day in opinions.values() for one in day.values()}
    discount = variant.trials[-1].changed.endpoint.discount
    replied = [answer for answer in answers.values() if answer.reply]
    return total_cost([a.cost and a.cost / (discount if a.batch else 1) for a in replied])


def _times_a_year(variant: _Variant, opinions: _Opinions) -> Decimal:
    """Return how many times the replayed days fit into a year of the variant's decisions."""
    sessions = len(opinions) * (5 if variant.setup.get("schedule") else 1)
    return Decimal(TRADING_DAYS) / sessions
