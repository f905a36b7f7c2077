"""Notices what a plugin changes on itself, on its class and in its module, and what it draws."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np

from trader_core.api.plugin import Plugin

_CONTAINERS = (dict, list, set)


class State:
    """A plugin's variables as they stand when this is made."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._was = {
            key: (value, copy(value) if isinstance(value, _CONTAINERS) else value)
            for key, value in self._variables()
        }

    def has_changed(self) -> bool:
        now = dict(self._variables())
        return now.keys() != self._was.keys() or any(
            now[key] is not value or _members(value) != _members(saved)
            for key, (value, saved) in self._was.items()
        )

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Give its dicts, lists and sets their old contents for a while."""
        changed = [
            (v, old, copy(v)) for v, old in self._was.values() if _members(v) != _members(old)
        ]
        for container, old, _ in changed:
            _fill(container, old)
        try:
            yield
        finally:
            for container, _, new in changed:
                _fill(container, new)

    def _variables(self) -> Iterator[tuple[tuple[int, str], Any]]:
        kinds = [k for k in type(self._plugin).__mro__[:-1] if not _is_the_cores(k.__module__)]
        modules = filter(None, (sys.modules.get(kind.__module__) for kind in kinds))
        for owner in (self._plugin, *kinds, *modules):
            for name, value in vars(owner).items():
                if not name.startswith("__"):
                    yield (id(owner), name), value


def draws() -> object:
    """Return what changes whenever `random` or NumPy's shared generator is drawn from."""
    shared: Any = np.random.get_state()
    return random.getstate(), shared[1].tobytes(), shared[2]


def _is_the_cores(module: str) -> bool:
    return module.partition(".")[0] == "trader_core"


def _members(value: object) -> list[int]:
    if isinstance(value, set):
        return sorted(map(id, value))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return list(map(id, items))


def _fill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)
