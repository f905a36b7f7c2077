"""Loads the bars of an index's members, and reports those that have none."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from trader_core.api.cycle import Problem
from trader_core.api.symbols import canonical_symbol
from trader_core.config.setup import MarketSetup
from trader_core.journal.journal import Journal
from trader_core.market.cache import Window
from trader_core.market.loading import Loaded, successors
from trader_core.market.members import RENAME_SLACK
from trader_core.market.view import MarketView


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


def drop_other_companies_bars(market: MarketSetup, loaded: Loaded) -> None:
    """Leave a ticker's earlier stay without prices, if another company had the ticker then.

    A ticker has one series of bars, which is that of its latest stay. A service also gives those
    for the years before, when that company had another ticker and was perhaps no member.
    """
    if not (market.members and market.feed.remote):
        return
    window = loaded.window
    for symbol, prices in list(loaded.prices.items()):
        stays = market.members.listed.stays.get(symbol, ())
        in_span = [stay for stay in stays if stay.overlaps(window.first, window.last)]
        for stay in in_span[:-1]:
            then = market.loader.load([symbol], replace(window, named_on={symbol: stay.named_on}))
            failure, theirs = then.failures.get(symbol), then.prices.get(symbol)
            if failure and failure.code != "no_coverage":
                loaded.failures[symbol] = failure
            if not theirs or theirs.last_close(stay.end) != prices.last_close(stay.end):
                loaded.prices[symbol] = prices.since(stay.end)


def set_aside_unpriced_members(market: MarketSetup, loaded: Loaded) -> list[str]:
    """Take the members that the feed does not cover out of the failures, unless that is all.

    Return the warnings about them and about the list.
    """
    if not market.members:
        return []
    excuse_missing_files(market, loaded)
    day = loaded.window.last
    members = market.universe_between(day, day)
    warnings = list(market.members.listed.warnings)
    if not members:
        warnings.append(describe_no_members(day))
    if (unpriced := uncovered(members, loaded)) and unpriced != members:
        message = describe_unpriced(unpriced, members)
        warnings.append(str(Problem("unpriced_members", message, symbols=tuple(sorted(unpriced)))))
        for symbol in unpriced - market.configured:
            del loaded.failures[symbol]
    return warnings


def uncovered(symbols: Collection[str], loaded: Loaded) -> set[str]:
    """Return those of the symbols of which the feed has no bars at all."""
    failures = loaded.failures
    return {s for s in symbols if s in failures and failures[s].code == "no_coverage"}


def renames_by_day(market: MarketView, journal: Journal) -> dict[date, list[tuple[str, str]]]:
    """Return the old and the new ticker of each renamed member, by the first session of the new.

    The journal has those whose old ticker is no longer loaded.
    """
    if not (dated := market.dataset.dated):
        return {}
    next_session = market.dataset.calendar.after
    days = {(old, new): next_session(day - timedelta(days=1)) for day, old, new in dated.renames}
    for recorded, membership in journal.days.memberships().items():
        for tickers in membership.renamed.items():
            days.setdefault(tickers, date.fromisoformat(recorded))
    by_day: dict[date, list[tuple[str, str]]] = {}
    for tickers, day in days.items():
        by_day.setdefault(day, []).append(tickers)
    return by_day


def describe_no_members(day: date) -> str:
    """Return the sentence that the universe is empty on that day."""
    return f"No symbol of the universe is a member on {day}. Check the dates in [universe] members."


def describe_unpriced(unpriced: Collection[str], members: Collection[str]) -> str:
    """Return the sentence that some of the members have no prices."""
    verb, them = ("has", "it") if len(unpriced) == 1 else ("have", "them")
    share = f"{len(unpriced):,} of {len(members):,} members"
    return f"{share} {verb} no prices, so no book can buy {them}."
