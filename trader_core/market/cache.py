"""Keeps bars on disk, so that a service is asked only for new ones and a file is parsed once."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trader_core.api.bars import Bars, History
from trader_core.api.errors import NoCoverage
from trader_core.api.feed import Feed
from trader_core.api.secrets import describe, redact
from trader_core.market.adjustment import Recovered, as_traded, row_of, tidy
from trader_core.market.bar_files import (
    BY_DATE,
    CachedHistory,
    delete_old_formats,
    read_entry,
    write_entry,
)

log = logging.getLogger(__name__)

_OVERLAP = 5  # Bars fetched again, to notice a history that was restated.
_REREAD_AFTER = timedelta(days=7)
_LISTED_WITHIN = timedelta(days=30)
"""How late after its day a corporate action may be listed."""
_RECHECK_AFTER = timedelta(days=1)
"""How long a backtest keeps doubtful bars before it asks whether they have been corrected."""
_SPARE_WARMUP = timedelta(days=800)
"""How far back a backtest fetches in bulk, so that a book with a longer warm-up finds its bars."""
_NO_HISTORY = History(Bars([], [], [], [], [], []), "as_traded")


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
    is_past: bool = False
    """True in a backtest or a sweep, whose repeat must not ask for late or corrected bars."""
    sessions: Sequence[date] = ()
    """With `is_past`, the days from `start` to `last` on which a bar is expected."""
    refetch: bool = False
    """Whether all that is cached of a symbol is fetched again."""


class _Span(NamedTuple):
    """The days that a feed is asked for. Without an `end` they run to the latest."""

    start: date
    end: date | None = None


def folder_of(feed: Feed, cache_folder: Path) -> Path:
    """Return the folder for a feed's data, which differs with its version and its settings."""
    settings = feed.config.model_dump_json(exclude=set(feed.operational_settings))
    identity = f"{feed.stamp()} {settings}"
    return cache_folder / f"{feed.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


class BarCache:
    """Fetches one feed's bars, through a folder of cached files."""

    def __init__(self, feed: Feed, folder: Path, *, writable: bool) -> None:
        self._folder = folder_of(feed, folder)
        self._feed, self._writable = feed, writable
        self.in_bulk = feed.supplies_in_bulk("bars")
        """Whether the feed is asked for many symbols at once."""
        self._prefetched: dict[tuple[str, _Span], History | NoCoverage] = {}
        self._has_written = False

    def history(self, symbol: str, window: Window) -> History:
        """Return a symbol's unadjusted bars and its events for at least the window's days.

        They come from the cache where that is current, and otherwise from the feed.
        """
        if self._feed.remote:
            entry = self._remote_entry(symbol, window)
            if entry.no_coverage is not None:
                raise NoCoverage(entry.no_coverage)
            if self._is_final(window) and _ends_before(entry.history, window.start):
                raise NoCoverage(f"there are none after {entry.history.bars.day(-1)}")
            return entry.history
        revision = self._feed.bars_revision(symbol)
        if revision is None:
            return self._fetch(symbol, _Span(window.start), window)
        kept = self._read(symbol, window)
        if kept and kept.revision == revision:
            return kept.history
        history = self._fetch(symbol, _Span(date.min), window)
        self._write(symbol, window, CachedHistory(history, date.min, revision))
        return history

    def prefetch(self, symbols: Sequence[str], window: Window) -> None:
        """Fetch what these symbols lack together, if the feed can, and hold it for `history`.

        After a failure each is fetched alone, so that one symbol cannot cost the others their bars.
        """
        if not self.in_bulk:
            return
        groups: dict[_Span, list[str]] = {}
        for symbol in symbols:
            for span in self._lacking(symbol, self._read(symbol, window), window):
                groups.setdefault(span, []).append(symbol)
        self._prefetched = {}
        for span, group in groups.items():
            try:
                found = self._ask_in_bulk(group, span, window)
            except Exception as error:
                log.info("Fetching the bars of %d symbols failed: %s", len(group), describe(error))
                return
            self._prefetched |= {(symbol, span): answer for symbol, answer in found.items()}

    def forget(self, symbol: str, window: Window) -> None:
        """Have all of a remote feed's bars of a symbol fetched again, unless they are final."""
        if self._writable and self._feed.remote and not self._is_final(window):
            self._path(symbol, window).unlink(missing_ok=True)

    def is_worth_refetching(self, symbol: str, window: Window, is_doubtful: bool) -> bool:
        """Tell whether the feed may have corrected what a backtest takes from the cache.

        Doubtful bars are fetched again after a day. Others are fetched once more, after all their
        corporate actions are listed, if they were cached before that.
        """
        kept = self._read(symbol, window) if self._is_final(window) else None
        if not kept or window.now - kept.fetched_whole < _RECHECK_AFTER.total_seconds():
            return False
        all_listed = window.last + _LISTED_WITHIN
        return is_doubtful or _day_of(kept.fetched) < all_listed <= _day_of(window.now)

    def _is_final(self, window: Window) -> bool:
        """Tell whether bars that the feed lacked or had wrong are cached like any others."""
        return self.in_bulk and window.is_past

    def _lacking(self, symbol: str, kept: CachedHistory | None, window: Window) -> list[_Span]:
        """Return the spans that the cache lacks or may have wrong, the earlier one first."""
        start = window.start
        if self._is_final(window):
            start = min(start, window.first - _SPARE_WARMUP)
        whole = [_Span(start)]
        if not kept:
            return whole
        if window.refetch:
            return [_Span(kept.start)]
        bars = kept.history.bars
        is_complete = self._is_final(window) and kept.until >= window.last
        is_current = is_complete and kept.fetched >= window.fresh_from
        if not len(bars):
            return [] if is_current and kept.start <= window.start else whole
        spans = []
        if window.start < kept.start:
            if not self.in_bulk:
                return whole
            spans.append(_Span(start, bars.day(min(_OVERLAP, len(bars)) - 1)))
        if is_current or (bars.day(-1), kept.fetched) >= (window.last, window.fresh_from):
            return spans
        since = bars.day(max(len(bars) - _OVERLAP, 0))
        if self._is_final(window):
            unsettled = _day_of(kept.fetched) - _LISTED_WITHIN
            since = min(since, max(unsettled, kept.start))
        elif symbol in window.held or window.last - kept.reread >= _REREAD_AFTER:
            return [_Span(min(since, window.start))]
        return [*spans, _Span(since)]

    def _remote_entry(self, symbol: str, window: Window) -> CachedHistory:
        """Return a remote feed's history, fetching only what the cache lacks or may have wrong."""
        kept = self._read(symbol, window)
        spans = self._lacking(symbol, kept, window)
        if kept and not spans:
            return kept
        start = spans[0].start
        entry = None
        if kept and len(kept.history.bars) and (kept.start <= window.start or spans[0].end):
            start = min(start, kept.start)
            entry = kept
            for span in spans:
                entry = entry and self._extended(symbol, entry, span, window)
        entry = entry or self._fetched_anew(symbol, start, window)
        if entry is not kept:
            self._write(symbol, window, entry)
        return entry

    def _fetched_anew(self, symbol: str, start: date, window: Window) -> CachedHistory:
        """Fetch a symbol's whole history. A lack of coverage is raised, unless it is final."""
        now, last = window.now, window.last
        entry = CachedHistory(
            _NO_HISTORY, start, fetched=now, fetched_whole=now, reread=last, until=last
        )
        try:
            history = self._fetch(symbol, _Span(start), window)
        except NoCoverage as error:
            if not self._is_final(window):
                raise
            return replace(entry, no_coverage=redact(str(error)))
        return replace(entry, history=_history_until(history, last))

    def _extended(
        self, symbol: str, kept: CachedHistory, span: _Span, window: Window
    ) -> CachedHistory | None:
        """Fetch a span and join it to the cached history. None if the feed has restated that."""
        if span.end:
            entry = replace(kept, start=span.start)
        else:
            entry = replace(
                kept,
                fetched=window.now,
                fetched_whole=window.now if span.start <= kept.start else kept.fetched_whole,
                reread=window.last if span.start <= window.start else kept.reread,
                until=max(window.last, kept.until) if window.refetch else window.last,
            )
        try:
            more = _history_until(self._fetch(symbol, span, window), span.end or entry.until)
        except NoCoverage:  # A service forgets a company that is gone. Its past still holds.
            return entry if self._is_final(window) else kept
        if not span.end:
            history = _join(kept.history, more, span.start)
        elif len(more.bars):
            history = _join(more, kept.history, kept.start)
        else:
            history = None
        if history is None and not span.end and span.start <= kept.start:
            history = more
        return replace(entry, history=history) if history else None

    def _fetch(self, symbol: str, span: _Span, window: Window) -> History:
        """Ask the feed for a span's bars, and return them sorted and as traded."""
        if self.in_bulk:
            history = self._prefetched.pop((symbol, span), None)
            history = history or self._ask_in_bulk([symbol], span, window)[symbol]
        else:
            history = self._feed.bars(symbol, span.start)
        if isinstance(history, NoCoverage):
            raise history
        if not isinstance(history, History):
            raise TypeError(f"bars returned {type(history).__name__}, not a History")
        return as_traded(tidy(history))

    def _ask_in_bulk(
        self, symbols: Sequence[str], span: _Span, window: Window
    ) -> Mapping[str, History | NoCoverage]:
        """Return the feed's `histories`. Raise if it leaves a symbol out."""
        named_on = {s: window.named_on[s] for s in symbols if s in window.named_on}
        found = self._feed.histories(symbols, span.start, span.end, named_on)
        if missing := set(symbols) - found.keys():
            raise TypeError(
                f"histories returned neither a History nor NoCoverage for {min(missing)}"
            )
        return found

    def _path(self, symbol: str, window: Window) -> Path:
        """Return the file that caches a symbol's bars. A former owner of the ticker has its own."""
        if self.in_bulk and symbol in window.named_on:
            symbol = f"{symbol}@{window.named_on[symbol]}"
        # Without the prefix, Windows would take CON or PRN for a device.
        return self._folder / f"symbol-{symbol}.npy"

    def _read(self, symbol: str, window: Window) -> CachedHistory | None:
        """Return what is cached of a symbol; None if its file is absent, damaged or outdated."""
        try:
            return read_entry(self._path(symbol, window), symbol)
        except FileNotFoundError:
            return None
        except Exception as error:  # A damaged header can make numpy raise almost anything.
            log.info("The cached bars of %s are damaged (%s); fetching them again.", symbol, error)
            return None

    def _write(self, symbol: str, window: Window, entry: CachedHistory) -> None:
        """Replace a symbol's file. A cache that cannot be written is no error."""
        if not self._writable:
            return
        if not self._has_written:
            self._has_written = True
            delete_old_formats(self._folder.parent)
        try:
            write_entry(self._path(symbol, window), symbol, entry)
        except OSError as error:
            log.info("The bars of %s were not cached: %s", symbol, error)


def _day_of(time: float) -> date:
    """Return the day in UTC of a time in Unix seconds."""
    return datetime.fromtimestamp(time, UTC).date()


def _ends_before(history: History, day: date) -> bool:
    """Tell whether a history has bars, and neither one of them nor an action from that day on."""
    if not len(history.bars):
        return False
    return max([history.bars.day(-1), *(action.ex_date for action in history.actions)]) < day


def _events_between(history: History, first: date, last: date) -> dict[str, Any]:
    """Return a history's splits, dividends, warnings, flaws and actions from `first` to `last`.

    The keys are the names of those fields of `History`.
    """
    events: dict[str, Any] = {
        kind: {day: value for day, value in getattr(history, kind).items() if first <= day <= last}
        for kind in BY_DATE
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
    events: dict[str, Any] = {kind: {**earlier[kind], **getattr(new, kind)} for kind in BY_DATE}
    return replace(
        Recovered.of(new) if isinstance(old, Recovered) else new,
        bars=Bars(np.append(old.bars.dates[:cut], tail.dates), *(np.append(*c) for c in columns)),
        actions=list(dict.fromkeys([*earlier["actions"], *new.actions])),
        **events,
    )
