"""Runs sections under a deadline and a size cap, and puts their blocks into a prompt."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from threading import Lock
from typing import Any

from pydantic_core import from_json

from trader_core.api.errors import NoCoverage
from trader_core.api.feed import AsOf
from trader_core.api.secrets import describe, redact
from trader_core.api.section import Context, Facts
from trader_core.common import json_text
from trader_core.common.deadlines import DeadlinePassed, Job, each_within, in_background
from trader_core.common.fair_order import fair_order
from trader_core.common.overlapping import Task, overlapping
from trader_core.common.own_data import CallsOnly, on_behalf_of
from trader_core.prompt.template import (
    ALL_SYMBOLS,
    EMPTY,
    MAX_BLOCK_CHARS,
    MISSING,
    NOT_AVAILABLE,
    SHOWN,
    Layout,
    Messages,
    Prompt,
    Slot,
    Template,
    frame,
    render_block,
    require_length,
    stamps_in,
)

MAX_FACTS_CHARS = 64_000
_THREADS = 8
_TIMEOUTS_BEFORE_GIVING_UP = 8
OF_A_BOOK = ("book", "portfolio")
"""The scopes whose sections see the book."""
_FETCHED = ("news", "analyst", "earnings")


@dataclass(frozen=True, slots=True)
class Block:
    """One section's part of a prompt: its text and facts, or the error that left it without any."""

    text: str = NOT_AVAILABLE
    facts: Facts | None = None
    error: str | None = None
    failed: bool = False
    """True if the section broke, and False if it only had nothing to show."""
    is_empty: bool = False
    """Its text only says that there is nothing, such as no recent news."""

    @property
    def state(self) -> str:
        """`SHOWN`, `EMPTY` or `MISSING`."""
        if not self.available:
            return MISSING
        return EMPTY if self.is_empty else SHOWN

    @property
    def available(self) -> bool:
        """Whether the section has something to show."""
        return self.text != NOT_AVAILABLE

    def record(self) -> dict[str, Any]:
        """Return what is stored with the prompt: the facts, or the error and its status."""
        if self.error is None:
            return {"facts": self.facts}
        return {"error": self.error, "status": "failed" if self.failed else "no_coverage"}


_GIVEN_UP = Block(error="skipped after it timed out again and again", failed=True)


def gather_block(slot: Slot, context: Context) -> Block:
    """Have a section gather its facts and write its text. This raises whatever it raises.

    For a section about the whole portfolio, the limits on size are multiplied by its symbols.
    """
    kind = type(slot.section)
    owner = CallsOnly(kind) if context.as_of.live else kind
    gathered = on_behalf_of(owner, slot.section.gather, context)
    if gathered is None:
        raise NoCoverage("the section found nothing")
    if not isinstance(gathered, Mapping):
        raise TypeError(f"gather returned {type(gathered).__name__}, not a dict or None")
    stored = redact(json_text.dump(dict(gathered)))
    is_of_all_symbols = slot.section.scope == "portfolio"
    symbols = max(len(context.books), 1) if is_of_all_symbols else 1
    require_length("the facts take", stored, MAX_FACTS_CHARS * symbols)
    facts = json_text.load(stored)
    text = render_block(slot.section, facts)
    if is_of_all_symbols:
        require_length("the block has", text, MAX_BLOCK_CHARS * symbols)
    return Block(text, from_json(stored), is_empty=bool(slot.section.is_empty(facts)))


_Gathered = list[tuple[Slot, Block | Exception]]


def _jobs(slots: Sequence[Slot], context: Context) -> list[Job[Block]]:
    """Return the job of gathering each section's block. Only some scopes are shown the book."""
    without_book = replace(context, book=None, books={}) if context.books else context
    jobs: list[Job[Block]] = []
    for slot in slots:
        visible = context if slot.section.scope in OF_A_BOOK else without_book
        jobs.append((slot.timeout_seconds, partial(gather_block, slot, visible)))
    return jobs


def _gather_slots(slots: Sequence[Slot], context: Context) -> _Gathered:
    """Run each section within its deadline, and pair its slot with its block or its exception.

    In a run for today, sections that use different feeds run side by side, so that two which hang
    cost one timeout.
    """

    def gather_in_turn(lane: Sequence[Slot]) -> _Gathered:
        return list(zip(lane, each_within(_jobs(lane, context)), strict=True))

    if not context.as_of.live:
        return gather_in_turn(slots)
    lanes: dict[str | None, list[Slot]] = {}
    for slot in slots:
        kind = next((kind for kind in _FETCHED if slot.feeds.get(kind)), None)
        lanes.setdefault(kind, []).append(slot)
    running = [in_background(partial(gather_in_turn, lane)) for lane in lanes.values()]
    return [gathered for lane in running for gathered in lane.result()]


def _block_of(outcome: Block | Exception) -> Block:
    """Return the block as it is, or turn an exception into a block that is not available."""
    if isinstance(outcome, Block):
        return outcome
    return Block(error=describe(outcome), failed=not isinstance(outcome, NoCoverage))


class Gatherer:
    """Runs the prompts' sections for one day. A block that depends on no book is shared by all."""

    def __init__(self) -> None:
        self._market: dict[tuple[str, str], Block] = {}
        self._day: dict[str, Block] = {}
        self._given_up: set[str] = set()

    def gather(
        self,
        template: Template,
        symbols: Sequence[str],
        context_of: Callable[[str | None], Context],
    ) -> list[dict[str, Block]]:
        """Return each symbol's blocks by section name. Slow symbols are gathered in parallel.

        `context_of` takes a symbol, or None for the context of the whole day. If a source fails on
        the way, the symbols that come last go without, so the order changes from day to day.
        """
        if not symbols:
            return []
        of_the_day = context_of(None)
        order = fair_order(symbols, of_the_day.as_of.day)
        gathered = self._gather_in_order(template, order, context_of, of_the_day)
        by_symbol = dict(zip(order, gathered, strict=True))
        return [by_symbol[symbol] for symbol in symbols]

    def _gather_in_order(
        self,
        template: Template,
        symbols: Sequence[str],
        context_of: Callable[[str], Context],
        of_the_day: Context,
    ) -> list[dict[str, Block]]:
        """Return the blocks of each symbol, starting on them in the order given."""
        of_the_book = self._gather_shown_once(template, symbols, of_the_day)
        timeouts = {slot.section.name: _Timeouts() for slot in template.slots}

        def task_of(index: int) -> Task[dict[str, Block]]:
            """Return the task that gives a symbol's blocks, gathering those not yet kept."""
            symbol = symbols[index]
            blocks = {name: self._market.get((name, symbol), _GIVEN_UP) for name in timeouts}
            blocks |= of_the_book
            due = [
                slot
                for slot in template.slots
                if blocks[name := slot.section.name] is _GIVEN_UP
                and name not in self._given_up
                and index < timeouts[name].give_up_at
            ]

            def finish(gathered: Iterable[tuple[Slot, Block | Exception]]) -> dict[str, Block]:
                for slot, outcome in gathered:
                    if isinstance(outcome, DeadlinePassed):
                        timeouts[slot.section.name].add(index)
                    blocks[slot.section.name] = _block_of(outcome)
                return blocks

            if not due:
                return Task([], finish)
            context = context_of(symbol)
            if context.as_of.live:
                return Task([], lambda _: finish(_gather_slots(due, context)))
            return Task(
                _jobs(due, context), lambda outcomes: finish(zip(due, outcomes, strict=True))
            )

        gathered = overlapping(task_of, len(symbols), _THREADS)
        for slot in template.slots:
            if not slot.is_shown_once:
                self._keep_blocks(slot, symbols, gathered, timeouts[slot.section.name].give_up_at)
        return gathered

    def _gather_shown_once(
        self, template: Template, symbols: Sequence[str], context: Context
    ) -> dict[str, Block]:
        """Run the sections about the whole day or portfolio, and return the latter's blocks.

        Those about the day are kept for all books.
        """
        new = [s for s in template.slots if s.is_shown_once and s.section.name not in self._day]
        of_the_book: dict[str, Block] = {}
        for slot, outcome in _gather_slots(new, context):
            kept = self._day if slot.section.scope == "day" else of_the_book
            kept[slot.section.name] = _block_of(outcome)
        for name, block in self._day.items():
            self._market |= {(name, symbol): block for symbol in symbols}
        return of_the_book

    def _keep_blocks(
        self, slot: Slot, symbols: Sequence[str], gathered: list[dict[str, Block]], end: float
    ) -> None:
        """Keep one section's blocks for later books, unless they depend on the book.

        `end` is the index at which the section was given up. A block from there on is dropped even
        if a thread has got it, so that timing changes no prompt.
        """
        name = slot.section.name
        if end <= len(symbols):
            self._given_up.add(name)
        for index, (symbol, blocks) in enumerate(zip(symbols, gathered, strict=True)):
            if index >= end:
                blocks[name] = self._market.get((name, symbol), _GIVEN_UP)
            if slot.section.scope != "book":
                self._market[name, symbol] = blocks[name]


class _Timeouts:
    """Records at which places in the day's list of symbols one section timed out.

    From the place `give_up_at` on, the section is skipped.
    """

    def __init__(self) -> None:
        self._at: set[int] = set()
        self._lock = Lock()
        self.give_up_at = math.inf

    def add(self, index: int) -> None:
        """Record a timeout at this index. Enough of them in a row set `give_up_at`."""
        with self._lock:
            self._at.add(index)
            for start in range(index - _TIMEOUTS_BEFORE_GIVING_UP + 1, index + 1):
                end = start + _TIMEOUTS_BEFORE_GIVING_UP
                if self._at.issuperset(range(start, end)):
                    self.give_up_at = min(self.give_up_at, end)


def assemble_each(
    template: Template, as_of: AsOf, by_symbol: Mapping[str, Mapping[str, Block]]
) -> dict[str, Prompt]:
    """Return one prompt for each symbol, built from its blocks."""
    prompt = _prompt_builder(template)
    return {
        s: prompt(_prompt_inputs(s, as_of, blocks), {s: blocks}) for s, blocks in by_symbol.items()
    }


def assemble_portfolio(
    template: Template,
    as_of: AsOf,
    by_symbol: Mapping[str, Mapping[str, Block]],
    weights: Mapping[str, float],
) -> Prompt:
    """Return one prompt on all symbols, in which the blocks that they share come once.

    `weights` are the holdings' percents of equity. They are stored, for a replay to score by.
    """
    inputs, blocks = _on_several(template, as_of, by_symbol)
    return _prompt_builder(template)({**inputs, "weights": weights}, blocks)


def assemble_groups(
    template: Template,
    as_of: AsOf,
    by_symbol: Mapping[str, Mapping[str, Block]],
    groups: Iterable[Iterable[str]],
) -> list[Prompt]:
    """Return a forecast's prompt on each group, with its symbols in the day's shuffled order.

    A symbol that has no blocks is left out.
    """
    prompt = _prompt_builder(template)
    prompts = []
    for group in groups:
        if order := fair_order([symbol for symbol in group if symbol in by_symbol], as_of.day):
            inputs, blocks = _on_several(template, as_of, {s: by_symbol[s] for s in order})
            prompts.append(prompt({**inputs, "order": order}, blocks))
    return prompts


def _on_several(
    template: Template, as_of: AsOf, by_symbol: Mapping[str, Mapping[str, Block]]
) -> tuple[Facts, Mapping[str, Mapping[str, Block]]]:
    """Return the inputs and the blocks of a prompt on these symbols. Shared blocks come once."""
    once = [slot.section.name for slot in template.slots if slot.is_shown_once]
    shared = {name: next(iter(by_symbol.values()))[name] for name in once}
    own = {
        symbol: {name: block for name, block in blocks.items() if name not in shared}
        for symbol, blocks in by_symbol.items()
    }
    inputs = {
        **_prompt_inputs(ALL_SYMBOLS, as_of, shared),
        "symbols": {symbol: _records(blocks) for symbol, blocks in own.items()},
    }
    return inputs, {ALL_SYMBOLS: shared, **own}


def _prompt_inputs(symbol: str, as_of: AsOf, blocks: Mapping[str, Block]) -> Facts:
    """Return what a prompt is rebuilt from: its `symbol`, `today`, `last_bar` and `sections`."""
    return {
        "symbol": symbol,
        "today": str(as_of.time.date()),
        "last_bar": str(as_of.day),
        "sections": _records(blocks),
    }


def _records(blocks: Mapping[str, Block]) -> Facts:
    """Return the stored form of each block, by section name."""
    return {name: block.record() for name, block in blocks.items()}


def _prompt_builder(
    template: Template,
) -> Callable[[Facts, Mapping[str, Mapping[str, Block]]], Prompt]:
    """Return a function that builds a template's prompt from its inputs and blocks.

    What all its prompts share is worked out once.
    """
    names = [slot.section.name for slot in template.slots]
    system = template.instructions()
    record = template.record()
    stamps = stamps_in(record)
    schema = template.reply_schema()

    def prompt(inputs: Facts, blocks: Mapping[str, Mapping[str, Block]]) -> Prompt:
        """Build one prompt. A section counts as missing if any symbol lacks it."""
        user = frame(inputs, stamps, names, lambda symbol, name: blocks[symbol][name].text)
        missing = {n: None for own in blocks.values() for n, b in own.items() if not b.available}
        messages = Messages(system, user)
        return Prompt(messages, record, inputs, schema, list(missing), _states(names, blocks))

    return prompt


def _states(names: Sequence[str], blocks: Mapping[str, Mapping[str, Block]]) -> dict[str, str]:
    """Return `Prompt.states`, given each symbol's blocks and any that they share."""
    shared = blocks.get(ALL_SYMBOLS, {})
    each = [
        {**shared, **blocks[s]} if shared else blocks[s] for s in sorted(blocks) if s != ALL_SYMBOLS
    ]
    states = {name: "".join([own[name].state for own in each]) for name in names}
    return {name: state for name, state in states.items() if state.strip(SHOWN)}


def sample_messages(template: Template, symbols: int = 1) -> Messages:
    """Return the prompt with each section's first sample. One on several has `symbols`."""
    as_of = AsOf(date(2024, 3, 8), datetime(2024, 3, 8, 21, tzinfo=UTC), live=False)
    blocks = {slot.section.name: Block(sample_block(slot)) for slot in template.slots}
    if template.layout is Layout.ONE_SYMBOL:
        [prompt] = assemble_each(template, as_of, {"SAMPLE (made-up facts)": blocks}).values()
        return prompt.messages
    by_symbol = {f"MADE-UP-{number + 1}": blocks for number in range(symbols)}
    return assemble_portfolio(template, as_of, by_symbol, {}).messages


def sample_block(slot: Slot) -> str:
    """Return the text that a section renders from its first sample."""
    facts = next(iter(slot.section.samples), None)
    return render_block(slot.section, json_text.load(json_text.dump(facts)))
