"""`trader plugins` and `trader check`: what is installed, and whether it is sound."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import chain, islice
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from trader_core.api.errors import InputError, suggest
from trader_core.api.plugin import Plugin, Settings
from trader_core.api.secrets import describe
from trader_core.api.section import Context, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.clock import utc_now
from trader_core.common.deadlines import within
from trader_core.common.json_text import dump
from trader_core.common.own_data import CallRefused, refusing_calls
from trader_core.common.progress import silently
from trader_core.config.build import Builder
from trader_core.config.registry import KINDS, RegisteredPlugin, Registry, Source
from trader_core.deciders.vetting.scenario import Scenario
from trader_core.engine.market_data import MarketData, find_day, load_bars, window_of
from trader_core.engine.vetting import scenarios_of
from trader_core.market.calendar import calendar_of
from trader_core.prompt.sections import sample_block
from trader_core.prompt.template import Slot
from trader_core.testing.checks import banned_kinds, build, refused_start, run_checks
from trader_core.testing.checks.contracts import CheckOptions
from trader_core.testing.markets import new_book

Row = dict[str, Any]
_SECTION_SECONDS = 10
_SYMBOLS_TRIED = 50
_SPAN = timedelta(days=365)


@dataclass(frozen=True, slots=True)
class Catalogue:
    """Lists, describes and checks the installed plugins. `builder` is None without a config."""

    registry: Registry
    builder: Builder | None

    def listing(self) -> list[Row]:
        """Return a dict for each plugin: name, kind, version, distribution, used and error.

        `used` tells whether the config uses it, and is None without a config.
        """
        return [row for row, _ in self._rows(None)]

    def details(self, name: str) -> list[Row]:
        """Return what `listing` has for the named plugins, with description, settings and sample.

        `name` is a plugin's, or that of an entry point, file or distribution. The sample is a
        section's block on made-up facts, or a model strategy's instructions.
        """
        rows = []
        for row, entry in self._rows(name):
            description = sample = None
            if entry:
                settings = entry.plugin.Config
                description = inspect.cleandoc(entry.plugin.__doc__ or "")
                sample = self._sample(entry)
            else:
                observers = (o.settings for o in self.registry.observers if o.source.name == name)
                settings = next(observers, Settings)
            rows.append(
                {
                    **row,
                    "description": description,
                    "settings": _setting_rows(settings),
                    "sample": sample,
                }
            )
        return rows

    def check(
        self,
        name: str | None,
        *,
        orders: bool = False,
        seconds: float | None = None,
        allow_calls: bool = False,
    ) -> list[Row]:
        """Check the plugins of that name, or all for None. Return a dict for each.

        It has the keys of `listing`, the results in `checks`, and `passed`, which is None if no
        check failed but some could not be made. `orders` lets a paper broker place orders, and
        `seconds` replaces the usual time limit. `allow_calls` lets strategies, guards and sections
        call outside services.
        """
        entries = chain.from_iterable(self.registry.entries.values())
        banned = [k for e in entries for k in banned_kinds(e.plugin, allow_calls=allow_calls)]
        # Finding what the config uses builds its plugins. One that is refused is reported below.
        with refusing_calls(*banned):
            chosen = self._rows(name)
        rows = []
        for row, entry in chosen:
            if row["error"]:
                results = [{"check": "loads", "passed": False, "detail": row["error"]}]
            elif entry and not entry.derived:
                results = self._check_plugin(entry, name is not None, orders, seconds, banned)
            else:
                continue
            verdicts = {result["passed"] for result in results}
            if False in verdicts:
                passed = False
            elif None in verdicts:
                passed = None
            else:
                passed = True
            rows.append({**row, "passed": passed, "checks": results})
        return rows

    def _rows(self, name: str | None) -> list[tuple[Row, RegisteredPlugin | None]]:
        """Return the row and registry entry of each plugin that a name picks, or of all for None.

        A name picks a plugin class, or else all that an entry point, file or distribution offers.
        """
        rows = list(self._all_rows())
        if name is None:
            return [(row, entry) for row, entry, _ in rows]
        chosen = [(row, entry) for row, entry, _ in rows if row["name"] == name]
        if not chosen:
            chosen = [
                (row, entry)
                for row, entry, source in rows
                if name in (source.name, source.distribution)
            ]
        if not chosen:
            broken = " ".join(map(str, self.registry.errors))
            hint = suggest(name, {row["name"] for row, _, _ in rows})
            raise InputError(f"There is no plugin named {name!r}. {hint} {broken}".strip())
        return chosen

    def _all_rows(self) -> Iterator[tuple[Row, RegisteredPlugin | None, Source]]:
        """Yield each plugin's row, entry and source. Observers and broken sources have no entry."""
        used = set(self._used_plugins()) if self.builder else None

        def row(name: str, kind: str, version: str | None, source: Source, error: object) -> Row:
            return {
                "name": name,
                "kind": kind,
                "version": version,
                "distribution": source.distribution,
                "used": None if used is None else (kind, name) in used,
                "error": str(error) if error else None,
            }

        for kind in KINDS:
            for name in sorted(self.registry.names(kind)):
                for entry in self.registry.entries[kind, name]:
                    conflict = self.registry.conflict(kind, name)
                    yield (
                        row(name, kind, entry.plugin.version, entry.source, conflict),
                        entry,
                        entry.source,
                    )
        for observer in self.registry.observers:
            source = observer.source
            yield row(source.name, "observer", source.version, source, None), None, source
        for error in self.registry.errors:
            source = error.source
            yield row(source.name, "broken", source.version, source, error), None, source

    def _used_plugins(self) -> Iterator[tuple[str, str | None]]:
        """Yield the kind and name of each plugin that the config uses."""
        assert self.builder
        builder = self.builder
        tables = builder.tables
        for name, book in tables.books.items():
            yield "strategy", book.strategy
            with suppress(InputError, CallRefused):
                yield from (("guard", guard.name) for guard in builder.guards(name))
            with suppress(InputError, CallRefused):
                strategy = builder.strategy(name)
                if isinstance(strategy, ModelStrategy):
                    config = strategy.config
                    yield from (("section", s) for s in (*config.sections, *config.extra_sections))
        yield from (("feed", feed) for feeds in self._feeds_by_kind().values() for feed in feeds)
        yield from (("model", tables.models[name].provider) for name in builder.models_in_use())
        yield "broker", tables.broker.name
        yield from (("observer", observer.source.name) for observer, _ in builder.observers())

    def _feeds_by_kind(self) -> dict[str, list[str | None]]:
        """Return the names of the config's feeds for each kind of data. None is an unset one."""
        if not self.builder:
            return {}
        data = self.builder.tables.data
        discovery = self.builder.tables.discovery
        sectors = self.builder.tables.universe.sectors
        return {
            "bars": [data.bars],
            "news": list(data.news),
            "analyst": [data.analyst],
            "earnings": [data.earnings],
            "sector": [sectors if isinstance(sectors, str) else None],
            "table": [name for name, keys in self.builder.tables.feeds.items() if "tables" in keys],
            "screen": [discovery.feed if discovery else None],
        }

    def _configured_plugin(self, entry: RegisteredPlugin) -> Plugin | None:
        """Return the plugin with the config's settings, if the config has any for it."""
        builder = self.builder
        name = entry.plugin.name
        if builder is None:
            return None
        tables = builder.tables
        match entry.kind:
            case "strategy":
                books = [book for book, table in tables.books.items() if table.strategy == name]
                return builder.strategy(books[0]) if books else None
            case "guard":
                guards = (guard for book in tables.books for guard in builder.guards(book, name))
                return next(guards, None)
            case "section":
                return builder.slot(name).section if name in tables.sections else None
            case "feed":
                is_configured = name in tables.feeds or ("feed", name) in self._used_plugins()
                return builder.feed(name) if is_configured else None
            case "model":
                models = [key for key, table in tables.models.items() if table.provider == name]
                return builder.endpoint(models[0]).model if models else None
        return builder.broker() if tables.broker.name == name else None

    def _sample(self, entry: RegisteredPlugin) -> str | None:
        """Return a section's block on made-up facts, a model strategy's instructions, or None."""
        if not issubclass(entry.plugin, Section | ModelStrategy):
            return None
        try:
            plugin = self._configured_plugin(entry) or build(entry.plugin)
            if isinstance(plugin, Section):
                slot = Slot(plugin)
                return within(_SECTION_SECONDS, lambda: sample_block(slot))
            return plugin.instructions() if isinstance(plugin, ModelStrategy) else None
        except Exception as error:
            return f"not available: {describe(error)}"

    def _check_plugin(
        self,
        entry: RegisteredPlugin,
        named: bool,
        orders: bool,
        seconds: float | None,
        banned: list[type],
    ) -> list[Row]:
        """Build one plugin and run its checks. Return each one's `check`, `passed` and `detail`.

        One that calls a service is checked only if the user `named` it and the config uses it. The
        `banned` classes may not call outside services. `orders` and `seconds` are as in `check`.
        """

        def only(passed: bool | None, detail: str) -> list[Row]:
            return [{"check": "starts", "passed": passed, "detail": detail}]

        kind = entry.kind
        name = entry.plugin.name
        calls_out = kind in ("model", "broker") or getattr(entry.plugin, "remote", False)
        calls_out &= not getattr(entry.plugin, "stand_in", False)
        if calls_out and not named:
            return only(None, f"it calls a service; run `trader check {name}` to allow that")
        try:
            with refusing_calls(*banned):
                configured = self._configured_plugin(entry)
                if calls_out and not configured:
                    return only(None, "it calls a service, and the config does not use it")
                plugin = configured or build(entry.plugin)
        except CallRefused as refusal:
            return [asdict(refused_start(refusal))]
        except ValidationError:
            return only(None, "it has settings without defaults; give them in the config")
        except Exception as error:
            return only(False, describe(error))

        options = CheckOptions(seconds=_SECTION_SECONDS if kind == "section" else 60, orders=orders)
        own = OwnMarket(self.builder, may_call_services=named)
        options = replace(
            options, contexts=own.contexts, scenarios=own.scenarios, registry=self.registry
        )
        if kind == "section" and self.builder and (table := self.builder.tables.sections.get(name)):
            options = replace(options, seconds=table.timeout_seconds)
        if kind == "feed":
            kinds = tuple(k for k, feeds in self._feeds_by_kind().items() if name in feeds)
            if kinds and self.builder:
                options = replace(
                    options,
                    kinds=kinds,
                    symbol=next(iter(self.builder.tables.universe.symbols or ()), None),
                )
        options = replace(
            options, seconds=seconds or options.seconds, allow_calls=entry.plugin not in banned
        )
        return [asdict(result) for result in run_checks(plugin, options)]


class OwnMarket:
    """The config's own market data, on which `trader check` also tries a plugin."""

    def __init__(self, builder: Builder | None, *, may_call_services: bool) -> None:
        self._builder = builder
        self._may_call_services = may_call_services

    def contexts(self) -> Iterator[Context]:
        """Yield what a section is given for each of the first 50 symbols, at the last close."""
        if data := self._last_year:
            view = data.at_close(data.snapshot.days[-1])
            for symbol in islice(filter(view.has_bar, data.universe), _SYMBOLS_TRIED):
                yield view.context(symbol, new_book(view, symbol))

    def scenarios(self) -> list[Scenario]:
        """Return the markets on which to try a strategy; none without the config's bars."""
        data = self._last_year
        return scenarios_of(data, data.snapshot.days) if data else []

    @cached_property
    def _last_year(self) -> MarketData | None:
        """The last year of the config's bars.

        It is None without a config, if the bars cannot be loaded, or if that would call a service
        which may not be called.
        """
        with suppress(InputError):
            if not self._builder:
                return None
            setup = self._builder.for_market()
            now = utc_now()
            market = setup.market
            if not self._may_call_services and any(feed.remote for feed in market.feeds):
                return None
            calendar, as_of = find_day(market.calendar, market.feed.delay, (), None, now)
            window = window_of(calendar, (as_of.day, as_of.day), setup.warmup, now)
            loaded = load_bars(setup, (), window, silently)
            ends = [one.bars.day(-1) for one in loaded.prices.values() if len(one.bars)]
            if ends:
                calendar = calendar_of(market.calendar, max(ends) - _SPAN, max(ends))
                last = calendar.on_or_before(max(ends))
                return MarketData(market, calendar, (last - _SPAN, last), loaded, market.symbols)
        return None


def _setting_rows(settings: type[Settings]) -> list[Row]:
    """Return a row for each of a plugin's settings, with its name, default and description."""
    return [
        {"name": name, "default": _default_text(field), "description": field.description}
        for name, field in settings.model_fields.items()
    ]


def _default_text(field: FieldInfo) -> str:
    """Return a setting's default as JSON, or else "required" or "unset"."""
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "unset" if default is None else dump(default).replace(",", ", ")
