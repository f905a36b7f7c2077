"""Holds one shadow against the reference book, over the days on which neither changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from trader_core.analysis.metrics import growth_curve
from trader_core.analysis.performance import Performance
from trader_core.analysis.verdict import Verdict, judge
from trader_core.api.bars import Series


@dataclass(frozen=True, slots=True)
class Pair:
    shadow: Performance
    reference: Performance
    days: list[str]
    judged: list[str]
    """The days after the first, without those on which either book was halted."""
    differences: Series
    """On each of those, the shadow's return less the reference's."""
    net_of_model_cost: bool
    verdict: Verdict

    @classmethod
    def between(
        cls, shadow: Performance, reference: Performance, first: str, last: str, shadows: int
    ) -> Self:
        books = (shadow, reference)
        own_days = [book.days[book.rows(first, last)] for book in books]
        days = sorted(set(own_days[0]).intersection(own_days[1]))
        net = [book.net_returns(first, last) for book in books]
        known = [returns for returns in net if returns is not None]
        series = known if len(known) == 2 else [book.returns(first, last) for book in books]
        ours, theirs = (_on(days, *pair) for pair in zip(own_days, series, strict=True))
        free = [day not in shadow.halted and day not in reference.halted for day in days[1:]]
        judged = list(compress(days[1:], free))
        differences = np.round(ours - theirs, 12)[np.array(free, dtype=bool)]
        verdict = judge(differences, shadows)
        return cls(shadow, reference, days, judged, differences, len(known) == 2, verdict)


def _on(days: list[str], own_days: Sequence[str], returns: Series) -> Series:
    """Return the returns between the days that both books have. An outage can cost one a mark."""
    if len(days) == len(own_days):
        return returns
    curve = growth_curve(returns)[np.isin(own_days, days)]
    return curve[1:] / curve[:-1] - 1
