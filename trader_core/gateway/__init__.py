"""The only way to a model, for runs, backtests and replays."""
