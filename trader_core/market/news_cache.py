"""Fetches the news of a past range for many symbols at once, and answers from the cache.

A feed's `stories` are read backwards in time, for the symbols that lack them. Before the range,
each symbol is dropped from the requests once it has enough headlines for the first day.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise
from math import ceil
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

from trader_core.api.errors import NoCoverage
from trader_core.api.feed import AsOf, Feed, Headline, Story
from trader_core.api.secrets import redact
from trader_core.common.deadlines import in_background, outside_deadlines
from trader_core.common.progress import Progress, Tick, silently
from trader_core.market.cache import folder_of
from trader_core.market.stories import BEGINNING, Batch, Row, Span, StoryStore, moment_of, time_of

_FINAL_AFTER = timedelta(hours=1)
"""How late a story may reach the archive."""
_SYMBOLS_AT_ONCE = 700
_MOST_THREADS = 4
_SYMBOL_DAYS_WORTH_A_THREAD = 5000
_STORIES_WORTH_A_REQUEST = 25
"""A symbol joins others' requests early if fewer of its stories are then fetched again."""
_PROGRESS_STEPS = 100


class PastRange(NamedTuple):
    """The first and last decision of a backtest, the present, and the folder of all caches."""

    first: datetime
    last: datetime
    now: datetime
    cache_folder: Path


class _Request(NamedTuple):
    """The symbols whose stories are to be read next, going back from the moment `until`."""

    symbols: list[str]
    until: int


class NewsCache:
    """One feed's news within a past range."""

    def __init__(self, feed: Feed, past: PastRange) -> None:
        self._feed = feed
        self._first = moment_of(max(past.first, feed.stories_from))
        self._last = moment_of(past.last)
        folder = folder_of(feed, past.cache_folder) / "news"
        self._store = StoryStore(folder, moment_of(past.now - _FINAL_AFTER))
        self._fetched: set[str] = set()
        self._headlines: dict[int, Headline] = {}
        """By the `id` of a row, which the store keeps. A row's hash takes ten times as long."""
        self._storing = Lock()
        self._fetching = Lock()

    def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
        """Return or raise what the feed's `news` would, with the latest to be edited first.

        What `fetch` has not covered is fetched now, outside the caller's time limit.
        """
        moment = moment_of(as_of.time)
        if as_of.live or limit < 1 or not self._first <= moment <= self._last:
            return self._feed.news(symbol, as_of, limit)
        rows = self._latest(symbol, moment, limit)
        if rows is None:
            with outside_deadlines():
                self.fetch(sorted(self._fetched) if symbol in self._fetched else [symbol], limit)
            rows = self._latest(symbol, moment, limit)
            assert rows is not None
        made = self._headlines
        headlines = [made.get(id(row)) or made.setdefault(id(row), row.headline()) for row in rows]
        return sorted(
            headlines, key=lambda headline: headline.published or as_of.time, reverse=True
        )

    def fetch(self, symbols: Sequence[str], limit: int, progress: Progress = silently) -> None:
        """Fetch what the cache lacks to give these symbols `limit` headlines on every day."""
        if self._first > self._last:
            return
        count = ceil(len(symbols) / _SYMBOLS_AT_ONCE)
        with self._fetching:
            for group in (symbols[number::count] for number in range(count)):
                self._fetch_range(group, progress)
                self._fetch_earlier(group, limit, progress)
            with self._storing:
                self._store.merge_pages()
            self._fetched.update(symbols)

    def _latest(self, symbol: str, moment: int, limit: int) -> list[Row] | None:
        """Return a symbol's latest stories, or None if some may be missing. Raise `NoCoverage`."""
        with self._storing:
            stories = self._store.of(symbol)
            if (reason := stories.why_uncovered(moment)) is not None:
                raise NoCoverage(reason)
            return stories.latest(moment, limit)

    def _fetch_range(self, symbols: Sequence[str], progress: Progress) -> None:
        """Fetch the stories within the range. A large one is split in time among a few threads."""
        first, last = self._first, self._last
        lacking = self._gaps(symbols, (first, last), 0)
        if not lacking:
            return
        days = (time_of(last) - time_of(first)).days
        threads = min(1 + len(lacking) * days // _SYMBOL_DAYS_WORTH_A_THREAD, _MOST_THREADS)
        second = 1_000_000  # A service may round the moment that it is asked about.
        cuts = [last - (last - first) * n // threads // second * second for n in range(threads)]
        spans = [(start, end) for end, start in pairwise([*cuts, first])]
        stop = Event()

        def fetch_span(span: Span, tick: Tick) -> None:
            start, end = span
            advance_to = _advancing(tick)
            for reached, _ in self._read_back(symbols, span, 0):
                if stop.is_set():
                    return
                advance_to(_PROGRESS_STEPS * (end - max(reached, start)) // max(end - start, 1))
            advance_to(_PROGRESS_STEPS)

        with progress(f"Loading news from {self._feed.name}", threads * _PROGRESS_STEPS) as tick:
            try:
                running = [in_background(partial(fetch_span, span, tick)) for span in spans]
                for future in as_completed(running):
                    future.result()
            finally:
                stop.set()

    def _fetch_earlier(self, symbols: Sequence[str], limit: int, progress: Progress) -> None:
        """Fetch each symbol's `limit` latest stories before the range, however old they are."""
        span = self._first, self._first
        lacking = list(self._gaps(symbols, span, limit))
        if not lacking:
            return
        with progress(f"Loading earlier news from {self._feed.name}", len(lacking)) as tick:
            advance_to = _advancing(tick)
            for _, left in self._read_back(lacking, span, limit):
                advance_to(len(lacking) - left)

    def _read_back(
        self, symbols: Sequence[str], span: Span, limit: int
    ) -> Iterator[tuple[int, int]]:
        """Fetch what is missing of a span and the `limit` stories before it, latest first.

        After each page, yield the moment that is reached and how many symbols still lack stories.
        The feed is asked anew whenever other symbols are needed from there on.
        """
        gaps = self._gaps(symbols, span, limit)
        while gaps:
            request = self._request_for(gaps)
            for reached in self._store_pages(request):
                gaps = self._gaps(list(gaps), span, limit)
                yield reached, len(gaps)
                if not gaps or self._request_for(gaps) != (request.symbols, reached):
                    break

    def _gaps(self, symbols: Sequence[str], span: Span, limit: int) -> dict[str, int]:
        """Return the latest missing moment of each symbol that has one."""
        with self._storing:
            of = self._store.of
            return {s: gap for s in symbols if (gap := of(s).latest_gap(span, limit)) is not None}

    def _request_for(self, gaps: Mapping[str, int]) -> _Request:
        """Return the request for the latest of these gaps."""
        until = max(gaps.values())
        with self._storing:
            joining = [
                symbol
                for symbol, gap in gaps.items()
                if gap == until
                or self._store.of(symbol).count(gap, until) < _STORIES_WORTH_A_REQUEST
            ]
        return _Request(joining, until)

    def _store_pages(self, request: _Request) -> Iterator[int]:
        """Store the feed's pages one by one, and yield the latest moment still missing after each.

        The stories of a page's last moment wait for the next page, which may have more of them.
        """
        symbols, until = request
        waiting: dict[str, list[Row]] = {}
        for page in self._feed.stories(symbols, time_of(until)):
            rows, reasons = _read_page(page, until)
            if reasons:
                symbols = [symbol for symbol in symbols if symbol not in reasons]
                self._add(Batch([], [], {}, {s: (self._last, why) for s, why in reasons.items()}))
            for symbol, more in rows.items():
                waiting.setdefault(symbol, []).extend(more)
            reached = min((more[-1].updated for more in rows.values()), default=until)
            if reached < until:
                whole = {s: [r for r in own if r.updated > reached] for s, own in waiting.items()}
                self._add(Batch(symbols, [(reached + 1, until)], whole, {}))
                waiting = {s: left for s, own in waiting.items() if (left := own[len(whole[s]) :])}
                until = reached
                yield reached
        self._add(Batch(symbols, [(BEGINNING, until)], waiting, {}))
        yield BEGINNING

    def _add(self, batch: Batch) -> None:
        """Store a batch, from any thread."""
        with self._storing:
            self._store.add(batch)


def _read_page(
    page: Mapping[str, Sequence[Story] | NoCoverage], until: int
) -> tuple[dict[str, list[Row]], dict[str, str]]:
    """Return a page's stories by symbol, newest first, and the reason of each with no coverage.

    Raise if a story is after `until`, since stories out of order would be lost without a trace.
    """
    rows, reasons = {}, {}
    for symbol, answer in page.items():
        if isinstance(answer, NoCoverage):
            reasons[symbol] = redact(str(answer))
        elif answer:
            rows[symbol] = sorted(map(Row.of, answer), key=lambda row: -row.updated)
            if rows[symbol][0].updated > until:
                raise ValueError(f"the stories of {symbol} do not come newest first")
    return rows, reasons


def _advancing(tick: Tick) -> Callable[[int], None]:
    """Return a function that takes the number of steps done so far, and ticks off the new ones."""
    ticked = 0

    def advance_to(done: int) -> None:
        nonlocal ticked
        for _ in range(ticked, done):
            tick()
        ticked = max(ticked, done)

    return advance_to
