"""The parts of alpaca-py in use. Import this module on first use, never the SDK's own.

Threads that enter the SDK through different modules deadlock on its imports. Here they queue.
"""

from alpaca.data.enums import MostActivesBy
from alpaca.data.historical.corporate_actions import CorporateActionsClient
from alpaca.data.historical.news import NewsClient
from alpaca.data.historical.screener import ScreenerClient
from alpaca.data.historical.stock import StockHistoricalDataClient
from alpaca.data.requests import (
    CorporateActionsRequest,
    MarketMoversRequest,
    MostActivesRequest,
)
from alpaca.trading.client import TradingClient

__all__ = [
    "CorporateActionsClient",
    "CorporateActionsRequest",
    "MarketMoversRequest",
    "MostActivesBy",
    "MostActivesRequest",
    "NewsClient",
    "ScreenerClient",
    "StockHistoricalDataClient",
    "TradingClient",
]
