"""Backtests and their results in Python.

results = Project.load("trader.toml").backtest("2020-01-01", "2024-12-31")
results.equity().plot()
"""

from trader_core.gateway.estimates import Estimate, Estimates
from trader_core.research.project import Project
from trader_core.research.results import Results, open_journal
from trader_core.research.sheets import SkillSheet
from trader_core.research.signals import score
from trader_core.research.sweeps import Sweep

__all__ = [
    "Estimate",
    "Estimates",
    "Project",
    "Results",
    "SkillSheet",
    "Sweep",
    "open_journal",
    "score",
]
