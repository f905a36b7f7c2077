"""The hooks. Implement them as functions of a module, marked with `@hookimpl`."""

from collections.abc import Sequence

import pluggy

from trader_core.api.broker import Broker
from trader_core.api.cycle import Cycle
from trader_core.api.feed import Feed
from trader_core.api.guard import Guard
from trader_core.api.model import Model
from trader_core.api.plugin import Settings
from trader_core.api.section import Section
from trader_core.api.strategy import Strategy

hookspec = pluggy.HookspecMarker("trader")
hookimpl = pluggy.HookimplMarker("trader")


@hookspec
def trader_strategies() -> Sequence[type[Strategy]]:
    """Return strategy classes. Called once, when plugins load.

    A book chooses one with `strategy = "NAME"`; its other keys go to the class's `Config`.
    A rule strategy also becomes a section of the same name, rendered by its `explain`.
    """
    raise NotImplementedError


@hookspec
def trader_sections() -> Sequence[type[Section]]:
    """Return section classes. Called once, when plugins load.

    An LLM book lists them in `sections`; their settings come from `[sections.NAME]`.
    """
    raise NotImplementedError


@hookspec
def trader_guards() -> Sequence[type[Guard]]:
    """Return guard classes. Called once, when plugins load.

    `[guards.NAME]` puts one over every book, and `[books.BOOK.guards.NAME]` over one.
    """
    raise NotImplementedError


@hookspec
def trader_feeds() -> Sequence[type[Feed]]:
    """Return feed classes. Called once, when plugins load.

    `[data]` and `[discovery]` choose them; their settings come from `[feeds.NAME]`.
    """
    raise NotImplementedError


@hookspec
def trader_brokers() -> Sequence[type[Broker]]:
    """Return broker classes. Called once, when plugins load.

    `[broker]` chooses one with `name`; its other keys go to the class's `Config`.
    """
    raise NotImplementedError


@hookspec
def trader_models() -> Sequence[type[Model]]:
    """Return model provider classes. Called once, when plugins load.

    `[models.NAME]` chooses one with `provider`; its other keys go to the class's `Config`.
    """
    raise NotImplementedError


@hookspec
def trader_cycle_finished(cycle: Cycle, config: Settings) -> None:
    """Observe a finished `trader run`, once everything is recorded. Dry runs do not call it.

    It reaches a single-file plugin named in the config, and an installed one that has an
    `[observers.NAME]` table, NAME being its entry point. `config` is that table, checked against
    the module's `Config` class. An exception is reported and changes nothing else.
    """
    raise NotImplementedError
