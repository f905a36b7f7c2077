"""Which days count towards a verdict, given what a model may remember of them.

A day is decided ahead if a daily run decided it before its outcome existed. Such a day always
counts. Any other is a past day. A blind twin is a book's model, asked with symbols and dates alone:
it can only score by remembering.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis.performance import Performance
from trader_core.analysis.scoring import FEWEST_SYMBOLS, Mask
from trader_core.analysis.segments import STAND_IN, has_a_stand_in, models_of, signals_of
from trader_core.api.bars import Series
from trader_core.journal.database import IsoDay
from trader_core.journal.hindsight import MemoryTest
from trader_core.journal.journal import Journal

_RECALL_Z = 2.5
_TRACE_Z = 1.5
SHORTEST_RECALL = 10
_QUARANTINE = 21  # A memory fades, and its tail is too faint to be found.

Cause = Literal["cutoff", "no_cutoff", "unchecked", "remembered", "untested", "tries"]
"""Why a past day counts towards no verdict."""


def memory_test_of(days: Sequence[IsoDay], blind_scores: Series) -> MemoryTest:
    """Return what a blind twin's scores on these consecutive days show.

    A memory can be too faint for `remembered_days`, and still lift a lucky book over the line. So
    if the scores of the other days lean upwards, their mean is a trace that a verdict must clear.
    """
    taken = remembered_days(blind_scores)
    rest = blind_scores[taken:][~np.isnan(blind_scores[taken:])]
    has_a_trace = rest.sum() > _TRACE_Z * np.linalg.norm(rest)
    return MemoryTest(
        last=days[-1],
        remembered_to=days[taken - 1] if taken else None,
        trace=float(rest.mean()) if has_a_trace else None,
    )


def remembered_days(blind_scores: Series) -> int:
    """Return how many of the first days a model remembers, going by its blind twin's scores.

    It takes out the opening stretch in which they lie furthest above zero, if that is more than
    luck, and a month after it. Then it looks at the rest in the same way.
    """
    scores = np.nan_to_num(blind_scores)
    taken = 0
    while len(rest := scores[taken:]) >= SHORTEST_RECALL:
        z = rest.cumsum() / np.sqrt(np.square(rest).cumsum() + 1e-12)
        z[: SHORTEST_RECALL - 1] = -np.inf
        if z.max() <= _RECALL_Z:
            break
        taken += int(z.argmax()) + 1 + _QUARANTINE
    return min(taken, len(scores))


@dataclass(frozen=True, slots=True)
class Doubts:
    """What speaks against counting each of some consecutive days, for a book or a pair."""

    causes: NDArray[np.object_]
    """The `Cause` that rules a day out, or None."""
    is_ahead: Mask
    is_untested: Mask
    """It is a past day of a real model, which no blind twin has cleared."""
    test: MemoryTest | None

    @classmethod
    def of_models(
        cls,
        models: Sequence[Mapping[str, Any]],
        days: Sequence[IsoDay],
        test: MemoryTest | None,
        is_ahead: Mask,
    ) -> Self:
        """Return the doubts about days on which these models were asked. Rules have none."""
        dates = np.array(days, dtype=str)
        real = [model for model in models if not model["stand_in"]]
        causes = np.full(len(days), None)
        if test and test.remembered_to:
            causes[dates <= test.remembered_to] = "remembered"
        for model in models:
            causes[dates <= (model["knowledge_cutoff"] or "")] = "cutoff"
        if any(not model["knowledge_cutoff"] for model in real):
            causes[:] = "no_cutoff"
        causes[is_ahead] = None
        tested_to = test.last if test and not test.failure else ""
        return cls(causes, is_ahead, (dates > tested_to) & ~is_ahead & bool(real), test)

    @classmethod
    def of_signals(cls, signals: Mapping[str, Any], days: Sequence[IsoDay], is_ahead: Mask) -> Self:
        """Return the doubts that a setup's record of its signals raises about these days.

        Exported outlooks keep their labels. One that is not known counts as `unchecked`.
        """
        dates = np.array(days, dtype=str)
        causes, is_untested = np.full(len(days), None), np.zeros(len(days), dtype=bool)
        for first, last, label in signals["hindsight"]:
            labelled = (first <= dates) & (dates <= last) & ~is_ahead
            if label == "untested":
                is_untested |= labelled
            elif label != STAND_IN:
                causes[labelled] = label if label in get_args(Cause) else "unchecked"
        causes[(dates <= (signals["knowledge_cutoff"] or "")) & ~is_ahead] = "cutoff"
        return cls(causes, is_ahead, is_untested, None)

    @property
    def is_ruled_out(self) -> Mask:
        """Whether each day has a cause."""
        return self.causes.astype(bool)

    @property
    def taints_readers(self) -> Mask:
        """Whether each day is lost to the verdict on the returns of a book that reads these."""
        return self.is_ruled_out | self.is_untested

    def joined(self, other: Self) -> Self:
        """Return the doubts about a pair, which has those of both its books."""
        tests = [test for test in (self.test, other.test) if test]
        return type(self)(
            np.where(self.is_ruled_out, self.causes, other.causes),
            self.is_ahead & other.is_ahead,
            self.is_untested | other.is_untested,
            MemoryTest.joined(tests) if tests else None,
        )


class Memory:
    """Works out the doubts about the days of a journal's books."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._decided_ahead = cache(journal.hindsight.decided_ahead)

    def doubts(self, book: Performance, days: Sequence[IsoDay]) -> Doubts:
        """Return the doubts about these consecutive days of a book, with those of its sources."""
        test = self._journal.hindsight.memory_test(book.name)
        is_ahead = self._is_ahead(book, days)
        doubts = Doubts.of_models([], days, test, is_ahead)
        for segment in book.segments:
            since = np.array(days, dtype=str) >= segment.first
            own = Doubts.of_models(models_of(segment.setup), days, test, is_ahead)
            for signals in signals_of(segment.setup):
                own = own.joined(Doubts.of_signals(signals, days, is_ahead))
            np.copyto(doubts.causes, own.causes, where=since)
            np.copyto(doubts.is_untested, own.is_untested, where=since)
        if doubts.is_untested.any() and not self._can_have_a_twin(book, days[-1]):
            doubts.is_untested[:] = False
        if days and self._journal.notices.unchecked(book.name, days[-1]):
            doubts.causes[~is_ahead & ~doubts.is_ruled_out] = "unchecked"
        return doubts

    def taints_returns(self, book: Performance, days: Sequence[IsoDay]) -> Mask:
        """Tell which of these consecutive days count towards no verdict on the book's returns.

        A book that trades on others' outlooks loses the days that their scores do. Any other loses
        those that its model was found to remember.
        """
        test = self._journal.hindsight.memory_test(book.name)
        if not (days and book.sources_on(days[-1])):
            return np.array(days, dtype=str) <= ((test and test.remembered_to) or "")
        return self.doubts(book, days).taints_readers

    def is_unverified(self, book: Performance, first: IsoDay, last: IsoDay) -> bool:
        """Tell whether the book went by signals on any of these days that was not decided ahead."""
        if not signals_of(book.setup_on(last)):
            return False
        return not self._is_ahead(book, book.days[book.rows(first, last)]).all()

    def labels(self, book: Performance, days: Sequence[IsoDay]) -> list[str | None]:
        """Return for each of these consecutive days what an export says of the book's hindsight.

        That is a `Cause`, `STAND_IN` or "earlier_setup", with the last day of that stretch, as in
        "cutoff to 2024-06-28". It is None for a day that simply counts.
        """
        doubts, setup = self.doubts(book, days), book.setup_on(days[-1])
        words = np.full(len(days), STAND_IN if has_a_stand_in(setup) else None, dtype=object)
        words[doubts.is_untested] = "untested"
        np.copyto(words, doubts.causes, where=doubts.is_ruled_out)
        words[np.array(days, dtype=str) < book.comparable_since(days[-1])] = "earlier_setup"
        labels: list[str | None] = []
        for word, stretch in groupby(words):
            count = len(list(stretch))
            labels += [word and f"{word} to {days[len(labels) + count - 1]}"] * count
        return labels

    def _can_have_a_twin(self, book: Performance, day: IsoDay) -> bool:
        """Tell whether the book or a source has outlooks on enough symbols to test a memory by."""
        names = [book.name, *book.sources_on(day)]
        return any(self._journal.outlooks.days_with(name, "", FEWEST_SYMBOLS) for name in names)

    def _is_ahead(self, book: Performance, days: Sequence[IsoDay]) -> Mask:
        """Tell for each day whether the book's latest decision up to it was made ahead."""
        header = self._journal.header
        if header.kind == "backtest" or header.rehearsal:
            return np.zeros(len(days), dtype=bool)
        decided = self._decided_ahead(book.name)
        latest = np.array(list(decided), dtype=str).searchsorted(np.array(days, dtype=str), "right")
        return np.array([False, *decided.values()])[latest]
