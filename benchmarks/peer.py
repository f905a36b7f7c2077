"""The rule strategies in vectorbt, on TA-Lib's signals. Run it in a folder that has `prices`.

peer.py [rsi] [bollinger] [turtle]
peer.py sweep PERIOD,... LEVEL,...
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import talib
import vectorbt as vbt

files = sorted(Path("prices").glob("*.csv"))
frames = {file.stem: pd.read_csv(file, index_col=0, parse_dates=True) for file in files}
opens, high, low, close = (
    pd.DataFrame({symbol: frame[name] for symbol, frame in frames.items()})
    for name in ("Open", "High", "Low", "Close")
)
del frames


def each(function, prices, period):
    return prices.apply(lambda column: function(column.to_numpy(), period))


def rsi():
    values = each(talib.RSI, close, 14)
    return values < 30, values > 70


def bollinger():
    middle = each(talib.SMA, close, 20)
    return close < middle - 2 * each(talib.STDDEV, close, 20), close >= middle


def turtle():
    return close > each(talib.MAX, high, 20).shift(), close < each(talib.MIN, low, 10).shift()


def simulate(signals, copies=1, group_by=True):
    entries, exits = (signal.shift(fill_value=False).to_numpy() for signal in signals)
    closes, prices = (np.tile(one, copies) if copies > 1 else one for one in (close, opens))
    return vbt.Portfolio.from_signals(
        closes, entries, exits, price=prices, size=1e5,
        size_type="value", slippage=0.0005, init_cash=1e10, group_by=group_by, cash_sharing=True,
        freq="1D",
    )  # fmt: skip


def sweep(periods, levels):
    """Every setting of the RSI in one call, each as a group of columns."""
    by_period = [each(talib.RSI, close, int(period)) for period in periods.split(",")]
    grid = [(values, float(level)) for values in by_period for level in levels.split(",")]
    entries = pd.concat([values < level for values, level in grid], axis=1)
    exits = pd.concat([values > 70 for values, _ in grid], axis=1)
    groups = pd.Index(np.arange(len(grid)).repeat(close.shape[1]))
    portfolio = simulate([entries, exits], len(grid), groups)
    print(portfolio.total_return(), portfolio.sharpe_ratio())
    np.save("sweep.npy", portfolio.total_return().to_numpy())


if sys.argv[1:2] == ["sweep"]:
    sweep(*sys.argv[2:])
else:
    strategies = {strategy.__name__: strategy for strategy in (rsi, bollinger, turtle)}
    for name in sys.argv[1:] or strategies:
        portfolio = simulate(strategies[name]())
        print(portfolio.total_return(), portfolio.max_drawdown(), portfolio.sharpe_ratio())
        np.save(f"{name}.npy", portfolio.orders.values)
