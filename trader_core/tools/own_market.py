"""The config's own data, on which `trader check` also tries a plugin."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from itertools import islice

from trader_core.api.errors import InputError
from trader_core.api.section import Context
from trader_core.common.clock import utc_now
from trader_core.common.progress import silently
from trader_core.config.build import Builder
from trader_core.deciders.vetting.bench import Bench
from trader_core.engine.market_data import MarketData, find_day, load_bars, window_of
from trader_core.engine.vetting import benches_of
from trader_core.market.calendar import calendar_of
from trader_core.testing.markets import new_book

_SYMBOLS_TRIED, _SPAN = 50, timedelta(days=365)


class OwnMarket:
    def __init__(self, builder: Builder | None, *, may_call_services: bool) -> None:
        self._builder, self._may_call_services = builder, may_call_services

    def contexts(self) -> Iterator[Context]:
        """Yield one for each symbol, at the last close that the bars have."""
        if data := self._last_year:
            view = data.at_close(data.snapshot.days[-1])
            for symbol in islice(filter(view.has_bar, data.universe), _SYMBOLS_TRIED):
                yield view.context(symbol, new_book(view, symbol))

    def benches(self) -> list[Bench]:
        data = self._last_year
        return benches_of(data, data.snapshot.days) if data else []

    @cached_property
    def _last_year(self) -> MarketData | None:
        with suppress(InputError):
            if not self._builder:
                return None
            setup, now = self._builder.for_market(), utc_now()
            market = setup.market
            if not self._may_call_services and any(feed.remote for feed in market.feeds):
                return None
            calendar, as_of = find_day(market.calendar, market.feed.delay, (), None, now)
            window = window_of(calendar, (as_of.day, as_of.day), setup.warmup, now)
            loaded = load_bars(setup, (), window, silently)
            if ends := [one.bars.day(-1) for one in loaded.prices.values() if len(one.bars)]:
                calendar = calendar_of(market.calendar, max(ends) - _SPAN, max(ends))
                last = calendar.on_or_before(max(ends))
                return MarketData(market, calendar, (last - _SPAN, last), loaded, market.symbols)
        return None
