"""Alphalens' tables of returns, information and turnover for a file of signals, with no plots."""

import sys

import pandas as pd
from alphalens import performance, utils

signals, opens = sys.argv[1:]
factor = pd.read_csv(signals, index_col=["date", "symbol"], parse_dates=["date"])["score"]
prices = pd.read_parquet(opens).shift(-1)  # A score is traded at the next open.
data = utils.get_clean_factor_and_forward_returns(factor, prices, periods=(1, 5, 10))
print(performance.factor_information_coefficient(data).mean())
print(performance.mean_return_by_quantile(data)[0])
print(performance.factor_alpha_beta(data))
print([performance.quantile_turnover(data["factor_quantile"], fifth).mean() for fifth in (1, 5)])
print(performance.factor_rank_autocorrelation(data).mean())
