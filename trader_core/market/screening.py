"""Turns a feed's history into prices that can be traded on, and decides what each flaw costs.

A user can correct a file, so a flaw in one is refused. Nobody can correct a service, so its flaw
costs the bar or the event that has it. Bars that nothing needs are dropped, and never judged.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, History
from trader_core.common.problems import Notice
from trader_core.market import flaws
from trader_core.market.adjustment import Recovered, row_of
from trader_core.market.flaws import Flaw, Jump
from trader_core.market.prices import Prices

_MOST_STRAYS = 0.05  # Any more, and it is an exchange that trades at weekends.
_PAUSE_SESSIONS = 5


@dataclass(slots=True)
class Screening:
    """The checks of one symbol's history. `refusals` has what the user must correct."""

    symbol: str
    correctable: bool
    start: date = date.min
    """The first bar that is needed."""
    first: date = date.min
    """The first bar that is traded on."""
    real_moves: Collection[date] = ()
    real_dividends: Collection[date] = ()
    refusals: list[Flaw] = field(default_factory=list)
    _notices: list[Notice] = field(default_factory=list)

    def prices(self, history: History, last: date) -> Prices:
        """Return what is sound in an as-traded history, up to `last`."""
        self._notices += [
            Notice(day, "feed_warning", text, self.symbol)
            for day, text in history.warnings.items()
            if self.start <= day <= last
        ]
        bars, strays = _without_strays(history.bars.until(last))
        history = self._without_bad_bars(replace(history, bars=bars), last)
        history, prices = self._without_doubtful_dividends(history, Prices.of(history), False)
        if any(ex.split != 1 for ex in prices.ex_dates.values()):
            history, prices = self._with_fitting_splits(history, prices)
            history, prices = self._without_doubtful_dividends(history, prices, True)

        gaps = flaws.overnight_gaps(prices)
        for flaw in flaws.small_splits(self.symbol, prices.bars, gaps, self.real_moves):
            if not history.would_list_a_split(flaw.day):
                self._warn("like_a_split", flaw, f"It counts as a real move. {flaw.remedy}")
        for flaw in flaws.swings(self.symbol, prices.bars, gaps, self.real_moves):
            self._warn("swing", flaw, f"It counts as a real move. {flaw.remedy}")
        jumps = list(flaws.jumps(self.symbol, prices, gaps, self.real_moves))
        sound, paused = np.ones(len(prices.bars), dtype=bool), set[date]()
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

    def joined_at(self, prices: Prices, row: int) -> Prices:
        """Check the seam of prices that were each sound, and have been joined at a rename."""
        gaps = flaws.overnight_gaps(prices)
        seam = (j for j in flaws.jumps(self.symbol, prices, gaps, self.real_moves) if j.row == row)
        paused = [day for jump in seam for day in self._pause(jump, prices.bars)]
        return replace(
            prices, paused={*prices.paused, *paused}, notices=[*self._notices, *prices.notices]
        )

    def _without_bad_bars(self, history: History, last: date) -> History:
        found = [
            *(Flaw(day, text, "Correct the row.") for day, text in history.flaws.items()),
            *flaws.impossible_bars(self.symbol, history.bars, self.real_moves),
        ]
        for flaw in found:
            if flaw.day <= last:
                self._report("bad_bar", flaw, "That bar is left out.")
        if not found:
            return history
        days = np.array([flaw.day for flaw in found], dtype="datetime64[D]")
        return replace(history, bars=history.bars[~np.isin(history.bars.dates, days)])

    def _with_fitting_splits(self, history: History, prices: Prices) -> tuple[History, Prices]:
        """Put each split where the prices show it, which makes it worth nothing either way."""
        recovered = isinstance(history, Recovered)
        misfits = list(flaws.misfit_splits(self.symbol, prices, self.real_moves, recovered))
        bars, splits = history.bars, dict(history.splits)
        for flaw, row, shown, counted_twice in misfits:
            ratio = prices.ex_dates[row].split
            splits = {day: n for day, n in splits.items() if row_of(bars, day) != row}
            if shown is not None:
                splits[bars.day(shown)] = ratio
            if counted_twice:
                history = _divided(history, row, ratio)
            done = "The split is left out." if shown is None else "It is booked on this day."
            self._report("bad_split", flaw, done)
        history = replace(history, splits=splits)
        return history, Prices.of(history) if misfits else prices

    def _without_doubtful_dividends(
        self, history: History, prices: Prices, splits_are_sure: bool
    ) -> tuple[History, Prices]:
        bars = history.bars
        confirmed = [bars.day(row) for row in _rows(bars, self.real_dividends)]
        found = list(flaws.doubtful_dividends(self.symbol, prices, confirmed, splits_are_sure))
        unseen = list(flaws.unseen_dividends(self.symbol, history, self.real_dividends))
        for flaw in (*found, *unseen):
            remedy = flaw.remedy if "real_dividends" in flaw.remedy else ""
            self._report("doubtful_dividend", flaw, f"It is not credited. {remedy}".strip())
        if not (found or unseen):
            return history, prices
        rows = _rows(bars, (flaw.day for flaw in found))
        kept = {day: n for day, n in history.dividends.items() if row_of(bars, day) not in rows}
        for flaw in unseen:
            kept.pop(flaw.day, None)
        history = replace(history, dividends=kept)
        return history, Prices.of(history)

    def _refuse_jumps(self, jumps: Sequence[Jump], history: History) -> int:
        """Return the row of the last jump that is too old to matter. What precedes it goes."""
        cut = 0
        for jump in jumps:
            may_be_a_split = jump.beside_a_split or not history.would_list_a_split(jump.flaw.day)
            if jump.is_of_units or may_be_a_split:
                if jump.flaw.day < self.start:
                    cut = jump.row
                else:
                    self.refusals.append(jump.flaw)
        return cut

    def _allow_for_jumps(
        self, jumps: Sequence[Jump], bars: Bars, sound: NDArray[np.bool_]
    ) -> set[date]:
        """Clear `sound` for bars in other units, and return the days that are closed to entries."""
        paused: set[date] = set()
        other_units: Jump | None = None
        for jump in jumps:
            if other_units and 1 / 2 < other_units.gap * jump.gap < 2:
                sound[other_units.row : jump.row] = False
                done = f"The bars from this one until {jump.flaw.day} are left out."
                self._warn("bad_bar", other_units.flaw, done)
                other_units = None
            elif jump.is_of_units:
                other_units = other_units or jump
            elif not other_units:
                paused.update(self._pause(jump, bars))
        if other_units and other_units.flaw.day < self.first:
            sound[: other_units.row] = False
            self._warn("bad_bar", other_units.flaw, "The bars before it are left out.")
        elif other_units:
            sound[other_units.row :] = False
            remedy = other_units.flaw.remedy.removeprefix("Correct the data. ")
            self._warn("bad_bars", other_units.flaw, f"The bars since are left out. {remedy}")
        return paused

    def _pause(self, jump: Jump, bars: Bars) -> list[date]:
        done = f"It counts as a real move, and no book enters for {_PAUSE_SESSIONS} sessions."
        self._warn("jump", jump.flaw, f"{done} {jump.flaw.remedy}")
        days: list[date] = bars.dates[jump.row : jump.row + _PAUSE_SESSIONS].tolist()
        return days

    def _report(self, kind: str, flaw: Flaw, consequence: str) -> None:
        if not self.correctable:
            self._warn(kind, flaw, consequence)
        elif flaw.day >= self.start:
            self.refusals.append(flaw)

    def _warn(self, kind: str, flaw: Flaw, consequence: str) -> None:
        if flaw.day >= self.start:
            text = f"{flaw.fault[0].upper()}{flaw.fault[1:]}. {consequence}"
            self._notices.append(Notice(flaw.day, kind, text, self.symbol))


def _rows(bars: Bars, days: Iterable[date]) -> set[int]:
    return {row for day in days if (row := row_of(bars, day)) < len(bars)}


def _without_strays(bars: Bars) -> tuple[Bars, list[date]]:
    if not (traded := bars.volume > 0).all():
        stray = ~traded & ~np.is_busday(bars.dates)
        if 0 < stray.sum() < _MOST_STRAYS * len(bars):
            return bars[~stray], bars.dates[stray].tolist()
    return bars, []


def _divided(history: History, row: int, ratio: float) -> History:
    """Take a split out of the bars before `row`, which were wrongly taken to be adjusted for it."""
    bars, day = history.bars, history.bars.day(row - 1)
    divisor = np.where(np.arange(len(bars)) < row, ratio, 1)
    opens, high, low, close = (np.round(column / divisor, 8) for column in bars.columns()[:4])
    return replace(
        history,
        bars=Bars(bars.dates, opens, high, low, close, bars.volume * divisor),
        dividends={d: cash / ratio if d <= day else cash for d, cash in history.dividends.items()},
    )
