"""Builds a book's prompts about a day's symbols, and checks that they may be sent."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from trader_core.api.decision import Decision
from trader_core.api.section import BookView, Context, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.deadlines import within
from trader_core.deciders.decider import BookDay
from trader_core.journal.journal import Journal
from trader_core.prompt.fingerprints import fingerprint, frame_fingerprint
from trader_core.prompt.sections import Block, Gatherer, assemble_each, assemble_portfolio
from trader_core.prompt.template import ALL_SYMBOLS, Prompt, Template

_FINGERPRINT_SECONDS = 10


def gather_blocks(
    template: Template, day: BookDay, symbols: Sequence[str], journal: Journal, gatherer: Gatherer
) -> dict[str, dict[str, Block]]:
    """Return each symbol's blocks, by section."""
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
    whole = BookView(None, day.permissions(ALL_SYMBOLS), (), day.portfolio())

    def context_of(symbol: str | None) -> Context:
        return (
            market.context(symbol, views[symbol]) if symbol else market.context(None, whole, views)
        )

    return dict(zip(symbols, gatherer.gather(template, symbols, context_of), strict=True))


def prompts_from(
    template: Template, day: BookDay, blocks: Mapping[str, Mapping[str, Block]]
) -> dict[str, Prompt]:
    """Return a prompt for each symbol or, for a portfolio's template, one for all of them."""
    as_of, book = day.market.as_of, day.portfolio()
    if not blocks:
        return {}
    if not template.is_of_a_portfolio:
        return assemble_each(template, as_of, blocks)
    weights = {s: round(float(book.value(s) / (book.equity or 1)) * 100, 4) for s in book.holdings}
    return {ALL_SYMBOLS: assemble_portfolio(template, as_of, blocks, weights)}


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
    fingerprints = [("frame", *frame_fingerprint(template.frame_stamp))]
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
