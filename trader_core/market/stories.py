"""Keeps a feed's stories by symbol, in memory and on disk, with the times that they cover.

All files are JSON in gzip, whose checksum shows damage. Each page is saved as it arrives, as
`page-*.json.gz`, so that a kill loses nothing. The pages are then merged into one
`symbol-*.json.gz` for each symbol, and deleted. Both kinds of file are laid out as a `Batch`.

A *moment* is a time in Unix microseconds.
"""

import gzip
import json
import logging
import uuid
import zlib
from bisect import bisect_right, insort_left
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

from trader_core.api.feed import Headline, Story
from trader_core.common.files import replacing

log = logging.getLogger(__name__)

BEGINNING = -(2**62)
"""A moment before every story."""
_FORMAT = 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST = itemgetter(0)

Span = tuple[int, int]
"""A first and a last moment, both included."""


def moment_of(time: datetime) -> int:
    """Return a time in Unix microseconds."""
    return (time - _EPOCH) // _MICROSECOND


def time_of(moment: int) -> datetime:
    """Return a moment as a time in UTC."""
    return _EPOCH + moment * _MICROSECOND


class Row(NamedTuple):
    """One version of a story, as it is stored."""

    updated: int
    known: int
    """The later of its last edit and its publication."""
    id: str
    title: str
    published: str | None
    source: str | None
    url: str | None
    summary: str | None

    @classmethod
    def of(cls, story: Story) -> Self:
        """Return the row that stores a story."""
        headline, updated = story.headline, moment_of(story.updated)
        published = headline.published
        return cls(
            updated=updated,
            known=max(updated, moment_of(published or story.updated)),
            id=story.id,
            title=headline.title,
            published=published.isoformat() if published else None,
            source=headline.source,
            url=headline.url,
            summary=headline.summary,
        )

    def headline(self) -> Headline:
        """Return the headline as the feed gave it."""
        published = datetime.fromisoformat(self.published) if self.published else None
        headline = Headline("", published, url=self.url)
        for name in ("title", "source", "summary"):  # Cleaned again, "&amp;amp;" would change.
            object.__setattr__(headline, name, getattr(self, name))
        return headline


class Batch(NamedTuple):
    """Everything that a feed has on some symbols within some spans."""

    symbols: Sequence[str]
    spans: Sequence[Span]
    rows: Mapping[str, Sequence[Row]]
    """By symbol, newest first."""
    no_coverage: Mapping[str, tuple[int, str]]
    """For a symbol that the feed does not cover, the last moment asked about, and the reason."""

    def until(self, moment: int) -> "Batch":
        """Return the batch without what it says about later moments."""
        return Batch(
            self.symbols,
            [(first, min(last, moment)) for first, last in self.spans if first <= moment],
            {s: [row for row in rows if row.updated <= moment] for s, rows in self.rows.items()},
            {s: (min(last, moment), reason) for s, (last, reason) in self.no_coverage.items()},
        )


class SymbolStories:
    """One symbol's stories, and the spans within which none is missing.

    What a span holds never changes. A story that is edited after it was cached is kept in both
    versions, so that the prompts of the days between stay the same.
    """

    def __init__(self) -> None:
        self.rows: list[Row] = []
        """Oldest first. Those of one moment are in the reverse of the feed's order."""
        self.spans: list[Span] = []
        self.no_coverage: tuple[int, str] | None = None

    def add(self, spans: Iterable[Span], rows: Sequence[Row]) -> None:
        """Add all stories of these spans, given newest first, where no span is held yet."""
        if not self.spans:
            self.rows = list(reversed(rows))
        else:
            for row in rows:
                if self.covered_from(row.updated) is None:
                    insort_left(self.rows, row, key=_FIRST)
        merged: list[Span] = []
        for span in sorted([*self.spans, *spans]):
            if not merged or span[0] > merged[-1][1] + 1:
                merged.append(span)
            elif span[1] > merged[-1][1]:
                merged[-1] = merged[-1][0], span[1]
        self.spans = merged

    def covered_from(self, moment: int) -> int | None:
        """Return the first moment of the span that has this one; None if none has."""
        for first, last in self.spans:
            if first <= moment <= last:
                return first
        return None

    def count(self, after: int, until: int) -> int:
        """Count the stories that are held from after one moment until another."""
        rows = self.rows
        return bisect_right(rows, until, key=_FIRST) - bisect_right(rows, after, key=_FIRST)

    def latest(self, moment: int, limit: int) -> list[Row] | None:
        """Return the `limit` latest stories known at a moment; None if some may be missing."""
        first = self.covered_from(moment)
        if first is None:
            return None
        found: dict[str, Row] = {}
        for index in reversed(range(bisect_right(self.rows, moment, key=_FIRST))):
            row = self.rows[index]
            if row.updated < first or len(found) >= limit:
                break
            if row.known <= moment:
                found.setdefault(row.id, row)
        return list(found.values()) if len(found) >= limit or first == BEGINNING else None

    def why_uncovered(self, moment: int) -> str | None:
        """Return the feed's reason if it has no coverage of the symbol at that moment."""
        if self.no_coverage and moment <= self.no_coverage[0]:
            return self.no_coverage[1]
        return None

    def latest_gap(self, span: Span, limit: int) -> int | None:
        """Return the latest moment missing from a span, or from the `limit` stories before it."""
        first, last = span
        if self.no_coverage and last <= self.no_coverage[0]:
            return None
        since = self.covered_from(last)
        if since is None:
            return last
        if since == BEGINNING:
            return None
        if since > first or self.count(since - 1, first) < limit:
            return since - 1
        return since - 1 if self.latest(first, limit) is None else None


class StoryStore:
    """The stories of all symbols in one folder. Its caller keeps threads apart."""

    def __init__(self, folder: Path, final: int) -> None:
        """Open the folder. Stories after the moment `final` may yet change, and are not saved."""
        self._folder, self._final = folder, final
        self._symbols: dict[str, SymbolStories] = {}
        self._changed: set[str] = set()
        self._pages = sorted(folder.glob("page-*.json.gz"))
        for path in self._pages:
            if batch := _read(path):
                self._take(batch)

    def of(self, symbol: str) -> SymbolStories:
        """Return a symbol's stories, reading its file on first use."""
        if symbol not in self._symbols:
            stories = SymbolStories()
            batch = _read(self._path(symbol))
            if batch and symbol in batch.symbols:
                stories.add(batch.spans, batch.rows.get(symbol, ()))
                stories.no_coverage = batch.no_coverage.get(symbol)
            self._symbols[symbol] = stories
        return self._symbols[symbol]

    def add(self, batch: Batch) -> None:
        """Take in a page, and save it."""
        self._take(batch)
        path = self._folder / f"page-{uuid.uuid4().hex}.json.gz"
        if self._write(path, batch):
            self._pages.append(path)

    def merge_pages(self) -> None:
        """Write the file of each symbol that has changed, and then delete the pages."""
        for symbol in sorted(self._changed):
            stories = self._symbols[symbol]
            no_coverage = {symbol: stories.no_coverage} if stories.no_coverage else {}
            batch = Batch([symbol], stories.spans, {symbol: stories.rows[::-1]}, no_coverage)
            if not self._write(self._path(symbol), batch):
                return
        for path in self._pages:
            with suppress(OSError):
                path.unlink()
        self._changed, self._pages = set(), []

    def _take(self, batch: Batch) -> None:
        """Add a batch to what is in memory."""
        for symbol in batch.symbols:
            self.of(symbol).add(batch.spans, batch.rows.get(symbol, ()))
        for symbol, no_coverage in batch.no_coverage.items():
            stories = self.of(symbol)
            stories.no_coverage = max(no_coverage, stories.no_coverage or no_coverage)
        self._changed.update(batch.symbols, batch.no_coverage)

    def _path(self, symbol: str) -> Path:
        """Return the file of a symbol's stories."""
        return self._folder / f"symbol-{symbol}.json.gz"

    def _write(self, path: Path, batch: Batch) -> bool:
        """Save what is final of a batch, and tell whether that worked. A failure is no error."""
        text = json.dumps({"format": _FORMAT, **batch.until(self._final)._asdict()})
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft:
                draft.write_bytes(gzip.compress(text.encode(), compresslevel=1))
        except OSError as error:
            log.info("The news was not cached: %s", error)
            return False
        return True


def _read(path: Path) -> Batch | None:
    """Return the batch in a file; None if that is absent, damaged or outdated."""
    try:
        saved = json.loads(gzip.decompress(path.read_bytes()))
        if saved["format"] != _FORMAT:
            return None
        return Batch(
            saved["symbols"],
            [(first, last) for first, last in saved["spans"]],
            {symbol: list(map(Row._make, rows)) for symbol, rows in saved["rows"].items()},
            {symbol: (last, reason) for symbol, (last, reason) in saved["no_coverage"].items()},
        )
    except FileNotFoundError:
        return None
    except (OSError, EOFError, zlib.error, LookupError, TypeError, ValueError) as error:
        log.info("The cached news in %s is damaged (%s); fetching it again.", path.name, error)
        return None
