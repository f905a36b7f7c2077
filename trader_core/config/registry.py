"""Finds plugins, one at a time, so that a broken one takes no other with it."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, partial
from importlib.metadata import Distribution, entry_points
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from trader_core.api import hookspecs
from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.broker import Broker
from trader_core.api.errors import InputError, suggest
from trader_core.api.feed import Feed
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.guard import Guard
from trader_core.api.model import Model, ModelSettings
from trader_core.api.plugin import API_VERSION, LOADED_AT, Plugin, Settings
from trader_core.api.secrets import describe
from trader_core.api.section import Section
from trader_core.api.signals import SignalsStrategy
from trader_core.api.strategy import ModelStrategy, Strategy
from trader_core.common.own_data import inherit_own_data, on_behalf_of, watch_sends_and_threads
from trader_core.config.code import users_modules_of
from trader_core.config.siblings import siblings
from trader_core.prompt.strategy_block import section_of
from trader_core.prompt.template import Slot, Template

KINDS: dict[str, tuple[str, type[Plugin]]] = {
    "strategy": ("trader_strategies", Strategy),
    "section": ("trader_sections", Section),
    "guard": ("trader_guards", Guard),
    "feed": ("trader_feeds", Feed),
    "broker": ("trader_brokers", Broker),
    "model": ("trader_models", Model),
}
"""For each kind of plugin, the hook that offers it and its base class."""
_YOUR_CODE = "your code"
HOOKS = [name for name in vars(hookspecs) if name.startswith("trader_")]
_LABELS = (("name", r"[A-Za-z_][\w-]{0,39}", '"my_idea"'), ("version", r"[\w.+-]{1,20}", '"1"'))
"""Each string that a plugin class must have, with its pattern and an example."""


class PluginError(InputError):
    """A plugin is broken, as opposed to the config being mistyped."""


@dataclass(frozen=True, slots=True)
class Source:
    """A module that an entry point or the config's `plugins` names."""

    name: str
    distribution: str
    load: Callable[[], object]
    local: bool = False
    """True for a single file that the config lists."""
    version: str | None = None
    path: Path | None = None

    @property
    def built_in(self) -> bool:
        """Whether it comes with trader itself."""
        return self.distribution == "trader-core"

    def may_supply(self, name: str) -> bool:
        """Guess, without loading the module, whether it has a plugin of that name."""
        code = self.path.read_bytes() if self.path and self.path.is_file() else b""
        declared = rb"""\bname\b[^=\n]*=\s*\(?["']%s["']""" % re.escape(name.encode())
        return self.name == name or bool(re.search(declared, code))

    def __str__(self) -> str:
        return self.distribution if self.local else f"{self.name} from {self.distribution}"


@dataclass(frozen=True, slots=True)
class RegisteredPlugin:
    """A plugin class that has loaded, with its kind and the module that offered it."""

    kind: str
    plugin: type[Any]
    source: Source
    derived: bool = False
    """True for the section that the core makes of a rule strategy."""


@dataclass(frozen=True, slots=True)
class LoadError:
    """A module of plugins that failed to load, and why."""

    source: Source
    message: str

    def __str__(self) -> str:
        return f"Plugin {self.source}: {self.message}"


@dataclass(frozen=True, slots=True)
class Observer:
    """A module's `trader_cycle_finished` hook, with the class of its settings."""

    source: Source
    settings: type[Settings]
    hook: pluggy.HookImpl

    def call(self, **arguments: object) -> None:
        """Call the hook with those of the arguments that it takes."""
        self.hook.function(*(arguments[name] for name in self.hook.argnames))


@dataclass(slots=True)
class Registry:
    """All plugins that have loaded, by kind and name, and the modules that failed to."""

    entries: dict[tuple[str, str], list[RegisteredPlugin]] = field(default_factory=dict)
    observers: list[Observer] = field(default_factory=list)
    errors: list[LoadError] = field(default_factory=list)
    files: Sequence[Path] = ()
    """The single-file plugins that it has loaded, or tried to."""
    imported_before: Collection[str] = ()
    """The modules that this process had when it began to load the plugins."""

    @classmethod
    def load(cls, sources: Sequence[Source] = ()) -> "Registry":
        """Load the installed plugins, and then `sources`."""
        siblings.forget()
        files = [source.path for source in sources if source.path]
        registry = cls(files=files, imported_before=set(sys.modules))
        for source in [*_installed_sources(), *sources]:
            try:
                registry._load_source(source)
            except (Exception, SystemExit) as error:
                registry.errors.append(LoadError(source, describe(error)))
        return registry

    def names(self, kind: str) -> list[str]:
        """Return the names of the loaded plugins of one kind."""
        return [name for of_kind, name in self.entries if of_kind == kind]

    def bound_to_this_process(self) -> set[type]:
        """Return the plugin classes that a worker would lack, or might have otherwise.

        Those come from a script or a notebook, or use a module that one has imported, and so may
        have changed.
        """
        bound = set()
        for entry in chain.from_iterable(self.entries.values()):
            if entry.derived or entry.source.built_in:
                continue
            modules = users_modules_of(entry.plugin)
            if not entry.source.local:
                modules.add(entry.plugin.__module__.partition(".")[0])
            is_shared = not modules.isdisjoint(self.imported_before)
            if is_shared or entry.source.distribution == _YOUR_CODE:
                bound.add(entry.plugin)
        return bound

    def reloader(self) -> "Callable[[], Registry] | None":
        """Return what loads the same plugins in another process; None if that cannot be done."""
        if self.bound_to_this_process() or self.has_outdated_code():
            return None
        return partial(_load_again, self.files, self.failed)

    @property
    def failed(self) -> set[str]:
        """The names of the modules that have failed to load."""
        return {str(error.source) for error in self.errors}

    def require_the_same_as_the_parent(self, failed: set[str]) -> None:
        """Raise in a worker, unless just those modules have `failed` that did in its parent.

        One that locks a file as it is imported, say, loads in only one process.
        """
        if self.failed != failed:
            raise PluginError(f"{min(self.failed ^ failed)} does not load alike in each process.")

    def has_outdated_code(self) -> bool:
        """Tell whether trader or an installed plugin has been edited since this process began.

        A worker would then run other code than this process, as in a notebook that has stayed open.
        """
        every = [entry for claims in self.entries.values() for entry in claims]
        packages = {one.plugin.__module__.partition(".")[0] for one in every if one.source.version}
        files = (
            getattr(module, "__file__", None)
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in {*packages, "trader_core"}
        )
        try:
            return any(Path(file).stat().st_mtime > LOADED_AT for file in files if file)
        except OSError:
            return True

    def find(self, kind: str, name: str) -> type[Any]:
        """Return the plugin class of that kind and name, or raise an error that says why not.

        A built-in never stands in for a plugin of its name that is broken.
        """
        if conflict := self.conflict(kind, name):
            raise PluginError(conflict)
        if claims := self.entries.get((kind, name)):
            rivals = (e for e in self.errors if not e.source.built_in and e.source.may_supply(name))
            if not claims[0].source.built_in or not any(rivals):
                return claims[0].plugin
        if suspects := self.suspects(kind, name):
            raise PluginError(
                f"no {kind} named {name!r} has loaded. {' '.join(map(str, suspects))}"
            )
        raise InputError(f"there is no {kind} named {name!r}. {suggest(name, self.names(kind))}")

    def default_template(self) -> Template:
        """Return the template of an LLM book with no settings, for when there is no config."""
        kind = self.find("strategy", "llm")
        strategy = kind(kind.Config(model=""))
        return Template(
            strategy, [Slot(self.find("section", s)()) for s in strategy.config.sections]
        )

    def suspects(self, kind: str, name: str) -> list[LoadError]:
        """Return the load errors that may explain why no plugin has this name; none for a typo."""
        if named := [error for error in self.errors if error.source.may_supply(name)]:
            return named
        return [] if get_close_matches(name, self.names(kind), cutoff=0.8) else self.errors

    def conflict(self, kind: str, name: str) -> str | None:
        """Return a message if several plugins claim this name, or else None."""
        claims = self.entries.get((kind, name), [])
        if len(claims) < 2:
            return None
        sources = " and ".join(str(claim.source) for claim in claims)
        return f"The {kind} name {name!r} is claimed by {sources}. Rename or remove one."

    def complaints(self) -> list[str]:
        """Return a message for each module that failed to load, and each name claimed twice."""
        conflicts = (self.conflict(kind, name) for kind, name in self.entries)
        return [*map(str, self.errors), *filter(None, conflicts)]

    def _load_source(self, source: Source) -> None:
        """Load one module, and register its plugins and its observer. Raise if it is broken."""
        if source.built_in:
            module = source.load()
        else:
            watch_sends_and_threads()
            module = on_behalf_of(source.load, source.load)
        version = getattr(module, "trader_api", API_VERSION)
        if version != API_VERSION:
            raise PluginError(f"it needs plugin API {version!r}; this core has API {API_VERSION}.")
        hooks = _hooks_of(module)
        entries = []
        for kind, (hook_name, base) in KINDS.items():
            if hook_name not in hooks:
                continue
            for plugin in _checked_classes(hook_name, base, hooks[hook_name].function()):
                known = self.entries.get((kind, plugin.name), [])
                if not any(plugin is entry.plugin for entry in known):
                    entries.append(RegisteredPlugin(kind, plugin, source))
        own_sections = {entry.plugin.name for entry in entries if entry.kind == "section"}
        entries += [
            RegisteredPlugin("section", section_of(entry.plugin), source, derived=True)
            for entry in entries
            if entry.kind == "strategy"
            and not issubclass(entry.plugin, ModelStrategy | PortfolioStrategy | SignalsStrategy)
            and entry.plugin.name not in own_sections
        ]
        # A thread of such a module may be doing the core's work, for which no strategy is to blame.
        serves_the_core = "trader_cycle_finished" in hooks or any(
            entry.kind in ("feed", "model", "broker") for entry in entries
        )
        for entry in entries:
            key = entry.kind, entry.plugin.name
            if not source.built_in:
                inherit_own_data(source.load, entry.plugin, later_calls=not serves_the_core)
            claims = [*self.entries.get(key, []), entry]
            # A user's plugin wins, so that a new built-in can never take its name.
            self.entries[key] = [c for c in claims if not c.source.built_in] or claims
        if hook := hooks.get("trader_cycle_finished"):
            self.observers.append(Observer(source, getattr(module, "Config", Settings), hook))


def _load_again(files: Sequence[Path], failed: set[str]) -> Registry:
    registry = Registry.load([*map(file_source, files)])
    registry.require_the_same_as_the_parent(failed)
    return registry


def file_source(path: Path) -> Source:
    """Return the source that loads a single-file plugin from `path`."""

    def load() -> ModuleType:
        """Run the file as a new module. A cached .pyc could miss an edit in the same second."""
        module = sys.modules[f"trader_file_{path.stem}"] = ModuleType(f"trader_file_{path.stem}")
        module.__file__ = str(path)
        siblings.look_in(path.parent)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return module

    return Source(path.stem, path.name, load, local=True, path=path)


def class_source(classes: Sequence[type[Plugin]]) -> Source:
    """Return a source that offers classes from a notebook, a script or a test."""
    module = ModuleType("classes")
    bases = tuple(base for _, base in KINDS.values())
    for plugin in classes:
        if not (isinstance(plugin, type) and issubclass(plugin, bases)):
            raise InputError(
                f"{plugin!r} is no strategy, section, guard, feed, broker or model class."
            )
    for hook, base in KINDS.values():
        offered = [plugin for plugin in classes if issubclass(plugin, base)]
        setattr(module, hook, hookspecs.hookimpl(lambda offered=offered: offered))
    return Source("classes", _YOUR_CODE, lambda: module)


def _installed_sources() -> Iterator[Source]:
    """Yield a source for each installed entry point of the group `trader`."""

    @cache
    def identity(distribution: Distribution | None) -> tuple[str, str | None]:
        """Return a distribution's name and version."""
        metadata = distribution and distribution.metadata  # Parsed anew on each access.
        return (metadata["Name"], metadata["Version"]) if metadata else ("unknown", None)

    for point in entry_points(group="trader"):
        name, version = identity(point.dist)
        yield Source(point.name, name, point.load, version=version)


def _hooks_of(module: object) -> dict[str, pluggy.HookImpl]:
    """Return a module's hooks by name. Refuse an unknown or unmarked one, or none at all."""
    if isinstance(module, type):
        raise PluginError("its entry point names a class. Name the module that has the hooks.")
    manager = pluggy.PluginManager("trader")
    manager.add_hookspecs(hookspecs)
    manager.register(module)
    callers = manager.get_hookcallers(module) or []
    hooks = {caller.name: caller.get_hookimpls()[0] for caller in callers}
    for name in hooks:
        if name not in HOOKS:
            raise PluginError(f"there is no hook named {name}. {suggest(name, HOOKS)}")
    for name in HOOKS:
        if hasattr(module, name) and name not in hooks:
            raise PluginError(f"{name} lacks the @hookimpl decorator.")
    if not hooks:
        raise PluginError(f"it implements no hook. Mark one of {', '.join(HOOKS)} with @hookimpl.")
    return hooks


def _checked_classes(hook: str, base: type[Plugin], returned: object) -> Iterator[type[Plugin]]:
    """Yield the classes that a hook returned. Refuse any that is not a valid plugin."""
    wanted = f"{hook} must return a list of {base.__name__} subclasses"
    if not isinstance(returned, list | tuple):
        raise PluginError(f"{wanted}, not {returned!r}.")
    for plugin in returned:
        if not (isinstance(plugin, type) and issubclass(plugin, base)):
            raise PluginError(f"{wanted}; {plugin!r} is not one.")
        for key, pattern, example in _LABELS:
            value = getattr(plugin, key, None)
            if not (isinstance(value, str) and re.fullmatch(pattern, value)):
                raise PluginError(
                    f"{plugin.__name__} needs a one-word {key} string, such as {example}."
                )
        settings = _settings_base(plugin)
        if not (isinstance(plugin.Config, type) and issubclass(plugin.Config, settings)):
            raise PluginError(f"{plugin.__name__}.Config must subclass {settings.__qualname__}.")
        if issubclass(plugin, Section) and not _has_samples(plugin):
            raise PluginError(f"{plugin.__name__} needs `samples`: a tuple of made-up facts.")
        yield plugin


def _has_samples(section: type[Section]) -> bool:
    return isinstance(section.samples, list | tuple) and len(section.samples) > 0


def _settings_base(plugin: type[Plugin]) -> type[Settings]:
    """Return the class that this plugin's `Config` must subclass."""
    if issubclass(plugin, SignalsStrategy):
        return SignalsStrategy.Config
    if issubclass(plugin, ForecastStrategy):
        return ForecastStrategy.Config
    if issubclass(plugin, ModelStrategy):
        return ModelStrategy.Config
    return ModelSettings if issubclass(plugin, Model) else Settings
