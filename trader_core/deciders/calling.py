"""Calls a book's strategy or guard, so that a hang costs no other book."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from trader_core.api.errors import ServiceError
from trader_core.api.feed import AsOf
from trader_core.api.plugin import Plugin
from trader_core.common.deadlines import Hung, watched
from trader_core.common.own_data import on_behalf_of
from trader_core.config.setup import BookSetup, stopped

T = TypeVar("T")
_Arguments = TypeVarTuple("_Arguments")


class PluginHung(ServiceError):
    """The message names the plugin, and says how to allow it more time."""


class Caller:
    """A plugin that has hung is not called again in this command."""

    def __init__(self, plugin: Plugin, book: BookSetup) -> None:
        self._plugin, self._book = plugin, book
        self._hang: str | None = None

    def __call__(self, as_of: AsOf, work: Callable[[*_Arguments], T], *arguments: *_Arguments) -> T:
        """Only on a past day can the plugin's own reading be of the future."""
        if self._hang is None:
            owner = None if as_of.live else type(self._plugin)
            try:
                seconds = self._book.timeout_seconds
                result: T = watched(seconds, on_behalf_of, owner, work, *arguments)
                return result
            except Hung as error:
                self._hang = stopped(self._plugin.stamp(), error, self._book.name)
        raise PluginHung(self._hang)
