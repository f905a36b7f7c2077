"""One book's recorded worth, day by day."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis import metrics
from trader_core.analysis.segments import Segment, segments_of
from trader_core.api.bars import Series
from trader_core.books.rates import Rates
from trader_core.journal.calls import Usage
from trader_core.journal.journal import Journal

_HALF_A_CENT = 0.005


@dataclass(frozen=True, slots=True, eq=False)
class Performance:
    """One book's equity, cash and model usage on each recorded day, with its segments."""

    name: str
    days: Sequence[str]
    equity: Series
    cash: Series
    transfer: Series
    stale: Series
    usage: Sequence[Usage]
    segments: Sequence[Segment]
    halted: Set[str]
    """The days that closed while it was halted."""
    currency: str | None
    own_calls: Mapping[str, str]
    """For each day on which a plugin was seen to call the outside by itself, which and how."""

    @classmethod
    def load(cls, journal: Journal, name: str) -> Self:
        """Read a book's record from the journal, with model costs in the account's currency."""
        marks = journal.books.marks(name)
        equity, cash, transfer, stale = np.array([m[1:] for m in marks], float).reshape(-1, 4).T
        days = [mark.day for mark in marks]
        segments = segments_of(journal, name)
        halted = journal.notices.halted_days(name)
        is_rule = segments and not any(segment.setup["model"] for segment in segments)
        usage = [] if is_rule else list(journal.calls.usage(name))
        if usage and journal.header.currency not in (None, "USD"):
            dollar = Rates({"": "USD"}, journal.rates.load().known)
            usage = [used._replace(cost=_in_the_account(used, dollar)) for used in usage]
        return cls(
            name=name,
            days=days,
            equity=equity,
            cash=cash,
            transfer=transfer,
            stale=stale,
            usage=usage,
            segments=segments,
            halted=halted,
            currency=journal.header.currency,
            own_calls=journal.notices.unmeasured_calls(name),
        )

    def rows(self, first: str, last: str) -> slice:
        """Return the slice of the book's days from `first` to `last`, both included."""
        return slice(bisect_left(self.days, first), bisect_right(self.days, last))

    def segment_on(self, day: str) -> Segment | None:
        """Return the segment in force on a day; None before the first."""
        return next((s for s in reversed(self.segments) if s.first <= day), None)

    def setup_on(self, day: str) -> Mapping[str, Any]:
        """Return the recorded setup in force on a day; empty before the first."""
        segment = self.segment_on(day)
        return segment.setup if segment else {}

    def models_used(self, first: str, last: str) -> Iterator[tuple[Mapping[str, Any], str]]:
        """Yield the model's settings and the day, for each of these days on which it had one."""
        if not any(segment.setup["model"] for segment in self.segments):
            return
        for day in self.days[self.rows(first, last)]:
            if model := self.setup_on(day).get("model"):
                yield model, day

    def comparable_since(self, day: str) -> str:
        """Return the first day of the segment in force on a day, or else the book's first day."""
        segment = self.segment_on(day)
        return segment.first if segment else self.days[0]

    def is_due(self, days: Sequence[str]) -> NDArray[np.bool_]:
        """Tell on which of these consecutive sessions the book's schedule had it decide."""
        weekly = self._by_day(days, [bool(s.setup.get("schedule")) for s in self.segments], False)
        since_a_monday = np.array(days, dtype="datetime64[D]").astype(int) + 3
        ends_its_week = np.append(np.diff(since_a_monday // 7) > 0, since_a_monday[-1] % 7 >= 4)
        return np.asarray(~weekly | ends_its_week)

    def may_remember(self, days: Sequence[str]) -> NDArray[np.bool_]:
        """Tell which days the book's model may remember: those up to its knowledge cut-off."""
        cutoffs = [(s.setup["model"] or {}).get("knowledge_cutoff") or "" for s in self.segments]
        return np.asarray(np.array(days) <= self._by_day(days, cutoffs, ""))

    def _by_day(
        self, days: Sequence[str], values: Sequence[object], before: object
    ) -> NDArray[Any]:
        """Return, for each day, the one of `values` that belongs to the segment in force then.

        `values` has one for each segment. A day before the first segment gets `before`.
        """
        starts = np.array([segment.first for segment in self.segments], dtype=str)
        return np.array([before, *values])[starts.searchsorted(days, "right")]

    def returns(self, first: str, last: str) -> Series:
        """Return close-to-close returns after trading costs. Money moved in or out is no return.

        On an equity of zero or less, any gain or loss is NaN.
        """
        rows = self.rows(first, last)
        equity = self.equity[rows]
        before, after = equity[:-1], equity[1:] - self.transfer[rows][1:]
        growth = np.where(abs(after - before) < _HALF_A_CENT, 1, np.nan)
        return np.asarray(np.divide(after, before, out=growth, where=before > 0) - 1)

    def model_cost(self, first: str, last: str) -> Decimal | None:
        """Return what the model calls of these days cost; None if any day's cost is unknown.

        It is also None if a plugin called an outside service by itself, at a cost that nobody
        measured, while the book had no model of its own.
        """
        if any(not self.setup_on(day).get("model") for day in self.unmeasured_calls(first, last)):
            return None
        costs = [used.cost for used in self.usage if first <= used.day <= last]
        return None if None in costs else sum(filter(None, costs), Decimal(0))

    def unmeasured_calls(self, first: str, last: str) -> dict[str, str]:
        """Return, by day, which plugin called an outside service by itself, at an unknown cost.

        Such a call is noted only once in a command, so those from before `first` in the same
        segment are included.
        """
        since = self.comparable_since(first)
        return {day: what for day, what in self.own_calls.items() if since <= day <= last}

    def unpriced_calls(self, first: str, last: str) -> int:
        """Count the calls of these days that may have been billed, but not in `model_cost`."""
        return sum(used.unpriced_calls for used in self.usage if first <= used.day <= last)

    def net_returns(self, first: str, last: str) -> Series | None:
        """Return the daily returns after the model's cost too; None if that is unknown.

        The first day's calls are charged to the first return.
        """
        if self.model_cost(first, last) is None:
            return None
        rows = self.rows(first, last)
        by_day = {used.day: used.cost for used in self.usage}
        costs = np.array([float(by_day.get(day) or 0) for day in self.days[rows]])
        costs[1:2] += costs[:1].sum()
        return np.asarray(self.returns(first, last) - _share_of(costs[1:], self.equity[rows][:-1]))

    def exposure(self, first: str, last: str) -> float | None:
        """Return the mean share of equity that was invested on these days."""
        rows = self.rows(first, last)
        return metrics.exposure(self.cash[rows], self.equity[rows])


def _share_of(amounts: Series, equity: Series) -> Series:
    """Divide the amounts by the equity. Without any equity, 0 gives 0 and all else NaN."""
    shares = np.where(abs(amounts) < _HALF_A_CENT, 0, np.nan)
    return np.divide(amounts, equity, out=shares, where=equity > 0)


def _in_the_account(used: Usage, dollar: Rates) -> Decimal | None:
    """Return a day's model cost in the account's currency, converted from dollars.

    It uses the latest rate up to that day. None means that the cost or the rate is unknown.
    """
    cost = used.cost and dollar.price(used.cost, "", date.fromisoformat(used.day))
    return None if cost is None or cost.is_nan() else round(cost, 8)
