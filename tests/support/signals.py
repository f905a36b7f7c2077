"""Made-up prices, and signals with an edge that a test has planted."""

import numpy as np
import pandas as pd

from trader_core.testing import random_walk


class Market:
    """Made-up bars, and each day's outcome in standard deviations, by day and symbol."""

    def __init__(self, symbols, days):
        self.bars = {f"S{number:02}": random_walk(days, seed=number) for number in range(symbols)}
        dates = pd.DatetimeIndex(self.bars["S00"].dates, name="date")
        self.days = list(dates.date)
        self.opens = pd.DataFrame({s: bars.open for s, bars in self.bars.items()}, dates)
        self.opens.columns.name = "symbol"
        returns = self.opens.shift(-2) / self.opens.shift(-1) - 1
        self.truth = (returns / returns.std().mean()).fillna(0)

    def noise(self, seed=0):
        return 0 * self.truth + np.random.default_rng(seed).standard_normal(self.truth.shape)

    def signals(self, edge=0.5, seed=0):
        """A wide table, whose last two days are left out as they have no outcome."""
        return (self.noise(seed) + edge * self.truth).round(4)[:-2]


def long(wide, name="score"):
    return wide.unstack().dropna().swaplevel().sort_index().rename(name)


def figures(sheet):
    """What two readings of the same signals must agree on."""
    return {key: sheet[key] for key in ("score", "low", "days", "rank_ic", "quantiles", "daily")}
