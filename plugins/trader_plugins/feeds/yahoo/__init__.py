"""Bars, news, analyst ratings, earnings dates and screens from Yahoo Finance."""

from trader_core import Feed, hookimpl
from trader_plugins.feeds.yahoo.feed import YahooFeed

__all__ = ["YahooFeed"]


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    """Register this module's feeds with the core."""
    return [YahooFeed]
