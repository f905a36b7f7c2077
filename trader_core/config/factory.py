"""Builds the plugin that a table of the config names."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from trader_core.api.errors import InputError, suggest
from trader_core.api.feed import Feed
from trader_core.api.model import Model, ModelSettings
from trader_core.api.plugin import Settings
from trader_core.api.secrets import describe, redact
from trader_core.api.strategy import ModelStrategy, Strategy
from trader_core.common.json_text import digest, dump
from trader_core.common.own_data import inherit_own_data, on_behalf_of
from trader_core.config.file import ConfigFile, Place
from trader_core.config.registry import Observer, PluginError, Registry
from trader_core.config.schema import BookOptions, ModelTable, SectionTable
from trader_core.config.setup import Endpoint
from trader_core.prompt.template import Slot, shown_kind


class BookKeys(NamedTuple):
    """A book's table in three parts: its strategy's class, its settings, and the core's keys."""

    strategy: type[Strategy]
    settings: dict[str, Any]
    options: BookOptions


class PluginFactory:
    """Builds each plugin once, and only if the command needs it, since it may need a key."""

    def __init__(self, config: ConfigFile, registry: Registry) -> None:
        self.config, self.tables, self.registry = config, config.tables, registry
        self._built: dict[tuple[str, ...], Any] = {}

    def slot(self, name: str, place: Place = (), *, of_a_portfolio: bool = False) -> Slot:
        """Build a prompt section, with its feeds and its deadline. `place` is where it is named."""
        kind = self.find("section", name, place)
        table = self.tables.sections.get(name, SectionTable())
        section = self.build(kind, table.rest, ["sections", name], SectionTable)
        data = self.tables.data
        sources = {
            "news": sorted(data.news),
            "analyst": data.analyst,
            "earnings": data.earnings,
            "benchmark": self.tables.universe.benchmark,
            "watch": list(self.tables.universe.watch),
        }
        with self.starting(kind, ["sections", name]):
            shown = shown_kind(kind, of_a_portfolio=of_a_portfolio)
            if shown is not kind:
                inherit_own_data(kind, shown)
                section = on_behalf_of(shown, shown, section.config)
            feeds = {"bars": data.bars} | {k: v for k, v in sources.items() if k in section.uses}
        return Slot(section, feeds, table.required, table.timeout_seconds)

    def models_in_use(self) -> list[str]:
        """Return the names of the [models] tables that some book names."""
        named = [book.rest.get("model") for book in self.tables.books.values()]
        for book in self.tables.books.values():
            if isinstance(further := book.rest.get("models"), list | tuple):
                named += further
        return [name for name in self.tables.models if name in named]

    def model_table(self, name: str, place: Place) -> ModelTable:
        """Return the [models.NAME] table. If there is none, the error points at `place`."""
        if name not in self.tables.models:
            message = f"there is no [models.{name}] table. {suggest(name, self.tables.models)}"
            raise self.config.error(place, message)
        return self.tables.models[name]

    def endpoint(self, name: str, place: Place = ("models",)) -> Endpoint:
        """Build the model of a [models.NAME] table."""
        table = self.model_table(name, place)
        kind = self.find("model", table.provider, ["models", name, "provider"])
        key = ("endpoint", name)
        if key not in self._built:
            model = self.build(kind, table.rest, ["models", name], ModelTable)
            with self.starting(kind, ["models", name]):
                built = Endpoint(name, model, _without_secrets(table, model))
                if built.uses_batches and not built.batches:
                    raise InputError(f"{kind.stamp()} offers no batches. Take out `batch`.")
            self._built[key] = built
        endpoint: Endpoint = self._built[key]
        return endpoint

    def open_model(self, name: str, table: Mapping[str, Any]) -> Endpoint:
        """Build a model from an `Endpoint.table` that an earlier command has stored.

        What that lacks of secrets comes from a table of the config with the same provider and
        address. So does the key, if its variable has changed since: it may be another host's now.
        """
        place = ["models", name]
        kind = self.find("model", table["provider"], place)
        keys = dict(table["keys"])
        current = next(
            (
                one.rest
                for one in (self.tables.models.get(name), *self.tables.models.values())
                if one and one.provider == table["provider"]
                if one.rest.get("base_url") == keys.get("base_url")
            ),
            None,
        )
        lacking = list(table["secret"])
        if table["key_hash"] != _key_hash(keys):
            lacking.append("api_key_env")
        if lacking and current is None:
            raise InputError(f"It needs the key that [models.{name}] had, or that table again.")
        for key in lacking:
            keys.pop(key, None)
            keys |= {key: current[key]} if current and key in current else {}
        settings = self.config.check(kind.Config, keys, place)
        with self.starting(kind, place):
            return Endpoint(name, on_behalf_of(kind, kind, settings), table)

    def feed(self, name: str, method: str | None = None, place: Place = ()) -> Feed:
        """Build a feed. With `method`, such as "news", refuse one that does not supply that."""
        place = place or ["data", method or ""]
        kind = self.find("feed", name, place)
        if method and not kind.supplies(method):
            raise self.config.error(place, f"{name} supplies no {method}. Choose another feed.")
        feed: Feed = self.build(kind, self.tables.feeds.get(name, {}), ["feeds", name], Settings)
        return feed

    def observers(self) -> list[tuple[Observer, Settings]]:
        """Return each enabled observer with its settings. A single-file one is always enabled."""
        tables = self.tables.observers
        known = [observer.source.name for observer in self.registry.observers]
        broken = [error.source.name for error in self.registry.errors]
        for name in tables:
            if name not in known and name not in broken:
                message = f"there is no such observer. {suggest(name, known)}"
                raise self.config.error(["observers", name], message)
        enabled = []
        for observer in self.registry.observers:
            name = observer.source.name
            if name in tables or observer.source.local:
                keys = tables.get(name, {})
                settings = self.config.check(observer.settings, keys, ["observers", name])
                enabled.append((observer, settings))
        return enabled

    def book_table(self, book: str) -> BookKeys:
        """Split a book's table between its strategy and the core, and check the core's keys."""
        table = self.tables.books[book]
        place = ["books", book]
        kind = self.find("strategy", table.strategy, [*place, "strategy"])
        core_keys = BookOptions.model_fields.keys()
        if clashes := sorted(core_keys & kind.Config.model_fields.keys()):
            message = " ".join(
                f"{kind.stamp()} has a setting `{key}`, but in a book's table that key is the "
                f"core's. Rename it in the plugin's Config and in this table, such as to "
                f"`{kind.name.replace('-', '_')}_{key}`."
                for key in clashes
            )
            raise PluginError(self.config.locate([*place, clashes[0]], message))
        keys = dict(table.rest)
        ours = keys.keys() & core_keys
        options = self.config.check(BookOptions, {key: keys.pop(key) for key in ours}, place)
        if options.without_sections and not issubclass(kind, ModelStrategy):
            message = (
                f"{table.strategy} follows a rule, and has no prompt to leave a section out of."
            )
            raise self.config.error([*place, "without_sections"], message)
        return BookKeys(kind, keys, options)

    def find(self, kind: str, name: str, place: Place) -> type[Any]:
        """Return the plugin class of that kind and name. An error points at `place`."""
        try:
            return self.registry.find(kind, name)
        except InputError as error:
            raise type(error)(self.config.locate(place, str(error))) from None

    def check_table(
        self, kind: str, name: str, keys: dict[str, Any], place: Place, table: type[Settings]
    ) -> None:
        """Check `keys` as the settings of the plugin of that kind and name, without building it.

        `table` declares the keys that the core takes from the same table, to suggest for a typo.
        """
        with suppress(PluginError):  # Whatever uses a broken plugin reports it.
            plugin = self.find(kind, name, place)
            self.config.check(plugin.Config, keys, place, also=table.model_fields)

    def build(
        self, kind: type[Any], keys: dict[str, Any], place: Place, *tables: type[Settings]
    ) -> Any:
        """Return the plugin for this place in the config, built with `keys` on the first call.

        `tables` declare the keys that the core takes from the same table, to suggest for a typo.
        """
        key = tuple(map(str, place))
        if key not in self._built:
            also = [name for table in tables for name in table.model_fields]
            misplaced = self._keys_of_models(keys) if issubclass(kind, Strategy) else None
            settings = self.config.check(kind.Config, keys, place, also, misplaced)
            with self.starting(kind, place):
                self._built[key] = on_behalf_of(kind, lambda: kind(settings))
        return self._built[key]

    def _keys_of_models(self, book: Mapping[str, Any]) -> dict[str, str]:
        """Return each key that a model's table can have, with that table's name for this book."""
        keys = {*ModelTable.model_fields, *ModelSettings.model_fields}
        for table in self.tables.models.values():
            with suppress(InputError):  # Whatever uses that model reports it.
                keys.update(self.registry.find("model", table.provider).Config.model_fields)
        named = str(book.get("model"))
        name = named if named in self.tables.models else "NAME"
        return dict.fromkeys(keys - {"model"}, f"the model's table, [models.{name}]")

    @contextmanager
    def starting(self, kind: type[Any], place: Place) -> Iterator[None]:
        """Turn what a plugin raises in the block into an error that names its config table."""
        try:
            yield
        except InputError as error:
            raise self.config.error(place, str(error)) from None
        except (Exception, SystemExit) as error:
            message = f"{kind.stamp()} failed to start: {describe(error)}"
            raise PluginError(self.config.locate(place, message)) from None


def _without_secrets(table: ModelTable, model: Model) -> dict[str, Any]:
    """Return a model's table as JSON: its `provider`, and its `keys` but for those `secret`."""
    secret = [key for key, value in model.config if _holds_a_secret(value)]
    keys = {key: value for key, value in table.rest.items() if key not in secret}
    return {
        "provider": table.provider,
        "keys": json.loads(redact(dump(keys))),
        "secret": secret,
        "key_hash": _key_hash(keys),
    }


def _holds_a_secret(value: object) -> bool:
    """Tell whether a setting is one of pydantic's secrets, or has one at any depth."""
    if isinstance(value, BaseModel | Mapping):
        return any(map(_holds_a_secret, dict(value).values()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_a_secret, value))
    return isinstance(value, Secret | SecretStr | SecretBytes)


def _key_hash(keys: Mapping[str, Any]) -> str | None:
    """Return a few digits of a hash of the key that `api_key_env` names; None without that."""
    variable = keys.get("api_key_env")
    return digest(os.environ.get(str(variable), "").strip())[:8] if variable else None
