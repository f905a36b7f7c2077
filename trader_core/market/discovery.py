"""Adds a screener's candidates to the day's universe."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest

from trader_core.api.errors import NoCoverage
from trader_core.api.feed import Feed, Ratings
from trader_core.api.secrets import describe
from trader_core.api.symbols import canonical_symbol
from trader_core.common.problems import Problems
from trader_core.market.cache import Window
from trader_core.market.feeds import DayFeeds
from trader_core.market.loading import FETCH_THREADS, BarLoader, Loaded
from trader_core.market.members import Members

_LOOKED_AT_PER_PLACE = 5


@dataclass(frozen=True, slots=True)
class Discovery:
    """The settings of [discovery], and the search for symbols that they describe."""

    screener: Feed
    screens: Sequence[str]
    min_price: float
    max_symbols: int
    watched: Collection[str]

    def candidates(
        self,
        fixed: Collection[str],
        loaded: Loaded,
        loader: BarLoader,
        window: Window,
        feeds: DayFeeds,
        problems: Problems,
        members: Members | None = None,
    ) -> list[str]:
        """Return up to `max_symbols` screened symbols to add to the `fixed` universe today.

        Each needs a bar today, the minimum price, the universe's currency and ratings that are not
        negative. With `members`, it must be one today. Their bars are added to `loaded`.
        """
        cap = self.max_symbols
        day = feeds.as_of.day
        currencies = {loaded.prices[s].currency for s in fixed if s in loaded.prices} - {None}
        waiting = [
            s for s in self._run_screens(feeds, problems) if s not in (*fixed, *self.watched)
        ]
        if members:
            waiting = [symbol for symbol in waiting if members.is_member(symbol, day)]
        del waiting[cap * _LOOKED_AT_PER_PLACE :]
        chosen: list[str] = []
        while waiting and len(chosen) < cap:
            places = cap - len(chosen)
            batch, waiting = waiting[:places], waiting[places:]
            for symbol, prices in loader.load(batch, window).prices.items():
                bars = prices.bars
                if (
                    len(bars)
                    and bars.day(-1) == day
                    and day not in prices.paused
                    and bars.close[-1] >= self.min_price
                    and (not currencies or prices.currency in {*currencies, None})
                    and self._consensus_allows(symbol, feeds, problems)
                ):
                    chosen.append(symbol)
                    loaded.prices[symbol] = prices
                    currencies |= {prices.currency} - {None}
        return chosen

    def _run_screens(self, feeds: DayFeeds, problems: Problems) -> list[str]:
        """Return the symbols that the screener finds for each of `screens`, its named searches.

        The first of each screen comes first, then the second of each, and so on, without repeats.
        """
        lists = []
        with ThreadPoolExecutor(FETCH_THREADS) as pool:
            asked = [pool.submit(self.screener.screen, one, feeds.as_of) for one in self.screens]
        for screen, answer in zip(self.screens, asked, strict=True):
            try:
                lists.append(list(answer.result()))
            except NoCoverage as error:
                problems.warn("no_screen", f"No candidates from {screen}: {describe(error)}")
            except Exception as error:
                problems.fault("screen_failed", f"The {screen} screen failed: {describe(error)}")
        symbols = []
        for name in filter(None, chain.from_iterable(zip_longest(*lists))):
            with suppress(ValueError):
                symbols.append(canonical_symbol(str(name)))
        return list(dict.fromkeys(symbols))

    def _consensus_allows(self, symbol: str, feeds: DayFeeds, problems: Problems) -> bool:
        """Tell whether the analysts' ratings are absent or not negative. A failed feed means no."""
        try:
            return not _is_net_negative(feeds.of(symbol).analyst())
        except NoCoverage:
            return True
        except Exception as error:
            message = f"Left out of the universe, as its ratings are unknown: {describe(error)}"
            problems.warn("feed_failed", message, symbol=symbol)
            return False


def _is_net_negative(ratings: Ratings) -> bool:
    """Tell whether sell ratings outnumber buys or, without counts, the mean is worse than hold."""
    counts = (ratings.strong_sell, ratings.sell, ratings.buy, ratings.strong_buy)
    known = [count for count in counts if count is not None]
    if len(known) == len(counts) and any(known):
        return sum(known[:2]) > sum(known[2:])
    return ratings.mean is not None and ratings.mean > 3
