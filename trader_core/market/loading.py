"""Fetches and checks the bars of many symbols."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars
from trader_core.api.errors import InputError, NoCoverage
from trader_core.api.feed import Feed
from trader_core.api.secrets import describe
from trader_core.market.cache import BarCache
from trader_core.market.prices import Prices
from trader_core.market.validation import flaws

FETCH_THREADS = 8
_PARSING_THREADS = 2
_MOST_PLACES_LISTED = 30


@dataclass(frozen=True, slots=True)
class Failure:
    code: str
    message: str


@dataclass(slots=True)
class Loaded:
    prices: dict[str, Prices] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)

    def refuse_bad_input(self, symbols: Collection[str]) -> None:
        """Stop with one message if the user must correct something about any of `symbols`."""
        causes = [
            failure.message
            for symbol, failure in self.failures.items()
            if failure.code == "bad_input" and symbol in symbols
        ]
        if lines := "\n".join(dict.fromkeys(causes)).splitlines():
            if (more := len(lines) - _MOST_PLACES_LISTED) > 0:
                lines[_MOST_PLACES_LISTED:] = [f"... and {more} more."]
            raise InputError("\n".join(lines))
        by_currency: dict[str, list[str]] = {}
        for symbol, prices in self.prices.items():
            if prices.currency and symbol in symbols:
                by_currency.setdefault(prices.currency, []).append(symbol)
        if len(by_currency) > 1:
            groups = "; ".join(
                f"{unit}: {', '.join(names[:5])}" for unit, names in by_currency.items()
            )
            raise InputError(f"[universe] mixes currencies ({groups}). Use one config for each.")


class BarLoader:
    def __init__(
        self,
        feed: Feed,
        cache_folder: Path,
        splits: Mapping[str, Mapping[date, float]],
        real_moves: Mapping[str, Collection[date]],
        *,
        write_cache: bool = True,
    ) -> None:
        self._feed, self._splits, self._real_moves = feed, splits, real_moves
        self._cache = BarCache(feed, cache_folder, writable=write_cache)
        self._dates: dict[bytes, NDArray[np.datetime64]] = {}

    def load(
        self,
        symbols: Sequence[str],
        start: date,
        last: date,
        tick: Callable[[], None] = lambda: None,
    ) -> Loaded:
        loaded = Loaded()
        pool = ThreadPoolExecutor(FETCH_THREADS if self._feed.remote else _PARSING_THREADS)
        try:
            results = pool.map(lambda symbol: self._load(symbol, start, last), symbols)
            for symbol, result in zip(symbols, results, strict=True):
                if isinstance(result, Prices):
                    loaded.prices[symbol] = result
                else:
                    loaded.failures[symbol] = result
                tick()
        finally:
            pool.shutdown(cancel_futures=True)
        return loaded

    def _load(self, symbol: str, start: date, last: date) -> Prices | Failure:
        feed = self._feed
        try:
            history = self._cache.history(symbol, start, last)
        except InputError as error:
            return Failure("bad_input", str(error))
        except NoCoverage as error:
            return Failure("no_coverage", f"{feed.name} has no bars: {describe(error)}")
        except Exception as error:
            return Failure("fetch_failed", f"Fetching from {feed.name} failed: {describe(error)}")
        if declared := self._splits.get(symbol):
            history = replace(history, splits={**history.splits, **declared})
        dates = history.bars.dates  # Most symbols have the same ones, which need be held only once.
        dates = self._dates.setdefault(dates.tobytes(), dates)
        prices = Prices.until(replace(history, bars=Bars(dates, *history.bars.columns())), last)
        # A service can report a split days late, so only a file's silence shows a fall to be real.
        lists_splits = history.lists_splits and not feed.remote
        if found := flaws(symbol, prices, self._real_moves.get(symbol, ()), lists_splits):
            self._cache.forget(symbol)
            return Failure("bad_bars" if feed.remote else "bad_input", "\n".join(found))
        return prices
