"""Loads the bars of an index's members, and reports those that have none."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, date, datetime

from trader_core.api.cycle import Problem
from trader_core.api.symbols import canonical_symbol
from trader_core.config.setup import MarketSetup
from trader_core.market.cache import Window
from trader_core.market.loading import Loaded, successors
from trader_core.market.members import RENAME_SLACK


def naming_past_members(market: MarketSetup, window: Window) -> Window:
    """Return the window with a day on which each ticker that has left named the member.

    A watched symbol and the benchmark mean whoever has the ticker today.
    """
    if not market.members:
        return window
    today = datetime.fromtimestamp(window.now, UTC).date()
    days = market.members.listed.named_on(window.last, today)
    undated = {*market.watched, market.benchmark}
    return replace(window, named_on={s: day for s, day in days.items() if s not in undated})


def excuse_missing_files(market: MarketSetup, loaded: Loaded) -> None:
    """Turn the bad input of a member for which the feed has no file into a lack of coverage."""
    feed = market.feed
    if not (market.members and feed.supplies("symbols")):
        return
    refused = {symbol for symbol, one in loaded.failures.items() if one.code == "bad_input"}
    if members := (refused & market.members.listed.stays.keys()) - market.configured:
        for symbol in members.difference(map(canonical_symbol, feed.symbols())):
            loaded.failures[symbol] = Problem("no_coverage", f"{feed.name} has no bars of it.")


def add_former_tickers(market: MarketSetup, loaded: Loaded) -> None:
    """Add to `loaded` the old ticker of each member whose bars begin with a rename.

    Its earlier bars are needed for the warm-up, also once the old ticker's stay is over.
    """
    if not market.members:
        return
    listed, window = market.members.listed, loaded.window
    tried: set[str] = set()
    while True:
        begins = {
            symbol: prices.bars.day(0)
            for symbol, prices in loaded.prices.items()
            if len(prices.bars) and prices.bars.day(0) - window.start > RENAME_SLACK
        }
        candidates = {
            old
            for symbol, day in begins.items()
            if any(abs(stay.start - day) <= RENAME_SLACK for stay in listed.stays.get(symbol, ()))
            for old in listed.left_around(day)
        }
        candidates -= {*tried, *loaded.prices, *loaded.failures}
        if not candidates:
            return
        tried |= candidates
        for old, prices in market.loader.load(sorted(candidates), window).prices.items():
            if successors([prices], date.min) & begins.keys():
                loaded.prices[old] = prices


def describe_unpriced(unpriced: Collection[str], members: Collection[str]) -> str:
    """Return the sentence that some of the members have no prices."""
    return f"{len(unpriced):,} of {len(members):,} members have no prices, so no book can buy them."
