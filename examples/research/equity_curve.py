"""From a dict of settings to an equity curve. Run it in the folder that `trader demo` leaves."""

from trader_core.research import Project

books = {"rsi": {"strategy": "rsi_revert"}, "turtle": {"strategy": "turtle", "entry_period": 55}}
settings = {"data": {"bars": "files"}, "feeds": {"files": {"bars": "prices.csv"}}, "books": books}
settings["universe"] = {"symbols": ["AAPL", "GOOG", "IBM", "MSFT"]}
equity = Project(settings).backtest("2012-02-01", "2013-01-31").equity()
print(equity.resample("QE").last())
