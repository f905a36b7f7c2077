"""One symbol's as-traded bars, and the adjusted view that strategies and sections get.

As-traded prices are those quoted on the day, not adjusted for later splits or dividends. An ex-date
is the first day on which a share trades without a dividend, or after a split or spin-off.
"""

from bisect import bisect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, Basis, History, Series
from trader_core.books.session import ExDate
from trader_core.common.problems import Notice
from trader_core.market.adjustment import days_of, row_of

_BARS_AT_ONCE = 16_000  # Any more would not fit into a core's cache.


class Abroad(NamedTuple):
    """The original bars of a symbol that does not trade on the main calendar (the clock).

    The arrays have a row for each of those bars.
    """

    session: NDArray[np.int64]
    """The ordinal of the first session of the clock that closes no earlier than the bar."""
    opened: Series
    """When it opened, as a Unix time."""
    open: Series
    low: Series
    holidays: Mapping[date, float]
    """Its last close, on each session of the clock that brings no bar since its market was shut."""

    def bars_of(self, day: date) -> list[tuple[float, float, float]]:
        """Return the opening time, open and low of each bar that counts for that main session."""
        first, end = self.session.searchsorted([day.toordinal(), day.toordinal() + 1]).tolist()
        return [
            (self.opened.item(row), self.open.item(row), self.low.item(row))
            for row in range(first, end)
        ]


@dataclass(frozen=True)
class Prices:
    """One symbol's checked, as-traded bars, with its corporate actions placed on them."""

    bars: Bars
    ex_dates: Mapping[int, ExDate]
    """By row, in rising order."""
    endings: Mapping[date, ExDate] = field(default_factory=dict)
    """Mergers and renames, by their own date, since no bar need follow one."""
    currency: str | None = None
    basis: Basis = "as_traded"
    """`adjusted` where the feed listed no events to undo its adjustments with."""
    opening: ExDate = field(default_factory=ExDate)
    """The events of the first bar. They count only for shares that a rename has brought here."""
    strays: Sequence[date] = ()
    """Weekend rows without a volume, as some vendors' files have a few of. They are no bars."""
    paused: Collection[date] = ()
    """Days on which no book may enter, as a jump may yet prove to be a split."""
    notices: Sequence[Notice] = ()
    abroad: Abroad | None = None
    """With this, the bars are dated by the clock's sessions, and some may be several in one."""

    _stretch: list[tuple[int, int, Bars]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of(cls, history: History) -> Self:
        """Build prices from an unadjusted history, with each event on the first bar from its date.

        Mergers and renames are kept by their own date, in `endings`.
        """
        bars = history.bars
        count = len(bars)
        listed = [
            *((day, ExDate(split=ratio)) for day, ratio in history.splits.items()),
            *((day, ExDate(dividend=cash)) for day, cash in history.dividends.items()),
            *((action.ex_date, ExDate.of(action)) for action in history.actions),
        ]
        listed.sort(key=itemgetter(0))
        rows = bars.dates.searchsorted(days_of([day for day, _ in listed]))
        events: dict[int, ExDate] = {}
        ends = sorted({day for day, ex in listed if ex.payout is not None})
        endings = dict.fromkeys(ends, ExDate())
        opening = ExDate()
        for (day, ex), row in zip(listed, rows.tolist(), strict=True):
            end = next((end for end in ends if end >= day), None) if ends else None
            if end and (row == count or bars.day(row) >= end):
                endings[end] = endings[end].then(ex)
            elif 0 < row < count:
                events[row] = events[row].then(ex) if row in events else ex
            elif row < count and day == bars.day(0):
                opening = opening.then(ex)
        for row, ex in events.items():
            if ex.new_shares:
                before = bars.close.item(row - 1)
                fall = before * ex.scale(before) - bars.open.item(row)
                events[row] = ex._replace(spun_off=max(fall, 0))
        return cls(bars, events, endings, history.currency, history.basis, opening)

    def actions(self) -> dict[date, ExDate]:
        """Return all splits, dividends, spin-offs, mergers and renames, by date."""
        days = self.bars.dates[list(self.ex_dates)].tolist()
        return {**dict(zip(days, self.ex_dates.values(), strict=True)), **self.endings}

    def since(self, day: date) -> Self:
        """Return the prices without the bars, events and notices before that day."""
        first = row_of(self.bars, day)
        return replace(
            self,
            bars=self.bars[first:],
            ex_dates={row - first: ex for row, ex in self.ex_dates.items() if row > first},
            endings={end: ex for end, ex in self.endings.items() if end >= day},
            opening=self.opening if first == 0 else ExDate(),
            notices=[notice for notice in self.notices if notice.day >= day],
        )

    def last_close(self, day: date) -> tuple[float, date] | None:
        """Return the last close up to a day, with its date; None if there is none."""
        row = row_of(self.bars, day + timedelta(days=1)) - 1
        return (self.bars.close.item(row), self.bars.day(row)) if row >= 0 else None

    def goes_on_from(self, earlier: date, day: date) -> bool:
        """Tell whether there is a bar on `earlier`, and no merger or rename after it up to `day`.

        If so, the bar of `day` is of the same company.
        """
        last = self.last_close(earlier)
        has_ended = any(earlier < end <= day for end in self.endings)
        return last is not None and last[1] == earlier and not has_ended

    def until(self, row: int) -> Bars:
        """Return all bars up to `row`, adjusted for the splits and dividends up to it and no later.

        Unlike `seen_on`, it caches its work, so other rows before the next ex-date cost little.
        """
        first, end, bars = self._stretch[0] if self._stretch else (0, 0, self.bars)
        if not first <= row < end:
            first = max((at for at in self.ex_dates if at <= row), default=0)
            end = min((at for at in self.ex_dates if at > row), default=len(self.bars))
            bars = self.seen_on(end - 1)
            self._stretch[:] = [(first, end, bars)]
        return bars[: row + 1]

    def seen_on(self, row: int, first: int = 0) -> Bars:
        """Return rows `first` to `row`, adjusted for the events up to `row` and no later."""
        return next(self.each_seen_on([(row, first)]))

    def adjusted_forward(self) -> Bars:
        """Return all bars in the terms of the first: a split or dividend raises the later prices.

        So no event changes an earlier bar. Returns from bar to bar are those of `seen_on`.
        """
        bars = self.bars
        if not self.ex_dates:
            return bars
        ex_rows, scales, splits = self.steps
        counts = np.diff(ex_rows, append=len(bars))
        by, since = scales.cumprod(), ex_rows[0]
        # Rounded to about twelve digits, or float noise would make an unchanged price a new high.
        sizes = np.minimum(bars.close[0], 100 * bars.close[ex_rows] / by)
        grids = 10.0 ** np.ceil(11 - np.log10(sizes))
        factor, grid = (grids / by).repeat(counts), grids.repeat(counts)
        columns = np.array(bars.columns())
        prices, volume = columns[:4, since:], columns[4, since:]
        np.rint(prices * factor, out=prices)
        prices /= grid
        volume /= splits.cumprod().repeat(counts)
        return Bars(bars.dates, *columns)

    def each_seen_on(self, spans: Sequence[tuple[int, int]]) -> Iterator[Bars]:
        """Yield the adjusted bars of each (last row, first row) span, as `seen_on` returns them.

        Many at once take a tenth of the time.
        """
        rows = list(self.ex_dates)
        if not rows or not any(bisect(rows, first) < bisect(rows, row) for row, first in spans):
            yield from (self.bars[first : row + 1] for row, first in spans)
            return
        at_once = max(_BARS_AT_ONCE // max(row + 1 - first for row, first in spans), 1)
        for number in range(0, len(spans), at_once):
            last, first = np.array(spans[number : number + at_once]).T
            bars = self._adjusted(first, last + 1)
            ends = (last + 1 - first).cumsum().tolist()
            yield from (bars[start:end] for start, end in pairwise([0, *ends]))

    def _adjusted(self, starts: NDArray[np.intp], ends: NDArray[np.intp]) -> Bars:
        """Return the rows from each of `starts` to before its end in `ends`, joined as one `Bars`.

        Each such span is adjusted only for the splits and dividends within it.
        """
        bars = self.bars
        lengths = ends - starts
        ex_rows, scales, splits = self.steps
        # For each span a row of tables, with a column for each of its ex-dates, the latest last.
        after, until = ex_rows.searchsorted(starts, "right"), ex_rows.searchsorted(ends)
        events = until[:, None] + np.arange(-(until - after).max(), 0)
        is_within = events >= after[:, None]
        edges = np.where(is_within, ex_rows.take(events, mode="clip"), starts[:, None])
        counts = np.diff(np.column_stack([starts, edges, ends])).ravel()

        def factor(steps: Series) -> Series:
            """Return, for each bar, the product of the steps that follow it within its span."""
            table = np.ones((len(starts), events.shape[1] + 1))
            np.copyto(table[:, :-1], steps.take(events, mode="clip"), where=is_within)
            return table[:, ::-1].cumprod(axis=1)[:, ::-1].ravel().repeat(counts)

        rows = np.arange(lengths.sum()) + (ends - lengths.cumsum()).repeat(lengths)
        *prices, volume = (column.take(rows) for column in bars.columns())
        by = factor(scales)
        is_scaled = by != 1
        for column in prices:  # Rounded, or float noise would make an unchanged price a new high.
            np.copyto(column, (column * by).round(8), where=is_scaled)
        volume = volume * factor(splits) if (splits != 1).any() else volume
        return Bars(bars.dates.take(rows), *prices, volume)  # type: ignore[call-arg]

    @cached_property
    def steps(self) -> tuple[NDArray[np.intp], Series, Series]:
        """Return three arrays: each ex-date's row, its factor for earlier prices, and its split."""
        rows = np.array(list(self.ex_dates), np.intp)
        events = self.ex_dates.values()
        scales = map(ExDate.scale, events, self.bars.close[rows - 1].tolist())
        return rows, np.array(list(scales)), np.array([ex.split for ex in events])

    def growth(self) -> Series:
        """Return each day's total return as a factor, with dividends."""
        close = self.bars.close
        growth = np.empty(len(self.bars))
        growth[:1] = np.nan
        growth[1:] = close[1:] / close[:-1]
        if self.ex_dates:
            terms = [(ex.dividend, ex.spun_off, ex.shares) for ex in self.ex_dates.values()]
            rows = self.steps[0]
            dividends, spun_off, shares = np.array(terms).T
            growth[rows] = (close[rows] + dividends + spun_off) * shares / close[rows - 1]
        return growth

    def splits_since(self, day: date, row: int) -> float:
        """Return how many shares one share of `day` had become by `row`."""
        first = len(self.bars.until(day))
        return float(np.prod([ex.split for at, ex in self.ex_dates.items() if first <= at <= row]))
