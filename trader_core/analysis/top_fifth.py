"""What trading the best fifth by a book's views would gain over holding all, and at what turnover.

It follows a `top_ranked` book with equal weights and no limits, from open to open. Tables have a
row for each day of decision and a column for each symbol.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trader_core.analysis.figures import Figure, figure_of
from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.scoring import Mask
from trader_core.api.allocation import Period
from trader_core.api.bars import Series
from trader_core.common.views import select_top
from trader_core.journal.database import IsoDay

PERIODS: Sequence[Period] = ("daily", "weekly", "monthly")
_BPS = 10_000


class Trading(NamedTuple):
    """The result of holding the best fifth, with one period between rebalances."""

    rebalance: Period
    turnover: float | None
    """The share of the book that a rebalance replaces; None if there was only the first."""
    yearly_turnover: float
    yearly_gain: Figure
    """Over holding all, before costs, as a continuous rate."""
    break_even_bps: Figure
    """The cost of each buy and each sale at which that gain is gone."""


class TopFifth:
    """Trades one book's views on consecutive days."""

    def __init__(
        self, days: Sequence[IsoDay], views: Series, returns: Series, universe: Mask, top: int
    ) -> None:
        """`days` has one more than the tables have rows. `top` is how many symbols to hold."""
        self._days = np.array(days, "datetime64[D]")
        self._top = top
        self._growth = 1 + np.nan_to_num(returns)
        is_open = universe & ~np.isnan(returns)
        views = np.where(is_open, views, np.nan)
        self._counts = np.count_nonzero(~np.isnan(views), axis=1)
        ties = np.random.default_rng(0).random(views.shape) * 1e-13
        self._ranked = np.nan_to_num(ties - views, nan=np.inf).argsort(axis=1)[:, : 2 * top]
        self._holding_all = _holding_all(self._growth, is_open & ~np.isnan(views).all(axis=0))

    def trade(self, period: Period, counted: Mask) -> Trading:
        """Return the result of rebalancing at the end of each period, over the `counted` days."""
        growth, traded = self._follow(self._ends_of(period))
        gain = figure_of((np.log(growth) - np.log(self._holding_all))[counted])
        traded = traded[counted]
        later = traded[~np.isnan(traded)][1:]
        a_day = np.nansum(traded) / len(traded)
        return Trading(
            rebalance=period,
            turnover=float(later.mean() / 2) if len(later) else None,
            yearly_turnover=float(a_day / 2 * TRADING_DAYS),
            yearly_gain=gain.times(TRADING_DAYS),
            break_even_bps=gain.times(float(_BPS / a_day)) if a_day else Figure(),
        )

    def _ends_of(self, period: Period) -> Mask:
        """Tell which days are the last session of a period."""
        periods = {
            "daily": self._days,
            "weekly": (self._days.astype(int) + 3) // 7,  # Day 0 was a Thursday.
            "monthly": self._days.astype("datetime64[M]"),
        }[period]
        return np.asarray(periods[1:] != periods[:-1])

    def _follow(self, ends: Mask) -> tuple[Series, Series]:
        """Return each day's growth, and the share of the book that it traded, or NaN.

        A rebalance that finds no views stays due.
        """
        days, symbols = self._growth.shape
        weights, held, is_due = np.zeros(symbols), list[int](), True
        growth, traded = np.ones(days), np.full(days, np.nan)
        for day, count in enumerate(self._counts.tolist()):
            is_due |= ends.item(day)
            if is_due and count:
                ranked = self._ranked[day, :count].tolist()
                held = select_top(ranked, self._top, set(held), 2 * self._top)
                targets = np.zeros(symbols)
                targets[held] = 1 / self._top
                traded[day], weights, is_due = abs(targets - weights).sum(), targets, False
            growth[day] = weights @ self._growth[day] + 1 - weights.sum()
            weights *= self._growth[day] / growth[day]
        return growth, traded


def _holding_all(growth: Series, is_held: Mask) -> Series:
    """Return the daily growth of equal parts that are left to drift.

    A symbol that joins gets an equal part, and one that leaves gives its own to the others.
    """
    result, stakes = np.ones(len(growth)), np.zeros(growth.shape[1])
    for day, held in enumerate(is_held):
        if held.any():
            kept = held & (stakes > 0)
            stakes = np.where(kept, stakes, held * (stakes[kept].mean() if kept.any() else 1))
            result[day] = stakes @ growth[day] / stakes.sum()
            stakes *= growth[day]
    return result
