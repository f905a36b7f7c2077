"""Builds a book's prompts about a day's symbols, and checks that they may be sent."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from trader_core.api.decision import Decision
from trader_core.api.section import BookView, Context, PastDecision, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.deadlines import within
from trader_core.deciders.decider import BookDay
from trader_core.journal.journal import Journal
from trader_core.prompt.fingerprints import fingerprint, frame_fingerprint
from trader_core.prompt.sections import Block, Gatherer, assemble_each, assemble_portfolio
from trader_core.prompt.template import ALL_SYMBOLS, Prompt, Template

Past = Mapping[str, Sequence[PastDecision]]
"""A book's latest decisions on each symbol."""
Fingerprint = tuple[str, str, str]
"""A contributor's kind, its stamp, and the hash of its wording."""

_FINGERPRINT_SECONDS = 10


def past_decisions(day: BookDay, symbols: Iterable[str], journal: Journal) -> Past:
    today = day.market.day
    former = day.market.snapshot.former_names(today)
    return {s: journal.decisions.recent(day.name, s, today, former.get(s)) for s in symbols}


def gather_blocks(
    template: Template, day: BookDay, past: Past, gatherer: Gatherer
) -> dict[str, dict[str, Block]]:
    """Return the blocks of each symbol in `past`, by section. Any thread may call this."""
    book, market, symbols = day.book, day.market, list(past)
    views = {
        symbol: BookView(
            book.positions[symbol].view() if symbol in book.positions else None,
            day.permissions(symbol),
            past[symbol],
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


def fingerprints_of(template: Template) -> list[Fingerprint]:
    fingerprints = [("frame", *frame_fingerprint(template.frame_stamp))]
    contributors: list[tuple[str, Section | ModelStrategy]] = [("strategy", template.strategy)]
    contributors += [("section", slot.section) for slot in template.slots]
    for kind, contributor in contributors:
        with suppress(Exception):  # One that cannot render fails where it is used.
            found = within(_FINGERPRINT_SECONDS, partial(fingerprint, contributor))
            fingerprints.append((kind, *found))
    return fingerprints


def changed_wording(fingerprints: Iterable[Fingerprint], journal: Journal) -> Decision | None:
    """Return a faulted HOLD if the journal knows one of these stamps with other wording."""
    for kind, stamp, current in fingerprints:
        if journal.calls.first_wording(key := f"{kind} {stamp}", current) != current:
            reason = f"The wording of {key} has changed. Raise its version, or restore the wording."
            return Decision.faulted("wording_changed", reason)
    return None
