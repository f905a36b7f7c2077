"""Builds the market that the config describes: its symbols and its sources."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from trader_core.api.errors import InputError
from trader_core.api.feed import Feed
from trader_core.api.symbols import canonical_symbol
from trader_core.config.factory import PluginFactory
from trader_core.config.registry import PluginError
from trader_core.config.schema import SectorsFile, SectorsTable
from trader_core.config.setup import MarketSetup
from trader_core.market.currencies import is_rate
from trader_core.market.dated_universe import MemberRules
from trader_core.market.discovery import Discovery
from trader_core.market.exchanges import Exchanges, Venue
from trader_core.market.feeds import FEED_KINDS, Sources
from trader_core.market.loading import BarLoader, Corrections
from trader_core.market.members_file import read_members
from trader_core.market.sectors import read_sectors
from trader_core.market.sessions import no_such_calendar


class MarketFactory:
    """Builds what all books share: the symbols, their exchanges and the feeds."""

    def __init__(self, plugins: PluginFactory) -> None:
        self._plugins, self.config, self.tables = plugins, plugins.config, plugins.tables

    @property
    def bar_feed(self) -> Feed:
        """The feed that `[data] bars` names."""
        return self._plugins.feed(self.tables.data.bars, "bars")

    def bar_loader(self, *, write_cache: bool = True) -> BarLoader:
        """Build what loads bars, through the cache and with the config's corrections."""
        data = self.tables.data
        folder = self.config.folder / ".trader-cache"
        corrections = Corrections(data.splits, data.real_moves, data.real_dividends)
        return BarLoader(self.bar_feed, folder, corrections, write_cache=write_cache)

    @property
    def symbols(self) -> list[str]:
        """The shared universe, without a screener's symbols.

        With a list of members, it is the latest of them, as far as the feed lists them. If no
        symbol is listed and every book has its own, it is all of those together.
        """
        if members := self.members:
            latest = members.listed.latest
            return latest(self.listed_symbols) or latest(members.shared)
        if not self.listed_symbols and not self.tables.discovery:
            if self.own_universes.keys() == self.tables.books.keys():
                return sorted({symbol for own in self.own_universes.values() for symbol in own})
            message = 'name the symbols to trade, such as symbols = ["AAPL", "MSFT"].'
            raise self.config.error(["universe", "symbols"], message)
        return self.listed_symbols

    def narrow_to(self, symbols: Collection[str]) -> None:
        """Leave only these symbols in the shared universe. Raise if the feed has none of them."""
        listed = self.listed_symbols
        self.listed_symbols = [symbol for symbol in listed if symbol in symbols]
        if not self.listed_symbols:
            ours, theirs = (", ".join(sorted(some)[:3]) or "none" for some in (symbols, listed))
            raise InputError(
                f"No symbol has both scores and prices. The scores are of symbols like {ours}, "
                f"and the prices of {theirs}. Spell them alike."
            )

    @cached_property
    def members(self) -> MemberRules | None:
        """The list that `[universe] members` names, with what else the config says about it."""
        universe = self.tables.universe
        if universe.members is None:
            return None
        listed = read_members(
            self.config.require_file(["universe", "members"], universe.members, "*.csv")
        )
        chosen = self.listed_symbols if universe.symbols else None
        shared = frozenset(chosen or listed.stays).intersection(listed.stays) - {*universe.watch}
        if not shared:
            message = f"none of the symbols is ever a member in {universe.members.name}."
            raise self.config.error(["universe", "members"], message)
        own = frozenset().union(*self.own_universes.values())
        return MemberRules(listed, shared, own, chosen)

    @cached_property
    def own_universes(self) -> dict[str, list[str]]:
        """The symbols of each book that has its own."""
        universes = {}
        for name, table in self.tables.books.items():
            with suppress(PluginError):  # Building that book reports it.
                if "universe" not in table.rest:
                    continue
                if own := self._plugins.book_table(name).options.universe:
                    universes[name] = sorted(own.symbols)
        return universes

    def exchanges(self, symbols: Sequence[str]) -> Exchanges:
        """Work out the exchange of these symbols and of the books' own. Refuse unknown ones."""
        universe = self.tables.universe
        for symbol, table in universe.markets.items():
            if table.calendar and (mistake := no_such_calendar(table.calendar)):
                raise self.config.error(["universe", "markets", symbol, "calendar"], mistake)
        given = {symbol: Venue(m.calendar, m.currency) for symbol, m in universe.markets.items()}
        traded = dict.fromkeys(sorted({*symbols}.union(*self.own_universes.values())))
        if rates := list(filter(is_rate, traded)):
            symbol = rates[0]
            owners = [name for name, own in self.own_universes.items() if symbol in own]
            place = ["books", owners[0], "universe"] if owners else ["universe", "symbols"]
            message = (
                f"{symbol} is an exchange rate, which cannot be traded. Take it out: rates are "
                "found without it. For a plugin to see it, put it in [universe] watch."
            )
            raise self.config.error(place, message)
        exchanges = Exchanges(universe.calendar, traded, self.tables.account.currency, given)
        named = [*traded, *universe.watch, *filter(None, [universe.benchmark])]
        is_named = "calendar" in universe.model_fields_set
        if unknown := list(exchanges.without_a_calendar(named, clock_is_named=is_named)):
            symbol = unknown[0]
            message = (
                f"the exchange of {symbol} is not known by its suffix. Add it to "
                f'[universe.markets], as in "{symbol}" = {{ calendar = "XPAR", currency = "EUR" }}.'
            )
            raise self.config.error(["universe"], message)
        return exchanges

    @cached_property
    def sources(self) -> Sources:
        """The feeds of everything but bars: news, analysts, earnings, sectors and tables."""

        def feeds(kind: str) -> list[Feed]:
            named = getattr(self.tables.data, kind) or ()
            names = [named] if isinstance(named, str) else named
            return [self._plugins.feed(name, kind) for name in names]

        return Sources(feeds, self._sectors(), self.table_feeds(), self.tables.universe.watch)

    def table_feeds(self) -> dict[str, Feed]:
        """Return the feed that supplies each table of data, by the table's name."""
        feeds: dict[str, Feed] = {}
        for name, keys in self.tables.feeds.items():
            if keys.get("tables"):
                feed = self._plugins.feed(name)
                if feed.supplies("table"):
                    feeds |= dict.fromkeys(keys["tables"], feed)
        return feeds

    @cached_property
    def listed_symbols(self) -> list[str]:
        """The symbols in [universe], or else all that the feed lists, less those in `watch`."""
        symbols = self.tables.universe.symbols
        feed = self.bar_feed
        watched = set(self.tables.universe.watch)
        if both := watched.intersection(symbols or ()):
            message = f"{min(both)} is among the symbols, whose bars plugins see too. Name it once."
            raise self.config.error(["universe", "watch"], message)
        if symbols is None and feed.supplies("symbols"):
            symbols = tuple(s for s in map(canonical_symbol, feed.symbols()) if not is_rate(s))
        return sorted(set(symbols or ()) - watched)

    def _sectors(self) -> Mapping[str, str] | Feed | None:
        """Return each symbol's sector, or the feed that knows it; None if none is configured."""
        given = self.tables.universe.sectors
        if given is None:
            return None
        if not isinstance(given, str):
            return self.config.check(SectorsTable, {"sectors": given}, ["universe"]).sectors
        if given in self._plugins.registry.names("feed"):
            return self._plugins.feed(given, "sector", ["universe", "sectors"])
        path = self.config.check(SectorsFile, {"sectors": given}, ["universe"]).sectors
        return read_sectors(self.config.require_file(["universe", "sectors"], path, "*.csv"))

    def market_of_bars(self) -> MarketSetup:
        """Build the market with no feed but that of the bars, and a read-only cache."""
        return self.build((), write_cache=False)

    def build(
        self,
        needed: Collection[str],
        write_cache: bool,
        discovery: Discovery | None = None,
        also: Sequence[str] = (),
    ) -> MarketSetup:
        """Build the market, with the symbols `also` added to the universe.

        The `needed` kinds of feed are built now, so that a missing key stops the command.
        """
        universe = self.tables.universe
        loader = self.bar_loader(write_cache=write_cache)
        for kind in FEED_KINDS:
            if kind in needed:
                self.sources.of(kind)
        symbols = sorted({*self.listed_symbols, *also}) if also else self.symbols
        traded = symbols
        if members := self.members:
            shared = members.shared | (members.listed.stays.keys() & set(also))
            members = replace(members, shared=shared, previewed=also)
            symbols, traded = self.symbols, sorted({*shared, *also})
        return MarketSetup(
            calendar=universe.calendar,
            symbols=symbols,
            benchmark=universe.benchmark,
            feed=self.bar_feed,
            loader=loader,
            sources=self.sources,
            discovery=discovery,
            watched=universe.watch,
            exchanges=self.exchanges(traded),
            at_a_broker=self.tables.broker.name != "sim",
            members=members,
        )
