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
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd", ".pth", ".nbc", ".nbi")
_SYSTEM_FOLDERS = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__", "zoneinfo"}


class _Running(threading.local):
    """Holds, for each thread, the plugin whose code it is running."""

    owner: object = None


class _Sightings:
    """A counter that grows when a plugin is seen to read. Until it does, nobody need ask which."""

    count = 0


_running = _Running()
sightings = _Sightings()
_seen: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def on_behalf_of(owner: object, work: Callable[..., T], *arguments: object) -> T:
    """Run `work`, and note any file, connection or program that it opens as `owner`'s doing.

    `owner` is usually a plugin's class. With None, nothing is noted.
    """
    _install_audit_hook()
    before = _running.owner
    _running.owner = owner
    try:
        return work(*arguments)
    finally:
        _running.owner = before


def own_data_of(owner: object) -> str | None:
    """Return the first outside read that a plugin made, such as "opens prices.csv", or None.

    The note lasts as long as the class does, since it may have kept what it read.
    """
    return _seen.get(owner)


def inherit_own_data(owner: object, heir: type) -> None:
    """Note what `owner` has read, such as a module on import, against the class `heir` too."""
    if what := _seen.get(owner):
        _seen.setdefault(heir, what)
        sightings.count += 1


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Note an audit event against the running plugin, if it is its first read of outside data."""
    if event in _AUDITED and (owner := _running.owner) and owner not in _seen:
        if event in _CONNECTS:
            _seen[owner] = "opens a connection"
        elif event not in ("open", "sqlite3.connect"):
            _seen[owner] = "starts a program"
        elif not isinstance(arguments[0], int) and _reads_data(*arguments):
            _seen[owner] = f"opens {Path(os.fsdecode(arguments[0])).name}"
        sightings.count += 1


def _reads_data(name: Any, mode: object = None, flags: int = os.O_RDONLY) -> bool:
    """Tell whether this call of `open` reads a data file.

    Code does not count, nor what is only written, nor the files of Python, libraries or the system.
    """
    text = os.fsdecode(name)
    path = Path(text)
    return not (
        flags & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL)
        or text == ":memory:"
        or text.endswith(_CODE_SUFFIXES)
        or text.startswith((*_SYSTEM_FOLDERS, str(Path(os.__file__).parent)))
        or _LIBRARY_FOLDERS.intersection(path.parts)
        or path.parent.suffix in (".dist-info", ".egg-info")
        or not path.is_file()
    )
