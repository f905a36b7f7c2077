"""One shadow against the reference book, over the days on which neither changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from trader_core.analysis.metrics import TRADING_DAYS, growth_curve
from trader_core.analysis.performance import Track
from trader_core.analysis.verdict import FIRST_DAY, Verdict, judge
from trader_core.api import fmt
from trader_core.api.bars import Series

_NOTABLE_EXPOSURE_GAP = 0.1


@dataclass(frozen=True, slots=True)
class Duel:
    shadow: Track
    reference: Track
    days: list[str]
    differences: Series
    net_of_model_cost: bool
    verdict: Verdict

    @classmethod
    def between(cls, shadow: Track, reference: Track, first: str, last: str, shadows: int) -> Self:
        tracks = (shadow, reference)
        own_days = [track.days[track.rows(first, last)] for track in tracks]
        days = sorted(set(own_days[0]).intersection(own_days[1]))
        net = [track.net_returns(first, last) for track in tracks]
        known = [returns for returns in net if returns is not None]
        series = known if len(known) == 2 else [track.returns(first, last) for track in tracks]
        ours, theirs = (_on(days, *pair) for pair in zip(own_days, series, strict=True))
        differences = np.round(ours - theirs, 12)
        return cls(
            shadow, reference, days, differences, len(known) == 2, judge(differences, shadows)
        )

    def sentence(self) -> str:
        verdict, name, other = self.verdict, self.shadow.name, self.reference.name
        since = f"{verdict.days} day{'s' * (verdict.days != 1)} since {self.days[0]}"
        if verdict.gap is None:
            return f"{name} is undecided against {other}: {since}, and a verdict takes {FIRST_DAY}."
        if not self.differences.any():
            return (
                f"{name} is undecided against {other}: their returns were identical on all {since}."
            )
        relation = {"ahead": "ahead of", "behind": "behind", "undecided": "undecided against"}
        parts = [
            f"{name} is {relation[verdict.word]} {other}: {fmt.percent(verdict.gap)} a year "
            f"({fmt.percent(verdict.low)} to {fmt.percent(verdict.high)}) over {since}."
        ]
        if verdict.word == "undecided":
            parts.append(
                f"A gap like this would take {_roughly(verdict.days_needed)} to tell from luck."
            )
        ours, theirs = (
            t.exposure(self.days[0], self.days[-1]) for t in (self.shadow, self.reference)
        )
        if ours is not None and theirs is not None and abs(ours - theirs) >= _NOTABLE_EXPOSURE_GAP:
            parts.append(f"It may only reflect exposure: {ours:.0%} invested against {theirs:.0%}.")
        if not self.net_of_model_cost:
            parts.append("Model cost is unknown, and left out.")
        return " ".join(parts)


def _on(days: list[str], own_days: Sequence[str], returns: Series) -> Series:
    """Returns between the days that both books have; one can lack a mark after an outage."""
    if len(days) == len(own_days):
        return returns
    curve = growth_curve(returns)[np.isin(own_days, days)]
    return curve[1:] / curve[:-1] - 1


def _roughly(days: int | None) -> str:
    if days is None:
        return "over 30 more years"
    if days < 60:
        return f"about {days} more trading days"
    if days < 2 * TRADING_DAYS:
        return f"about {days / 21:.0f} more months"
    return f"about {days / TRADING_DAYS:.0f} more years"
