"""Builds the books that the config describes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.decision import Limits
from trader_core.api.errors import InputError, suggest
from trader_core.api.guard import Guard
from trader_core.api.plugin import Settings
from trader_core.api.strategy import ModelStrategy, Strategy, warmup_of
from trader_core.api.symbols import canonical_symbol
from trader_core.common.deadlines import Hung, watched
from trader_core.common.json_text import digest, dump
from trader_core.config.factory import PluginFactory
from trader_core.config.file import Place
from trader_core.config.likes import merged
from trader_core.config.market import MarketFactory
from trader_core.config.registry import PluginError
from trader_core.config.schema import BookOptions, BookTable
from trader_core.config.setup import MODELS_LARGEST_WEIGHT, BookSetup, ModelBookSetup, stopped
from trader_core.prompt.size import too_many_symbols
from trader_core.prompt.template import Template


class BookFactory:
    """Builds a book from its table: its strategy, guards, limits, universe and prompt."""

    def __init__(self, plugins: PluginFactory, market: MarketFactory) -> None:
        self._plugins, self._market = plugins, market
        self.config, self.tables = plugins.config, plugins.tables

    @property
    def book_names(self) -> list[str]:
        """The live book comes first, and the others as in the file."""
        return sorted(self.tables.books, key=lambda name: name != self.tables.live)

    def limits(self, book: str) -> Limits:
        table = self.tables.books.get(book)
        own = table.limits.model_dump(exclude_unset=True) if table else {}
        shared = self.tables.limits if own.pop("inherit", True) else Limits()
        return shared.model_copy(update=own)

    def universe_of(self, book: str) -> Sequence[str]:
        return self._market.own_universes.get(book) or self._market.symbols

    def most_symbols(self, book: str) -> int:
        discovery = None if book in self._market.own_universes else self.tables.discovery
        return len(self.universe_of(book)) + (discovery.max_symbols if discovery else 0)

    def book(self, name: str) -> BookSetup:
        book = self.book_without_model(name)
        if not isinstance(book.strategy, ModelStrategy):
            return book
        template = self.template(name)
        endpoint = self._plugins.endpoint(book.strategy.config.model, ["books", name, "model"])
        if book.by_weight:
            with self._plugins.starting(type(book.strategy), ["books", name]):
                if cause := too_many_symbols(
                    template, endpoint.model.config, self.most_symbols(name)
                ):
                    raise InputError(cause)
        shared = {part.name: getattr(book, part.name) for part in fields(book)}
        return ModelBookSetup(**shared, template=template, endpoint=endpoint)

    def first_model_book(self) -> str:
        for name in filter(self.asks_a_model, self.book_names):
            return name
        raise InputError('No book asks a model. Add one with strategy = "llm" to see its prompt.')

    def only_rule_book(self) -> str:
        rules = [name for name in self.book_names if not self.asks_a_model(name)]
        if len(rules) > 1:
            raise InputError(f"Name the book to sweep: one of {', '.join(rules)}.")
        return (rules or self.book_names)[0]

    def require_a_rule(self, book: str) -> None:
        self._require(book)
        if self.asks_a_model(book):
            raise InputError(
                f"{book} asks a model, and a sweep takes only a rule or portfolio book. For each "
                f'setting to try, add a book with like = "{book}", and backtest those.'
            )

    def strategy(self, book: str) -> Strategy:
        self._require(book)
        place, (kind, keys, _) = ["books", book], self._plugins.book_table(book)
        strategy: Strategy = self._start(book, kind, keys, place, BookTable, BookOptions)
        if isinstance(strategy, PortfolioStrategy):
            with self._plugins.starting(kind, place):
                needed = set(map(canonical_symbol, strategy.needs))
            if lacking := sorted(needed.difference(self.universe_of(book)) if needed else ()):
                message = (
                    f"{lacking[0]} is not among its symbols. Add it to [universe], or give the "
                    f"book its own, as in universe = {{ symbols = {dump(sorted(needed))} }}."
                )
                raise self.config.error(place, message)
        return strategy

    def guards(self, book: str) -> list[Guard]:
        """A book's own keys go on top of the shared ones, and false takes a guard off."""
        own, guards = self._plugins.book_table(book)[2].guards, []
        shared = self.tables.guards if self.tables.books[book].limits.inherit else {}
        for name, keys in merged(shared, own).items():
            place = ["books", book, "guards", name] if name in own else ["guards", name]
            kind = self._plugins.find("guard", name, place)
            if keys is not False:
                guards.append(self._start(book, kind, {} if keys is True else keys, place))
        return guards

    def lacks_of(self, guards: Sequence[Guard]) -> list[str]:
        given = {**dict(self.tables.data), "sectors": self.tables.universe.sectors}
        needs = {(guard.name, kind) for guard in guards for kind in guard.uses}
        return [
            f"The guard {name} needs `{kind}` in [{'universe' if kind == 'sectors' else 'data'}]."
            for name, kind in sorted(needs)
            if not given.get(kind)
        ]

    def template(self, book: str) -> Template:
        strategy = self.strategy(book)
        if not isinstance(strategy, ModelStrategy):
            raise InputError(f"Book {book!r} follows a rule, and has no prompt.")
        names = dict.fromkeys([*strategy.config.sections, *strategy.config.extra_sections])
        for name in self._plugins.book_table(book)[2].without_sections:
            if name not in names:
                message = f"its prompt has no section {name!r}. {suggest(name, names)}"
                raise self.config.error(["books", book, "without_sections"], message)
            del names[name]
        place, whole = ["books", book, "sections"], isinstance(strategy, PortfolioStrategy)
        return Template(
            strategy, [self._plugins.slot(name, place, of_a_portfolio=whole) for name in names]
        )

    def _require(self, book: str) -> None:
        if book not in self.tables.books:
            raise InputError(f"There is no book {book!r}. {suggest(book, self.tables.books)}")

    def _start(
        self,
        book: str,
        kind: type[Any],
        keys: dict[str, Any],
        place: Place,
        *tables: type[Settings],
    ) -> Any:
        """Build a strategy or a guard, within its book's time limit."""
        seconds = self._plugins.book_table(book)[2].timeout_seconds
        try:
            plugin = watched(seconds, partial(self._plugins.build, kind, keys, place, *tables))
        except Hung as error:
            message = stopped(kind.stamp(), error, book)
            raise PluginError(self.config.locate(place, message)) from None
        with self._plugins.starting(kind, place):
            warmup_of(plugin)
        return plugin

    def build_all(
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

    def book_without_model(self, name: str) -> BookSetup:
        strategy = self.strategy(name)
        source = self._plugins.registry.entries["strategy", self.tables.books[name].strategy][
            0
        ].source
        package = f" of {source.distribution} {source.version}" if source.version else ""
        version = strategy.stamp() + package
        options, guards = self._plugins.book_table(name)[2], self.guards(name)
        limits, universe = self.limits(name), self._market.own_universes.get(name)
        if isinstance(strategy, ModelStrategy) and limits.max_position_pct is None:
            limits = limits.model_copy(update={"max_position_pct": MODELS_LARGEST_WEIGHT})
        return BookSetup(
            name, strategy, limits, max(map(warmup_of, [strategy, *guards])), version,
            options.schedule == "weekly", guards, options.timeout_seconds,
            dict.fromkeys(universe) if universe else None,
        )  # fmt: skip

    def asks_a_model(self, book: str) -> bool:
        """A broken plugin does not count as one that asks, so that building it reports it."""
        with suppress(PluginError):
            place = ["books", book, "strategy"]
            return issubclass(
                self._plugins.find("strategy", self.tables.books[book].strategy, place),
                ModelStrategy,
            )
        return False

    def config_hash(self, book: str) -> str:
        table = self.config.raw["books"][book]
        return digest(dump([table, self.config.raw.get("models", {}).get(str(table.get("model")))]))
