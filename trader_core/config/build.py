"""Builds the setup of one command from the config."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trader_core.api.broker import Broker
from trader_core.api.errors import InputError, suggest
from trader_core.api.feed import Feed
from trader_core.api.plugin import Settings
from trader_core.common.talib_import import import_talib
from trader_core.config.books import BookFactory
from trader_core.config.factory import PluginFactory
from trader_core.config.file import ConfigFile
from trader_core.config.market import MarketFactory
from trader_core.config.registry import PluginError, Registry, Source, file_source
from trader_core.config.schema import BrokerTable, ModelTable, SectionTable
from trader_core.config.setup import BookSetup, MarketSetup, ModelBookSetup, Setup, SignalsBookSetup
from trader_core.market.discovery import Discovery
from trader_core.market.feeds import FEED_KINDS, Sources
from trader_core.prompt.strategy_block import warmup_of_blocks


class Builder:
    """Turns a config into the parts that a command needs.

    Each `for_` method returns a finished `Setup`, which is all that the engine sees. Tools that
    need one part, such as a feed or a strategy, ask for that alone.
    """

    def __init__(self, config: ConfigFile, extra_plugins: Sequence[Source] = ()) -> None:
        self.config, self.tables = config, config.tables
        self.registry = _load_plugins(config, extra_plugins)
        self.reply_store = config.folder / "replies.db"
        self.tries_file = tries_file_in(config.folder)

        self._plugins = plugins = PluginFactory(config, self.registry)
        self.endpoint = plugins.endpoint
        self.feed = plugins.feed
        self.model_table = plugins.model_table
        self.models_in_use = plugins.models_in_use
        self.observers = plugins.observers
        self.open_model = plugins.open_model
        self.slot = plugins.slot

        self._market = market = MarketFactory(plugins)
        self.bar_loader = market.bar_loader
        self.market_of_bars = market.market_of_bars
        self.table_feeds = market.table_feeds

        self._books = books = BookFactory(plugins, market)
        self.book_names = books.book_names
        self.book = books.book
        self.first_model_book = books.first_model_book
        self.guards = books.guards
        self.is_a_forecast = books.is_a_forecast
        self.lacks_of = books.lacks_of
        self.limits = books.limits
        self.most_symbols = books.most_symbols
        self.needs_a_model = books.needs_a_model
        self.only_rule_book = books.only_rule_book
        self.require_a_rule = books.require_a_rule
        self.sources_of = books.sources
        self.strategy = books.strategy
        self.symbols_in_a_call = books.symbols_in_a_call
        self.template = books.template
        self.universe_of = books.universe_of
        self.universe_warning = books.universe_warning
        self.with_sources = books.with_sources

    @property
    def bar_feed(self) -> Feed:
        """The feed that supplies the bars."""
        return self._market.bar_feed

    @property
    def sources(self) -> Sources:
        """The feeds of everything but bars."""
        return self._market.sources

    @property
    def symbols(self) -> list[str]:
        """The shared universe, without the symbols that a screener adds each day."""
        return self._market.symbols

    def with_book(self, name: str, table: Mapping[str, Any], origin: str) -> BookFactory:
        """Return a factory that builds that book from another table. Errors begin with `origin`."""
        config = self.config.with_book(name, table, origin)
        return BookFactory(PluginFactory(config, self.registry), self._market)

    def for_run(self, *, write_cache: bool) -> Setup:
        """Build the setup of `trader run`: all books, the broker and any screener.

        A shadow that fails goes into `broken`. With `write_cache`, loaded bars are cached.
        """
        self.check()
        broker = self.broker()
        books, broken = self._books.build_all(self.book_names, tolerated=InputError)
        discovery = None
        if table := self.tables.discovery:
            screener = self.feed(table.feed, "screen", ["discovery", "feed"])
            watched = self.tables.universe.watch
            discovery = Discovery(
                screener, table.screens, table.min_price, table.max_symbols, watched
            )
        market = self._market.build(
            FEED_KINDS if discovery else _feed_kinds_used_by(books), write_cache, discovery
        )
        setup = self._assemble(market, books, broken)
        return replace(
            setup,
            broker_name=self.tables.broker.name,
            broker=broker,
            shared=self.tables.broker.shared,
            config_path=self.config.path.resolve() if self.config.path else None,
        )

    def for_backtest(self, named: Sequence[str] | None) -> Setup:
        """Build the setup of these books and their sources. None means all that need no model."""
        self.check()
        if named is None:
            named = [name for name in self.book_names if not self.needs_a_model(name)]
        names = sorted(dict.fromkeys(named), key=lambda name: name != self.tables.live)
        setup = self._simulation_setup(*self._books.build_all(names, tolerated=PluginError))
        portable = [book.name for book in setup.books if book.name not in setup.in_python]
        return self.rebuilt_by(partial(_backtest_setup, books=portable), setup)

    def rebuilt_by(self, build: "Callable[[Builder], Setup]", setup: Setup) -> Setup:
        """Return the setup with `rebuild`, unless a worker would lack a feed or get newer code."""
        has_own_feed = any(issubclass(kind, Feed) for kind in self.registry.bound_to_this_process())
        if has_own_feed or self.registry.has_outdated_code():
            return setup
        found = self._market.listed_symbols, self.registry.failed
        return replace(setup, rebuild=partial(Builder._rebuild, self.config, *found, build))

    @staticmethod
    def _rebuild(
        config: ConfigFile, listed: list[str], failed: set[str], build: "Callable[[Builder], Setup]"
    ) -> Setup:
        """Build a setup in a worker, with the symbols that the feed has listed for its parent."""
        builder = Builder(config)
        builder.registry.require_the_same_as_the_parent(failed)
        builder._market.listed_symbols = listed
        return build(builder)

    def for_sweep(self, settings: Sequence[BookSetup]) -> Setup:
        """Build a sweep's setup from `settings`, the variants of one book, and their sources.

        No book of it is live.
        """
        named = list(dict.fromkeys(name for book in settings for name in book.sources))
        sources = map(self.book, self.with_sources(named))
        return replace(self._simulation_setup([*settings, *sources], {}), live=None)

    def signals_books(self, book: str, unnamed: str) -> list[SignalsBookSetup]:
        """Read a book's signals, and return a book for each strategy in them, under its name."""
        found = self._books.signals_books(self._books.book_without_model(book))
        return [replace(one, name=name or unnamed) for name, one in found.items()]

    def for_scoring(
        self, books: Sequence[SignalsBookSetup], *, narrowed: bool, write_cache: bool = True
    ) -> Setup:
        """Build the setup of `trader score`. A `narrowed` universe has only the books' symbols."""
        if narrowed:
            self._market.narrow_to({symbol for book in books for symbol in book.signals.scores})
        market = self._market.build((), write_cache)
        if not market.members and self._market.own_universes:
            market = replace(market, symbols=sorted(market.exchanges.traded))
        names = dict.fromkeys((book.name for book in books), "")
        return replace(self._assemble(market, books, {}), live=None, config_hashes=names)

    def _simulation_setup(self, books: Sequence[BookSetup], broken: dict[str, InputError]) -> Setup:
        """Build the setup of a backtest or a sweep, which has no broker or discovery."""
        setup = self._assemble(
            self._market.build(_feed_kinds_used_by(books), write_cache=True), books, broken
        )
        bound = self.registry.bound_to_this_process()
        in_python = {b.name for b in books if any(type(one) in bound for one in b.plugins)}
        setup = replace(setup, in_python=in_python)
        if self.tables.discovery:
            warning = "no_screen", "A backtest uses the fixed symbols alone, without discovery."
            setup = replace(setup, warnings=[*setup.warnings, warning])
        return setup

    def for_prompt(self, book: str, symbol: str | None) -> Setup:
        """Build the setup of `trader prompt`: one book, without its model, with any `symbol`."""
        if symbol in self.tables.universe.watch:
            raise InputError(f"{symbol} is only watched, so no book is asked about it.")
        market = self._market.build(FEED_KINDS, write_cache=False, also=[symbol] if symbol else [])
        alone = replace(self._books.book_without_model(book), weekly=False, sources=())
        setup = self._assemble(market, [alone], {})
        return replace(setup, live=book if book == setup.live else None)

    def for_market(self) -> Setup:
        """Build the feeds, and no book."""
        return self._assemble(self._market.build(FEED_KINDS, write_cache=False), [], {})

    def check(self) -> None:
        """Refuse a mistake anywhere in the file, also in a table that nothing uses today."""
        tables = self.tables
        if tables.live is not None and tables.live not in tables.books:
            message = f"there is no book {tables.live!r}. {suggest(tables.live, tables.books)}"
            raise self.config.error(["live"], message)
        if tables.live is not None and self.is_a_forecast(tables.live):
            message = (
                f"{tables.live} is a forecast, which holds nothing. Name a book that trades on it, "
                f'such as one with strategy = "top_ranked" and outlooks = ["{tables.live}"].'
            )
            raise self.config.error(["live"], message)
        for name, model in tables.models.items():
            self._plugins.check_table(
                "model", model.provider, model.rest, ["models", name], ModelTable
            )
        for name, section in tables.sections.items():
            self._plugins.check_table(
                "section", name, section.rest, ["sections", name], SectionTable
            )
        for name, keys in tables.guards.items():
            if not any(name in str(book.rest.get("guards")) for book in tables.books.values()):
                self._plugins.check_table("guard", name, keys, ["guards", name], Settings)
        for name, feed in tables.feeds.items():
            self._plugins.check_table("feed", name, feed, ["feeds", name], Settings)
        if tables.broker.name == "sim":
            self.config.check(
                Settings, tables.broker.rest, ["broker"], also=BrokerTable.model_fields
            )
        self.observers()

    def broker(self) -> Broker | None:
        """Build the broker, after checking that the live book may trade there. None for `sim`."""
        table = self.tables.broker
        live = self.tables.live
        if table.name == "sim":
            return None
        kind = self._plugins.find("broker", table.name, ["broker", "name"])
        if live is None:
            raise self.config.error(["live"], f"name the book that trades at {table.name}.")
        if self.limits(live).stop_loss_pct is None:
            message = f"the {table.name} broker needs this. 10 is usual, and 0 means no stop."
            raise self.config.error(["limits", "stop_loss_pct"], message)
        for name in self.with_sources([live]):
            if self.book(name).stand_in:
                message = "a stand-in is not a model, and can trade only with the sim broker."
                raise self.config.error(["books", name, "model"], message)
        broker: Broker = self._plugins.build(kind, table.rest, ["broker"], BrokerTable)
        return broker

    def _assemble(
        self, market: MarketSetup, books: Sequence[BookSetup], broken: dict[str, InputError]
    ) -> Setup:
        """Combine a market and books with the account, the budget and the config's warnings.

        `broken` has the error of each book that could not be built.
        """
        import_talib()
        account = self.tables.account
        guards = [guard for book in books for guard in book.guards]
        model_books = [book for book in books if isinstance(book, ModelBookSetup)]
        shown = [slot.section for book in model_books for slot in book.slots]
        return Setup(
            market=replace(
                market,
                prompt_warmup=warmup_of_blocks(shown),
                bills_in_dollars=bool(model_books),
            ),
            books=books,
            broken=broken,
            config_hashes={name: self._books.config_hash(name) for name in self.book_names},
            live=self.tables.live,
            cash=account.cash,
            costs=account.costs,
            budget=self.tables.budget,
            reply_store=self.reply_store,
            tries_file=self.tries_file,
            open_model=self.open_model,
            made_up=self.tables.data.made_up,
            warnings=[
                *(("plugin_error", complaint) for complaint in self.registry.complaints()),
                *(("guard_lacks_source", lack) for lack in self.lacks_of(guards)),
                *(("few_symbols", text) for text in self._universe_warnings(market, books)),
            ],
        )

    def _universe_warnings(self, market: MarketSetup, books: Sequence[BookSetup]) -> list[str]:
        """Return each warning of the books' strategies about their number of symbols, once."""
        shared = len(market.symbols) + (market.discovery.max_symbols if market.discovery else 0)
        names = defaultdict(list)
        for book in books:
            symbols = len(book.universe) if book.universe else shared
            if warning := self.universe_warning(book.name, book.strategy, symbols):
                names[warning].append(book.name)
        return [
            f"{first} and {len(others):,} more: {warning}" if others else f"{first}: {warning}"
            for warning, (first, *others) in names.items()
        ]


def _backtest_setup(builder: Builder, books: Sequence[str]) -> Setup:
    """Build the setup of a backtest anew, in a worker process. Raise if one of the books fails."""
    setup = builder.for_backtest(books)
    for error in setup.broken.values():
        raise error
    return setup


def tries_file_in(folder: Path) -> Path:
    """Return the path of the file in which a config's folder keeps its tries."""
    return folder / "tries.db"


def _load_plugins(config: ConfigFile, extra: Sequence[Source]) -> Registry:
    """Load the installed plugins, the files that the config lists, and the `extra` ones."""
    for file in config.tables.plugins:
        config.require_file(["plugins"], file, "*.py")
    return Registry.load([*map(file_source, config.tables.plugins), *extra])


def _feed_kinds_used_by(books: Sequence[BookSetup]) -> Collection[str]:
    """Return the kinds of feed that these books read: all, if one asks a model."""
    if any(isinstance(book, ModelBookSetup) for book in books):
        return FEED_KINDS
    return {kind for book in books for guard in book.guards for kind in guard.uses}
