"""Judges many settings of one book at once, allowing for how many were tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trader_core.analysis import metrics
from trader_core.analysis.members import MemberCoverage
from trader_core.analysis.memory import Doubts
from trader_core.api.bars import Series

LEVEL = 0.025
"""At 0.05, rules that buy dips would win up to 8% of sweeps on random walks."""
FEWEST_DAYS = 60
_BLOCK_DAYS, _DRAWS, _YEARS_BEFORE_A_CHOICE = 10, 1000, 3


class Choice(NamedTuple):
    """The setting that had done best before a year began, and the days on which it is then used."""

    setting: int
    days: slice
    """The returns for which it is kept."""


class SourcesRecord(NamedTuple):
    """What a sweep's report needs of the books whose outlooks the swept one reads."""

    models: Sequence[Mapping[str, Any]] = ()
    """The record of each model that they ask."""
    cost: Decimal | None = Decimal(0)
    """The dollars that their replies have cost, whenever they were paid; None if unknown."""
    doubts: Doubts | None = None
    """About each of the sweep's days."""
    has_signals: bool = False


@dataclass(frozen=True, eq=False)
class SweepReturns:
    """The daily results of a sweep: of each setting, and of holding the symbols."""

    book: str
    days: Sequence[date]
    values: Sequence[Mapping[str, Any]]
    faulted: Sequence[bool]
    equity: Series
    cash: Series
    """Both have a row for each setting."""
    holding: Series
    """The daily returns of holding the symbols."""
    symbols: int
    made_up: bool
    members: MemberCoverage | None = None
    """None unless the book's universe is the shared one, and goes by a list of members."""
    sources: SourcesRecord = field(default_factory=SourcesRecord)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """All values of each key, in the order given. Some combinations may have been left out."""

    @cached_property
    def returns(self) -> Series:
        """The daily returns, with a row for each setting."""
        return self.equity[:, 1:] / self.equity[:, :-1] - 1

    @cached_property
    def invested(self) -> Series:
        """The share of equity that was not cash, by setting, at each close after the first."""
        return (1 - self.cash / self.equity)[:, 1:]

    @cached_property
    def excess(self) -> Series:
        """Each setting's daily returns, less those of holding the symbols with as much invested.

        A setting that is 60% invested on average is measured against 60% of holding's return. Days
        before the symbols' first move and after their last are left out, as they would only lower
        that average.
        """
        moved = np.flatnonzero(self.holding)
        start, end = (moved[0], moved[-1] + 1) if len(moved) else (0, len(self.holding))
        exposures = self.invested[:, start:end].mean(axis=1)
        return np.asarray(self.returns[:, start:end] - np.outer(exposures, self.holding[start:end]))

    @cached_property
    def best(self) -> int | None:
        """The index of the setting whose `excess` has the best Sharpe ratio; None if none has."""
        return _index_of_highest([metrics.sharpe(lead) for lead in self.excess])

    @cached_property
    def choices(self) -> list[Choice]:
        """For each calendar year from the fourth, the setting with the best Sharpe until then."""
        days = self.days[1:]
        choices = []
        new_years = [at for at in range(1, len(days)) if days[at].year != days[at - 1].year]
        for start, end in pairwise([*new_years[_YEARS_BEFORE_A_CHOICE - 1 :], len(days)]):
            chosen = _index_of_highest([metrics.sharpe(row[:start]) for row in self.returns])
            if chosen is not None:
                choices.append(Choice(chosen, slice(start, end)))
        return choices

    @property
    def named(self) -> set[int]:
        """The indices of the settings that the report names: the best, and each year's choice."""
        named = (self.best, *(choice.setting for choice in self.choices))
        return {setting for setting in named if setting is not None}


def p_value(excess: Series) -> float | None:
    """Return the chance that the best setting would do so well if none were better than holding.

    `excess` has a row for each setting: its daily returns less those of holding the symbols. This
    is Hansen's test of superior predictive ability. None means too few days, or no trades.
    """
    varying = np.unique(excess[excess.std(axis=1) > 0], axis=0) if excess.size else excess
    if excess.shape[1] < FEWEST_DAYS or not len(varying):
        return None
    # Scaled once here. Left to scale each draw anew, the library takes twenty times as long.
    losses = np.ascontiguousarray(-varying.T / varying.std(axis=1))
    test = spa_test()(np.zeros(len(losses)), losses, _BLOCK_DAYS, _DRAWS, studentize=False, seed=0)
    test.compute()
    return float(test.pvalues["consistent"])


def spa_test() -> Any:
    """Import and return the class of Hansen's test, which takes a second the first time."""
    from arch.bootstrap import SPA

    return SPA


def _index_of_highest(measures: Sequence[float | None]) -> int | None:
    """Return the index of the highest value, or the first of equal ones; None if all are None."""
    known = {at: measure for at, measure in enumerate(measures) if measure is not None}
    return max(known, key=lambda at: known[at], default=None)
