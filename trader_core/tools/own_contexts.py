"""The contexts that the config's own data gives, for `trader check`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from trader_core.api.errors import InputError
from trader_core.api.section import Context
from trader_core.common.clock import utc_now
from trader_core.common.progress import silently
from trader_core.config.build import Builder
from trader_core.engine.market_data import MarketData, find_day, load_bars, window_of
from trader_core.market.calendar import calendar_of
from trader_core.testing.markets import new_book

_SYMBOLS_TRIED = 50


def own_contexts(builder: Builder | None, *, may_call_services: bool) -> Iterator[Context]:
    """Yield one for each symbol, at the last close that the bars have."""
    with suppress(InputError):
        if not builder:
            return
        setup, now = builder.for_market(), utc_now()
        market = setup.market
        if not may_call_services and any(feed.remote for feed in market.feeds):
            return
        calendar, as_of = find_day(market.calendar, market.feed.delay, (), None, now)
        window = window_of(calendar, (as_of.day, as_of.day), setup.warmup, now)
        loaded = load_bars(setup, (), window, silently)
        if ends := [prices.bars.day(-1) for prices in loaded.prices.values() if len(prices.bars)]:
            calendar = calendar_of(market.calendar, max(ends), max(ends))
            day = calendar.on_or_before(max(ends))
            view = MarketData(market, calendar, (day, day), loaded, market.symbols).at_close(day)
            for symbol in islice(filter(view.has_bar, market.symbols), _SYMBOLS_TRIED):
                yield view.context(symbol, new_book(view, symbol))
