"""Holds one shadow against the reference book, over the days on which neither changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from trader_core.analysis.metrics import between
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
    before_model_cost: Verdict

    @classmethod
    def between(
        cls, shadow: Performance, reference: Performance, first: str, last: str, shadows: int
    ) -> Self:
        books = (shadow, reference)
        own_days = [book.days[book.rows(first, last)] for book in books]
        days = sorted(set(own_days[0]).intersection(own_days[1]))  # An outage can cost one a mark.
        free = [day not in shadow.halted and day not in reference.halted for day in days[1:]]

        def gaps(series: Sequence[Series]) -> Series:
            ours, theirs = (between(days, *pair) for pair in zip(own_days, series, strict=True))
            return np.compress(free, np.round(ours - theirs, 12))

        gross = gaps([book.returns(first, last) for book in books])
        net = [returns for b in books if (returns := b.net_returns(first, last)) is not None]
        differences = gaps(net) if len(net) == 2 else gross
        verdicts = judge(differences, shadows), judge(gross, shadows)
        judged = list(compress(days[1:], free))
        return cls(shadow, reference, days, judged, differences, len(net) == 2, *verdicts)
