"""Keeps bars on disk, so that a remote feed is asked only for new ones and a file is parsed once.

Each symbol has one `.npy` file. Its single record holds the five `columns` (open, high, low, close
and volume), the `dates`, all other `details` as JSON, and a `checksum`.
"""

import hashlib
import io
import json
import logging
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Bars, History
from trader_core.api.errors import NoCoverage
from trader_core.api.feed import Feed
from trader_core.common.files import replacing
from trader_core.market.adjustment import Recovered, as_traded, row_of, tidy

log = logging.getLogger(__name__)

_FORMAT = 4
_OVERLAP = 5  # Bars fetched again, to notice a history that was restated.
_REREAD_AFTER = timedelta(days=7)
_BY_DATE = ("splits", "dividends", "warnings", "flaws")

_Fields = dict[str, NDArray[Any]]


@dataclass(frozen=True, slots=True)
class Window:
    """The range of bars that a command asks for, and how fresh they must be."""

    start: date
    """The first day that anything reads, warm-up included."""
    first: date
    """The first day that is traded on."""
    last: date
    """The last day, which is a session that has closed."""
    now: float = 0
    """The present, in Unix seconds."""
    fresh_from: float = 0
    """A service's last bar is fetched again if it was cached before this time, in Unix seconds."""
    held: Collection[str] = ()
    """Symbols for which an event matters at once, however late it is listed."""
    named_on: Mapping[str, date] = field(default_factory=dict)
    """For a symbol that may be another company's by now, a day on which it named the one meant."""


@dataclass(frozen=True, slots=True)
class _CachedHistory:
    """One symbol's history, with what is needed to tell whether it is still current."""

    history: History
    start: date
    """The first day that the feed was asked for."""
    revision: str | None = None
    """A local feed's token for the state of its files; None for a remote feed."""
    fetched: float = 0
    """When a remote feed was last asked, in Unix seconds."""
    reread: date = date.min
    """The last day of the latest fetch that covered the warm-up, and not only the newest bars."""


class BarCache:
    """Fetches one feed's bars, through a folder of cached files."""

    def __init__(self, feed: Feed, folder: Path, *, writable: bool) -> None:
        identity = f"{feed.stamp()} {feed.config.model_dump_json()}"
        self._folder = folder / f"{feed.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        self._feed, self._writable = feed, writable
        self._has_written = False

    def history(self, symbol: str, window: Window) -> History:
        """Return a symbol's unadjusted bars and its events for at least the window's days.

        They come from the cache where that is current, and otherwise from the feed.
        """
        if self._feed.remote:
            return self._remote_history(symbol, window)
        revision = self._feed.bars_revision(symbol)
        if revision is None:
            return self._fetch(symbol, window.start)
        kept = self._read(symbol)
        if kept and kept.revision == revision:
            return kept.history
        history = self._fetch(symbol, date.min)
        self._write(symbol, _CachedHistory(history, date.min, revision))
        return history

    def _remote_history(self, symbol: str, window: Window) -> History:
        """Return a remote feed's history, fetching only what the cache lacks or may have wrong."""
        kept = self._read(symbol)
        history = None
        start, last = window.start, window.last
        reread = last
        if kept and kept.start <= start and len(kept.history.bars):
            bars = kept.history.bars
            if (bars.day(-1), kept.fetched) >= (last, window.fresh_from):
                return kept.history
            since = bars.day(max(len(bars) - _OVERLAP, 0))
            if symbol in window.held or last - kept.reread >= _REREAD_AFTER:
                since = min(since, start)
            else:
                reread = kept.reread
            try:
                latest = _history_until(self._fetch(symbol, since), last)
            except NoCoverage:  # A service forgets a company that is gone. Its past still holds.
                return kept.history
            start = kept.start
            history = _join(kept.history, latest, since)
            if history is None and since <= start:
                history = latest
        if history is None:
            history = _history_until(self._fetch(symbol, start), last)
        self._write(symbol, _CachedHistory(history, start, fetched=window.now, reread=reread))
        return history

    def forget(self, symbol: str) -> None:
        """Delete a remote feed's cached bars of a symbol, so that all are fetched again."""
        if self._writable and self._feed.remote:
            self._path(symbol).unlink(missing_ok=True)

    def _fetch(self, symbol: str, start: date) -> History:
        """Ask the feed for the bars from `start` on, and return them sorted and as traded."""
        history = self._feed.bars(symbol, start)
        if not isinstance(history, History):
            raise TypeError(f"bars returned {type(history).__name__}, not a History")
        return as_traded(tidy(history))

    def _path(self, symbol: str) -> Path:
        """Return the file that caches a symbol's bars."""
        # Without the prefix, Windows would take CON or PRN for a device.
        return self._folder / f"symbol-{symbol}.npy"

    def _read(self, symbol: str) -> _CachedHistory | None:
        """Return what is cached of a symbol; None if its file is absent, damaged or outdated."""
        try:
            fields = _read_fields(self._path(symbol))
            if fields.pop("checksum").item() != _checksum(symbol, fields):
                raise ValueError("the checksum differs")
            return _from_fields(fields)
        except FileNotFoundError:
            return None
        except Exception as error:  # A damaged header can make numpy raise almost anything.
            log.info("The cached bars of %s are damaged (%s); fetching them again.", symbol, error)
            return None

    def _write(self, symbol: str, entry: _CachedHistory) -> None:
        """Replace a symbol's file. A cache that cannot be written is no error."""
        if not self._writable:
            return
        if not self._has_written:
            self._has_written = True
            _delete_old_formats(self._folder.parent)
        fields = _to_fields(entry)
        fields["checksum"] = np.array(_checksum(symbol, fields), np.uint32)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            _write_fields(self._path(symbol), fields)
        except OSError as error:
            log.info("The bars of %s were not cached: %s", symbol, error)


def _delete_old_formats(cache_folder: Path) -> None:
    """Delete the `.bars` files of earlier versions, and each folder that this leaves empty."""
    with suppress(OSError):
        old_files = list(cache_folder.glob("*/symbol-*.bars*"))
        for path in old_files:
            path.unlink(missing_ok=True)
        for folder in {path.parent for path in old_files}:
            if not any(folder.iterdir()):
                folder.rmdir()


def _write_fields(path: Path, fields: _Fields) -> None:
    """Save the arrays as one record in numpy's format, which `np.load` can map into memory."""
    layout = [(name, array.dtype, array.shape) for name, array in fields.items()]
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, np.array(tuple(fields.values()), layout), allow_pickle=False)


def _read_fields(path: Path) -> _Fields:
    """Read each field of a saved record into an array of its own.

    `np.load` gives them one buffer, which would hold on to the dates that most symbols share.
    """
    with path.open("rb") as file:
        layout = _parse_header(file.readline())
        return {
            name: np.ndarray(field.shape, field.base, file.read(field.itemsize))
            for name, field in layout
        }


@lru_cache(maxsize=16)
def _parse_header(line: bytes) -> list[tuple[str, np.dtype[Any]]]:
    """Return the name and type of each field, given a file's first line.

    Numpy takes longer to parse that line than the bars take to read, and most files have the same.
    """
    header = io.BytesIO(line)
    npy.read_magic(header)
    _, _, record = npy.read_array_header_1_0(header)
    return [(name, record[name]) for name in record.names or ()]


def _to_fields(entry: _CachedHistory) -> _Fields:
    """Return the arrays that store an entry: `columns`, `dates` and `details`.

    The bars come first, so that their bytes are aligned in the file.
    """
    history = entry.history
    details = {
        "start": entry.start,
        "revision": entry.revision,
        "fetched": entry.fetched,
        "reread": entry.reread,
        "basis": history.basis,
        "recovered": isinstance(history, Recovered),
        **{k: {str(day): v for day, v in getattr(history, k).items()} for k in _BY_DATE},
        "actions": list(map(asdict, history.actions)),
        "lists_splits": history.lists_splits,
        "lists_splits_from": history.lists_splits_from,
        "currency": history.currency,
    }
    text = json.dumps(details, default=str).encode()
    width = 2 ** len(text).bit_length()  # Rounded up, so that files share their header.
    return {
        "columns": np.array(history.bars.columns()),
        "dates": history.bars.dates,
        "details": np.array(text, f"S{width}"),
    }


def _from_fields(fields: _Fields) -> _CachedHistory:
    """Return the entry that `_to_fields` stored."""
    details = json.loads(fields["details"].item())
    by_date: dict[str, Any] = {
        kind: {date.fromisoformat(day): value for day, value in details[kind].items()}
        for kind in _BY_DATE
    }
    history_class = Recovered if details["recovered"] else History
    history = history_class(
        Bars(fields["dates"], *fields["columns"]),
        details["basis"],
        lists_splits=details["lists_splits"],
        lists_splits_from=date.fromisoformat(details["lists_splits_from"]),
        currency=details["currency"],
        actions=[
            CorporateAction(**{**action, "ex_date": date.fromisoformat(action["ex_date"])})
            for action in details["actions"]
        ],
        **by_date,
    )
    return _CachedHistory(
        history,
        start=date.fromisoformat(details["start"]),
        revision=details["revision"],
        fetched=details["fetched"],
        reread=date.fromisoformat(details["reread"]),
    )


def _checksum(symbol: str, fields: _Fields) -> int:
    """Return a CRC of the format's number, the symbol, and each array's type, shape and bytes.

    Without type and shape, a damaged header could make sound bytes read as other numbers.
    """
    layout = [(name, array.dtype.str, array.shape) for name, array in fields.items()]
    checksum = zlib.crc32(f"{_FORMAT} {symbol} {layout}".encode())
    for array in fields.values():
        checksum = zlib.crc32(array, checksum)  # type: ignore[arg-type]
    return checksum


def _events_between(history: History, first: date, last: date) -> dict[str, Any]:
    """Return a history's splits, dividends, warnings, flaws and actions from `first` to `last`.

    The keys are the names of those fields of `History`.
    """
    events: dict[str, Any] = {
        kind: {day: value for day, value in getattr(history, kind).items() if first <= day <= last}
        for kind in _BY_DATE
    }
    return events | {"actions": [a for a in history.actions if first <= a.ex_date <= last]}


def _history_until(history: History, last: date) -> History:
    """Return the history without the bars and events after `last`."""
    return replace(
        history, bars=history.bars.until(last), **_events_between(history, date.min, last)
    )


def _join(old: History, new: History, since: date) -> History | None:
    """Return the `old` history before `since`, followed by the `new` one from that day on.

    Return None if they differ on the days that both cover, as when a feed has revised its past.
    """
    if not len(new.bars):
        return replace(old, actions=list(dict.fromkeys([*old.actions, *new.actions])))
    cut = row_of(old.bars, since)
    tail = new.bars[row_of(new.bars, since) :]
    was, now = old.bars[cut:], tail.until(old.bars.day(-1))
    same = np.array_equal(was.dates, now.dates) and all(
        np.allclose(a, b, rtol=1e-5) for a, b in zip(was.columns()[:4], now.columns(), strict=False)
    )
    if not same or old.basis != new.basis:
        log.info("The feed restated its history; fetching all of it again.")
        return None
    columns = zip(old.bars[:cut].columns(), tail.columns(), strict=True)
    earlier = _events_between(old, date.min, since - timedelta(days=1))
    events: dict[str, Any] = {kind: {**earlier[kind], **getattr(new, kind)} for kind in _BY_DATE}
    return replace(
        Recovered.of(new) if isinstance(old, Recovered) else new,
        bars=Bars(np.append(old.bars.dates[:cut], tail.dates), *(np.append(*c) for c in columns)),
        actions=list(dict.fromkeys([*earlier["actions"], *new.actions])),
        **events,
    )
