"""How often each section of a book's prompts had something to show."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from trader_core.analysis.comparison import Comparison


def section_coverage(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yield, for each book and section, how many prompts had it, and in how many it had data.

    Prompts from journal format 1 do not say, and are left out.
    """
    for book in comparison.books:
        prompts, available = Counter[str](), Counter[str]()
        for used in book.usage:
            if comparison.since[book.name] <= used.day <= comparison.last:
                prompts.update(used.prompts)
                available.update(used.available)
        for name, count in prompts.items():
            yield {
                "book": book.name,
                "section": name,
                "prompts": count,
                "available": available[name],
            }
