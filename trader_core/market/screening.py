"""Checks a feed's history, and turns it into prices that can be traded on.

A user can correct a file, so a suspect bar in one is refused. Nobody can correct a service, so
there the bar or the event is left out, with a notice. Bars that nothing needs are never judged.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, History, Series
from trader_core.common.problems import Notice
from trader_core.market import checks
from trader_core.market.adjustment import Recovered, row_of
from trader_core.market.checks import Jump, SuspectBar, how_to_confirm_move
from trader_core.market.prices import Prices

_MOST_STRAYS = 0.05  # Any more, and it is an exchange that trades at weekends.
_PAUSE_SESSIONS = 5

# An exchange rate jumps if it moves by over 4%, and by ten times its usual move of 20 days.
_SMALLEST_JUMP, _USUAL_MOVES, _USUAL_DAYS = 0.04, 10, 20
_UNDONE_WITHIN = 5
_ANOTHER_UNIT = math.log(3)


@dataclass(slots=True)
class Screening:
    """The checks of one symbol's history. `refusals` has what the user must correct."""

    symbol: str
    correctable: bool
    """True for a local feed, whose files the user can edit."""
    start: date = date.min
    """The first bar that is needed."""
    first: date = date.min
    """The first bar that is traded on."""
    real_moves: Collection[date] = ()
    real_dividends: Collection[date] = ()
    refusals: list[SuspectBar] = field(default_factory=list)
    _notices: list[Notice] = field(default_factory=list)

    def prices(self, history: History, last: date) -> Prices:
        """Check an as-traded history up to `last`, and return the prices that can be traded on."""
        self._notices += [
            Notice(day, "feed_warning", text, self.symbol)
            for day, text in history.warnings.items()
            if self.start <= day <= last
        ]
        bars, strays = _without_strays(history.bars.until(last))
        history = self._without_bad_bars(replace(history, bars=bars), last)
        history, prices = self._without_doubtful_dividends(
            history, Prices.of(history), splits_are_sure=False
        )
        if any(ex.split != 1 for ex in prices.ex_dates.values()):
            history, prices = self._with_corrected_splits(history, prices)
            history, prices = self._without_doubtful_dividends(
                history, prices, splits_are_sure=True
            )

        gaps = checks.overnight_gaps(prices)
        for suspect in checks.small_splits(self.symbol, prices.bars, gaps, self.real_moves):
            if not history.would_list_a_split(suspect.day):
                self._warn("like_a_split", suspect, f"It counts as a real move. {suspect.remedy}")
        for suspect in checks.swings(self.symbol, prices.bars, gaps, self.real_moves):
            self._warn("swing", suspect, f"It counts as a real move. {suspect.remedy}")
        jumps = list(checks.jumps(self.symbol, prices, gaps, self.real_moves))
        sound = np.ones(len(prices.bars), dtype=bool)
        paused: set[date] = set()
        if self.correctable:
            sound[: self._refuse_jumps(jumps, history)] = False
        else:
            paused = self._allow_for_jumps(jumps, prices.bars, sound)
        if not sound.all():
            prices = Prices.of(replace(history, bars=history.bars[sound]))
        return replace(
            prices,
            strays=strays,
            paused=paused,
            notices=sorted(self._notices, key=lambda notice: notice.day),
        )

    def check_join(self, prices: Prices, row: int) -> Prices:
        """Return a renamed company's prices, with buying paused if they jump at the rename.

        `row` is the first bar under the new symbol. The pause lasts five sessions, and gets a
        notice.
        """
        gaps = checks.overnight_gaps(prices)
        seam = (j for j in checks.jumps(self.symbol, prices, gaps, self.real_moves) if j.row == row)
        paused = [day for jump in seam for day in self._pause(jump, prices.bars)]
        return replace(
            prices, paused={*prices.paused, *paused}, notices=[*self._notices, *prices.notices]
        )

    def _without_bad_bars(self, history: History, last: date) -> History:
        """Report and drop the bars that are impossible, or that the feed has marked as wrong."""
        found = [
            *(SuspectBar(day, text, "Correct the row.") for day, text in history.flaws.items()),
            *checks.impossible_bars(self.symbol, history.bars, self.real_moves),
        ]
        for suspect in found:
            if suspect.day <= last:
                self._refuse_or_warn("bad_bar", suspect, "That bar is left out.")
        if not found:
            return history
        days = np.array([suspect.day for suspect in found], dtype="datetime64[D]")
        return replace(history, bars=history.bars[~np.isin(history.bars.dates, days)])

    def _with_corrected_splits(self, history: History, prices: Prices) -> tuple[History, Prices]:
        """Report each split that the prices contradict, and move it to where they show it.

        Return the corrected history and its prices. One that they show nowhere is dropped.
        """
        recovered = isinstance(history, Recovered)
        contradicted = list(
            checks.contradicted_splits(self.symbol, prices, self.real_moves, recovered)
        )
        bars = history.bars
        splits = dict(history.splits)
        for suspect, row, shown, counted_twice in contradicted:
            ratio = prices.ex_dates[row].split
            splits = {day: n for day, n in splits.items() if row_of(bars, day) != row}
            if shown is not None:
                splits[bars.day(shown)] = ratio
            if counted_twice:
                history = _remove_split_factor(history, row, ratio)
            consequence = "The split is left out." if shown is None else "It is booked on this day."
            self._refuse_or_warn("bad_split", suspect, consequence)
        history = replace(history, splits=splits)
        if contradicted:
            prices = Prices.of(history)
        return history, prices

    def _without_doubtful_dividends(
        self, history: History, prices: Prices, *, splits_are_sure: bool
    ) -> tuple[History, Prices]:
        """Report each large dividend that the prices do not show; return both without them.

        `splits_are_sure` says that the splits have already been checked against the prices.
        """
        bars = history.bars
        confirmed = [bars.day(row) for row in _rows_of(bars, self.real_dividends)]
        found = list(checks.doubtful_dividends(self.symbol, prices, confirmed, splits_are_sure))
        unseen = list(checks.unseen_dividends(self.symbol, history, self.real_dividends))
        for suspect in (*found, *unseen):
            remedy = suspect.remedy if "real_dividends" in suspect.remedy else ""
            self._refuse_or_warn(
                "doubtful_dividend", suspect, f"It is not credited. {remedy}".strip()
            )
        if not (found or unseen):
            return history, prices
        rows = _rows_of(bars, (suspect.day for suspect in found))
        kept = {day: n for day, n in history.dividends.items() if row_of(bars, day) not in rows}
        for suspect in unseen:
            kept.pop(suspect.day, None)
        history = replace(history, dividends=kept)
        return history, Prices.of(history)

    def _refuse_jumps(self, jumps: Sequence[Jump], history: History) -> int:
        """Add to `refusals` each jump that may be an unrecorded split or a change of units.

        One before `start`, the first day that is needed, is not refused. Return the row of the last
        such, or 0: the bars before it are to be dropped.
        """
        cut = 0
        for jump in jumps:
            may_be_a_split = jump.beside_a_split or not history.would_list_a_split(jump.suspect.day)
            if jump.is_change_of_units or may_be_a_split:
                if jump.suspect.day < self.start:
                    cut = jump.row
                else:
                    self.refusals.append(jump.suspect)
        return cut

    def _allow_for_jumps(
        self, jumps: Sequence[Jump], bars: Bars, sound: NDArray[np.bool_]
    ) -> set[date]:
        """Warn of a remote feed's jumps in price, and return the days on which no book may buy.

        `sound` has a flag for each bar. Those that seem to be in other units, such as pence for
        pounds, are set to False in it.
        """
        paused: set[date] = set()
        other_units: Jump | None = None
        for jump in jumps:
            if other_units and 1 / 2 < other_units.gap * jump.gap < 2:
                sound[other_units.row : jump.row] = False
                consequence = f"The bars from this one until {jump.suspect.day} are left out."
                self._warn("bad_bar", other_units.suspect, consequence)
                other_units = None
            elif jump.is_change_of_units:
                other_units = other_units or jump
            elif not other_units:
                paused.update(self._pause(jump, bars))
        if other_units and other_units.suspect.day < self.first:
            sound[: other_units.row] = False
            self._warn("bad_bar", other_units.suspect, "The bars before it are left out.")
        elif other_units:
            sound[other_units.row :] = False
            remedy = other_units.suspect.remedy.removeprefix("Correct the data. ")
            self._warn("bad_bars", other_units.suspect, f"The bars since are left out. {remedy}")
        return paused

    def _pause(self, jump: Jump, bars: Bars) -> list[date]:
        """Warn of a price jump, and return the five sessions from it on, when no book may buy."""
        consequence = (
            f"It counts as a real move, and no book enters for {_PAUSE_SESSIONS} sessions."
        )
        self._warn("jump", jump.suspect, f"{consequence} {jump.suspect.remedy}")
        days: list[date] = bars.dates[jump.row : jump.row + _PAUSE_SESSIONS].tolist()
        return days

    def _refuse_or_warn(self, kind: str, suspect: SuspectBar, consequence: str) -> None:
        """Refuse a suspect bar if the user can correct it; otherwise record a notice."""
        if not self.correctable:
            self._warn(kind, suspect, consequence)
        elif suspect.day >= self.start:
            self.refusals.append(suspect)

    def _warn(self, kind: str, suspect: SuspectBar, consequence: str) -> None:
        """Record a notice of a suspect bar and its consequence, unless it precedes `start`."""
        if suspect.day >= self.start:
            text = f"{suspect.reason[0].upper()}{suspect.reason[1:]}. {consequence}"
            self._notices.append(Notice(suspect.day, kind, text, self.symbol))


def _rows_of(bars: Bars, days: Iterable[date]) -> set[int]:
    """Return the row of the first bar on or after each day, where there is one."""
    return {row for day in days if (row := row_of(bars, day)) < len(bars)}


def _without_strays(bars: Bars) -> tuple[Bars, list[date]]:
    """Drop weekend rows that have no volume, if they are few. Return the bars, and those dates."""
    traded = bars.volume > 0
    if not traded.all():
        stray = ~traded & ~np.is_busday(bars.dates)
        if 0 < stray.sum() < _MOST_STRAYS * len(bars):
            return bars[~stray], bars.dates[stray].tolist()
    return bars, []


def _remove_split_factor(history: History, row: int, ratio: float) -> History:
    """Return the history with its prices and dividends before `row` divided by a split's `ratio`.

    They were wrongly taken to be adjusted for that split, and so had been multiplied by it. Volumes
    are corrected the other way.
    """
    bars = history.bars
    day = bars.day(row - 1)
    divisor = np.where(np.arange(len(bars)) < row, ratio, 1)
    opens, high, low, close = (np.round(column / divisor, 8) for column in bars.columns()[:4])
    return replace(
        history,
        bars=Bars(bars.dates, opens, high, low, close, bars.volume * divisor),
        dividends={d: cash / ratio if d <= day else cash for d, cash in history.dividends.items()},
    )


class RateScreening(Screening):
    """The checks of an exchange rate, which moves far less than a share and has only a close.

    A jump is a misprint if it is undone, and real once it has lasted.
    """

    def prices(self, history: History, last: date) -> Prices:
        """Return the rates up to `last`, without those that are impossible or misprints."""
        bars = self._without_impossible_values(history.bars.until(last))
        levels = np.log(bars.close)
        sound = np.ones(len(bars), dtype=bool)
        moves = np.diff(levels, prepend=levels[:1])
        judged = 0
        for row in np.flatnonzero(abs(moves) > _SMALLEST_JUMP).tolist():
            usual = np.median(abs(moves[max(row - _USUAL_DAYS, 0) : row]))
            is_jump = abs(moves[row]) > _USUAL_MOVES * usual
            if row > judged and is_jump and bars.day(row) not in self.real_moves:
                first, judged = self._judge_jump(bars, levels, row)
                sound[first:judged] = False
        notices = sorted(self._notices, key=lambda notice: notice.day)
        return replace(Prices(bars[sound], {}), currency=history.currency, notices=notices)

    def _without_impossible_values(self, bars: Bars) -> Bars:
        """Report and drop each day that has two different rates, or one not above zero."""
        repeated = (bars.dates[1:] == bars.dates[:-1]) & (bars.close[1:] != bars.close[:-1])
        suspects = [
            SuspectBar(
                bars.day(row), "there are two different rates", "Keep one row for each date."
            )
            for row in np.flatnonzero(repeated).tolist()
        ]
        suspects += [
            SuspectBar(
                bars.day(row), "the rate is not above zero", "Correct it, or delete the row."
            )
            for row in np.flatnonzero(bars.close <= 0).tolist()
        ]
        for suspect in suspects:
            self._refuse_or_warn("bad_bar", suspect, "That value is left out.")
        return bars[
            ~np.isin(bars.dates, np.array([suspect.day for suspect in suspects], "datetime64[D]"))
        ]

    def _judge_jump(self, bars: Bars, levels: Series, row: int) -> tuple[int, int]:
        """Report the rate's jump at `row`, and return the rows to leave out as (start, end).

        The end is not included, so the two are equal if the jump counts as real. `levels` are the
        logarithms of the rates.
        """
        day = bars.day(row)
        jump = levels[row] - levels[row - 1]
        move = f"the rate goes from {bars.close[row - 1]:.6g} to {bars.close[row]:.6g}"
        remedy = how_to_confirm_move(self.symbol, day)
        is_change_of_units = abs(jump) >= _ANOTHER_UNIT
        end = len(bars) if is_change_of_units else row + _UNDONE_WITHIN + 1
        for back in range(row + 1, end):
            if back < len(bars) and _is_undone(levels, row, back):
                reason = f"{move}, and back to {bars.close[back]:.6g}, like a misprint"
                suspect = SuspectBar(day, reason, f"Correct it, or delete the row. {remedy}")
                self._refuse_or_warn(
                    "bad_bar", suspect, f"It is left out until {bars.day(back)}. {remedy}"
                )
                return row, back
        if row == 1 and len(bars) > 2:
            self._warn("bad_bar", SuspectBar(day, move, remedy), "The first value is left out.")
            return 0, 1
        if is_change_of_units:
            suspect = SuspectBar(
                day, f"{move}, like a change of units", f"Correct the data. {remedy}"
            )
            self._refuse_or_warn("bad_bars", suspect, f"The values since are left out. {remedy}")
            return row, len(bars)
        if row == len(bars) - 1:
            consequence = "It is left out until the next value bears it out."
            self._warn("bad_bar", SuspectBar(day, move, remedy), f"{consequence} {remedy}")
            return row, row + 1
        self._warn("jump", SuspectBar(day, move, remedy), f"It has lasted, so it counts. {remedy}")
        return row, row


def _is_undone(levels: Series, row: int, back: int) -> bool:
    """Tell whether the one day's move at row `back` reverses most of the jump at `row`.

    `levels` are the logarithms of the rates.
    """
    jump, step = levels[row] - levels[row - 1], levels[back] - levels[back - 1]
    return bool(abs(levels[back] - levels[row - 1]) < abs(jump) / 3 and -step / jump > 2 / 3)
