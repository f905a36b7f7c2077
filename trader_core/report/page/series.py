"""The lines of the page's charts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.metrics import TRADING_DAYS, drawdowns, growth_curve
from trader_core.analysis.segments import unversioned_edits
from trader_core.analysis.skill import Skills
from trader_core.analysis.verdict import FIRST_DAY, band
from trader_core.api.bars import Series
from trader_core.report.tables import holding_label

Line = dict[str, Any]


def curves(comparison: Comparison, labels: Mapping[str, str], drawn: Collection[str]) -> list[Line]:
    """Return each book's and each baseline's. `changes` are the days of a new setup or code."""
    last, lines = comparison.last, []
    for book in comparison.books:
        first = comparison.since[book.name]
        edits = [edit.day for edit in unversioned_edits(comparison.journal, book.name)]
        changes = [*(segment.first for segment in book.segments[1:]), *edits]
        line = _curve(
            labels[book.name], book.days[book.rows(first, last)], book.returns(first, last)
        )
        line |= {"book": book.name, "drawn": book.name in drawn}
        lines.append(line | {"changes": [day for day in changes if first <= day <= last]})
    if (benchmark := comparison.benchmark) and benchmark[0]:
        lines.append(_curve(f"{comparison.journal.header.benchmark} (benchmark)", *benchmark))
    if held := comparison.equal_weight:
        lines.append(_curve(holding_label(held[2]), *held[:2]))
    return lines


def _curve(label: str, days: Sequence[str], returns: Series) -> Line:
    gains, falls = _rounded(growth_curve(returns) - 1), _rounded(drawdowns(returns))
    return {"label": label, "days": days, "gains": gains, "falls": falls, "drawn": True}


def bands(comparison: Comparison, skills: Skills | None) -> dict[str, list[Line]]:
    """Return each mean so far with its interval, from the first day that has one."""
    gaps = (
        _band(
            f"{p.shadow.name} less {p.reference.name}",
            p.judged,
            p.differences * TRADING_DAYS,
            comparison.shadows,
        )
        for p in comparison.pairs
    )
    scores = _skill_bands(comparison, skills) if skills else ()
    return {"skill": list(filter(None, scores)), "returns": list(filter(None, gaps))}


def _skill_bands(comparison: Comparison, skills: Skills) -> Iterator[Line | None]:
    reference, *shadows = comparison.books
    for books in [*([book] for book in comparison.books), *([one, reference] for one in shadows)]:
        if skill := skills.of(*books):
            label = " less ".join(book.name for book in books)
            yield _band(label, skill.days, skill.scores, skills.tests)


def _band(label: str, days: Sequence[str], values: Series, tests: int) -> Line | None:
    if len(values) <= FIRST_DAY:
        return None
    mean, radius = (_rounded(series[FIRST_DAY - 1 :]) for series in band(values, tests))
    return {"label": label, "days": days[FIRST_DAY - 1 :], "mean": mean, "radius": radius}


def _rounded(values: Series) -> list[float | None]:
    rounded: list[float | None] = np.where(np.isfinite(values), values.round(5), None).tolist()  # type: ignore[call-overload]
    return rounded
