"""Made-up markets to sweep on."""

import numpy as np

from trader_core import History
from trader_core.research import Project
from trader_core.testing import make_bars, random_walk
from trader_core.testing.markets import MadeUpData

FIRST, LAST = "2020-01-01", "2026-12-01"


def project_on(bars, folder, book, *, plugins=(), **tables):
    settings = {"data": {"bars": "made_up"}, "books": {"main": book}, **tables}
    return Project(settings, folder=folder, plugins=[MadeUpData(bars).feed(), *plugins])


def walks(seed, symbols, days):
    return {f"S{n}": random_walk(days, seed=1000 * seed + n) for n in range(symbols)}


def with_an_edge(seed, symbols, days, share):
    """Random walks, with noise on top that is half gone in a week. `share` is its daily size."""
    bars = {}
    for n, (symbol, walk) in enumerate(walks(seed, symbols, days).items()):
        shocks = np.random.default_rng([seed, n]).normal(0, 0.02 * share, days)
        noise = np.convolve(shocks, 0.87 ** np.arange(60))[:days]
        bars[symbol] = make_bars((walk.close * np.exp(noise)).round(4))
    return bars


def eventful(symbols, days):
    """Quarterly dividends on days of each symbol's own, a split, a late listing and a gap."""
    histories = {}
    for n, (symbol, bars) in enumerate(walks(7, symbols, days).items()):
        splits = {bars.day(days // 2): 2.0} if n == 0 else {}
        bars = bars[days // 3 :] if n == 1 else bars[np.arange(days) != 90] if n == 2 else bars
        dividends = {bars.day(row): 0.4 for row in range(10 + 7 * n, len(bars), 63)}
        histories[symbol] = History(bars, "split_adjusted", splits, dividends)
    return histories
