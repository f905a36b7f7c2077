"""Finds books that are set up alike. Whatever lies between them is chance."""

from collections.abc import Iterator
from dataclasses import dataclass

from trader_core.analysis import metrics
from trader_core.analysis.comparison import Comparison
from trader_core.analysis.performance import Performance
from trader_core.common.json_text import digest
from trader_core.journal.database import IsoDay


@dataclass(frozen=True, slots=True)
class Twins:
    """Two books with the same setup, and how far apart chance has put them since `first`."""

    twin: Performance
    original: Performance
    first: IsoDay
    return_gap: float | None
    """The twin's total return less the original's. Forecasts have none."""
    started_alike: bool
    """Both began on that day, so that neither had holdings from before."""
    halted: bool
    at_a_broker: bool


def twins_in(comparison: Comparison) -> Iterator[Twins]:
    """Yield each book whose latest setup equals that of an earlier one, paired with that one."""
    originals: dict[str, Performance] = {}
    header, last = comparison.journal.header, comparison.last
    for book in comparison.shown:
        setup = {k: v for k, v in book.setup_on(last).items() if k not in ("live", "broker")}
        if model := setup.get("model"):
            setup["model"] = {**model, "name": None}
        if not setup:
            continue
        original = originals.setdefault(digest(setup), book)
        if original is book:
            continue
        both = book, original
        first = max(max(comparison.since[b.name], b.comparable_since(last)) for b in both)
        ours, theirs = (metrics.total_return(b.returns(first, last)) for b in both)
        if book in comparison.forecasts:
            ours = theirs = None
        yield Twins(
            twin=book,
            original=original,
            first=first,
            return_gap=None if ours is None or theirs is None else ours - theirs,
            started_alike=all(b.days[0] == first for b in both),
            halted=any(first <= day <= last for b in both for day in b.halted),
            at_a_broker=header.broker != "sim" and header.live in (book.name, original.name),
        )
