"""Chooses the recorded decisions to ask again."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.config.registry import Registry
from trader_core.journal.calls import Answer, Call
from trader_core.journal.decisions import DecisionRow, Filter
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
        return [part["stamp"].rpartition("@")[0] for part in self.prompt.template["sections"]]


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
    # The decisions of a portfolio share their call.
    check, prompt_of = lru_cache(verifier.check), lru_cache(journal.calls.prompt)
    for decision in chosen:
        call, row = calls[decision], journal.decisions.get(decision)
        assert row
        if cause := check(call).mismatch:
            refused[decision] = f"it is mismatched: {cause}"
            continue
        place = decision, call.book, date.fromisoformat(call.day), row.symbol
        prompt, model = prompt_of(call), journal.calls.model(call)
        originals.append(Original(*place, prompt, model, _as_recorded(row, call)))
    return originals, refused


def _as_recorded(row: DecisionRow, call: Call) -> Answer:
    """A reply that could not be read at the time stays a fault, though it can be read today."""
    answer = call.outcome.answer(call.id, call.symbol).about(row.symbol)
    if row.fault in ("invalid_json", "repeated_key"):
        return replace(answer, decision=Decision.faulted(row.fault, row.reason))
    return answer
