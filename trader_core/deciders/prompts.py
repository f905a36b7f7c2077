"""Builds the prompts of one book on one day, from its sections' blocks."""

from collections.abc import Iterable, Mapping, Sequence

from trader_core.api.decision import Decision
from trader_core.api.section import BookView, Context, PastDecision
from trader_core.deciders.decider import BookDay
from trader_core.journal.journal import Journal
from trader_core.prompt.groups import Group
from trader_core.prompt.sections import (
    Block,
    Gatherer,
    assemble_each,
    assemble_groups,
    assemble_portfolio,
)
from trader_core.prompt.template import ALL_SYMBOLS, Layout, Prompt, Template

PastDecisions = Mapping[str, Sequence[PastDecision]]
"""A book's latest decisions on each symbol."""
Blocks = Mapping[str, Mapping[str, Block]]
"""For each symbol, its blocks by the section's name."""


def past_decisions(day: BookDay, symbols: Iterable[str], journal: Journal) -> PastDecisions:
    """Return the book's latest decisions on each symbol, under any name that it has had."""
    today = day.market.day
    former = day.market.snapshot.former_names(today)
    return {s: journal.decisions.recent(day.name, s, today, former.get(s)) for s in symbols}


def gather_blocks(
    template: Template, day: BookDay, past: PastDecisions, gatherer: Gatherer
) -> Blocks:
    """Run the sections for each symbol in `past`, and return its blocks by section name.

    `past` has the book's latest decisions on each symbol. Any thread may call this.
    """
    book, market, symbols = day.book, day.market, list(past)
    if template.layout is Layout.FORECAST:
        return dict(zip(symbols, gatherer.gather(template, symbols, market.context), strict=True))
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
        if symbol:
            return market.context(symbol, views[symbol])
        return market.context(None, whole, views)

    return dict(zip(symbols, gatherer.gather(template, symbols, context_of), strict=True))


def prompts_from(
    template: Template, day: BookDay, blocks: Blocks, groups: Sequence[Group] = ()
) -> list[Prompt]:
    """Return a prompt for each symbol, one for a whole portfolio, or one for each of `groups`.

    Only a forecast has groups. Without any, its symbols go into one prompt.
    """
    as_of, book = day.market.as_of, day.portfolio()
    if not blocks:
        return []
    if template.layout is Layout.FORECAST:
        return assemble_groups(template, as_of, blocks, groups or [tuple(blocks)])
    if template.layout is Layout.ONE_SYMBOL:
        return list(assemble_each(template, as_of, blocks).values())
    weights = {s: round(float(book.value(s) / (book.equity or 1)) * 100, 4) for s in book.holdings}
    return [assemble_portfolio(template, as_of, blocks, weights)]


def missing_section(template: Template, blocks: Mapping[str, Block]) -> Decision | None:
    """Return a faulted HOLD if a required section has nothing to show."""
    for slot in template.slots:
        block = blocks[slot.section.name]
        if slot.required and not block.available:
            cause = block.error or "it has nothing to show"
            reason = f"The required section {slot.section.name} is not available: {cause}"
            return Decision.faulted("section_missing", reason)
    return None
