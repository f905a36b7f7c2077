"""`trader plugins` and `trader check`: what is installed, and whether it is sound."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic import ValidationError

from trader_core.api.errors import InputError, suggest
from trader_core.api.plugin import Plugin, Settings
from trader_core.api.secrets import describe
from trader_core.api.section import Context, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.clock import utc_now
from trader_core.common.deadlines import within
from trader_core.common.json_text import dump
from trader_core.common.progress import silently
from trader_core.config.build import Builder
from trader_core.config.registry import KINDS, Entry, Registry, Source
from trader_core.deciders.vetting.bench import Bench
from trader_core.engine.market_data import MarketData, find_day, load_bars, window_of
from trader_core.engine.vetting import benches_of
from trader_core.market.calendar import calendar_of
from trader_core.prompt.sections import sample_block
from trader_core.prompt.template import Slot
from trader_core.testing.checks import build, run_checks
from trader_core.testing.checks.contracts import Probe
from trader_core.testing.markets import new_book

Row = dict[str, Any]
_SECTION_SECONDS = 10
_SYMBOLS_TRIED = 50
_SPAN = timedelta(days=365)


@dataclass(frozen=True, slots=True)
class Catalogue:
    registry: Registry
    builder: Builder | None

    def listing(self) -> list[Row]:
        return [row for row, _ in self._rows(None)]

    def details(self, name: str) -> list[Row]:
        rows = []
        for row, entry in self._rows(name):
            observers = (o.settings for o in self.registry.observers if o.source.name == name)
            settings = entry.plugin.Config if entry else next(observers, Settings)
            description = entry and inspect.cleandoc(entry.plugin.__doc__ or "")
            sample = entry and self._sample(entry)
            rows.append(
                {
                    **row,
                    "description": description,
                    "settings": _settings(settings),
                    "sample": sample,
                }
            )
        return rows

    def check(
        self, name: str | None, *, orders: bool = False, seconds: float | None = None
    ) -> list[Row]:
        rows = []
        for row, entry in self._rows(name):
            if row["error"]:
                results = [{"check": "loads", "passed": False, "detail": row["error"]}]
            elif entry and not entry.derived:
                results = self._results(entry, name is not None, orders, seconds)
            else:
                continue
            verdicts = {result["passed"] for result in results}
            passed = False if False in verdicts else None if None in verdicts else True
            rows.append({**row, "passed": passed, "checks": results})
        return rows

    def _rows(self, name: str | None) -> list[tuple[Row, Entry | None]]:
        """A name picks a plugin class, or all that an entry point, file or distribution offers."""
        rows = list(self._all_rows())
        if name is None:
            return [(row, entry) for row, entry, _ in rows]
        chosen = [(row, entry) for row, entry, _ in rows if row["name"] == name]
        chosen = chosen or [
            (r, e) for r, e, source in rows if name in (source.name, source.distribution)
        ]
        if not chosen:
            broken = " ".join(map(str, self.registry.errors))
            hint = suggest(name, {row["name"] for row, _, _ in rows})
            raise InputError(f"There is no plugin named {name!r}. {hint} {broken}".strip())
        return chosen

    def _all_rows(self) -> Iterator[tuple[Row, Entry | None, Source]]:
        used = set(self._used()) if self.builder else None

        def row(name: str, kind: str, version: str | None, source: Source, error: object) -> Row:
            return {
                "name": name,
                "kind": kind,
                "version": version,
                "distribution": source.distribution,
                "used": None if used is None else (kind, name) in used,
                "error": error and str(error),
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

    def _used(self) -> Iterator[tuple[str, str | None]]:
        assert self.builder
        builder, tables = self.builder, self.builder.tables
        for name, book in tables.books.items():
            yield "strategy", book.strategy
            with suppress(InputError):
                yield from (("guard", guard.name) for guard in builder.guards(name))
            with suppress(InputError):
                if isinstance(strategy := builder.strategy(name), ModelStrategy):
                    config = strategy.config
                    yield from (("section", s) for s in (*config.sections, *config.extra_sections))
        yield from (("feed", feed) for feeds in self._feeds_by_kind().values() for feed in feeds)
        yield from (("model", tables.models[name].provider) for name in builder.models_in_use())
        yield "broker", tables.broker.name
        yield from (("observer", observer.source.name) for observer, _ in builder.observers())

    def _feeds_by_kind(self) -> dict[str, list[str | None]]:
        if not self.builder:
            return {}
        data, discovery = self.builder.tables.data, self.builder.tables.discovery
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

    def _configured(self, entry: Entry) -> Plugin | None:
        """Return the plugin with the config's settings, if the config has any for it."""
        builder, name = self.builder, entry.plugin.name
        if builder is None:
            return None
        tables = builder.tables
        match entry.kind:
            case "strategy":
                return next(
                    (builder.strategy(b) for b, t in tables.books.items() if t.strategy == name),
                    None,
                )
            case "guard":
                guards = (guard for book in tables.books for guard in builder.guards(book))
                return next((guard for guard in guards if guard.name == name), None)
            case "section":
                return builder.slot(name).section if name in tables.sections else None
            case "feed":
                return (
                    builder.feed(name)
                    if name in tables.feeds or ("feed", name) in self._used()
                    else None
                )
            case "model":
                return next(
                    (
                        builder.endpoint(m).model
                        for m, t in tables.models.items()
                        if t.provider == name
                    ),
                    None,
                )
        return builder.broker() if tables.broker.name == name else None

    def _sample(self, entry: Entry) -> str | None:
        if entry.kind not in ("section", "strategy"):
            return None
        try:
            plugin = self._configured(entry) or build(entry.plugin)
            if isinstance(plugin, Section):
                slot = Slot(plugin)
                return within(_SECTION_SECONDS, lambda: sample_block(slot))
            return plugin.instructions() if isinstance(plugin, ModelStrategy) else None
        except Exception as error:
            return f"not available: {describe(error)}"

    def _results(self, entry: Entry, named: bool, orders: bool, seconds: float | None) -> list[Row]:
        def only(passed: bool | None, detail: str) -> list[Row]:
            return [{"check": "starts", "passed": passed, "detail": detail}]

        kind, name = entry.kind, entry.plugin.name
        calls_out = kind in ("model", "broker") or getattr(entry.plugin, "remote", False)
        calls_out &= not getattr(entry.plugin, "stand_in", False)
        if calls_out and not named:
            return only(None, f"it calls a service; run `trader check {name}` to allow that")
        try:
            configured = self._configured(entry)
            if calls_out and not configured:
                return only(None, "it calls a service, and the config does not use it")
            plugin = configured or build(entry.plugin)
        except ValidationError:
            return only(None, "it has settings without defaults; give them in the config")
        except Exception as error:
            return only(False, describe(error))

        probe = Probe(seconds=_SECTION_SECONDS if kind == "section" else 60, orders=orders)
        own = OwnMarket(self.builder, may_call_services=named)
        probe = replace(probe, contexts=own.contexts, benches=own.benches)
        if kind == "section" and self.builder and (table := self.builder.tables.sections.get(name)):
            probe = replace(probe, seconds=table.timeout_seconds)
        if kind == "feed":
            kinds = tuple(k for k, feeds in self._feeds_by_kind().items() if name in feeds)
            if kinds and self.builder:
                probe = replace(
                    probe,
                    kinds=kinds,
                    symbol=next(iter(self.builder.tables.universe.symbols or ()), None),
                )
        probe = replace(probe, seconds=seconds or probe.seconds)
        return [asdict(result) for result in run_checks(plugin, probe)]


class OwnMarket:
    def __init__(self, builder: Builder | None, *, may_call_services: bool) -> None:
        self._builder, self._may_call_services = builder, may_call_services

    def contexts(self) -> Iterator[Context]:
        """Yield one for each symbol, at the last close that the bars have."""
        if data := self._last_year:
            view = data.at_close(data.snapshot.days[-1])
            for symbol in islice(filter(view.has_bar, data.universe), _SYMBOLS_TRIED):
                yield view.context(symbol, new_book(view, symbol))

    def benches(self) -> list[Bench]:
        data = self._last_year
        return benches_of(data, data.snapshot.days) if data else []

    @cached_property
    def _last_year(self) -> MarketData | None:
        with suppress(InputError):
            if not self._builder:
                return None
            setup, now = self._builder.for_market(), utc_now()
            market = setup.market
            if not self._may_call_services and any(feed.remote for feed in market.feeds):
                return None
            calendar, as_of = find_day(market.calendar, market.feed.delay, (), None, now)
            window = window_of(calendar, (as_of.day, as_of.day), setup.warmup, now)
            loaded = load_bars(setup, (), window, silently)
            if ends := [one.bars.day(-1) for one in loaded.prices.values() if len(one.bars)]:
                calendar = calendar_of(market.calendar, max(ends) - _SPAN, max(ends))
                last = calendar.on_or_before(max(ends))
                return MarketData(market, calendar, (last - _SPAN, last), loaded, market.symbols)
        return None


def _settings(settings: type[Settings]) -> list[Row]:
    return [
        {
            "name": name,
            "default": "required"
            if field.is_required()
            else _shown(field.get_default(call_default_factory=True)),
            "description": field.description,
        }
        for name, field in settings.model_fields.items()
    ]


def _shown(default: object) -> str:
    return "unset" if default is None else dump(default).replace(",", ", ")
