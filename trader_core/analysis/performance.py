"""One book's recorded worth, day by day."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis import metrics
from trader_core.analysis.segments import Segment, models_of, segments_of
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
    """Its own calls."""
    bills: Sequence[Usage]
    """Its own calls, and those of its sources on the days when it read them."""
    segments: Sequence[Segment]
    halted: Set[str]
    """The days that closed while it was halted."""
    currency: str | None
    own_calls: Mapping[str, str]
    """For each day on which a plugin was seen to call the outside by itself, which and how."""

    @classmethod
    def load(cls, journal: Journal, name: str) -> Self:
        """Read a book's record from the journal, with model costs in the account's currency."""
        return cls._load(journal, name, partial(_usage_of, journal))

    @classmethod
    def load_all(cls, journal: Journal) -> dict[str, Self]:
        """Read every book's record, by name."""
        usage_of = cache(partial(_usage_of, journal))
        return {name: cls._load(journal, name, usage_of) for name in journal.books.names()}

    @classmethod
    def _load(cls, journal: Journal, name: str, usage_of: Callable[[str], list[Usage]]) -> Self:
        """Read a book's record. `usage_of` returns the calls of any book."""
        marks = journal.books.marks(name)
        equity, cash, transfer, stale = np.array([m[1:] for m in marks], float).reshape(-1, 4).T
        days = [mark.day for mark in marks]
        segments = segments_of(journal, name)
        halted = journal.notices.halted_days(name)
        usage = usage_of(name)
        of_sources = [
            used
            for source, first, end in _sources_read(journal, name)
            for used in usage_of(source)
            if first <= used.day < end
        ]
        return cls(
            name=name,
            days=days,
            equity=equity,
            cash=cash,
            transfer=transfer,
            stale=stale,
            usage=usage,
            bills=[*usage, *of_sources],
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

    def is_a_forecast(self, day: str) -> bool:
        """Tell whether the book only gave outlooks on that day, and held nothing."""
        return bool(self.setup_on(day).get("forecast"))

    def sources_on(self, day: str) -> list[str]:
        """Return the books whose outlooks it read on that day, also through others."""
        return list(self.setup_on(day).get("sources", ()))

    def models_used(self, first: str, last: str) -> Iterator[tuple[Mapping[str, Any], str]]:
        """Yield a model's settings and the day, for each day and each model behind the book."""
        if not any(models_of(segment.setup) for segment in self.segments):
            return
        for day in self.days[self.rows(first, last)]:
            for model in models_of(self.setup_on(day)):
                yield model, day

    def comparable_since(self, day: str) -> str:
        """Return the first day of the segment in force on a day, or else the book's first day."""
        segment = self.segment_on(day)
        return segment.first if segment else self.days[0]

    def is_due(self, days: Sequence[str]) -> NDArray[np.bool_]:
        """Tell on which of these consecutive sessions the book's schedule had it decide."""
        starts = np.array([segment.first for segment in self.segments], dtype=str)
        by_segment = np.array([False, *(bool(s.setup.get("schedule")) for s in self.segments)])
        weekly = by_segment[starts.searchsorted(np.array(days, dtype=str), "right")]
        since_a_monday = np.array(days, dtype="datetime64[D]").astype(int) + 3
        ends_its_week = np.append(np.diff(since_a_monday // 7) > 0, since_a_monday[-1] % 7 >= 4)
        return np.asarray(~weekly | ends_its_week)

    def returns(self, first: str, last: str) -> Series:
        """Return close-to-close returns after trading costs. Money moved in or out is no return.

        On an equity of zero or less, any gain or loss is NaN.
        """
        rows = self.rows(first, last)
        equity = self.equity[rows]
        before, after = equity[:-1], equity[1:] - self.transfer[rows][1:]
        growth = np.where(abs(after - before) < _HALF_A_CENT, 1, np.nan)
        return np.asarray(np.divide(after, before, out=growth, where=before > 0) - 1)

    def model_cost(self, first: str, last: str, *, own: bool = False) -> Decimal | None:
        """Return what the model calls of these days cost; None if any day's cost is unknown.

        Its sources' calls count too, unless only its `own` are wanted. It is also None if a plugin
        called an outside service by itself, at a cost that nobody measured, while no model was
        behind the book.
        """
        if any(not models_of(self.setup_on(day)) for day in self.unmeasured_calls(first, last)):
            return None
        calls = self.usage if own else self.bills
        costs = [used.cost for used in calls if first <= used.day <= last]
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
        return sum(used.unpriced_calls for used in self.bills if first <= used.day <= last)

    def net_returns(self, first: str, last: str) -> Series | None:
        """Return the daily returns after the model's cost too; None if that is unknown.

        The first day's calls are charged to the first return.
        """
        if self.model_cost(first, last) is None:
            return None
        rows = self.rows(first, last)
        by_day = defaultdict[str, float](float)
        for used in self.bills:
            by_day[used.day] += float(used.cost or 0)
        costs = np.array([by_day[day] for day in self.days[rows]])
        costs[1:2] += costs[:1].sum()
        return np.asarray(self.returns(first, last) - _share_of(costs[1:], self.equity[rows][:-1]))

    def exposure(self, first: str, last: str) -> float | None:
        """Return the mean share of equity that was invested on these days."""
        rows = self.rows(first, last)
        return metrics.exposure(self.cash[rows], self.equity[rows])


def _usage_of(journal: Journal, name: str) -> list[Usage]:
    """Return a book's own calls, day by day, with their cost in the account's currency."""
    setups = journal.books.setups(name)
    is_rule = setups and not any(setup["model"] for _, setup in setups)
    usage = [] if is_rule else list(journal.calls.usage(name))
    if usage and journal.header.currency not in (None, "USD"):
        dollar = Rates({"": "USD"}, journal.rates.load().known)
        return [used._replace(cost=_in_the_account(used, dollar)) for used in usage]
    return usage


def _sources_read(journal: Journal, name: str) -> Iterator[tuple[str, str, str]]:
    """Yield each source of each of a book's setups, with that setup's first day and the next's.

    A source that `trader rename` has set aside comes under the name that has its calls.
    """
    setups = journal.books.setups(name)
    ends = [day for day, _ in setups[1:]]
    for (first, setup), end in zip(setups, [*ends, str(date.max)], strict=False):
        for source, its_setup in setup.get("sources", {}).items():
            yield its_setup.get("kept_as", source), first, end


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
