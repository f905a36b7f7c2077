"""Chooses the recorded decisions to ask again."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache, partial
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.registry import Registry
from trader_core.journal.calls import Answer, Call
from trader_core.journal.decisions import DecisionRow, Filter
from trader_core.journal.journal import Journal
from trader_core.prompt.template import Prompt
from trader_core.replay.verify import Verifier

_CALLS_AT_HAND = 64


@dataclass(frozen=True, slots=True)
class Selection:
    filter: Filter
    ids: Sequence[int] = ()
    sample: int | None = None
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Original:
    id: int
    book: str
    day: date
    symbol: str
    template: Mapping[str, Any]
    model: Mapping[str, Any]
    answer: Answer
    weight_pct: float | None
    """Of the symbol in the book, where the prompt was about the whole portfolio."""
    prompt: Callable[[], Prompt]
    """Reads it from the journal. Kept in memory, a prompt would take ten times all the rest."""

    @property
    def sections(self) -> list[str]:
        return [part["stamp"].rpartition("@")[0] for part in self.template["sections"]]


def select(
    journal: Journal, registry: Registry, selection: Selection, refused: dict[int, str]
) -> Iterator[Original]:
    """Yield the decisions that a model replied to. Those that fail their check are `refused`."""
    calls = journal.calls.behind(selection.filter)
    for missing in sorted(set(selection.ids) - calls.keys()):
        raise InputError(f"Decision {missing} is not among those that a model replied to.")
    if not (chosen := sorted(set(selection.ids) or calls)):
        raise InputError(
            f"{journal.path} has no such decision of a model. A rule's cannot be replayed."
        )
    if selection.sample and selection.sample < len(chosen):
        picked = random.Random(selection.seed).sample(range(len(chosen)), selection.sample)
        chosen = [chosen[index] for index in sorted(picked)]

    # The decisions of a portfolio share their call.
    check = lru_cache(_CALLS_AT_HAND)(Verifier(journal, registry).check)
    prompt_of = lru_cache(_CALLS_AT_HAND)(journal.calls.prompt)

    @lru_cache(_CALLS_AT_HAND)
    def answer_of(call: Call) -> Answer:
        return call.outcome.answer(call.id, call.symbol).checked_against(prompt_of(call))

    for decision in chosen:
        call, row = calls[decision], journal.decisions.get(decision)
        assert row
        if cause := check(call).mismatch:
            refused[decision] = f"it is mismatched: {cause}"
            continue
        prompt = prompt_of(call)
        weights = prompt.inputs.get("weights")
        yield Original(
            decision, call.book, date.fromisoformat(call.day), row.symbol, prompt.template,
            journal.calls.model(call), _as_recorded(row, answer_of(call)),
            None if weights is None else float(weights.get(row.symbol) or 0),
            partial(prompt_of, call),
        )  # fmt: skip


def _as_recorded(row: DecisionRow, reply: Answer) -> Answer:
    """A reply that could not be read at the time stays a fault, though it can be read today."""
    answer = reply.about(row.symbol)
    if row.fault in ("invalid_json", "repeated_key"):
        return replace(answer, decision=Decision.faulted(row.fault, row.reason))
    return answer
