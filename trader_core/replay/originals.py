"""Chooses the recorded decisions to ask again."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from typing import Any, NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.registry import Registry
from trader_core.deciders.model_advisor import read_answer
from trader_core.journal.calls import Answer, Call
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.journal.journal import Journal
from trader_core.prompt.reply import ParsedReply
from trader_core.prompt.template import Layout, Prompt
from trader_core.prompt.weights import faults_in_a_reply
from trader_core.replay.verify import UNREADABLE, Verifier

_CALLS_AT_HAND = 64


@dataclass(frozen=True, slots=True)
class DecisionSelection:
    """The decisions to ask again: those with these ids or else all that match, or a sample."""

    filter: Filter
    ids: Sequence[int] = ()
    sample: int | None = None
    seed: int = 0


class Opinion(NamedTuple):
    """A model's decision on one symbol, with the answer that it is from."""

    decision: Decision
    answer: Answer


@dataclass(frozen=True, slots=True)
class Original:
    """A recorded decision of a model, with all that is needed to ask it again."""

    id: int
    book: str
    day: date
    symbol: str
    template: Mapping[str, Any]
    model: Mapping[str, Any]
    opinion: Opinion
    weight_pct: float | None
    """Of the symbol in the book, where the prompt was about the whole portfolio."""
    prompt: Callable[[], Prompt]
    """Reads it from the journal. Kept in memory, a prompt would take ten times all the rest."""
    sections_as_tools: Sequence[str] = ()
    """For an agent, the names of the sections that its tools read."""

    @property
    def is_a_forecast(self) -> bool:
        """Whether it is a forecast's, which has an outlook and never an action."""
        return Layout.of_record(self.template) is Layout.FORECAST

    @property
    def sections(self) -> list[str]:
        """The names of the sections in its prompt."""
        return [part["stamp"].rpartition("@")[0] for part in self.template["sections"]]


def select(
    journal: Journal, registry: Registry, selection: DecisionSelection, refused: dict[int, str]
) -> Iterator[list[Original]]:
    """Yield the selected decisions that a model replied to, in one list for each call.

    One whose stored prompt or reply fails verification is skipped, and `refused` gets its id with
    the reason. Raise `InputError` if there are no such decisions, or an id is not among them.
    """
    calls = journal.calls.by_decision(selection.filter)
    if missing := set(selection.ids) - calls.keys():
        raise InputError(f"Decision {min(missing)} is not among those that a model replied to.")
    if not (chosen := sorted(set(selection.ids) or calls)):
        raise InputError(
            f"{journal.path} has no such decision of a model. A rule's cannot be replayed."
        )
    if selection.sample and selection.sample < len(chosen):
        chosen = _sample(_units(journal, chosen, calls), selection.sample, selection.seed)
    by_call: dict[Call, list[int]] = defaultdict(list)
    for decision in chosen:
        by_call[calls[decision]].append(decision)

    verifier = Verifier(journal, registry)
    prompt_of = lru_cache(_CALLS_AT_HAND)(journal.calls.prompt)
    for call, decisions in by_call.items():
        if cause := verifier.check(call).mismatch:
            refused |= dict.fromkeys(decisions, f"it is mismatched: {cause}")
        else:
            yield list(_originals(journal, call, decisions, partial(prompt_of, call)))


def _units(journal: Journal, chosen: Sequence[int], calls: Mapping[int, Call]) -> list[list[int]]:
    """Return what a sample is drawn from: each forecast's call, and each other decision alone."""
    layouts: dict[str, Layout] = {}
    units: dict[Call | int, list[int]] = defaultdict(list)
    for decision in chosen:
        call = calls[decision]
        if call.template_id not in layouts:
            with suppress(*UNREADABLE):  # If it is drawn, it is refused with the cause.
                layouts[call.template_id] = journal.calls.prompt(call).layout
        is_a_forecast = layouts.get(call.template_id) is Layout.FORECAST
        units[call if is_a_forecast else decision].append(decision)
    return list(units.values())


def _sample(units: Sequence[list[int]], size: int, seed: int) -> list[int]:
    """Draw whole lists of decisions at random until there are `size`, and return them sorted."""
    drawn: list[int] = []
    for unit in random.Random(seed).sample(units, min(size, len(units))):
        if len(drawn) < size:
            drawn += unit
    return sorted(drawn)


def _originals(
    journal: Journal, call: Call, decisions: Sequence[int], read_prompt: Callable[[], Prompt]
) -> Iterator[Original]:
    """Yield these decisions of one verified call, each with what the reply says on its symbol."""
    prompt, answer = read_prompt(), call.outcome.answer(call.id)
    parsed = read_and_check(prompt, answer)
    results = journal.conversations.results(call.id) if call.is_conversation else []
    for decision in decisions:
        row = journal.decisions.get(decision)
        assert row
        weight = None
        if prompt.layout is Layout.PORTFOLIO:
            weight = float(prompt.inputs["weights"].get(row.symbol) or 0)
        yield Original(
            id=decision,
            book=call.book,
            day=date.fromisoformat(call.day),
            symbol=row.symbol,
            template=prompt.template,
            model=journal.calls.model(call),
            opinion=Opinion(_as_recorded(row, parsed), answer),
            weight_pct=weight,
            prompt=read_prompt,
            sections_as_tools=[result.name for result in results if result.section],
        )


def read_and_check(prompt: Prompt, answer: Answer) -> ParsedReply:
    """Parse a model's answer to a prompt into decisions.

    In a portfolio's answer, a target weight that makes no sense for the book becomes a fault.
    """
    parsed = read_answer(prompt, answer)
    if prompt.layout is not Layout.PORTFOLIO or not parsed.entries:
        return parsed
    faults = faults_in_a_reply(parsed.entries, prompt.inputs["weights"])
    return parsed._replace(entries={**parsed.entries, **faults})


def _as_recorded(row: DecisionRow, parsed: ParsedReply) -> Decision:
    """Return the reply's decision on the row's symbol.

    A reply that could not be read at the time stays a fault, though it can be read today.
    """
    if row.fault in ("invalid_json", "repeated_key"):
        return Decision.faulted(row.fault, row.reason)
    return parsed.about(row.symbol)
