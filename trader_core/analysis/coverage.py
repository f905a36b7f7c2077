"""How often each section of a book's prompts had something to show."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from trader_core.analysis.comparison import Comparison


def section_coverage(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Prompts from journal format 1 do not say, and are left out."""
    calls = comparison.journal.calls
    for book in comparison.books:
        prompts, available = Counter[str](), Counter[str]()
        for sections, missing, count in calls.sections(
            book.name, comparison.since[book.name], comparison.last
        ):
            prompts.update(dict.fromkeys(sections, count))
            available.update({name: count for name in sections if name not in missing})
        for name, count in prompts.items():
            yield {
                "book": book.name,
                "section": name,
                "prompts": count,
                "available": available[name],
            }
