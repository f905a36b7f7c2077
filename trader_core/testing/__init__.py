"""The test kit: made-up bars, a scripted model, the real engine in a scratch folder, and checks."""

from trader_core.testing.builders import flat_bars, make_bars, random_walk
from trader_core.testing.checks import check_plugin
from trader_core.testing.markets import make_context, make_market, make_moment, make_portfolio
from trader_core.testing.scratch import Scratch
from trader_core.testing.scripted import (
    ScriptedModel,
    answer,
    answer_all,
    answer_outlooks,
    call_tool,
    symbols_in,
)

__all__ = [
    "Scratch",
    "ScriptedModel",
    "answer",
    "answer_all",
    "answer_outlooks",
    "call_tool",
    "check_plugin",
    "flat_bars",
    "make_bars",
    "make_context",
    "make_market",
    "make_moment",
    "make_portfolio",
    "random_walk",
    "symbols_in",
]
