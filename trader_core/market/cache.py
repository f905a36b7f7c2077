"""Bars kept on disk: a remote feed is asked only for new ones, and a file is parsed once."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Bars, History
from trader_core.api.errors import NoCoverage
from trader_core.api.feed import Feed
from trader_core.common.files import replacing
from trader_core.market.adjustment import Recovered, as_traded, row_of, tidy

log = logging.getLogger(__name__)

_FORMAT = 3
_OVERLAP = 5  # Bars fetched again, to notice a history that was restated.
_REREAD_AFTER = timedelta(days=7)
_BY_DATE = ("splits", "dividends", "warnings", "flaws")


@dataclass(frozen=True, slots=True)
class Window:
    """The bars that a command wants."""

    start: date
    """The first that anything reads."""
    first: date
    """The first that is traded on."""
    last: date
    """A session that has closed."""
    now: float = 0
    fresh_from: float = 0
    """A service's last bar is fetched again if it was cached before this time, in Unix seconds."""
    held: Collection[str] = ()
    """Symbols for which an event matters at once, however late it is listed."""


@dataclass(frozen=True, slots=True)
class _Entry:
    history: History
    start: date
    revision: str | None = None
    fetched: float = 0
    reread: date = date.min
    """The last day that it had when more than its end was last fetched."""


class BarCache:
    def __init__(self, feed: Feed, folder: Path, *, writable: bool) -> None:
        identity = f"{_FORMAT} {feed.stamp()} {feed.config.model_dump_json()}"
        self._folder = folder / f"{feed.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        self._feed, self._writable = feed, writable

    def history(self, symbol: str, window: Window) -> History:
        """Return as-traded history that covers the window."""
        if self._feed.remote:
            return self._topped_up(symbol, window)
        revision = self._feed.bars_revision(symbol)
        if revision is None:
            return self._fetch(symbol, window.start)
        kept = self._read(symbol)
        if kept and kept.revision == revision:
            return kept.history
        history = self._fetch(symbol, date.min)
        self._write(symbol, _Entry(history, date.min, revision))
        return history

    def _topped_up(self, symbol: str, window: Window) -> History:
        kept, history = self._read(symbol), None
        start, last, reread = window.start, window.last, window.last
        if kept and kept.start <= start and len(bars := kept.history.bars):
            if (bars.day(-1), kept.fetched) >= (last, window.fresh_from):
                return kept.history
            since = bars.day(max(len(bars) - _OVERLAP, 0))
            if symbol in window.held or last - kept.reread >= _REREAD_AFTER:
                since = min(since, start)
            else:
                reread = kept.reread
            try:
                latest = _until(self._fetch(symbol, since), last)
            except NoCoverage:  # A service forgets a company that is gone. Its past still holds.
                return kept.history
            start, history = kept.start, _join(kept.history, latest, since)
            if history is None and since <= start:
                history = latest
        if history is None:
            history = _until(self._fetch(symbol, start), last)
        self._write(symbol, _Entry(history, start, None, window.now, reread))
        return history

    def forget(self, symbol: str) -> None:
        """Drop a remote feed's flawed bars, so that its correction is picked up."""
        if self._writable and self._feed.remote:
            self._path(symbol).unlink(missing_ok=True)

    def _fetch(self, symbol: str, start: date) -> History:
        history = self._feed.bars(symbol, start)
        if not isinstance(history, History):
            raise TypeError(f"bars returned {type(history).__name__}, not a History")
        return as_traded(tidy(history))

    def _path(self, symbol: str) -> Path:
        # Without the prefix, Windows would take CON or PRN for a device.
        return self._folder / f"symbol-{symbol}.bars"

    def _read(self, symbol: str) -> _Entry | None:
        """Return None if the file is absent or damaged.

        It holds a checksum, a line of JSON, and six columns of eight-byte values.
        """
        with (
            suppress(OSError, ValueError, KeyError, TypeError),
            self._path(symbol).open("rb") as file,
        ):
            checksum, line = file.readline(), file.readline()
            size = os.fstat(file.fileno()).st_size - file.tell()
            dates, body = file.read(size // 6), file.read(size - size // 6)
            if checksum != _checksum(symbol, [line, dates, body]):
                log.info("The cached bars of %s are damaged; fetching them again.", symbol)
                return None
            head = json.loads(line)
            table = np.frombuffer(body).reshape(5, head["rows"])
            by_date: dict[str, Any] = {
                kind: {date.fromisoformat(day): value for day, value in head[kind].items()}
                for kind in _BY_DATE
            }
            history = (Recovered if head["recovered"] else History)(
                Bars(np.frombuffer(dates, "datetime64[D]"), *table),
                head["basis"],
                lists_splits=head["lists_splits"],
                lists_splits_from=date.fromisoformat(head["lists_splits_from"]),
                currency=head["currency"],
                actions=[
                    CorporateAction(**{**one, "ex_date": date.fromisoformat(one["ex_date"])})
                    for one in head["actions"]
                ],
                **by_date,
            )
            start, reread = (date.fromisoformat(head[key]) for key in ("start", "reread"))
            return _Entry(history, start, head["revision"], head["fetched"], reread)
        return None

    def _write(self, symbol: str, entry: _Entry) -> None:
        if not self._writable:
            return
        history = entry.history
        head = {
            "rows": len(history.bars),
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
        columns = (history.bars.dates, *history.bars.columns())
        parts: list[bytes | memoryview] = [json.dumps(head, default=str).encode() + b"\n"]
        parts += [column.view(np.uint8).data for column in columns]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._path(symbol)) as draft, draft.open("wb") as file:
                file.writelines([_checksum(symbol, parts), *parts])
        except OSError as error:
            log.info("The bars of %s were not cached: %s", symbol, error)


def _checksum(symbol: str, parts: Iterable[bytes | memoryview]) -> bytes:
    checksum = zlib.crc32(symbol.encode())
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"%08x\n" % checksum


def _events(history: History, first: date, last: date) -> dict[str, Any]:
    """Return the fields that hold events, with only those from `first` to `last`."""
    events: dict[str, Any] = {
        kind: {day: value for day, value in getattr(history, kind).items() if first <= day <= last}
        for kind in _BY_DATE
    }
    return events | {"actions": [a for a in history.actions if first <= a.ex_date <= last]}


def _until(history: History, last: date) -> History:
    return replace(history, bars=history.bars.until(last), **_events(history, date.min, last))


def _join(old: History, new: History, since: date) -> History | None:
    """Join what is old before `since` to what is new from it. Return None if the bars disagree."""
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
    earlier = _events(old, date.min, since - timedelta(days=1))
    events: dict[str, Any] = {kind: {**earlier[kind], **getattr(new, kind)} for kind in _BY_DATE}
    return replace(
        Recovered.of(new) if isinstance(old, Recovered) else new,
        bars=Bars(np.append(old.bars.dates[:cut], tail.dates), *(np.append(*c) for c in columns)),
        actions=list(dict.fromkeys([*earlier["actions"], *new.actions])),
        **events,
    )
