"""Bars kept on disk: a remote feed is asked only for new ones, and a file is parsed once."""

import hashlib
import json
import logging
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np

from trader_core.api.bars import Bars, History
from trader_core.api.feed import Feed
from trader_core.common.files import replacing
from trader_core.market.adjustment import as_traded, row_of, tidy

log = logging.getLogger(__name__)

_FORMAT = 1
_OVERLAP = 5  # Bars fetched again, to notice a history that was restated.


@dataclass(frozen=True, slots=True)
class _Entry:
    history: History
    start: date
    revision: str | None


class BarCache:
    def __init__(self, feed: Feed, folder: Path, *, writable: bool) -> None:
        identity = f"{_FORMAT} {feed.stamp()} {feed.config.model_dump_json()}"
        self._folder = folder / f"{feed.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
        self._feed, self._writable = feed, writable

    def history(self, symbol: str, start: date, last: date) -> History:
        """Return as-traded history from `start` to `last`, a session that has closed."""
        if self._feed.remote:
            return self._topped_up(symbol, start, last)
        revision = self._feed.bars_revision(symbol)
        if revision is None:
            return self._fetch(symbol, start)
        kept = self._read(symbol)
        if kept and kept.revision == revision:
            return kept.history
        history = self._fetch(symbol, date.min)
        self._write(symbol, _Entry(history, date.min, revision))
        return history

    def _topped_up(self, symbol: str, start: date, last: date) -> History:
        kept, history = self._read(symbol), None
        if kept and kept.start <= start and len(bars := kept.history.bars):
            if bars.day(-1) >= last:
                return kept.history
            start, since = kept.start, bars.day(max(len(bars) - _OVERLAP, 0))
            history = _join(kept.history, _until(self._fetch(symbol, since), last), since)
        if history is None:
            history = _until(self._fetch(symbol, start), last)
        self._write(symbol, _Entry(history, start, None))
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
            checksum, line, body = file.readline(), file.readline(), file.read()
            if checksum != _checksum(symbol, [line, body]):
                log.info("The cached bars of %s are damaged; fetching them again.", symbol)
                return None
            head = json.loads(line)
            table = np.frombuffer(body).reshape(6, head["rows"])
            splits, dividends = (
                {date.fromisoformat(day): value for day, value in head[kind].items()}
                for kind in ("splits", "dividends")
            )
            bars = Bars(table[0].view("datetime64[D]"), *table[1:])
            history = History(
                bars, head["basis"], splits, dividends, head["lists_splits"], head["currency"]
            )
            return _Entry(history, date.fromisoformat(head["start"]), head["revision"])
        return None

    def _write(self, symbol: str, entry: _Entry) -> None:
        if not self._writable:
            return
        history = entry.history
        head = {
            "rows": len(history.bars),
            "start": str(entry.start),
            "revision": entry.revision,
            "basis": history.basis,
            "splits": {str(day): value for day, value in history.splits.items()},
            "dividends": {str(day): value for day, value in history.dividends.items()},
            "lists_splits": history.lists_splits,
            "currency": history.currency,
        }
        columns = (history.bars.dates, *history.bars.columns())
        parts: list[bytes | memoryview] = [json.dumps(head).encode() + b"\n"]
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


def _until(history: History, last: date) -> History:
    return replace(
        history,
        bars=history.bars.until(last),
        splits={day: ratio for day, ratio in history.splits.items() if day <= last},
        dividends={day: cash for day, cash in history.dividends.items() if day <= last},
    )


def _join(old: History, new: History, since: date) -> History | None:
    """Join old bars before `since` to new ones from it. Return None if they disagree."""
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
    return replace(
        new,
        bars=Bars(np.append(old.bars.dates[:cut], tail.dates), *(np.append(*c) for c in columns)),
        splits={**old.splits, **new.splits},
        dividends={**old.dividends, **new.dividends},
    )
