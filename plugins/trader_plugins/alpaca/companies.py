"""Tells which listed actions belong to the company whose bars a ticker gives.

Alpaca's bars follow a company through its renames, and its list of actions does not. So the list
under META has the rename of a fund that once had that ticker, and lacks what Meta did as FB.

An *arrival* is a rename by which a company takes a ticker. An *ending* is a row by which one gives
it up: a rename, a merger, a redemption or a removal.

A *row* is one entry in Alpaca's list. A *CUSIP* is the id of a security, which does not depend on
its ticker. Throughout, `own` is all the rows filed under one ticker, whoever had it, and `former`
is the endings of its earlier owners.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

from trader_core import Bars
from trader_plugins.alpaca.listings import ListedAction, in_words

_DAY = timedelta(days=1)
NEARBY = timedelta(days=14)
"""The bars within this of an action show whether a company traded through it."""
_MOST_LATE_BARS = 3  # An ending can be dated a little before the last trade.
_ANOTHER_PRICE = math.log(1.25)
_SAME_CLOSE = 1e-4


@dataclass(frozen=True, slots=True)
class Companies:
    """Traces which company had a ticker when.

    It is given three look-ups, all over one span of days: rows by ticker, rows by CUSIP, and bars
    by ticker.
    """

    under: Callable[[str], Sequence[ListedAction]]
    """The rows that name a ticker."""
    with_cusips: Callable[[Sequence[str]], Sequence[ListedAction]]
    bars: Callable[[str], Bars]

    def rows_of(self, ticker: str) -> list[ListedAction]:
        """Return the listed actions of the company that has this ticker, or that last had it.

        Those under its earlier tickers are included, and those of the ticker's other owners are
        not, unless the bars too run on through several owners.
        """
        own = [row for row in self.under(ticker) if row.ticker == ticker]
        arrivals = [row for row in self.under(ticker) if row.renamed_to == ticker]
        endings = [row for row in own if row.ends]
        if not arrivals and not endings:
            return own

        bars = _traded_bars(self.bars(ticker))
        arrival = _latest([row for row in arrivals if not len(bars) or row.day <= bars.day(-1)])
        real = [row for row in endings if self._ends_these_bars(row, own, arrival, bars)]
        former = [row for row in endings if row not in real]
        end = _latest(real)
        if end is None:
            return self._rows_of_last_owner(own, former, arrival, bars)
        if self._bars_continue_as_another_company(bars, end):
            return own  # These bars go by the ticker, through several owners, as the list does.
        its_arrival = arrival if arrival and arrival.day < end.day else None
        rows = self._rows_of_last_owner(own, former, its_arrival, bars)
        return [row for row in rows if row.day <= end.day or row in real]

    def as_named_on(
        self, ticker: str, day: date, bars_on: Callable[[str, date], Bars]
    ) -> "Companies":
        """Return the look-ups without the owners that the ticker has had after its owner on `day`.

        `self.bars(ticker)` must be that company's. `bars_on` gives the bars of a ticker's owner on
        any day, by which the companies that it turned into are found.
        """
        last = self._last_day_of_owner(ticker, day, bars_on)
        if last is None:
            return self
        rows = [
            row
            for row in self.under(ticker)
            if row.day <= (day if row.renamed_to == ticker else last)
        ]
        return replace(
            self,
            under=lambda name: rows if name == ticker else self.under(name),
            bars=lambda name: self.bars(name) if name == ticker else bars_on(name, last),
        )

    def _last_day_of_owner(
        self, ticker: str, day: date, bars_on: Callable[[str, date], Bars]
    ) -> date | None:
        """Return the day on which the ticker's owner on `day` gave it up; None if it has not.

        If no ending of its own is listed, that is the day of its last bar.
        """
        rows = sorted(self.under(ticker), key=lambda row: row.day)
        arrivals = [row for row in rows if row.renamed_to == ticker]
        endings = [row for row in rows if row.ticker == ticker and row.ends]
        if not arrivals and not endings:
            return None
        bars = _traded_bars(self.bars(ticker))
        last_bar = bars.day(-1) if len(bars) else day
        # A list of members can be a few days late with a company's end.
        arrived = [row.day + _DAY for row in arrivals if row.day <= day]
        since = max([day - NEARBY, *arrived])
        for ending in (row for row in endings if row.day >= since):
            if ending.day > last_bar + NEARBY:
                its_bars = _traded_bars(bars_on(ticker, ending.day - _DAY))
                is_anothers = len(its_bars) > 0 and its_bars.day(-1) > last_bar
                return last_bar if is_anothers else ending.day
            if last_bar < ending.day + NEARBY:
                return max(ending.day, day)
            returns = any(self._is_return_after(arrival, ending) for arrival in arrivals)
            if ending.renamed_to and ending.day >= day and not returns:
                return ending.day
        has_a_later_owner = any(arrival.day > last_bar for arrival in arrivals)
        return last_bar if has_a_later_owner else None

    def _ends_these_bars(
        self,
        ending: ListedAction,
        own: Sequence[ListedAction],
        arrival: ListedAction | None,
        bars: Bars,
    ) -> bool:
        """Tell whether `bars` show the company that gave up the ticker for good in `ending`.

        Only the bars before that day are meant. It is False if they are those of a later owner, or
        if the company came back or traded on. `arrival` is the latest rename to this ticker.
        """
        if not len(bars):
            return not (arrival and arrival.day > ending.day)
        before = bars.until(ending.day - _DAY)
        after = bars[len(before) :].until(ending.day + NEARBY)
        if not len(before):
            return False
        if not len(after):
            return True
        if arrival and self._is_return_after(arrival, ending):
            return False

        last_close = before.close[-1]
        successor = self._closes_of_the_successor(ending)
        if before.day(-1) in successor:
            return math.isclose(successor[before.day(-1)], last_close, rel_tol=_SAME_CLOSE)
        has_a_gap = _is_another_price(last_close, after.open[0])
        worth = self._value_per_share(ending) if has_a_gap else None
        if worth and not _is_another_price(worth, last_close):
            return True  # The bars pass from the price of its terms to that of the next owner.
        if _has_another_cusip(ending, own, arrival):
            return False
        if has_a_gap and not worth:
            return True
        return len(after) <= _MOST_LATE_BARS and after.day(-1) not in successor

    def _is_return_after(self, arrival: ListedAction, ending: ListedAction) -> bool:
        """Tell whether the company that arrives is the one that left in an earlier rename."""
        if not ending.renamed_to or arrival.day <= ending.day:
            return False
        if arrival.cusips & ending.cusips:
            return True
        previous = self._arrival_before(arrival)
        if previous is None:
            return False
        if previous.ticker == ending.ticker and previous.renamed_to == ending.renamed_to:
            return True
        return self._is_return_after(previous, ending)

    def _bars_continue_as_another_company(self, bars: Bars, end: ListedAction) -> bool:
        """Tell whether the ticker has another company's bars 14 days or more after `end`.

        They are not another's if the last close is also that of the ticker that `end` renames to.
        """
        if not len(bars) or bars.day(-1) < end.day + NEARBY:
            return False
        close = self._closes_of_the_successor(end).get(bars.day(-1))
        return close is None or not math.isclose(close, bars.close[-1], rel_tol=_SAME_CLOSE)

    def _closes_of_the_successor(self, ending: ListedAction) -> dict[date, float]:
        """Return the closes, by day, of the ticker that an ending renames to. Empty if none."""
        if not ending.renamed_to:
            return {}
        bars = self.bars(ending.renamed_to)
        return dict(zip(bars.dates.tolist(), bars.close.tolist(), strict=True))

    def _value_per_share(self, ending: ListedAction) -> float | None:
        """Return what an ending gives for each share. None if its new shares have no price."""
        worth = sum(action.payout or 0.0 for action in ending.actions)
        for action in ending.actions:
            if action.new_symbol:
                bars = self.bars(action.new_symbol)
                first = len(bars.until(ending.day - _DAY))
                if first == len(bars):
                    return None
                worth += action.new_shares * float(bars.open[first])
        return worth * math.prod(action.split for action in ending.actions)

    def _rows_of_last_owner(
        self,
        own: Sequence[ListedAction],
        former: Sequence[ListedAction],
        arrival: ListedAction | None,
        bars: Bars,
    ) -> list[ListedAction]:
        """Return the rows of the ticker's latest owner, also those under its earlier tickers.

        `own` is all rows under the ticker, `former` those by which earlier owners gave it up, and
        `arrival` the latest rename to it, if one is listed.
        """
        left = _latest(former)
        if left and not (arrival and _outlasts(arrival, left, own, bars)):
            return self._rows_after_departure(own, left, _cusips(former), bars)
        rows = [row for row in own if row not in former]
        cusips = arrival.cusips if arrival else frozenset()
        return self._rows_since_arrival(arrival, rows, former, date.max, cusips)

    def _rows_after_departure(
        self,
        rows: Sequence[ListedAction],
        left: ListedAction,
        other_cusips: frozenset[str],
        bars: Bars,
    ) -> list[ListedAction]:
        """Return the rows of the ticker's present owner, when no listed rename gave it the ticker.

        `left` is the row by which the last earlier owner gave it up, and `other_cusips` are the
        earlier owners' CUSIPs.
        """
        later = [row for row in rows if row.day > left.day]
        has_a_past = len(bars) > 0 and bars.day(0) < left.day
        doubted = [_as_contradicted(left)] if has_a_past and not left.renamed_to else []
        if doubted and left.cusips & _cusips(later):  # It has not left, so that row is wrong.
            return [*(row for row in rows if not row.ends or row in later), *doubted]
        later = [row for row in later if not row.cusips & other_cusips]
        cusips = _cusips(later)
        by_cusip = self.with_cusips(sorted(cusips)) if has_a_past else ()
        return [
            *later,
            *(row for row in by_cusip if row.cusips & cusips and not row.ends),
            *(row for row in rows if _bars_show_its_split(row, bars)),
            *doubted,
        ]

    def _rows_since_arrival(
        self,
        arrival: ListedAction | None,
        rows: Sequence[ListedAction],
        former: Sequence[ListedAction],
        until: date,
        cusips: frozenset[str],
    ) -> list[ListedAction]:
        """Return those of one ticker's `rows` that are a company's, and its earlier tickers' too.

        A row with one of its `cusips` is the company's. Otherwise the day decides: it must lie
        between `arrival`, the rename to this ticker, and `until`. With no such rename, the span
        starts after the last of `former`, the rows by which earlier owners gave the ticker up.
        """
        left = _latest(former)
        if arrival:
            since = arrival.day
        elif left:
            since = left.day + _DAY
        else:
            since = date.min
        other_cusips = _cusips(former) - cusips
        kept = [
            row
            for row in rows
            if row.cusips & cusips or (since <= row.day <= until and not row.cusips & other_cusips)
        ]
        if not arrival:
            return kept
        return [*kept, *self._rows_before_rename(arrival, cusips | _cusips(kept))]

    def _rows_before_rename(
        self, rename: ListedAction, cusips: frozenset[str]
    ) -> list[ListedAction]:
        """Return what the company did under the ticker that it gave up in this rename."""
        rows = [row for row in self.under(rename.ticker) if row.ticker == rename.ticker]
        # One change of ticker can be listed twice, as a name change and with a reverse split.
        renames = [row for row in rows if row.ends and row.renamed_to == rename.renamed_to]
        arrival = self._arrival_before(rename)
        known = cusips | rename.cusips | (arrival.cusips if arrival else frozenset())
        past = [*(row for row in rows if not row.ends), *map(_without_the_rename, renames)]
        return self._rows_since_arrival(
            arrival, past, self._endings_before(rename), rename.day, known
        )

    def _arrival_before(self, rename: ListedAction) -> ListedAction | None:
        """Return the rename by which the company came to the ticker that it gives up in this."""
        arrivals = [row for row in self.under(rename.ticker) if row.renamed_to == rename.ticker]
        arrival = _latest([row for row in arrivals if row.day < rename.day])
        if arrival and any(row.day > arrival.day for row in self._endings_before(rename)):
            return None
        return arrival

    def _endings_before(self, rename: ListedAction) -> list[ListedAction]:
        """Return the rows by which earlier owners gave up the ticker that this rename leaves."""
        rows = [row for row in self.under(rename.ticker) if row.ticker == rename.ticker]
        earlier = [row for row in rows if row.ends and row.day < rename.day]
        return [row for row in earlier if row.renamed_to != rename.renamed_to]


def _has_another_cusip(
    ending: ListedAction, own: Sequence[ListedAction], arrival: ListedAction | None
) -> bool:
    """Tell whether CUSIPs show another owner of the ticker than the one that left in `ending`.

    The evidence is `arrival`, a rename to the ticker, or a later row among the ticker's `own`.
    """
    if arrival and _are_different_companies(_cusips_since(arrival, own), ending.cusips):
        return True
    return any(
        _are_different_companies(row.cusips, ending.cusips) for row in own if row.day > ending.day
    )


def _outlasts(
    arrival: ListedAction, left: ListedAction, own: Sequence[ListedAction], bars: Bars
) -> bool:
    """Tell whether the company that took the ticker in `arrival` still has it after `left`.

    `left` is a row by which a company gave the ticker up. It must be no later than the arrival, or
    else have other CUSIPs while the bars reach back before it.
    """
    if arrival.day >= left.day:
        return True
    has_a_past = len(bars) > 0 and bars.day(0) < left.day
    return has_a_past and _are_different_companies(_cusips_since(arrival, own), left.cusips)


def _cusips_since(arrival: ListedAction, own: Sequence[ListedAction]) -> frozenset[str]:
    """Return the CUSIPs of the company renamed in `arrival`, and those it changes to in `own`."""
    cusips = arrival.cusips
    for row in sorted(own, key=lambda row: row.day):
        if row.cusips & cusips:
            cusips |= row.cusips
    return cusips


def _are_different_companies(cusips: frozenset[str], others: frozenset[str]) -> bool:
    """Tell whether both sets have CUSIPs, and share none."""
    return bool(cusips and others) and cusips.isdisjoint(others)


def _latest(rows: Collection[ListedAction]) -> ListedAction | None:
    """Return the row with the latest day; None if there are none."""
    return max(rows, key=lambda row: row.day, default=None)


def _cusips(rows: Collection[ListedAction]) -> frozenset[str]:
    """Return every CUSIP that these rows name."""
    return frozenset(cusip for row in rows for cusip in row.cusips)


def _traded_bars(bars: Bars) -> Bars:
    """Return the bars without those whose volume is zero."""
    return bars[bars.volume != 0]


def _is_another_price(one: float, other: float) -> bool:
    """Tell whether two positive prices are over 25% apart."""
    return min(one, other) > 0 and abs(math.log(one / other)) > _ANOTHER_PRICE


def _bars_show_its_split(row: ListedAction, bars: Bars) -> bool:
    """Tell whether the price jumps on the row's day by about the ratio of its split."""
    ratio = math.prod(action.split for action in row.actions)
    before = bars.until(row.day - _DAY)
    if row.ends or not (_is_another_price(ratio, 1) and 0 < len(before) < len(bars)):
        return False
    close, opened = before.close[-1], bars.open[len(before)]
    return _is_another_price(close, opened) and not _is_another_price(close / ratio, opened)


def _without_the_rename(row: ListedAction) -> ListedAction:
    """Return a rename's row with only what came with it, such as a reverse split."""
    actions = tuple(action for action in row.actions if action.payout is None)
    return replace(row, actions=actions, ends=False)


def _as_contradicted(row: ListedAction) -> ListedAction:
    """Return an ending's row with no actions, and a warning that the shares trade on."""
    why = f"Alpaca lists a {in_words(row.kind)}, but the shares trade on, so it is not booked."
    return replace(row, actions=(), ends=False, unbookable=why)
