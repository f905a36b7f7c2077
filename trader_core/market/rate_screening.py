"""Checks an exchange rate, which moves far less than a share and has neither range nor events."""

import math
from dataclasses import replace
from datetime import date

import numpy as np

from trader_core.api.bars import Bars, History, Series
from trader_core.market.flaws import Flaw, if_real
from trader_core.market.prices import Prices
from trader_core.market.screening import Screening

_SMALLEST_JUMP, _USUAL_MOVES, _USUAL_DAYS = 0.04, 10, 20
_UNDONE_WITHIN = 5
_ANOTHER_UNIT = math.log(3)


class RateScreening(Screening):
    """Judges the close alone. A jump is a misprint if it is undone, and real once it has lasted."""

    def prices(self, history: History, last: date) -> Prices:
        bars = self._without_impossible_values(history.bars.until(last))
        levels, sound = np.log(bars.close), np.ones(len(bars), dtype=bool)
        moves, judged = np.diff(levels, prepend=levels[:1]), 0
        for row in np.flatnonzero(abs(moves) > _SMALLEST_JUMP).tolist():
            usual = np.median(abs(moves[max(row - _USUAL_DAYS, 0) : row]))
            is_jump = abs(moves[row]) > _USUAL_MOVES * usual
            if row > judged and is_jump and bars.day(row) not in self.real_moves:
                first, judged = self._judge_jump(bars, levels, row)
                sound[first:judged] = False
        notices = sorted(self._notices, key=lambda notice: notice.day)
        return replace(Prices(bars[sound], {}), currency=history.currency, notices=notices)

    def _without_impossible_values(self, bars: Bars) -> Bars:
        repeated = (bars.dates[1:] == bars.dates[:-1]) & (bars.close[1:] != bars.close[:-1])
        flaws = [
            Flaw(bars.day(row), "there are two different rates", "Keep one row for each date.")
            for row in np.flatnonzero(repeated).tolist()
        ]
        flaws += [
            Flaw(bars.day(row), "the rate is not above zero", "Correct it, or delete the row.")
            for row in np.flatnonzero(bars.close <= 0).tolist()
        ]
        for flaw in flaws:
            self._report("bad_bar", flaw, "That value is left out.")
        return bars[~np.isin(bars.dates, np.array([flaw.day for flaw in flaws], "datetime64[D]"))]

    def _judge_jump(self, bars: Bars, levels: Series, row: int) -> tuple[int, int]:
        """Report the jump into that row, and return the rows that it costs, as start and end."""
        day, jump = bars.day(row), levels[row] - levels[row - 1]
        move = f"the rate goes from {bars.close[row - 1]:.6g} to {bars.close[row]:.6g}"
        remedy = if_real(self.symbol, day)
        is_of_units = abs(jump) >= _ANOTHER_UNIT
        for back in range(row + 1, len(bars) if is_of_units else row + _UNDONE_WITHIN + 1):
            if back < len(bars) and _is_undone(levels, row, back):
                fault = f"{move}, and back to {bars.close[back]:.6g}, like a misprint"
                flaw = Flaw(day, fault, f"Correct it, or delete the row. {remedy}")
                self._report("bad_bar", flaw, f"It is left out until {bars.day(back)}. {remedy}")
                return row, back
        if row == 1 and len(bars) > 2:
            self._warn("bad_bar", Flaw(day, move, remedy), "The first value is left out.")
            return 0, 1
        if is_of_units:
            flaw = Flaw(day, f"{move}, like a change of units", f"Correct the data. {remedy}")
            self._report("bad_bars", flaw, f"The values since are left out. {remedy}")
            return row, len(bars)
        if row == len(bars) - 1:
            done = "It is left out until the next value bears it out."
            self._warn("bad_bar", Flaw(day, move, remedy), f"{done} {remedy}")
            return row, row + 1
        self._warn("jump", Flaw(day, move, remedy), f"It has lasted, so it counts. {remedy}")
        return row, row


def _is_undone(levels: Series, row: int, back: int) -> bool:
    """Tell whether the step into `back` alone takes most of the jump into `row` back."""
    jump, step = levels[row] - levels[row - 1], levels[back] - levels[back - 1]
    return bool(abs(levels[back] - levels[row - 1]) < abs(jump) / 3 and -step / jump > 2 / 3)
