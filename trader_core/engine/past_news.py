"""Fetches the news that the books of a backtest or a sweep will read, before any of them starts."""

from collections.abc import Sequence
from datetime import date

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.clock import utc_now
from trader_core.common.progress import Progress
from trader_core.config.setup import BookSetup, ModelBookSetup, Setup
from trader_core.engine.market_data import MarketData
from trader_core.market.loading import successors
from trader_core.market.news_cache import PastRange

_GUARDS_LIMIT = 20
"""The default of `Feeds.news`."""


def load_news(setup: Setup, data: MarketData, days: Sequence[date], progress: Progress) -> None:
    """Fill the cache of each feed that has `stories`, for the books that read news on these days.

    Raise `InputError` if a fetch fails, so that no model is paid to read an incomplete prompt.
    """
    sources = setup.market.sources
    first, last = (data.calendar.close(day) for day in (days[0], days[-1]))
    sources.cache_news(PastRange(first, last, utc_now(), setup.market.loader.cache_folder))
    readers = [book for book in setup.books if _news_limit(book)]
    if not readers:
        return
    symbols = _symbols_of(readers, data, days[0])
    for feed in sources.of("news"):
        if cache := sources.news_cache(feed):
            try:
                cache.fetch(symbols, max(map(_news_limit, readers)), progress)
            except Exception as error:
                raise InputError(
                    f"Fetching the news from {feed.name} failed: {describe(error)}. No model was "
                    "asked. What has arrived is cached, so the same command goes on from there."
                ) from None


def _news_limit(book: BookSetup) -> int:
    """Return the most headlines that a book's sections or guards ask for; 0 if none reads news."""
    limits = [_GUARDS_LIMIT for guard in book.guards if "news" in guard.uses]
    if isinstance(book, ModelBookSetup):
        limits += [slot.section.news_limit for slot in book.slots if slot.feeds.get("news")]
    return max(limits, default=0)


def _symbols_of(books: Sequence[BookSetup], data: MarketData, first: date) -> list[str]:
    """Return the symbols with bars that these books can buy, or come to hold by a merger."""
    prices = data.snapshot.prices
    symbols = {symbol for book in books for symbol in book.universe or data.universe}
    symbols |= successors((prices[symbol] for symbol in symbols & prices.keys()), first)
    return sorted(symbol for symbol in symbols & prices.keys() if len(prices[symbol].bars))
