"""Builds the plugins that the config chooses, and from them the setup of one command."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from trader_core.api.broker import Broker
from trader_core.api.decision import Limits
from trader_core.api.errors import InputError, suggest
from trader_core.api.feed import Feed
from trader_core.api.guard import Guard
from trader_core.api.plugin import Settings
from trader_core.api.secrets import describe
from trader_core.api.strategy import ModelStrategy, Strategy, warmup_of
from trader_core.api.symbols import canonical_symbol
from trader_core.books.costs import Costs
from trader_core.common.json_text import digest, dump
from trader_core.common.own_data import on_behalf_of
from trader_core.config.file import ConfigFile, Place
from trader_core.config.likes import merged
from trader_core.config.registry import Observer, PluginError, Registry, Source, file_source
from trader_core.config.schema import (
    BookOptions,
    BookTable,
    BrokerTable,
    ModelTable,
    SectionTable,
    SectorsFile,
    SectorsTable,
)
from trader_core.config.setup import BookSetup, Endpoint, MarketSetup, ModelBookSetup, Setup
from trader_core.market.discovery import Discovery
from trader_core.market.feeds import FEED_KINDS, Sources
from trader_core.market.loading import BarLoader, Corrections
from trader_core.market.sectors import read_sectors
from trader_core.prompt.strategy_block import warmup_of_blocks
from trader_core.prompt.template import Slot, Template


class Builder:
    """Builds each plugin once, and only if the command needs it, since it may need a key.

    The engine never sees it: each `for_` method hands over a finished `Setup`.
    """

    def __init__(self, config: ConfigFile, extra_plugins: Sequence[Source] = ()) -> None:
        self.config, self.tables = config, config.tables
        for file in self.tables.plugins:
            if not file.is_file():
                near = suggest(file.name, [other.name for other in file.parent.glob("*.py")])
                raise self.config.error(["plugins"], f"there is no file {file}. {near}")
        self.registry = Registry.load([*map(file_source, self.tables.plugins), *extra_plugins])
        self.reply_store = config.folder / "replies.db"
        self._built: dict[tuple[str, ...], Any] = {}

    def for_run(self, *, write_cache: bool) -> Setup:
        self.check()
        broker = self.broker()
        books, broken = self._books(self.book_names, tolerated=InputError)
        discovery = None
        if table := self.tables.discovery:
            screener = self.feed(table.feed, "screen", ["discovery", "feed"])
            watched = self.tables.universe.watch
            discovery = Discovery(
                screener, table.screens, table.min_price, table.max_symbols, watched
            )
        market = self._market(FEED_KINDS if discovery else _used_by(books), write_cache, discovery)
        setup = self._setup(market, books, broken)
        name, shared = self.tables.broker.name, self.tables.broker.shared
        path = self.config.path and self.config.path.resolve()
        return replace(setup, broker_name=name, broker=broker, shared=shared, config_path=path)

    def for_backtest(self, named: Sequence[str] | None) -> Setup:
        """Build the named books or, with None, those that follow a rule."""
        self.check()
        if named is None:
            named = [name for name in self.book_names if not self._asks_a_model(name)]
        names = sorted(dict.fromkeys(named), key=lambda name: name != self.tables.live)
        books, broken = self._books(names, tolerated=PluginError)
        setup = self._setup(self._market(_used_by(books), write_cache=True), books, broken)
        if self.tables.discovery:
            warning = "no_screen", "A backtest uses the fixed symbols alone, without discovery."
            setup = replace(setup, warnings=[*setup.warnings, warning])
        return setup

    def for_prompt(self, book: str, symbol: str) -> Setup:
        """Build one book without its model. The symbol joins the universe."""
        if symbol in self.tables.universe.watch:
            raise InputError(f"{symbol} is only watched, so no book is asked about it.")
        market = self._market(FEED_KINDS, write_cache=False, also=[symbol])
        setup = self._setup(market, [replace(self._book_without_model(book), weekly=False)], {})
        return replace(setup, live=book if book == setup.live else None)

    def for_market(self) -> Setup:
        """Build the feeds, and no book."""
        return self._setup(self._market(FEED_KINDS, write_cache=False), [], {})

    def check(self) -> None:
        """Refuse a mistake anywhere in the file, also in a table that nothing uses today."""
        tables = self.tables
        if tables.live is not None and tables.live not in tables.books:
            message = f"there is no book {tables.live!r}. {suggest(tables.live, tables.books)}"
            raise self.config.error(["live"], message)
        for name, model in tables.models.items():
            self._check_table("model", model.provider, model.rest, ["models", name], ModelTable)
        for name, section in tables.sections.items():
            self._check_table("section", name, section.rest, ["sections", name], SectionTable)
        for name in tables.guards:
            with suppress(PluginError):
                self._find("guard", name, ["guards", name])
        for name, feed in tables.feeds.items():
            self._check_table("feed", name, feed, ["feeds", name], Settings)
        if tables.broker.name == "sim":
            self.config.check(
                Settings, tables.broker.rest, ["broker"], also=BrokerTable.model_fields
            )
        self.observers()

    @property
    def book_names(self) -> list[str]:
        """The live book comes first, and the others as in the file."""
        return sorted(self.tables.books, key=lambda name: name != self.tables.live)

    def limits(self, book: str) -> Limits:
        table = self.tables.books.get(book)
        own = table.limits.model_dump(exclude_unset=True) if table else {}
        return self.tables.limits.model_copy(update=own)

    def book(self, name: str) -> BookSetup:
        book = self._book_without_model(name)
        if not isinstance(book.strategy, ModelStrategy):
            return book
        template = self.template(name)
        endpoint = self.endpoint(book.strategy.config.model, ["books", name, "model"])
        shared = {part.name: getattr(book, part.name) for part in fields(book)}
        return ModelBookSetup(**shared, template=template, endpoint=endpoint)

    def first_model_book(self) -> str:
        for name in filter(self._asks_a_model, self.book_names):
            return name
        raise InputError('No book asks a model. Add one with strategy = "llm" to see its prompt.')

    def strategy(self, book: str) -> Strategy:
        if book not in self.tables.books:
            raise InputError(f"There is no book {book!r}. {suggest(book, self.tables.books)}")
        place, (kind, keys, _) = ["books", book], self._book_table(book)
        strategy: Strategy = self._build(kind, keys, place, BookTable, BookOptions)
        with self._starting(kind, place):
            warmup_of(strategy)
        return strategy

    def guards(self, book: str) -> list[Guard]:
        """A book's own keys go on top of the shared ones, and false takes a guard off."""
        own, guards = self._book_table(book)[2].guards, []
        for name, keys in merged(self.tables.guards, own).items():
            place = ["books", book, "guards", name] if name in own else ["guards", name]
            kind = self._find("guard", name, place)
            if keys is not False:
                guards.append(self._build(kind, {} if keys is True else keys, place))
        return guards

    def template(self, book: str) -> Template:
        strategy = self.strategy(book)
        if not isinstance(strategy, ModelStrategy):
            raise InputError(f"Book {book!r} follows a rule, and has no prompt.")
        names = dict.fromkeys([*strategy.config.sections, *strategy.config.extra_sections])
        for name in self._book_table(book)[2].without_sections:
            if name not in names:
                message = f"its prompt has no section {name!r}. {suggest(name, names)}"
                raise self.config.error(["books", book, "without_sections"], message)
            del names[name]
        return Template(strategy, [self.slot(name, ["books", book, "sections"]) for name in names])

    def slot(self, name: str, place: Place = ()) -> Slot:
        kind = self._find("section", name, place)
        table = self.tables.sections.get(name, SectionTable())
        section = self._build(kind, table.rest, ["sections", name], SectionTable)
        data = self.tables.data
        sources = {
            "news": sorted(data.news),
            "analyst": data.analyst,
            "earnings": data.earnings,
            "benchmark": self.tables.universe.benchmark,
            "watch": list(self.tables.universe.watch),
        }
        with self._starting(kind, ["sections", name]):
            feeds = {"bars": data.bars} | {k: v for k, v in sources.items() if k in section.uses}
        return Slot(section, feeds, table.required, table.timeout_seconds)

    def models_in_use(self) -> list[str]:
        named = [book.rest.get("model") for book in self.tables.books.values()]
        return [name for name in self.tables.models if name in named]

    def model_table(self, name: str, place: Place) -> ModelTable:
        if name not in self.tables.models:
            message = f"there is no [models.{name}] table. {suggest(name, self.tables.models)}"
            raise self.config.error(place, message)
        return self.tables.models[name]

    def endpoint(self, name: str, place: Place = ("models",)) -> Endpoint:
        table = self.model_table(name, place)
        kind = self._find("model", table.provider, ["models", name, "provider"])
        if (key := ("endpoint", name)) not in self._built:
            model = self._build(kind, table.rest, ["models", name], ModelTable)
            with self._starting(kind, ["models", name]):
                self._built[key] = Endpoint(name, model)
        endpoint: Endpoint = self._built[key]
        return endpoint

    def feed(self, name: str, method: str | None = None, place: Place = ()) -> Feed:
        place = place or ["data", method or ""]
        kind = self._find("feed", name, place)
        if method and not kind.supplies(method):
            raise self.config.error(place, f"{name} supplies no {method}. Choose another feed.")
        feed: Feed = self._build(kind, self.tables.feeds.get(name, {}), ["feeds", name], Settings)
        return feed

    @property
    def bar_feed(self) -> Feed:
        return self.feed(self.tables.data.bars, "bars")

    def bar_loader(self, *, write_cache: bool = True) -> BarLoader:
        data, folder = self.tables.data, self.config.folder / ".trader-cache"
        corrections = Corrections(data.splits, data.real_moves, data.real_dividends)
        return BarLoader(self.bar_feed, folder, corrections, write_cache=write_cache)

    @cached_property
    def _listed_symbols(self) -> list[str]:
        symbols, feed = self.tables.universe.symbols, self.bar_feed
        watched = set(self.tables.universe.watch)
        for symbol in sorted(watched.intersection(symbols or ())):
            message = f"{symbol} is among the symbols, whose bars plugins see too. Name it once."
            raise self.config.error(["universe", "watch"], message)
        if symbols is None and feed.supplies("symbols"):
            symbols = tuple(map(canonical_symbol, feed.symbols()))
        return sorted(set(symbols or ()) - watched)

    @property
    def symbols(self) -> list[str]:
        """The fixed part of the universe."""
        if not self._listed_symbols and not self.tables.discovery:
            message = 'name the symbols to trade, such as symbols = ["AAPL", "MSFT"].'
            raise self.config.error(["universe", "symbols"], message)
        return self._listed_symbols

    @cached_property
    def sources(self) -> Sources:
        def feeds(kind: str) -> list[Feed]:
            named = getattr(self.tables.data, kind) or ()
            return [
                self.feed(name, kind) for name in ([named] if isinstance(named, str) else named)
            ]

        return Sources(feeds, self._sectors(), self.table_feeds(), self.tables.universe.watch)

    def table_feeds(self) -> dict[str, Feed]:
        return {
            table: feed
            for name, keys in self.tables.feeds.items()
            if keys.get("tables") and (feed := self.feed(name)).supplies("table")
            for table in keys["tables"]
        }

    def _sectors(self) -> Mapping[str, str] | Feed | None:
        if (given := self.tables.universe.sectors) is None:
            return None
        if not isinstance(given, str):
            return self.config.check(SectorsTable, {"sectors": given}, ["universe"]).sectors
        if given in self.registry.names("feed"):
            return self.feed(given, "sector", ["universe", "sectors"])
        return read_sectors(
            self.config.check(SectorsFile, {"sectors": given}, ["universe"]).sectors
        )

    def broker(self) -> Broker | None:
        """Return None for the simulator."""
        table, live = self.tables.broker, self.tables.live
        if table.name == "sim":
            return None
        kind = self._find("broker", table.name, ["broker", "name"])
        if live is None:
            raise self.config.error(["live"], f"name the book that trades at {table.name}.")
        if self.limits(live).stop_loss_pct is None:
            message = f"the {table.name} broker needs this. 10 is usual, and 0 means no stop."
            raise self.config.error(["limits", "stop_loss_pct"], message)
        if self.book(live).stand_in:
            message = "a stand-in is not a model, and can trade only with the sim broker."
            raise self.config.error(["books", live, "model"], message)
        broker: Broker = self._build(kind, table.rest, ["broker"], BrokerTable)
        return broker

    def observers(self) -> list[tuple[Observer, Settings]]:
        tables = self.tables.observers
        known = [observer.source.name for observer in self.registry.observers]
        for name in tables.keys() - known - {error.source.name for error in self.registry.errors}:
            message = f"there is no such observer. {suggest(name, known)}"
            raise self.config.error(["observers", name], message)
        return [
            (
                observer,
                self.config.check(observer.settings, tables.get(name, {}), ["observers", name]),
            )
            for observer in self.registry.observers
            if (name := observer.source.name) in tables or observer.source.local
        ]

    def _setup(
        self, market: MarketSetup, books: Sequence[BookSetup], broken: dict[str, InputError]
    ) -> Setup:
        account, guards = self.tables.account, [g for book in books for g in book.guards]
        shown = [
            s.section for b in books if isinstance(b, ModelBookSetup) for s in b.template.slots
        ]
        return Setup(
            market=replace(market, prompt_warmup=warmup_of_blocks(shown)),
            books=books,
            broken=broken,
            config_hashes={name: self._config_hash(name) for name in self.book_names},
            live=self.tables.live,
            cash=account.cash,
            costs=Costs(float(account.slippage_bps) / 10_000, account.commission_bps / 10_000),
            budget=self.tables.budget,
            reply_store=self.reply_store,
            made_up=self.tables.data.made_up,
            warnings=[
                *(("plugin_error", complaint) for complaint in self.registry.complaints()),
                *(("guard_lacks_source", lack) for lack in self.lacks_of(guards)),
            ],
        )

    def lacks_of(self, guards: Sequence[Guard]) -> list[str]:
        given = {**dict(self.tables.data), "sectors": self.tables.universe.sectors}
        needs = {(guard.name, kind) for guard in guards for kind in guard.uses}
        return [
            f"The guard {name} needs `{kind}` in [{'universe' if kind == 'sectors' else 'data'}]."
            for name, kind in sorted(needs)
            if not given.get(kind)
        ]

    def _market(
        self,
        needed: Collection[str],
        write_cache: bool,
        discovery: Discovery | None = None,
        also: Sequence[str] = (),
    ) -> MarketSetup:
        """Build the `needed` kinds of feed now, so that a missing key stops the command."""
        universe, loader = self.tables.universe, self.bar_loader(write_cache=write_cache)
        for kind in filter(needed.__contains__, FEED_KINDS):
            self.sources.of(kind)
        symbols = sorted({*self._listed_symbols, *also}) if also else self.symbols
        return MarketSetup(
            universe.calendar, symbols, universe.benchmark, self.bar_feed, loader, self.sources,
            discovery, universe.watch,
        )  # fmt: skip

    def _books(
        self, names: Sequence[str], tolerated: type[InputError]
    ) -> tuple[list[BookSetup], dict[str, InputError]]:
        """Return the books that could be built, and the errors of the shadows that could not."""
        books, broken = [], {}
        for name in names:
            try:
                books.append(self.book(name))
            except tolerated as error:
                if name == self.tables.live:
                    raise
                broken[name] = error
        return books, broken

    def _book_without_model(self, name: str) -> BookSetup:
        strategy = self.strategy(name)
        source = self.registry.entries["strategy", self.tables.books[name].strategy][0].source
        package = f" of {source.distribution} {source.version}" if source.version else ""
        version = strategy.stamp() + package
        options = self._book_table(name)[2]
        return BookSetup(
            name, strategy, self.limits(name), warmup_of(strategy), version,
            options.schedule == "weekly", self.guards(name), options.timeout_seconds,
        )  # fmt: skip

    def _book_table(self, book: str) -> tuple[type[Strategy], dict[str, Any], BookOptions]:
        """Return the class of a book's strategy, the keys that go to it, and the core's own."""
        table, place = self.tables.books[book], ["books", book]
        kind, keys = self._find("strategy", table.strategy, [*place, "strategy"]), dict(table.rest)
        ours = (keys.keys() & BookOptions.model_fields.keys()) - kind.Config.model_fields.keys()
        options = self.config.check(BookOptions, {key: keys.pop(key) for key in ours}, place)
        if options.without_sections and not issubclass(kind, ModelStrategy):
            message = (
                f"{table.strategy} follows a rule, and has no prompt to leave a section out of."
            )
            raise self.config.error([*place, "without_sections"], message)
        return kind, keys, options

    def _asks_a_model(self, book: str) -> bool:
        """A broken plugin does not count as one that asks, so that building it reports it."""
        with suppress(PluginError):
            place = ["books", book, "strategy"]
            return issubclass(
                self._find("strategy", self.tables.books[book].strategy, place), ModelStrategy
            )
        return False

    def _config_hash(self, book: str) -> str:
        table = self.config.raw["books"][book]
        return digest(dump([table, self.config.raw.get("models", {}).get(str(table.get("model")))]))

    def _find(self, kind: str, name: str, place: Place) -> type[Any]:
        try:
            return self.registry.find(kind, name)
        except InputError as error:
            raise type(error)(self.config.locate(place, str(error))) from None

    def _check_table(
        self, kind: str, name: str, keys: dict[str, Any], place: Place, table: type[Settings]
    ) -> None:
        with suppress(PluginError):  # Whatever uses a broken plugin reports it.
            plugin = self._find(kind, name, place)
            self.config.check(plugin.Config, keys, place, also=table.model_fields)

    def _build(
        self, kind: type[Any], keys: dict[str, Any], place: Place, *tables: type[Settings]
    ) -> Any:
        key = tuple(map(str, place))
        if key not in self._built:
            also = [name for table in tables for name in table.model_fields]
            settings = self.config.check(kind.Config, keys, place, also)
            with self._starting(kind, place):
                self._built[key] = on_behalf_of(kind, lambda: kind(settings))
        return self._built[key]

    @contextmanager
    def _starting(self, kind: type[Any], place: Place) -> Iterator[None]:
        """Turn whatever a plugin raises into an error that names its place in the config."""
        try:
            yield
        except InputError as error:
            raise self.config.error(place, str(error)) from None
        except (Exception, SystemExit) as error:
            message = f"{kind.stamp()} failed to start: {describe(error)}"
            raise PluginError(self.config.locate(place, message)) from None


def _used_by(books: Sequence[BookSetup]) -> Collection[str]:
    if any(isinstance(book, ModelBookSetup) for book in books):
        return FEED_KINDS
    return {kind for book in books for guard in book.guards for kind in guard.uses}
