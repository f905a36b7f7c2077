"""Chooses the recorded decisions to ask again."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.registry import Registry
from trader_core.journal.calls import Answer, Call
from trader_core.journal.decisions import Filter
from trader_core.journal.journal import Journal
from trader_core.prompt.template import Prompt
from trader_core.replay.verify import Verifier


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
    prompt: Prompt
    model: Mapping[str, Any]
    answer: Answer

    @property
    def sections(self) -> list[str]:
        return list(self.prompt.inputs["sections"])


def select(
    journal: Journal, registry: Registry, selection: Selection
) -> tuple[list[Original], dict[int, str]]:
    """Return the decisions that a model replied to, and by id those that fail their check."""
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

    verifier, originals, refused = Verifier(journal, registry), [], {}
    for decision in chosen:
        call = calls[decision]
        if cause := verifier.check(call).mismatch:
            refused[decision] = f"it is mismatched: {cause}"
            continue
        place = decision, call.book, date.fromisoformat(call.day), call.symbol
        prompt, model = journal.calls.prompt(call), journal.calls.model(call)
        originals.append(Original(*place, prompt, model, _as_recorded(journal, decision, call)))
    return originals, refused


def _as_recorded(journal: Journal, decision: int, call: Call) -> Answer:
    """A reply that could not be read at the time stays a fault, though it can be read today."""
    answer, row = call.outcome.answer(call.id), journal.decisions.get(decision)
    if row and row.fault in ("invalid_json", "repeated_key"):
        return replace(answer, decision=Decision.faulted(row.fault, row.reason))
    return answer
