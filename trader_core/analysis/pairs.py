"""Compares one shadow with the reference book, over the days on which neither changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from trader_core.analysis.memory import Memory
from trader_core.analysis.metrics import between
from trader_core.analysis.performance import Performance
from trader_core.analysis.verdict import Verdict, judge
from trader_core.api.bars import Series


@dataclass(frozen=True, slots=True)
class Pair:
    """A shadow and the reference, with their daily gaps in return and the verdict on those."""

    shadow: Performance
    reference: Performance
    days: list[str]
    judged: list[str]
    """The days after the first, without the `remembered` and those on which either was halted."""
    remembered: int
    """How many days were left out since a model behind either book may remember them."""
    differences: Series
    """On each of those, the shadow's return less the reference's."""
    net_of_model_cost: bool
    verdict: Verdict
    before_model_cost: Verdict

    @classmethod
    def between(
        cls,
        shadow: Performance,
        reference: Performance,
        first: str,
        last: str,
        shadows: int,
        memory: Memory,
    ) -> Self:
        """Judge the gap between two books from `first` to `last`, net of model cost if known.

        `shadows` is how many books are judged against the reference. The more there are, the larger
        a gap must be, so that none wins by luck.
        """
        books = (shadow, reference)
        own_days = [book.days[book.rows(first, last)] for book in books]
        days = sorted(set(own_days[0]).intersection(own_days[1]))  # An outage can cost one a mark.
        remembered = np.logical_or(*(memory.taints_returns(book, days[1:]) for book in books))
        free = [
            not is_remembered and day not in shadow.halted and day not in reference.halted
            for day, is_remembered in zip(days[1:], remembered, strict=True)
        ]

        def gaps(series: Sequence[Series]) -> Series:
            """Return the shadow's daily returns less the reference's, on the judged days."""
            ours, theirs = (between(days, *pair) for pair in zip(own_days, series, strict=True))
            return np.compress(free, np.round(ours - theirs, 12))

        gross = gaps([book.returns(first, last) for book in books])
        net = [book.net_returns(first, last) for book in books]
        known_net = [returns for returns in net if returns is not None]
        is_net = len(known_net) == len(books)
        differences = gaps(known_net) if is_net else gross
        return cls(
            shadow=shadow,
            reference=reference,
            days=days,
            judged=list(compress(days[1:], free)),
            remembered=int(remembered.sum()),
            differences=differences,
            net_of_model_cost=is_net,
            verdict=judge(differences, shadows),
            before_model_cost=judge(gross, shadows),
        )
