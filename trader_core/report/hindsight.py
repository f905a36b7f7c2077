"""Whether a model may remember the days that it is judged on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Hindsight:
    """Where a model's days lie relative to its knowledge cut-off, and a sentence that says so."""

    model: str
    cutoff: str | None
    days: Literal["before", "after", "both", "unknown", "stand_in"]
    sentence: str


def hindsights(uses: Iterable[tuple[Mapping[str, Any], str]]) -> list[Hindsight]:
    """Return, for each model, whether it may remember the days on which it decided.

    Each of `uses` is a model's record with one such day, as ISO text.
    """
    models = {}
    days = defaultdict(list)
    for model, day in uses:
        key = model["name"], model["model"]
        models[key] = model
        days[key].append(day)
    return [_hindsight(model, min(days[key]), max(days[key])) for key, model in models.items()]


def _hindsight(model: Mapping[str, Any], first: str, last: str) -> Hindsight:
    """Compare the first and last day on which a model decided with its knowledge cut-off."""
    name, cutoff = model["model"], model["knowledge_cutoff"]
    if model["stand_in"]:
        sentence = (
            f"[models.{model['name']}] is a stand-in, "
            "whose results say nothing about language models."
        )
        return Hindsight(name, None, "stand_in", sentence)
    if cutoff is None:
        sentence = (
            f"The knowledge cut-off of {name} is unknown, so it may remember these days. "
            f"Set knowledge_cutoff in [models.{model['name']}]."
        )
        return Hindsight(name, None, "unknown", sentence)
    limit = f"the knowledge cut-off of {name} ({cutoff})"
    if first > cutoff:
        return Hindsight(name, cutoff, "after", f"These days lie after {limit}.")
    if last <= cutoff:
        sentence = f"These days lie before {limit}: it may remember what happened."
        return Hindsight(name, cutoff, "before", sentence)
    sentence = f"Some of these days lie before {limit}: it may remember what happened on those."
    return Hindsight(name, cutoff, "both", sentence)
