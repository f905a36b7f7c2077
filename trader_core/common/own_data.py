"""Notices a plugin that reads data or calls the outside by itself, and can refuse such calls.

The core cannot cut what it reads at the day decided on, nor measure what its calls cost. This sees
what Python audits (files, SQLite, new connections and child processes) and what is sent on an open
socket, in the plugin's thread and in those that it starts.
"""

import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from traceback import walk_stack
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

T = TypeVar("T")

OPENS_A_CONNECTION = "opens a connection"
STARTS_A_PROGRAM = "starts a program"

_READS = ("open", "sqlite3.connect")
_CONNECTS = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "socket.sendmsg")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn")
_AUDITED = frozenset([*_READS, *_CONNECTS, *_PROGRAMS])
_SYSTEM_PROBES = (
    "platform",
    "ctypes.util",
    "uuid",
    "joblib.externals.loky.backend.context",
    "distro.distro",
)
"""Modules that start a program only to learn about the machine."""
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd", ".pth", ".nbc", ".nbi")
_SYSTEM_FOLDERS = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__", "zoneinfo"}


class CallRefused(BaseException):
    """A plugin calls the outside where it may not. The message names it, and says what it does.

    Neither an SDK's retries nor a plugin's `except Exception` catch it.
    """


class _RefusedOnAThread(ConnectionError):
    """A refusal on a plugin's own thread, as an ordinary error that a worker there can survive."""


@dataclass(frozen=True, slots=True)
class CallsOnly:
    """Wraps a plugin's class for `on_behalf_of`, to note its outside calls but not its reads.

    It is for a run of today, when there is no later data that the plugin could read.
    """

    owner: object


@dataclass(slots=True, eq=False)
class _Ban:
    """The plugin classes that may not call the outside, and the latest refusal, if any."""

    kinds: tuple[type, ...]
    refusal: str | None = None


class _Running(threading.local):
    """Holds, for each thread, the plugin whose code it is running."""

    owner: object = None
    is_plugins_thread = False
    """Whether a plugin has started this thread."""


class _Sightings:
    """A counter that grows whenever any plugin is newly seen to read data or call the outside.

    While it is unchanged, there is no need to look each plugin up.
    """

    count = 0


_running = _Running()
sightings = _Sightings()
_seen: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_calls: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_live_calls: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_heirs: WeakKeyDictionary[object, WeakSet[type]] = WeakKeyDictionary()
_bans: list[_Ban] = []
cores_addresses: set[tuple[str, int]] = set()
"""The host and port of each server of the core itself. A call to one is no call to the outside."""


def on_behalf_of(owner: object, work: Callable[..., T], *arguments: object) -> T:
    """Run `work`, and note any file, connection or program that it opens as `owner`'s doing.

    `owner` is usually a plugin's class. With None, nothing is noted.
    """
    _install_audit_hook()
    before = _running.owner
    _running.owner = owner
    try:
        return work(*arguments)
    except BaseExceptionGroup as group:
        found: BaseException | None = group.subgroup(CallRefused)  # asyncio's groups wrap it.
        while isinstance(found, BaseExceptionGroup):
            found = found.exceptions[0]
        if found:
            raise found from None
        raise
    finally:
        _running.owner = before


def for_the_caller(work: Callable[[], T]) -> Callable[[], T]:
    """Return `work` as a function that runs on behalf of this thread's plugin, on any thread."""
    owner = _running.owner
    return lambda: on_behalf_of(owner, work)


def own_data_of(owner: object) -> str | None:
    """Return the first outside read that a plugin made, such as "opens prices.csv", or None.

    The note lasts as long as the class does, since it may have kept what it read.
    """
    return _seen.get(owner)


def own_call_of(owner: object, *, live: bool = False) -> str | None:
    """Return "opens a connection" or "starts a program" if the plugin has done so, or None.

    What it did while it decided in a run of today, and not on a past day, counts only with `live`.
    """
    return _calls.get(owner) or (_live_calls.get(owner) if live else None)


def inherit_own_data(owner: object, heir: type, *, later_calls: bool = True) -> None:
    """Count the files that `owner` has read, and its outside calls, as the class `heir`'s too.

    For example, what a module did on import counts against its plugins. With `later_calls`, so do
    the calls that `owner` makes later, on a thread that it has started.
    """
    if later_calls:
        _heirs.setdefault(owner, WeakSet()).add(heir)
    for notes in (_seen, _calls):
        if what := notes.get(owner):
            notes.setdefault(heir, what)
            sightings.count += 1


def note_own_data(kind: type, what: str, *, live: bool) -> None:
    """Count a read or a call against a plugin's class, as `own_data_of` has described it."""
    is_a_call = what in (OPENS_A_CONNECTION, STARTS_A_PROGRAM)
    if not live:
        _note(kind, what, *([_seen, _calls] if is_a_call else [_seen]))
    elif is_a_call:
        _note(kind, what, _live_calls)


@contextmanager
def refusing_calls(*kinds: type) -> Iterator[_Ban]:
    """In the block, raise `CallRefused` when one of these plugin classes calls the outside.

    The `refusal` of the object that is yielded has the latest such error's message, or None.
    """
    watch_sends_and_threads()
    ban = _Ban(kinds)
    _bans.append(ban)
    try:
        yield ban
    finally:
        _bans.remove(ban)


def unless_it_calls(kind: type, work: Callable[[], T]) -> T:
    """Return the result of `work`, or raise `CallRefused` if plugin class `kind` calls outside.

    That holds even if the plugin catches the refusal, and answers or raises something else.
    """
    with refusing_calls(kind) as ban:
        try:
            result = work()
        except (Exception, BaseExceptionGroup):
            if not ban.refusal:
                raise
    if ban.refusal:
        raise CallRefused(ban.refusal)
    return result


def refuse_a_known_caller(kind: type) -> None:
    """Under `refusing_calls`, raise `CallRefused` if this class has ever tried an outside call.

    It is not to be asked again: it may catch the refusal, or reach its program in unseen ways.
    """
    if _bans and (what := _calls.get(kind)):
        _refuse_if_banned(kind, what)


def _refuse_if_banned(kind: Any, what: str) -> None:
    """Raise `CallRefused` if this class may not call the outside now, and note what it tried."""
    if bans := [ban for ban in tuple(_bans) if kind in ban.kinds]:
        _note(kind, what, _seen, _calls)
        refusal = f"{kind.name}@{kind.version} {what}"
        for ban in bans:
            ban.refusal = refusal
        raise _RefusedOnAThread(refusal) if _running.is_plugins_thread else CallRefused(refusal)


@cache
def _install_audit_hook() -> None:
    """Have Python pass its audit events to `_audit`. Only the first call acts."""
    sys.addaudithook(_audit)


@cache
def watch_sends_and_threads() -> None:
    """From now on, also see what Python does not audit: plugins' sends, and their new threads."""
    import ssl  # Slow to load, and not needed while all plugins are built in.

    sends = {socket.socket: ("send", "sendall"), ssl.SSLSocket: ("send", "write")}
    for kind, methods in sends.items():
        for method in methods:
            setattr(kind, method, _noting_sends(getattr(kind, method)))
    start = threading.Thread.start

    @wraps(start)
    def start_and_follow(thread: threading.Thread) -> None:
        if _running.owner:
            _follow_thread(thread)
        start(thread)

    threading.Thread.start = start_and_follow  # type: ignore[method-assign, assignment]


def _noting_sends(send: Callable[..., T]) -> Callable[..., T]:
    """Wrap a socket's method, so that a request on a connection from a pool counts as a call."""

    @wraps(send)
    def noting(self: socket.socket, *arguments: object, **options: object) -> T:
        # asyncio wakes its own loop through a socket of another family.
        is_outward = _running.owner and self.family in (socket.AF_INET, socket.AF_INET6)
        if is_outward and not _is_connected_to_the_core(self):
            _note_call(OPENS_A_CONNECTION)
        return send(self, *arguments, **options)

    return noting


def _is_connected_to_the_core(connection: socket.socket) -> bool:
    with suppress(OSError):
        return connection.getpeername() in cores_addresses
    return False


def _is_to_the_core(event: str, arguments: tuple[Any, ...]) -> bool:
    """Tell whether an audited look-up, connection or send goes to one of `cores_addresses`."""
    address = arguments[:2] if event == "socket.getaddrinfo" else arguments[1]
    if address is None:
        return _is_connected_to_the_core(arguments[0])
    return any(address in ((host, port), (host.encode(), port)) for host, port in cores_addresses)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Note an audit event against the running plugin, if it reads data or calls the outside."""
    if event not in _AUDITED or not (owner := _running.owner):
        return
    if event in _READS:
        is_wanted = not isinstance(owner, CallsOnly) and owner not in _seen
        if is_wanted and not isinstance(arguments[0], int) and _reads_data(*arguments):
            _note(owner, f"opens {Path(os.fsdecode(arguments[0])).name}", _seen)
    elif event in _CONNECTS:
        if not _is_to_the_core(event, arguments):
            _note_call(OPENS_A_CONNECTION)
    elif not _is_probing_the_system():
        _note_call(STARTS_A_PROGRAM)


def _is_probing_the_system() -> bool:
    """Tell whether this thread is in a module, such as `platform`, that only asks about the OS."""
    frames = walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") in _SYSTEM_PROBES for frame, _ in frames)


def _note_call(what: str) -> None:
    """Note that the running plugin did `what`, such as "opens a connection". Raise if banned."""
    owner = _running.owner
    notes = [_seen, _calls]
    if isinstance(owner, CallsOnly):
        owner = owner.owner
        notes = [_live_calls]
    for one in (owner, *_heirs.get(owner, ())):
        _note(one, what, *notes)
        _refuse_if_banned(one, what)


def _note(owner: object, what: str, *notes: WeakKeyDictionary[object, str]) -> None:
    """Put what a plugin did into each of `notes` that has nothing on it yet."""
    for one in notes:
        if owner not in one:
            one[owner] = what
            sightings.count += 1


def _follow_thread(thread: threading.Thread) -> None:
    """Have a thread that is about to start run on behalf of the plugin that starts it.

    The core's own threads are left alone, since they go on to do other work.
    """
    module = getattr(getattr(thread, "_target", None), "__module__", None)
    if module == "trader_core.common.deadlines":
        return
    run = for_the_caller(thread.run)

    def run_until_refused() -> None:
        vars(thread).pop("run", None)  # A backtest collects no cycles.
        _running.is_plugins_thread = True
        with suppress(_RefusedOnAThread):
            run()

    vars(thread)["run"] = run_until_refused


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
