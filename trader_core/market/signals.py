"""Checks the signals that a plugin hands over, and puts each score on its day of decision."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.api.signals import Scores, Signals
from trader_core.common.views import standing
from trader_core.market.timetable import Timetable

MOST_STRATEGIES = 200
_NAMED = 10
_DAY = np.dtype("datetime64[D]")

Mask = NDArray[np.bool_]


def checked_signals(given: object) -> dict[str, Signals]:
    """Return what `SignalsStrategy.signals` gave, as sorted arrays. Raise if it is unusable."""
    if not (isinstance(given, Mapping) and all(isinstance(s, Signals) for s in given.values())):
        raise TypeError("signals must return a dict of `Signals`, by the strategy's name")
    if len(given) > MOST_STRATEGIES:
        raise ValueError(f"there are {len(given):,} strategies, and the limit is {MOST_STRATEGIES}")
    checked = {}
    for name, signals in given.items():
        scores = {symbol: _checked_scores(*own) for symbol, own in sorted(signals.scores.items())}
        if scores := {symbol: own for symbol, own in scores.items() if len(own.values)}:
            checked[str(name)] = replace(signals, scores=scores)
    if not checked:
        raise ValueError("there are no scores")
    return checked


def _checked_scores(known: NDArray[np.datetime64], values: Series) -> Scores:
    """Return one symbol's finite scores in the order of time."""
    known, values = np.asarray(known, "datetime64"), np.asarray(values, float)
    if known.shape != values.shape or known.ndim != 1:
        raise ValueError("a symbol's `known` and `values` must be lists of the same length")
    rows = np.flatnonzero(np.isfinite(values) & ~np.isnat(known))
    rows = rows[known[rows].argsort(kind="stable")]
    return Scores(known[rows], values[rows])


def content_hash(signals: Signals) -> str:
    """Hash the first day's scores, which tell a file from others in any layout and as it grows.

    An edit of later scores shows in the outlooks, by which tries are told apart too.
    """
    content = hashlib.sha256()
    end = np.datetime64(span_of(signals)[0]) + np.timedelta64(1, "D")
    for symbol, (known, values) in signals.scores.items():
        if count := int(np.count_nonzero(known < end)):
            content.update(symbol.encode(errors="replace"))
            content.update(known[:count].astype("datetime64[s]").tobytes())
            content.update(values[:count].tobytes())
    return content.hexdigest()[:16]


def span_of(signals: Signals) -> tuple[date, date]:
    """Return the date of the first score and that of the last."""
    ends = np.concatenate([own.known[[0, -1]].astype(_DAY) for own in signals.scores.values()])
    return ends.min().item(), ends.max().item()


class SignalTable:
    """One strategy's scores as outlooks by session and symbol. It counts those left out."""

    def __init__(
        self, timetable: Timetable, days: Sequence[date], is_open: Mask, counted: tuple[date, date]
    ) -> None:
        """The rows are consecutive `days` of the main calendar.

        `is_open` tells which cells may have an outlook. Only scores whose date is between the two
        in `counted` are counted.
        """
        self._timetable = timetable
        self._is_open = is_open
        self._counted = np.array(counted, _DAY)
        self._bounds = np.array([*days, timetable.clock.after(days[-1])], _DAY)
        """The days, and the session after them."""
        self._closes = timetable.clock.hours(self._bounds)[1]
        self.outlooks = np.full(is_open.shape, np.nan)
        self._unknown = Counter[str]()
        self._unpriced, self._replaced, self._moved = (Counter[date]() for _ in range(3))

    def place(self, symbol: str, scores: Scores, column: int | None) -> None:
        """Put a symbol's scores into its column, each on the session whose orders it can guide."""
        dates = scores.known.astype(_DAY)
        is_counted = (self._counted[0] <= dates) & (dates <= self._counted[1])
        if column is None:
            self._unknown[symbol] = int(is_counted.sum())
            return
        rows, is_off = self._rows_of(symbol, scores.known)
        is_usable = (rows >= 0) & (rows < len(self.outlooks))
        is_usable[is_usable] = self._is_open[rows[is_usable], column]
        # Of several for one session the latest is taken, but first one that is dated on it.
        order = np.flatnonzero(is_usable)[np.lexsort([~is_off[is_usable], rows[is_usable]])]
        is_taken = np.zeros(len(rows), bool)
        is_taken[order] = np.diff(rows[order], append=-1) != 0
        self.outlooks[rows[is_taken], column] = scores.values[is_taken]
        self._unpriced.update(dates[is_counted & ~is_usable].tolist())
        self._replaced.update(dates[is_counted & is_usable & ~is_taken].tolist())
        self._moved.update(dates[is_counted & is_taken & is_off].tolist())

    def _rows_of(self, symbol: str, known: NDArray[np.datetime64]) -> tuple[NDArray[np.intp], Mask]:
        """Return the row of each score, and whether it is dated on a day that is no session.

        The row is that of the first close after which the symbol opens only once the score is
        known. It is negative, or past the last, for a score outside the days.
        """
        calendar = self._timetable.calendar_of(symbol)
        next_opens = self._timetable.first_open_after(symbol, self._closes)
        if known.dtype != _DAY:
            moments = known.astype("datetime64[us]").astype(np.int64) / 1e6
            opened = calendar.opens[calendar.opens.searchsorted(next_opens[0]) - 1]
            rows = np.where(moments < opened, -1, next_opens.searchsorted(moments, "right"))
            return rows, np.zeros(len(rows), bool)
        rows = self._bounds.searchsorted(known, "right") - 1
        is_off = self._bounds[rows] != known
        if calendar is not self._timetable.clock:  # Its own session of that date may come later.
            by_its_open = next_opens.searchsorted(calendar.hours(known)[0], "right")
            rows = np.where(rows < 0, rows, np.maximum(rows, by_its_open))
        return rows, is_off

    def let_stand(self, until: Mapping[date, date]) -> None:
        """Repeat the outlooks of each date in `until` on the later days up to its value."""
        is_set = np.ones(len(self.outlooks), bool)
        stretches = np.array([[day, end] for day, end in until.items() if end > day], _DAY)
        for first, last in self._bounds.searchsorted(stretches, "right"):
            is_set[first:last] = False
        if not is_set.all():
            self.outlooks = standing(self.outlooks, is_set)

    def warnings(self) -> Iterator[str]:
        """Yield a sentence that counts and names each kind of score that was left out or moved."""
        kinds: dict[str, Counter[str] | Counter[date]] = {
            "Left out {} of symbols without prices, or outside the universe: {}.": self._unknown,
            "Left out {} on days when the symbol has no price or is no member: {}.": self._unpriced,
            "Left out {} whose session has another. Their dates: {}.": self._replaced,
            "Took {} dated on no session as known before the next open: {}.": self._moved,
        }
        for sentence, counts in kinds.items():
            if total := counts.total():
                names = sorted(str(name) for name, count in counts.items() if count)
                if len(names) > _NAMED + 1:
                    names[_NAMED - 1 :] = [f"{len(names) - _NAMED:,} more", names[-1]]
                count = f"{total:,} scores" if total > 1 else "1 score"
                yield sentence.format(count, ", ".join(names))
