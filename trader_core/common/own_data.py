"""Notices a plugin that reads data by itself, which the core cannot cut at the day decided on.

It sees what Python audits: files, SQLite, sockets and child processes, in the plugin's own thread.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_CONNECTS = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
_AUDITED = frozenset(["open", "sqlite3.connect", "subprocess.Popen", "os.system", *_CONNECTS])
_CODE = (".py", ".pyc", ".so", ".pyd", ".pth", ".nbc", ".nbi")
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/")
_OF_LIBRARIES = {"site-packages", "dist-packages", "__pycache__", "zoneinfo"}


class _Running(threading.local):
    owner: object = None


class _Sightings:
    count = 0
    """It grows with each plugin that is seen to read, so that nobody need ask until it does."""


_running, sightings = _Running(), _Sightings()
_seen: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def on_behalf_of(owner: object, work: Callable[..., T], *arguments: object) -> T:
    """Hold what `work` reads against a plugin's class or, with None, against nobody."""
    _listen()
    before, _running.owner = _running.owner, owner
    try:
        return work(*arguments)
    finally:
        _running.owner = before


def own_data_of(owner: object) -> str | None:
    """Return the first thing that it was seen to do, such as "opens prices.csv".

    That lasts as long as the class does, since it may have kept what it read.
    """
    return _seen.get(owner)


def pass_on(owner: object, heir: type) -> None:
    if what := _seen.get(owner):
        _seen.setdefault(heir, what)
        sightings.count += 1


@cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDITED and (owner := _running.owner) and owner not in _seen:
        if event in _CONNECTS:
            _seen[owner] = "opens a connection"
        elif event not in ("open", "sqlite3.connect"):
            _seen[owner] = "starts a program"
        elif not isinstance(arguments[0], int) and _reads_data(*arguments):
            _seen[owner] = f"opens {Path(os.fsdecode(arguments[0])).name}"
        sightings.count += 1


def _reads_data(name: Any, mode: object = None, flags: int = os.O_RDONLY) -> bool:
    """Leave out what is only written, and the files of Python, its libraries and the system."""
    path = Path(text := os.fsdecode(name))
    return not (
        flags & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL)
        or text == ":memory:"
        or text.endswith(_CODE)
        or text.startswith((*_SYSTEM, str(Path(os.__file__).parent)))
        or _OF_LIBRARIES.intersection(path.parts)
        or path.parent.suffix in (".dist-info", ".egg-info")
        or not path.is_file()
    )
