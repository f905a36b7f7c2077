"""Running sections under a deadline and a size cap, and putting their blocks into a prompt."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trader_core.api.errors import NoCoverage
from trader_core.api.secrets import describe, redact
from trader_core.api.section import BookView, Context, Facts
from trader_core.common import json_text
from trader_core.common.deadlines import DeadlinePassed, each_within
from trader_core.prompt.template import (
    NOT_AVAILABLE,
    Messages,
    Slot,
    Template,
    frame,
    render_block,
)

MAX_FACTS_CHARS = 64_000
_TIMEOUTS_BEFORE_GIVING_UP = 8


@dataclass(frozen=True, slots=True)
class Block:
    text: str = NOT_AVAILABLE
    facts: Facts | None = None
    error: str | None = None
    failed: bool = False
    """The section broke, as opposed to having nothing to show."""

    @property
    def available(self) -> bool:
        return self.text != NOT_AVAILABLE

    def record(self) -> dict[str, Any]:
        if self.error is None:
            return {"facts": self.facts}
        return {"error": self.error, "status": "failed" if self.failed else "no_coverage"}


_GIVEN_UP = Block(error="skipped after it timed out again and again", failed=True)


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: Messages
    template: Mapping[str, Any]
    inputs: Facts


def gather_block(slot: Slot, context: Context) -> Block:
    """Raises whatever the section raises."""
    gathered = slot.section.gather(context)
    if gathered is None:
        raise NoCoverage("the section found nothing")
    if not isinstance(gathered, Mapping):
        raise TypeError(f"gather returned {type(gathered).__name__}, not a dict or None")
    stored = redact(json_text.dump(dict(gathered)))
    if len(stored) > MAX_FACTS_CHARS:
        raise ValueError(
            f"the facts take {len(stored):,} characters; the limit is {MAX_FACTS_CHARS:,}"
        )
    return Block(render_block(slot.section, json_text.load(stored)), json_text.load(stored))


class Gatherer:
    """Gathers market blocks once per symbol and day, however many books show them."""

    def __init__(self) -> None:
        self._market: dict[tuple[str, str], Block] = {}
        self._timeouts: Counter[str] = Counter()

    def new_day(self) -> None:
        self._market.clear()

    def blocks(self, template: Template, context: Context, book: BookView) -> dict[str, Block]:
        blocks: dict[str, Block] = {}
        due, jobs = [], []
        for slot in template.slots:
            name = slot.section.name
            blocks[name] = self._market.get((name, context.symbol), _GIVEN_UP)
            if blocks[name] is _GIVEN_UP and self._timeouts[name] < _TIMEOUTS_BEFORE_GIVING_UP:
                given = replace(context, book=book) if slot.section.scope == "book" else context
                due.append(slot.section)
                jobs.append((slot.timeout_seconds, partial(gather_block, slot, given)))
        for section, future in zip(due, each_within(jobs), strict=True):
            name, error = section.name, future.exception()
            blocks[name] = (
                Block(error=describe(error), failed=not isinstance(error, NoCoverage))
                if error
                else future.result()
            )
            self._timeouts[name] = (
                self._timeouts[name] + 1 if isinstance(error, DeadlinePassed) else 0
            )
            if section.scope != "book":
                self._market[name, context.symbol] = blocks[name]
        return blocks


def assemble(template: Template, context: Context, blocks: Mapping[str, Block]) -> Prompt:
    inputs = {
        "symbol": context.symbol,
        "today": str(context.as_of.time.date()),
        "last_bar": str(context.bars.day(-1)),
        "sections": {name: block.record() for name, block in blocks.items()},
    }
    user = frame(inputs, template.stamps(), {name: block.text for name, block in blocks.items()})
    return Prompt(Messages(template.strategy.instructions(), user), template.record(), inputs)


def sample_messages(template: Template) -> Messages:
    """The prompt with each section's first sample."""
    header = {"symbol": "SAMPLE (made-up facts)", "today": "2024-03-08", "last_bar": "2024-03-08"}
    blocks = {slot.section.name: sample_block(slot) for slot in template.slots}
    return Messages(template.strategy.instructions(), frame(header, template.stamps(), blocks))


def sample_block(slot: Slot) -> str:
    facts = next(iter(slot.section.samples), None)
    return render_block(slot.section, json_text.load(json_text.dump(facts)))
