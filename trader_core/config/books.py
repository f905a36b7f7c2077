"""Builds the books that the config describes."""

import inspect
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

from trader_core.api.allocation import PortfolioStrategy, sources_of
from trader_core.api.decision import Limits
from trader_core.api.errors import InputError, suggest
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.guard import Guard
from trader_core.api.plugin import Settings
from trader_core.api.signals import SignalsStrategy
from trader_core.api.strategy import ModelStrategy, Strategy, further_models, is_an_agent, warmup_of
from trader_core.api.symbols import canonical_symbol
from trader_core.books.limits import caps_positions
from trader_core.common.alarm import within_each_call
from trader_core.common.deadlines import DeadlinePassed
from trader_core.common.json_text import digest, dump
from trader_core.config.factory import PluginFactory
from trader_core.config.file import Place, merged
from trader_core.config.market import MarketFactory
from trader_core.config.registry import PluginError
from trader_core.config.schema import BookOptions, BookTable
from trader_core.config.setup import (
    HOLDS_NOTHING,
    MODELS_LARGEST_WEIGHT,
    BookSetup,
    ModelBookSetup,
    SignalsBookSetup,
    stopped,
)
from trader_core.market.signals import checked_signals
from trader_core.prompt.sections import OF_A_BOOK
from trader_core.prompt.size import too_many_symbols
from trader_core.prompt.template import BOOK_KEYS, Layout, Slot, Template

_STRATEGIES_LISTED = 20
_SECTION_CALL = re.compile(r"""\.section\b(?:\(\s*["']([\w-]+))?""")


class BookFactory:
    """Builds a book from its table: its strategy, guards, limits, universe and prompt."""

    def __init__(self, plugins: PluginFactory, market: MarketFactory) -> None:
        self._plugins, self._market = plugins, market
        self.config, self.tables = plugins.config, plugins.tables
        self._sources: dict[str, tuple[str, ...]] = {}

    @property
    def book_names(self) -> list[str]:
        """The names of all books: the live one first, and the others as in the file."""
        return sorted(self.tables.books, key=lambda name: name != self.tables.live)

    def limits(self, book: str) -> Limits:
        """Return a book's limits: its own on top of the shared ones, unless it inherits none."""
        table = self.tables.books.get(book)
        own = table.limits.model_dump(exclude_unset=True) if table else {}
        shared = self.tables.limits if own.pop("inherit", True) else Limits()
        return shared.model_copy(update=own)

    def universe_of(self, book: str) -> Sequence[str]:
        """Return the book's own symbols or, if it has none, the shared fixed ones."""
        return self._market.own_universes.get(book) or self._market.symbols

    def most_symbols(self, book: str) -> int:
        """Return the most symbols that the book can have in a day, counting a screener's."""
        discovery = None if book in self._market.own_universes else self.tables.discovery
        return len(self.universe_of(book)) + (discovery.max_symbols if discovery else 0)

    def symbols_in_a_call(self, book: str) -> int:
        """Return the most symbols that one prompt of a book that asks a model is about."""
        template = self.template(book)
        if template.layout is Layout.ONE_SYMBOL:
            return 1
        most = self.most_symbols(book)
        return min(most, template.group_size or most)

    def book(self, name: str) -> BookSetup:
        """Build a whole book, with its prompt template and model if it asks one."""
        book = self.book_without_model(name)
        if isinstance(book.strategy, SignalsStrategy):
            found = self.signals_books(book)
            return replace(found[self._picked(book, found)], name=name)
        if not isinstance(book.strategy, ModelStrategy):
            return book
        template = self.template(name)
        endpoint = self._plugins.endpoint(book.strategy.config.model, ["books", name, "model"])
        if template.layout is not Layout.ONE_SYMBOL:
            with self._plugins.starting(type(book.strategy), ["books", name]):
                most = self.symbols_in_a_call(name)
                if cause := too_many_symbols(template, endpoint.model, most):
                    raise InputError(cause)
        without = self._plugins.book_table(name).options.without_sections
        return ModelBookSetup(
            **_parts_of(book),
            template=template,
            endpoint=endpoint,
            further_endpoints=[
                self._plugins.endpoint(model, ["books", name, "models"])
                for model in further_models(book.strategy)
            ],
            tool_slot=partial(self._tool_slot, name),
            tool_sections=[
                self._tool_slot(name, section)
                for section in self._sections_as_tools(book.strategy)
                if section not in without
            ],
            without_sections=without,
        )

    def _sections_as_tools(self, strategy: ModelStrategy) -> list[str]:
        """Return the installed sections that an agent names, in `chat.section("news")` or the like.

        If it passes a variable there, any of its own settings may be such a name.
        """
        if not is_an_agent(strategy):
            return []
        arguments = []
        for kind in type(strategy).__mro__:
            with suppress(OSError, TypeError):  # It has no file.
                arguments += _SECTION_CALL.findall(inspect.getsource(kind))
        names = set(arguments)
        if "" in names:
            names.update(
                re.findall(r'"([\w-]+)"', strategy.config.model_dump_json(exclude=BOOK_KEYS))
            )
        return sorted(names.intersection(self._plugins.registry.names("section")))

    def _tool_slot(self, book: str, name: str) -> Slot:
        """Build a section for an agent's use as a tool."""
        slot = self._plugins.slot(name, ["books", book])
        if slot.section.scope in OF_A_BOOK and self.is_a_forecast(book):
            raise InputError(f"A forecast sees no book, so it cannot use the section {name}.")
        return slot

    def signals_books(self, book: BookSetup) -> dict[str, SignalsBookSetup]:
        """Get a book's signals, and return that book for each strategy in them, by its name."""
        strategy = book.strategy
        assert isinstance(strategy, SignalsStrategy)
        with self._plugins.starting(type(strategy), ["books", book.name]):
            found = checked_signals(strategy.signals())
        return {name: SignalsBookSetup(**_parts_of(book), signals=found[name]) for name in found}

    def _picked(self, book: BookSetup, names: Collection[str]) -> str:
        """Return which of the strategies in its signals a book takes. Raise if that is unclear."""
        pick = book.strategy.config.pick
        if pick is None and len(names) == 1:
            return next(iter(names))
        if (pick or book.name) in names:
            return str(pick or book.name)
        if pick:
            message = f"its signals have no strategy {pick!r}. {suggest(pick, names)}"
        else:
            listed = ", ".join(map(dump, list(names)[:_STRATEGIES_LISTED]))
            message = f"its signals have {len(names)} strategies. Set `pick` to one of {listed}."
        raise self.config.error(["books", book.name], message)

    def first_model_book(self) -> str:
        """Return the name of the first book that asks a model. Raise if none does."""
        for name in self.book_names:
            if self.asks_a_model(name):
                return name
        raise InputError('No book asks a model. Add one with strategy = "llm" to see its prompt.')

    def only_rule_book(self) -> str:
        """Return the book to sweep when none is named. Raise if several follow a rule."""
        rules = [n for n in self.book_names if not (self.asks_a_model(n) or self.is_a_forecast(n))]
        if len(rules) > 1:
            raise InputError(f"Name the book to sweep: one of {', '.join(rules)}.")
        return (rules or self.book_names)[0]

    def require_a_rule(self, book: str) -> None:
        """Refuse to sweep a book that does not exist, or that asks a model."""
        self._require_book(book)
        if self.asks_a_model(book):
            raise InputError(
                f"{book} asks a model, and a sweep takes only a rule or portfolio book. For each "
                f'setting to try, add a book with like = "{book}", and backtest those.'
            )
        if self.is_a_forecast(book):
            raise InputError(f"{book} holds nothing. Sweep a top_ranked book that trades on it.")

    def strategy(self, book: str) -> Strategy:
        """Build a book's strategy. Refuse a portfolio that needs a symbol outside its universe."""
        self._require_book(book)
        place = ["books", book]
        kind, keys, _ = self._plugins.book_table(book)
        strategy: Strategy = self._build_in_time(book, kind, keys, place, BookTable, BookOptions)
        if isinstance(strategy, ModelStrategy) and not is_an_agent(strategy):
            for key in sorted(keys.keys() & {"models", "max_calls"}):
                if kind.Config.model_fields[key].exclude_if:  # Else the key is the plugin's own.
                    message = f"only an agent takes this, and {kind.name} makes one call."
                    raise self.config.error([*place, key], message)
        if isinstance(strategy, PortfolioStrategy):
            with self._plugins.starting(kind, place):
                needed = set(map(canonical_symbol, strategy.needs))
            lacking = needed.difference(self.universe_of(book)) if needed else set()
            if (members := self._market.members) and book not in self._market.own_universes:
                lacking -= members.shared  # A past member is no mistake. It is not bought.
            if lacking:
                message = (
                    f"{min(lacking)} is not among its symbols. Add it to [universe], or give the "
                    f"book its own, as in universe = {{ symbols = {dump(sorted(needed))} }}."
                )
                raise self.config.error(place, message)
        return strategy

    def sources(self, book: str, readers: Sequence[str] = ()) -> tuple[str, ...]:
        """Return the books whose outlooks this one reads. Refuse an unknown one, and a circle.

        `readers` are the books through which this one was reached.
        """
        if book in self._sources:
            return self._sources[book]
        strategy, place, path = self.strategy(book), ["books", book], [*readers, book]
        with self._plugins.starting(type(strategy), place):
            names = sources_of(strategy)
        for name in names:
            if name not in self.tables.books:
                others = self.tables.books.keys() - {book}
                message = (
                    f"there is no book {name!r} to take outlooks from. {suggest(name, others)}"
                )
                raise self.config.error(place, message)
            if name in path:
                circle = " reads ".join([*path[path.index(name) :], name])
                raise self.config.error(place, f"{circle}, so none can decide first. Take one out.")
            self.sources(name, path)
        self._sources[book] = names
        return names

    def with_sources(self, books: Sequence[str]) -> list[str]:
        """Return these books, and then all that they read, also through others."""
        names = list(books)
        for name in names:  # It grows meanwhile.
            names += [source for source in self.sources(name) if source not in names]
        return names

    def needs_a_model(self, book: str) -> bool:
        """Tell whether the book or one of its sources asks a model. False if it cannot be built."""
        if self.asks_a_model(book):
            return True
        with suppress(InputError):
            return any(map(self.asks_a_model, self.with_sources([book])))
        return False

    def guards(self, book: str, only: str | None = None) -> list[Guard]:
        """Build a book's guards: the shared [guards], with the book's own settings on top.

        `NAME = false` in the book's table leaves that guard out. With `only`, no other is built.
        A forecast has nothing to guard.
        """
        if self.is_a_forecast(book):
            return []
        own = self._plugins.book_table(book).options.guards
        guards = []
        shared = self.tables.guards if self.tables.books[book].limits.inherit else {}
        for name, keys in merged(shared, own).items():
            place = ["books", book, "guards", name] if name in own else ["guards", name]
            kind = self._plugins.find("guard", name, place)
            if keys is not False and only in (None, name):
                guards.append(self._build_in_time(book, kind, {} if keys is True else keys, place))
        return guards

    def lacks_of(self, guards: Sequence[Guard]) -> list[str]:
        """Return a warning for each kind of data that a guard uses and the config lacks."""
        given = {**dict(self.tables.data), "sectors": self.tables.universe.sectors}
        needs = {(guard.name, kind) for guard in guards for kind in guard.uses}
        return [
            f"The guard {name} needs `{kind}` in [{'universe' if kind == 'sectors' else 'data'}]."
            for name, kind in sorted(needs)
            if not given.get(kind)
        ]

    def universe_warning(self, book: str, strategy: Strategy, symbols: int) -> str | None:
        """Return a portfolio's warning about that many symbols or, if it raises, the error."""
        if not isinstance(strategy, PortfolioStrategy):
            return None
        try:
            with self._plugins.starting(type(strategy), ["books", book]):
                warning = strategy.universe_warning(symbols)
                return str(warning) if warning else None
        except InputError as error:
            return str(error)

    def template(self, book: str) -> Template:
        """Build the prompt template of a book that asks a model, with its sections in order."""
        strategy = self.strategy(book)
        if not isinstance(strategy, ModelStrategy):
            raise InputError(self._why_no_prompt(book))
        names = dict.fromkeys([*strategy.config.sections, *strategy.config.extra_sections])
        for name in self._plugins.book_table(book).options.without_sections:
            if name not in names and name not in self._sections_as_tools(strategy):
                message = f"its prompt has no section {name!r}. {suggest(name, names)}"
                raise self.config.error(["books", book, "without_sections"], message)
            names.pop(name, None)
        place = ["books", book, "sections"]
        whole = isinstance(strategy, PortfolioStrategy)
        slots = [self._plugins.slot(name, place, of_a_portfolio=whole) for name in names]
        of_a_book = [slot.section.name for slot in slots if slot.section.scope in OF_A_BOOK]
        if of_a_book and isinstance(strategy, ForecastStrategy):
            message = f"a forecast's prompt shows no book. Take out {', '.join(of_a_book)}."
            raise self.config.error(place, message)
        return Template(strategy, slots)

    def _why_no_prompt(self, book: str) -> str:
        """Return the message that a book has no prompt, which names any source that has one."""
        asking = list(filter(self.asks_a_model, self.with_sources([book])))
        if not asking:
            return f"Book {book!r} follows a rule, and has no prompt."
        return (
            f"Book {book!r} has no prompt of its own: it trades on the outlooks of "
            f"{' and '.join(asking)}. Try --book {asking[0]}."
        )

    def _require_book(self, book: str) -> None:
        """Raise `InputError` if the config has no such book."""
        if book not in self.tables.books:
            raise InputError(f"There is no book {book!r}. {suggest(book, self.tables.books)}")

    def _build_in_time(
        self,
        book: str,
        kind: type[Any],
        keys: dict[str, Any],
        place: Place,
        *tables: type[Settings],
    ) -> Any:
        """Build a strategy or a guard with `PluginFactory.build`, within its book's time limit."""
        seconds = self._plugins.book_table(book).options.timeout_seconds
        try:
            plugin = within_each_call(
                seconds, partial(self._plugins.build, kind, keys, place, *tables)
            )
        except DeadlinePassed as error:
            message = stopped(kind.stamp(), error, book)
            raise PluginError(self.config.locate(place, message)) from None
        with self._plugins.starting(kind, place):
            warmup_of(plugin)
        return plugin

    def build_all(
        self, names: Sequence[str], tolerated: type[InputError]
    ) -> tuple[list[BookSetup], dict[str, InputError]]:
        """Build these books and their sources. Return those built, and the others' errors by name.

        Only a shadow's error of the type `tolerated` is returned. Any other is raised. A book
        fails with any of its sources, so the live book's are as live as it is.
        """
        books: dict[str, BookSetup] = {}
        broken: dict[str, InputError] = {}

        def build(name: str) -> None:
            """Put a book into `books` or `broken`, after its sources."""
            if name in books or name in broken:
                return
            try:
                book = self.book(name)
                for source in book.sources:
                    build(source)
                    if cause := broken.get(source):
                        raise type(cause)(f"{name} needs the outlooks of {source}. {cause}")
                books[name] = book
            except tolerated as error:
                if name == self.tables.live:
                    raise
                broken[name] = error

        for name in names:
            build(name)
        return [books[name] for name in dict.fromkeys([*names, *books]) if name in books], broken

    def book_without_model(self, name: str) -> BookSetup:
        """Build a book without its prompt template and model, so that it needs no key."""
        strategy = self.strategy(name)
        entries = self._plugins.registry.entries["strategy", self.tables.books[name].strategy]
        source = entries[0].source
        package = f" of {source.distribution} {source.version}" if source.version else ""
        version = strategy.stamp() + package
        options = self._plugins.book_table(name).options
        guards = self.guards(name)
        limits = self.limits(name)
        universe = self._market.own_universes.get(name)
        if isinstance(strategy, HOLDS_NOTHING):
            limits = Limits()  # So that a change of the shared ones starts no segment.
        elif isinstance(strategy, ModelStrategy) and limits.max_position_pct is None:
            limits = limits.model_copy(update={"max_position_pct": MODELS_LARGEST_WEIGHT})
        self._require_room(name, strategy, limits)
        return BookSetup(
            name=name,
            strategy=strategy,
            limits=limits,
            warmup=max(map(warmup_of, [strategy, *guards])),
            version=version,
            weekly=options.schedule == "weekly",
            guards=guards,
            timeout_seconds=options.timeout_seconds,
            universe=dict.fromkeys(universe) if universe else None,
            sources=self.sources(name),
        )

    def _require_room(self, book: str, strategy: Strategy, limits: Limits) -> None:
        """Refuse a portfolio that means to hold more symbols than `max_positions` allows."""
        if isinstance(strategy, PortfolioStrategy) and caps_positions(limits):
            with self._plugins.starting(type(strategy), ["books", book]):
                most = strategy.most_positions or 0
                if most > limits.max_positions:
                    raise InputError(
                        f"it means to hold {most} symbols, but max_positions is "
                        f"{limits.max_positions}. Hold fewer, such as with a lower `top`, or add "
                        f"limits = {{ max_positions = {most} }} to its table."
                    )

    def asks_a_model(self, book: str) -> bool:
        """Tell whether the book's strategy asks a model.

        It is False for a broken plugin, so that a backtest builds that book and reports it.
        """
        return self._has_a(book, ModelStrategy)

    def is_a_forecast(self, book: str) -> bool:
        """Tell whether the book only gives outlooks. It is False for a broken plugin."""
        return any(self._has_a(book, kind) for kind in HOLDS_NOTHING)

    def _has_a(self, book: str, kind: type[Strategy]) -> bool:
        """Tell whether the book's strategy loads, and is of that kind."""
        with suppress(PluginError):
            place = ["books", book, "strategy"]
            name = self.tables.books[book].strategy
            return issubclass(self._plugins.find("strategy", name, place), kind)
        return False

    def config_hash(self, book: str) -> str:
        """Hash the book's table together with that of its model."""
        table = self.config.raw["books"][book]
        return digest(dump([table, self.config.raw.get("models", {}).get(str(table.get("model")))]))


def _parts_of(book: BookSetup) -> dict[str, Any]:
    """Return a book's fields by name, from which to build one of a subclass."""
    return {part.name: getattr(book, part.name) for part in fields(book)}
