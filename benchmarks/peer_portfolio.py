"""A monthly portfolio in vectorbt or bt. It prints the final equity.

    peer_portfolio.py vectorbt|bt FOLDER FIRST LAST CASH TOP|SYMBOL=PERCENT...

A number holds that many of the best by momentum. bt trades at the close that it decides on, so
only vectorbt has trader's timing.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

library, folder, first, last, cash, *choice = sys.argv[1:]
fixed = {name: float(pct) / 100 for name, _, pct in (c.partition("=") for c in choice) if pct}
files = [file for file in sorted(Path(folder).glob("*.csv")) if file.stem in fixed or not fixed]
frames = {file.stem: pd.read_csv(file, index_col=0, parse_dates=True) for file in files}
opens, close = (
    pd.DataFrame({symbol: frame[name] for symbol, frame in frames.items()})
    for name in ("Open", "Close")
)
del frames

months = pd.Series(close.index.month, close.index)
is_due = (months != months.shift(-1))[first:last]
is_due.iloc[0] = True
due = is_due.index[is_due]
if fixed:
    weights = pd.DataFrame(fixed, due)[close.columns]
else:
    growth = (close.shift(21) / close.shift(252)).loc[due]
    best = growth.rank(axis=1, ascending=False, method="first") <= int(choice[0])
    weights = best.div(best.sum(axis=1), axis=0).fillna(0)
opens, close = opens[first:last], close[first:last]

if library == "bt":
    import bt

    strategy = bt.Strategy("peer", [bt.algos.WeighTarget(weights), bt.algos.Rebalance()])
    backtest = bt.Backtest(strategy, close, initial_capital=float(cash), progress_bar=False)
    bt.run(backtest)
    print(backtest.strategy.value)
else:
    import vectorbt as vbt

    portfolio = vbt.Portfolio.from_orders(
        close, weights.reindex(close.index).shift(), size_type="targetpercent", price=opens,
        val_price=-np.inf, slippage=0.0005, init_cash=float(cash), group_by=True, cash_sharing=True,
        call_seq="auto", freq="1D",
    )  # fmt: skip
    print(portfolio.final_value())
