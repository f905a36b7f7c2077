"""Calls a book's strategy or guard, so that a hang costs no other book."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from trader_core.api.errors import ServiceError
from trader_core.api.feed import AsOf
from trader_core.api.plugin import Plugin
from trader_core.common.alarm import within_each_call
from trader_core.common.deadlines import DeadlinePassed
from trader_core.common.own_data import CallsOnly, on_behalf_of
from trader_core.config.setup import BookSetup, stopped

T = TypeVar("T")
_Arguments = TypeVarTuple("_Arguments")


class PluginCaller:
    """Runs work that calls one strategy or guard, under its book's time limit.

    A plugin that has hung once is not called again.
    """

    def __init__(self, plugin: Plugin, book: BookSetup) -> None:
        self._plugin = plugin
        self._book = book
        self._why_stopped: str | None = None

    def __call__(self, as_of: AsOf, work: Callable[[*_Arguments], T], *arguments: *_Arguments) -> T:
        """Run `work` under the time limit. Note its outside calls, and on a past day its files.

        Raises `ServiceError` if the plugin hangs, or has hung before.
        """
        if self._why_stopped is None:
            kind = type(self._plugin)
            owner = CallsOnly(kind) if as_of.live else kind
            seconds = self._book.timeout_seconds
            try:
                result: T = within_each_call(seconds, on_behalf_of, owner, work, *arguments)
                return result
            except DeadlinePassed as error:
                if not error.per_call:  # It comes from the plugin's own use of `within`.
                    raise
                self._why_stopped = stopped(self._plugin.stamp(), error, self._book.name)
        raise ServiceError(self._why_stopped)
