"""Chooses the recorded decisions to ask again."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from trader_core.prompt.template import Prompt
from trader_core.prompt.weights import faults_in_a_reply
from trader_core.replay.verify import Verifier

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

    @property
    def sections(self) -> list[str]:
        """The names of the sections in its prompt."""
        return [part["stamp"].rpartition("@")[0] for part in self.template["sections"]]


def select(
    journal: Journal, registry: Registry, selection: DecisionSelection, refused: dict[int, str]
) -> Iterator[Original]:
    """Yield the selected decisions that a model replied to, ready to be asked again.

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
        picked = random.Random(selection.seed).sample(range(len(chosen)), selection.sample)
        chosen = [chosen[index] for index in sorted(picked)]

    # The decisions of a portfolio share their call.
    check = lru_cache(_CALLS_AT_HAND)(Verifier(journal, registry).check)
    prompt_of = lru_cache(_CALLS_AT_HAND)(journal.calls.prompt)

    @lru_cache(_CALLS_AT_HAND)
    def answer_of(call: Call) -> tuple[Answer, ParsedReply]:
        answer = call.outcome.answer(call.id)
        return answer, read_and_check(prompt_of(call), answer)

    for decision in chosen:
        call, row = calls[decision], journal.decisions.get(decision)
        assert row
        if cause := check(call).mismatch:
            refused[decision] = f"it is mismatched: {cause}"
            continue
        prompt = prompt_of(call)
        weights = prompt.inputs.get("weights")
        answer, parsed = answer_of(call)
        yield Original(
            id=decision,
            book=call.book,
            day=date.fromisoformat(call.day),
            symbol=row.symbol,
            template=prompt.template,
            model=journal.calls.model(call),
            opinion=Opinion(_as_recorded(row, parsed), answer),
            weight_pct=None if weights is None else float(weights.get(row.symbol) or 0),
            prompt=partial(prompt_of, call),
        )


def read_and_check(prompt: Prompt, answer: Answer) -> ParsedReply:
    """Parse a model's answer to a prompt into decisions.

    In a portfolio's answer, a target weight that makes no sense for the book becomes a fault.
    """
    parsed = read_answer(prompt, answer)
    if not parsed.entries:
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
