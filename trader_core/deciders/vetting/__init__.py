"""Tries a strategy or a guard out, for `trader check` and before each backtest."""
