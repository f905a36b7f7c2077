"""Fetches and checks the bars of many symbols."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Bars, History
from trader_core.api.errors import InputError, NoCoverage
from trader_core.api.feed import Feed
from trader_core.api.secrets import describe
from trader_core.common.fair_order import fair_order
from trader_core.common.problems import LEFT_OUT
from trader_core.market.cache import BarCache, Window
from trader_core.market.currencies import is_rate
from trader_core.market.flaws import Flaw
from trader_core.market.prices import Prices
from trader_core.market.rate_screening import RateScreening
from trader_core.market.screening import Screening
from trader_core.market.succession import follow_renames, successors

FETCH_THREADS = 8
_PARSING_THREADS = 2
_MOST_FLAWS_OF_A_SYMBOL, _MOST_LINES = 10, 40


@dataclass(frozen=True, slots=True)
class Corrections:
    """What the user has said about the prices in [data], by symbol."""

    splits: Mapping[str, Mapping[date, float]]
    real_moves: Mapping[str, Collection[date]]
    real_dividends: Mapping[str, Collection[date]]


@dataclass(frozen=True, slots=True)
class Failure:
    code: str
    message: str


@dataclass(slots=True)
class Loaded:
    window: Window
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
            if (more := len(lines) - _MOST_LINES) > 0:
                lines[_MOST_LINES:] = [f"... and {more} more."]
            raise InputError("\n".join(lines))


class BarLoader:
    def __init__(
        self, feed: Feed, cache_folder: Path, corrections: Corrections, *, write_cache: bool = True
    ) -> None:
        self._feed, self._corrections = feed, corrections
        self._cache = BarCache(feed, cache_folder, writable=write_cache)
        self._dates: dict[tuple[int, date, date], NDArray[np.datetime64]] = {}

    def load(
        self,
        symbols: Sequence[str],
        window: Window,
        tick: Callable[[], None] = lambda: None,
        at_broker: Sequence[CorporateAction] = (),
    ) -> Loaded:
        """`at_broker` is what a broker lists. Its mergers, renames and spin-offs count for all."""
        loaded = Loaded(window)
        pool = ThreadPoolExecutor(FETCH_THREADS if self._feed.remote else _PARSING_THREADS)
        # If a service fails on the way, the last go without: those that are not held, by lot.
        order = sorted(fair_order(symbols, window.last), key=lambda s: s not in window.held)
        try:
            loading = {s: pool.submit(self._load, s, window, at_broker) for s in order}
            for future in loading.values():
                future.result()
                tick()
        finally:
            pool.shutdown(cancel_futures=True)
        for symbol in symbols:
            prices, failure = loading[symbol].result()
            if prices:
                loaded.prices[symbol] = prices
            if failure:
                loaded.failures[symbol] = failure
        return loaded

    def add_successors(
        self,
        loaded: Loaded,
        window: Window,
        traded: Collection[str],
        at_broker: Sequence[CorporateAction] = (),
    ) -> None:
        """Load whatever the loaded companies have turned into, or spun off."""
        while new := successors(loaded.prices.values(), window.start) - {
            *loaded.prices,
            *loaded.failures,
        }:
            more = self.load(sorted(new), window, at_broker=at_broker)
            loaded.prices |= more.prices
            loaded.failures |= more.failures
        loaded.prices = follow_renames(loaded.prices, traded, partial(self._screening, window))

    def _load(
        self, symbol: str, window: Window, at_broker: Sequence[CorporateAction]
    ) -> tuple[Prices | None, Failure | None]:
        """One that fails to load still has prices, with no bars, if the broker lists its end."""
        feed, history, failure = self._feed, None, None
        try:
            history = self._cache.history(symbol, window)
        except InputError as error:
            failure = Failure("bad_input", str(error))
        except NoCoverage as error:
            failure = Failure("no_coverage", f"{feed.name} has no bars: {describe(error)}")
        except Exception as error:
            message = f"Fetching from {feed.name} failed: {describe(error)}"
            failure = Failure("fetch_failed", message)
        listed = [action for action in at_broker if action.symbol == symbol and action.restructures]
        if history is None:
            if not any(action.payout is not None for action in listed):
                return None, failure
            history = History(Bars([], [], [], [], [], []), "as_traded")
        prices = self._screened(symbol, self._completed(symbol, history, listed, window), window)
        return (None, prices) if isinstance(prices, Failure) else (prices, failure)

    def _completed(
        self, symbol: str, history: History, listed: Sequence[CorporateAction], window: Window
    ) -> History:
        """Add what the user and the broker know. A feed's split may be the broker's spin-off."""
        days = {action.ex_date for action in listed}
        actions = [*(a for a in history.actions if a.ex_date not in days), *listed]
        spun_off = {action.ex_date for action in listed if action.payout is None}
        splits = {day: ratio for day, ratio in history.splits.items() if day not in spun_off}
        return replace(
            history,
            bars=self._with_shared_dates(history.bars),
            splits={**splits, **self._corrections.splits.get(symbol, {})},
            actions=[action for action in actions if action.ex_date <= window.last],
            lists_splits=history.lists_splits or symbol.startswith("^"),  # An index has none.
        )

    def _with_shared_dates(self, bars: Bars) -> Bars:
        """Return the bars over the date array of an earlier symbol that has the same dates."""
        if not len(bars):
            return bars
        key = len(bars), bars.day(0), bars.day(-1)
        shared = self._dates.setdefault(key, bars.dates)
        if shared is bars.dates or shared.tobytes() != bars.dates.tobytes():
            return bars
        return Bars(shared, *bars.columns())

    def _screening(self, window: Window, symbol: str) -> Screening:
        said = self._corrections
        return (RateScreening if is_rate(symbol) else Screening)(
            symbol,
            not self._feed.remote,
            window.start,
            window.first,
            said.real_moves.get(symbol, ()),
            said.real_dividends.get(symbol, ()),
        )

    def _screened(self, symbol: str, history: History, window: Window) -> Prices | Failure:
        screening = self._screening(window, symbol)
        prices = screening.prices(history, window.last)
        if screening.refusals:
            return Failure("bad_input", self._refusal(symbol, sorted(screening.refusals)))
        if any(notice.kind in LEFT_OUT for notice in prices.notices):
            self._cache.forget(symbol)
        return prices

    def _refusal(self, symbol: str, flaws: Sequence[Flaw]) -> str:
        lines = []
        for day, fault, remedy in flaws[:_MOST_FLAWS_OF_A_SYMBOL]:
            place = ""
            with suppress(Exception):  # The flaw matters more than where it is.
                place = f"{found}: " if (found := self._feed.locate(symbol, day)) else ""
            lines.append(f"{place}{symbol} {day}: {fault}. {remedy}")
        if more := len(flaws[_MOST_FLAWS_OF_A_SYMBOL:]):
            lines.append(f"{symbol} has {more:,} more like these.")
        return "\n".join(lines)
