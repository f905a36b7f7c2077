"""The built-in guards."""

from trader_core import Guard, hookimpl
from trader_plugins.guards.entries import EarningsBlackout, MaxDrawdown
from trader_plugins.guards.exits import TakeProfit, TrailingStop
from trader_plugins.guards.sizes import SectorCap, VolatilitySize


@hookimpl
def trader_guards() -> list[type[Guard]]:
    return [TrailingStop, TakeProfit, EarningsBlackout, SectorCap, MaxDrawdown, VolatilitySize]
