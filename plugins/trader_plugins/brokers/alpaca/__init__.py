"""Orders at Alpaca, on a paper account unless told otherwise."""

from trader_core import Broker, hookimpl
from trader_plugins.brokers.alpaca.broker import AlpacaBroker

__all__ = ["AlpacaBroker"]


@hookimpl
def trader_brokers() -> list[type[Broker]]:
    return [AlpacaBroker]
