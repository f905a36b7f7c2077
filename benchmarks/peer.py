"""The three rule strategies in vectorbt, on TA-Lib's signals. Run in a folder that has `prices`."""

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


for strategy in (rsi, bollinger, turtle):
    entries, exits = (signal.shift(fill_value=False) for signal in strategy())
    portfolio = vbt.Portfolio.from_signals(
        close, entries, exits, price=opens, size=1e5, size_type="value", slippage=0.0005,
        init_cash=1e10, group_by=True, cash_sharing=True, freq="1D",
    )  # fmt: skip
    print(portfolio.total_return(), portfolio.max_drawdown(), portfolio.sharpe_ratio())
    np.save(f"{strategy.__name__}.npy", portfolio.orders.values)
