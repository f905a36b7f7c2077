"""What a report says of forecasts, and of the books that trade on other books' outlooks."""

from collections import defaultdict
from collections.abc import Iterator

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.segments import models_of, setup_changes
from trader_core.report.sentences import contrast, plural


def activity(outlooks: int, faults: int) -> str:
    """Return a clause on what a forecast did on one day, such as "gave 498 outlooks"."""
    clause = f"gave {outlooks:,} {plural('outlook', outlooks)}"
    return f"{clause}, and had {faults:,} {plural('fault', faults)}" if faults else clause


def notes(comparison: Comparison) -> Iterator[str]:
    """Yield sentences on how the forecasts differ, and on what their readers take over."""
    yield from _contrast_notes(comparison)
    yield from _shared_bill_notes(comparison)
    yield from _failed_source_notes(comparison)


def _contrast_notes(comparison: Comparison) -> Iterator[str]:
    """Yield what sets each forecast apart from the reference's source, or else from the first."""
    if not comparison.forecasts:
        return
    last = comparison.last
    read = comparison.shown[0].sources_on(last)
    original = min(comparison.forecasts, key=lambda forecast: forecast.name not in read)
    for forecast in comparison.forecasts:
        if changes := list(setup_changes(original.setup_on(last), forecast.setup_on(last))):
            yield f"{forecast.name} differs from {original.name}: {contrast(changes)}."


def _shared_bill_notes(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence on the books whose model cost is also shown as that of their sources."""
    readers = defaultdict(list)
    for book in comparison.books:
        sources = book.setup_on(comparison.last).get("sources", {})
        payers = " and ".join(name for name, setup in sources.items() if models_of(setup))
        if payers and book.model_cost(comparison.since[book.name], comparison.last):
            readers[payers].append(book.name)
    for payers, names in readers.items():
        yield (
            f"The model cost of {', '.join(names)} includes the calls of {payers}, "
            "which were paid for only once."
        )


def _failed_source_notes(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence on each book that could not decide on some days, as a source had failed."""
    decisions, last = comparison.journal.decisions, comparison.last
    for book in comparison.books:
        if not book.sources_on(last):
            continue
        since = comparison.since[book.name]
        if days := decisions.count_faults(book.name, "source_failed", since, last):
            yield (
                f"{book.name} put off its decision on {len(days):,} {plural('day', len(days))} "
                f"when a source had failed, the last being {max(days)}."
            )
