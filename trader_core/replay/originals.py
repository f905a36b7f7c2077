"""Choosing the recorded decisions to ask again."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from trader_core.api.errors import InputError
from trader_core.config.registry import Registry
from trader_core.journal.calls import Answer, answer_of, prompt_of
from trader_core.journal.decisions import Filter
from trader_core.journal.store import Journal
from trader_core.prompt.sections import Prompt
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
    """The decisions that a model replied to, and by id those that fail their check."""
    where, values = selection.filter.where("d")
    rows = journal.rows(
        "SELECT d.id AS decision, c.* FROM decisions d JOIN calls c ON c.id = d.call"
        f" WHERE c.reply IS NOT NULL AND {where} ORDER BY d.id",
        *values,
    )
    if wanted := set(selection.ids):
        rows = [row for row in rows if row["decision"] in wanted]
        for missing in sorted(wanted - {row["decision"] for row in rows}):
            raise InputError(f"Decision {missing} is not among those that a model replied to.")
    if not rows:
        raise InputError(
            f"{journal.path} has no such decision of a model. A rule's cannot be replayed."
        )
    if selection.sample and selection.sample < len(rows):
        picked = random.Random(selection.seed).sample(range(len(rows)), selection.sample)
        rows = [rows[index] for index in sorted(picked)]

    verifier, originals, refused = Verifier(journal, registry), [], {}
    for row in rows:
        if cause := verifier.check(row)[1]:
            refused[row["decision"]] = f"it is mismatched: {cause}"
            continue
        place = row["decision"], row["book"], date.fromisoformat(row["day"]), row["symbol"]
        originals.append(
            Original(*place, prompt_of(journal, row), journal.kept(row["model"]), answer_of(row))
        )
    return originals, refused
