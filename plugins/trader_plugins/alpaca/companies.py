"""Tells which listed actions belong to the company whose bars a ticker gives.

Alpaca's bars follow a company through its renames, and its list of actions does not. So the list
under META has the rename of a fund that once had that ticker, and lacks what Meta did as FB.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from trader_core import Bars
from trader_plugins.alpaca.listings import Listing, in_words

_DAY = timedelta(days=1)
NEARBY = timedelta(days=14)
"""The bars within this of an action show whether a company traded through it."""
_MOST_LATE_BARS = 3  # An ending can be dated a little before the last trade.
_ANOTHER_PRICE = math.log(1.25)


@dataclass(frozen=True, slots=True)
class Companies:
    """The look-ups, all over one span of days."""

    under: Callable[[str], Sequence[Listing]]
    """The rows that name a ticker."""
    with_cusips: Callable[[Sequence[str]], Sequence[Listing]]
    bars: Callable[[str], Bars]

    def listings_of(self, ticker: str) -> list[Listing]:
        """Return the rows of the company that has this ticker, or that was the last to have it."""
        named = self.under(ticker)
        own = [row for row in named if row.ticker == ticker]
        arrivals = [row for row in named if row.renamed_to == ticker]
        if not arrivals and not any(row.ends for row in own):
            return own
        bars = self.bars(ticker)
        if len(bars := bars[bars.volume != 0]):
            arrivals = [row for row in arrivals if row.day <= bars.day(-1)]
        arrival = _latest(arrivals)
        endings = [row for row in own if row.ends]
        real = [row for row in endings if self._ends_these_bars(row, bars, arrival)]
        if (end := _latest(real)) and len(bars) and bars.day(-1) >= end.day + NEARBY:
            return own  # These bars go by the ticker, through several owners, as the list does.
        if end and arrival and end.day <= arrival.day:
            arrival = None
        former = [row for row in endings if row not in real]
        left = _latest(former)
        if left and not (arrival and arrival.day >= left.day):
            rows = self._without_an_arrival(own, left, _cusips(former), bars)
        else:
            own = [row for row in own if row not in former]
            cusips = arrival.cusips if arrival else frozenset()
            rows = self._held_from(arrival, own, former, date.max, cusips)
        return [row for row in rows if not end or row.day <= end.day or row in real]

    def _ends_these_bars(self, ending: Listing, bars: Bars, arrival: Listing | None) -> bool:
        """Tell whether the company of these bars is the one that gave up the ticker."""
        if not len(bars):
            return not (arrival and arrival.day > ending.day)
        before = bars.until(ending.day - _DAY)
        after = bars[len(before) :].until(ending.day + NEARBY)
        if not len(before) or not len(after):
            return len(before) > 0
        successor = _closes(self.bars(ending.renamed_to)) if ending.renamed_to else {}
        if (close := successor.get(before.day(-1))) is not None:
            return math.isclose(close, before.close[-1], rel_tol=1e-4)
        if _is_another_price(before.close[-1], after.open[0]):
            return True
        return len(after) <= _MOST_LATE_BARS and after.day(-1) not in successor

    def _without_an_arrival(
        self, rows: Sequence[Listing], left: Listing, strangers: frozenset[str], bars: Bars
    ) -> list[Listing]:
        """Return the present owner's rows, where the list shows only that another has `left`."""
        later = [row for row in rows if row.day > left.day]
        has_a_past = len(bars) > 0 and bars.day(0) < left.day
        doubted = [_contradicted(left)] if has_a_past and not left.renamed_to else []
        if doubted and left.cusips & _cusips(later):  # It has not left, so that row is wrong.
            return [*(row for row in rows if not row.ends or row in later), *doubted]
        later = [row for row in later if not row.cusips & strangers]
        cusips = _cusips(later)
        by_cusip = self.with_cusips(sorted(cusips)) if has_a_past else ()
        return [
            *later,
            *(row for row in by_cusip if row.cusips & cusips and not row.ends),
            *(row for row in rows if _bars_show_its_split(row, bars)),
            *doubted,
        ]

    def _held_from(
        self,
        arrival: Listing | None,
        rows: Sequence[Listing],
        former: Sequence[Listing],
        until: date,
        cusips: frozenset[str],
    ) -> list[Listing]:
        """Return those of one ticker's rows that are the company's, and all from before it came.

        A known CUSIP decides. Otherwise the day does.
        """
        left = _latest(former)
        since = arrival.day if arrival else left.day + _DAY if left else date.min
        strangers = _cusips(former) - cusips
        kept = [
            row
            for row in rows
            if row.cusips & cusips or (since <= row.day <= until and not row.cusips & strangers)
        ]
        return [*kept, *(self._before(arrival, cusips | _cusips(kept)) if arrival else ())]

    def _before(self, rename: Listing, cusips: frozenset[str]) -> list[Listing]:
        """Return what the company did under the ticker that it gave up in this rename."""
        named = self.under(rename.ticker)
        rows = [row for row in named if row.ticker == rename.ticker]
        endings = [row for row in rows if row.ends]
        # One change of ticker can be listed twice, as a name change and with a reverse split.
        renames = [row for row in endings if row.renamed_to == rename.renamed_to]
        former = [row for row in endings if row.day < rename.day and row not in renames]
        arrival = _latest(
            [row for row in named if row.renamed_to == rename.ticker and row.day < rename.day]
        )
        if arrival and any(row.day > arrival.day for row in former):
            arrival = None
        cusips |= rename.cusips | (arrival.cusips if arrival else frozenset())
        rows = [*(row for row in rows if not row.ends), *map(_without_the_rename, renames)]
        return self._held_from(arrival, rows, former, rename.day, cusips)


def _latest(rows: Collection[Listing]) -> Listing | None:
    return max(rows, key=lambda row: row.day, default=None)


def _cusips(rows: Collection[Listing]) -> frozenset[str]:
    return frozenset(cusip for row in rows for cusip in row.cusips)


def _closes(bars: Bars) -> dict[date, float]:
    return dict(zip(bars.dates.tolist(), bars.close.tolist(), strict=True))


def _is_another_price(one: float, other: float) -> bool:
    return min(one, other) > 0 and abs(math.log(one / other)) > _ANOTHER_PRICE


def _bars_show_its_split(row: Listing, bars: Bars) -> bool:
    ratio, before = math.prod(a.split for a in row.actions), bars.until(row.day - _DAY)
    if row.ends or not (_is_another_price(ratio, 1) and 0 < len(before) < len(bars)):
        return False
    close, opened = before.close[-1], bars.open[len(before)]
    return _is_another_price(close, opened) and not _is_another_price(close / ratio, opened)


def _without_the_rename(row: Listing) -> Listing:
    actions = tuple(action for action in row.actions if action.payout is None)
    return replace(row, actions=actions, ends=False)


def _contradicted(row: Listing) -> Listing:
    why = f"Alpaca lists a {in_words(row.kind)}, but the shares trade on, so it is not booked."
    return replace(row, actions=(), ends=False, unbookable=why)
