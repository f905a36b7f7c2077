"""Notices what a plugin changes on itself and in its own modules, and its use of random numbers."""

import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from itertools import islice
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from trader_core.api.plugin import Plugin

_CONTAINERS = (dict, list, set, deque)
_MOST_MEMBERS_OPENED = 1000


class SavedState:
    """A plugin's variables, and all that they hold, as they stand when this is made."""

    def __init__(self, plugin: Plugin) -> None:
        kinds = [k for k in type(plugin).__mro__[:-1] if not _is_core_module(k.__module__)]
        modules = [module for kind in kinds if (module := sys.modules.get(kind.__module__))]
        self._homes = {_home(module) for module in modules}
        self._reached = list(self._reachable([plugin, *kinds, *modules]))
        self._was = [(one, _members(one)) for one in self._reached]
        self._copies = [(one, copy(one)) for one in self._reached if isinstance(one, _CONTAINERS)]

    def has_changed(self) -> bool:
        """Tell whether a variable or a container now holds other objects than it did."""
        return any(_ids(_members(one)) != _ids(members) for one, members in self._was)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Give the plugin's dicts, lists and sets their saved contents during the block."""
        changed = [
            (one, old, copy(one))
            for one, old in self._copies
            if _ids(_members(one)) != _ids(_members(old))
        ]
        for container, old, _ in changed:
            _fill(container, old)
        try:
            yield
        finally:
            for container, _, new in changed:
                _fill(container, new)

    def clear_caches(self) -> None:
        """Empty the plugin's `functools` caches, so that it is seen to read what they held."""
        for one in self._reached:
            if hasattr(type(one), "cache_clear"):
                one.cache_clear()

    def _reachable(self, found: list[Any]) -> Iterator[Any]:
        """Yield these objects, and all of the plugin's own that can be reached from them."""
        seen = set(map(id, found))
        for one in found:  # It grows meanwhile.
            yield one
            near = [*islice(_members(one), _MOST_MEMBERS_OPENED), _module_of(one)]
            for other in near:
                if id(other) not in seen and self._is_own(other):
                    seen.add(id(other))
                    found.append(other)

    def _is_own(self, value: object) -> bool:
        """Tell whether a value is a container, or comes from the plugin's own modules."""
        if isinstance(value, (*_CONTAINERS, tuple)):
            return True
        module = _module_of(value)
        return bool(
            module and _home(module) in self._homes and not _is_core_module(module.__name__)
        )


def random_state() -> object:
    """Return what changes whenever `random` or NumPy's shared generator is drawn from."""
    shared: Any = np.random.get_state()
    return random.getstate(), shared[1].tobytes(), shared[2]


def _is_core_module(module: str) -> bool:
    return module.partition(".")[0] == "trader_core"


def _module_of(value: Any) -> ModuleType | None:
    """Return the module that defines a class or a function, or else the value's class."""
    if isinstance(value, ModuleType):
        return value
    if isinstance(value, type | FunctionType) or hasattr(type(value), "cache_clear"):
        return sys.modules.get(value.__module__)
    return sys.modules.get(type(value).__module__)


def _home(module: ModuleType) -> object:
    """Return a module's top-level package or, if it has none, its folder."""
    names = vars(module)
    if package := names.get("__package__"):
        return package.partition(".")[0]
    file = names.get("__file__")
    return Path(file).parent if file else module.__name__


def _members(value: Any) -> list[object]:
    """Return the items of a container, or the attributes of any other object."""
    if isinstance(value, (*_CONTAINERS, tuple)):
        return list(value.values() if isinstance(value, dict) else value)
    return [one for name, one in getattr(value, "__dict__", {}).items() if name[:2] != "__"]


def _ids(members: Iterable[object]) -> list[int]:
    """Return the objects' ids, sorted, to compare two collections by identity."""
    return sorted(map(id, members))


def _fill(container: Any, contents: Any) -> None:
    """Replace the contents of a dict, set, list or deque."""
    container.clear()
    if isinstance(container, dict | set):
        container.update(contents)
    else:
        container.extend(contents)
