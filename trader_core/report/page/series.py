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
    """Return the gain and drawdown lines of each book, the benchmark, and holding the symbols.

    `labels` has each book's name in the legend. The books in `drawn` are visible at first. A line's
    `changes` are the days on which its book's setup or code changed.
    """
    last = comparison.last
    lines = []
    for book in comparison.books:
        first = comparison.since[book.name]
        edits = [edit.day for edit in unversioned_edits(comparison.journal, book.name)]
        changes = [*(segment.first for segment in book.segments[1:]), *edits]
        line = _curve(
            labels[book.name], book.days[book.rows(first, last)], book.returns(first, last)
        )
        line |= {"book": book.name, "drawn": book.name in drawn}
        lines.append(line | {"changes": [day for day in changes if first <= day <= last]})
    if comparison.benchmark:
        days, returns = comparison.benchmark
        if days:
            lines.append(
                _curve(f"{comparison.journal.header.benchmark} (benchmark)", days, returns)
            )
    if comparison.equal_weight:
        days, returns, symbols = comparison.equal_weight
        lines.append(_curve(holding_label(symbols), days, returns))
    return lines


def _curve(label: str, days: Sequence[str], returns: Series) -> Line:
    """Return a line with the gain so far and the drawdown on each day, from daily returns."""
    gains, falls = _rounded(growth_curve(returns) - 1), _rounded(drawdowns(returns))
    return {"label": label, "days": days, "gains": gains, "falls": falls, "drawn": True}


def bands(comparison: Comparison, skills: Skills | None) -> dict[str, list[Line]]:
    """Return the chart lines that show how each verdict's mean and interval moved, day by day.

    Under "skill" are those of skill scores, and under "returns" those of each shadow's yearly gap
    in returns to the reference.
    """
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
    """Yield a chart line of running mean and interval for each book's skill, then for each pair's.

    A pair's is a shadow's score less the reference's. One with too few days is None. One
    whose memory was not tested has no line, as it has no verdict.
    """
    singles = [[book] for book in comparison.shown]
    pairs = [[shadow, skills.reference] for shadow in skills.shadows]
    for books in singles + pairs:
        if (skill := skills.of(*books)) and not skill.is_untested:
            label = " less ".join(book.name for book in books)
            yield _band(label, skill.days, skill.scores, skill.tests)


def _band(label: str, days: Sequence[str], values: Series, tests: int) -> Line | None:
    """Return a chart line: the running `mean` of daily values, and half its interval (`radius`).

    It is None for too few days. `tests` is how many verdicts are sought at once, which widens it.
    """
    if len(values) <= FIRST_DAY:
        return None
    mean, radius = (_rounded(series[FIRST_DAY - 1 :]) for series in band(values, tests))
    return {"label": label, "days": days[FIRST_DAY - 1 :], "mean": mean, "radius": radius}


def _rounded(values: Series) -> list[float | None]:
    """Return the values for JSON: rounded to five places, with None for any that is not finite."""
    rounded: list[float | None] = np.where(np.isfinite(values), values.round(5), None).tolist()  # type: ignore[call-overload]
    return rounded
