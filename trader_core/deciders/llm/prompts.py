"""Builds a book's prompts about a day's symbols, and checks that they may be sent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from trader_core.api.decision import Decision
from trader_core.api.section import BookView, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.deadlines import within
from trader_core.deciders.decider import BookDay
from trader_core.journal.journal import Journal
from trader_core.prompt.fingerprints import fingerprint, frame_fingerprint
from trader_core.prompt.sections import Block, Gatherer, assemble
from trader_core.prompt.template import Prompt, Template

_FINGERPRINT_SECONDS = 10


def build_prompts(
    template: Template, day: BookDay, symbols: Sequence[str], journal: Journal, gatherer: Gatherer
) -> list[tuple[Prompt, dict[str, Block]]]:
    """Return each symbol's prompt, with the blocks that it was made of."""
    book, market = day.book, day.market
    former = market.snapshot.former_names(market.day)
    views = {
        symbol: BookView(
            book.positions[symbol].view() if symbol in book.positions else None,
            day.permissions(symbol),
            journal.decisions.recent(day.name, symbol, market.day, former.get(symbol)),
            day.portfolio(),
        )
        for symbol in symbols
    }
    gathered = gatherer.gather(template, symbols, lambda s: market.context(s, views.get(s or "")))
    return [
        (assemble(template, symbol, market.as_of, blocks), blocks)
        for symbol, blocks in zip(symbols, gathered, strict=True)
    ]


def missing_section(template: Template, blocks: Mapping[str, Block]) -> Decision | None:
    """Return a faulted HOLD if a required section has nothing to show."""
    for slot in template.slots:
        block = blocks[slot.section.name]
        if slot.required and not block.available:
            cause = block.error or "it has nothing to show"
            reason = f"The required section {slot.section.name} is not available: {cause}"
            return Decision.faulted("section_missing", reason)
    return None


def changed_wording(template: Template, journal: Journal) -> Decision | None:
    """Return a faulted HOLD if the journal knows one of these stamps with other wording."""
    fingerprints = [("frame", *frame_fingerprint())]
    contributors: list[tuple[str, Section | ModelStrategy]] = [("strategy", template.strategy)]
    contributors += [("section", slot.section) for slot in template.slots]
    for kind, contributor in contributors:
        with suppress(Exception):  # One that cannot render fails where it is used.
            found = within(_FINGERPRINT_SECONDS, partial(fingerprint, contributor))
            fingerprints.append((kind, *found))
    for kind, stamp, current in fingerprints:
        if journal.calls.first_wording(key := f"{kind} {stamp}", current) != current:
            reason = f"The wording of {key} has changed. Raise its version, or restore the wording."
            return Decision.faulted("wording_changed", reason)
    return None
