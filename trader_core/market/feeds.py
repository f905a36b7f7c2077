"""Gives plugins news, ratings, earnings, sectors and tables, with nothing from a later time.

A feed is asked once for each symbol and day.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, tzinfo
from functools import partial
from threading import RLock
from typing import Any, TypeVar

from trader_core.api.errors import InputError, NoCoverage, suggest
from trader_core.api.feed import AsOf, Feed, Headline, Ratings
from trader_core.api.secrets import describe
from trader_core.api.section import NewsAnswer
from trader_core.api.tables import Columns
from trader_core.common.deadlines import in_background, outside_deadlines
from trader_core.common.own_data import on_behalf_of
from trader_core.market.news_cache import NewsCache, PastRange
from trader_core.market.tables import DatedTable, Row

T = TypeVar("T")
FEED_KINDS = ("news", "analyst", "earnings")


class Sources:
    """A command's feeds of news, ratings, earnings, sectors and the user's tables.

    Those of news, ratings and earnings are built on first use, as they may need an API key.
    """

    def __init__(
        self,
        feeds: Callable[[str], Sequence[Feed]] = lambda kind: (),
        sectors: Mapping[str, str] | Feed | None = None,
        tables: Mapping[str, Feed] | None = None,
        watched: Sequence[str] = (),
    ) -> None:
        """Take a function that builds the feeds of one of `FEED_KINDS`, and the other sources."""
        self._build = feeds
        self._sectors = sectors or {}
        self.table_feeds = tables or {}
        self.in_use: dict[str, Sequence[Feed]] = {"table": list(self.table_feeds.values())}
        self.tables_asked: set[str] = set()
        """The tables that a plugin has asked for while it was being checked."""
        self._table_rows: dict[str, Sequence[Row]] = {}
        self._tables: dict[str, DatedTable | InputError] = {}
        self._sector_of: dict[str, str | None] = {}
        listed = () if isinstance(self._sectors, Feed) else self._sectors.values()
        self._spellings = {name.casefold(): name for name in (*listed, *watched)}
        self._past: PastRange | None = None
        self._news_caches: dict[str, NewsCache] = {}
        self._lock = RLock()
        self._reading_a_table = RLock()

    def of(self, kind: str) -> Sequence[Feed]:
        """Return the feeds of "news", "analyst" or "earnings", building them on the first call."""
        with self._lock:
            if kind not in self.in_use:
                self.in_use[kind] = on_behalf_of(None, partial(self._build, kind))
            return self.in_use[kind]

    def cache_news(self, past: PastRange) -> None:
        """Have the news of this range come through a cache, from each feed that has `stories`."""
        self._past = past
        self._news_caches = {}

    def news_cache(self, feed: Feed) -> NewsCache | None:
        """Return the cache of a news feed, or None if it has none."""
        if self._past and feed.name not in self._news_caches and feed.supplies_in_bulk("news"):
            self._news_caches.setdefault(feed.name, NewsCache(feed, self._past))
        return self._news_caches.get(feed.name)

    @property
    def has_a_sector_feed(self) -> bool:
        """Whether the sectors come from a feed, and not from the config or its file."""
        return isinstance(self._sectors, Feed)

    def sector(self, symbol: str, others: Collection[str] = ()) -> str | None:
        """Return a symbol's sector, or None. Sector names that differ only in case are one.

        A fund's list of holdings may write BRK-B as BRKB. That spelling is tried too, unless it is
        a symbol of its own among `others`, the loaded symbols.
        """
        if symbol not in self._sector_of:
            sector = None
            if not isinstance(self._sectors, Feed):
                sector = self._sectors.get(symbol)
                joined = symbol.replace("-", "")
                if sector is None and joined not in others:
                    sector = self._sectors.get(joined)
            else:
                with suppress(NoCoverage):
                    sector = on_behalf_of(None, partial(self._sectors.sector, symbol))
            if sector:
                sector = self._spellings.get(sector.casefold(), sector)
            self._sector_of[symbol] = sector
        return self._sector_of[symbol]

    def table(self, name: str, zone: tzinfo | None) -> DatedTable:
        """Return one of the user's tables. Raise `InputError` if it is unknown or unreadable.

        Its rows' times are given in `zone`.
        """
        if name not in self.table_feeds:
            hint = suggest(name, self.table_feeds) if self.table_feeds else ""
            raise InputError(f"There is no table {name!r} in [feeds.files.tables]. {hint}".strip())
        if name not in self._tables:
            self._read_table(name, zone)
        if isinstance(found := self._tables[name], InputError):
            raise InputError(str(found))
        return found

    def _read_table(self, name: str, zone: tzinfo | None) -> None:
        """Read a table once and keep it, or its error. No plugin's time limit runs meanwhile."""
        with outside_deadlines(), self._reading_a_table:
            if name not in self._tables:
                try:
                    table = on_behalf_of(None, lambda: DatedTable(name, self._rows_of(name), zone))
                    self._tables[name] = table
                except InputError as error:
                    self._tables[name] = InputError(str(error))

    def read_tables(self, zone: tzinfo | None) -> None:
        """Read the user's tables now, except any that come as `Columns`, which wait until used."""
        for name in self.table_feeds:
            if not isinstance(on_behalf_of(None, self._rows_of, name), Columns):
                self.table(name, zone)

    def _rows_of(self, name: str) -> Sequence[Row]:
        """Return a table's rows as its feed gives them, asking the feed only once."""
        if name not in self._table_rows:
            rows = self.table_feeds[name].table(name)
            self._table_rows[name] = rows if isinstance(rows, Columns) else list(rows)
        return self._table_rows[name]


@dataclass(slots=True)
class SymbolFeeds:
    """One symbol's news, ratings and earnings as of one moment: the `Feeds` that plugins get."""

    _sources: Sources
    _symbol: str
    _as_of: AsOf
    splits_since: Callable[[date], float] = lambda day: 1.0
    failures: list[str] = field(default_factory=list)
    _answers: dict[object, Any] = field(default_factory=dict)

    def news(self, limit: int = 20) -> Sequence[NewsAnswer]:
        """Return each news feed's answer: the headlines published so far, or why it has none."""
        asks = [partial(self._news, feed, limit) for feed in self._sources.of("news")]
        if self._as_of.live and len(asks) > 1:  # Side by side, two feeds that hang cost as one.
            return [answer.result() for answer in list(map(in_background, asks))]
        return [ask() for ask in asks]

    def analyst(self) -> Ratings:
        """Return the analysts' ratings, with the target price adjusted for the splits since."""
        ratings = self._ask("analyst", None, lambda feed: feed.analyst(self._symbol, self._as_of))
        if ratings.day > self._as_of.time.date():
            raise NoCoverage("the only ratings are of a later day")
        if ratings.target_price is None:
            return ratings
        return replace(ratings, target_price=ratings.target_price / self.splits_since(ratings.day))

    def earnings(self) -> Sequence[date]:
        """Return the earnings dates that the feed lists."""
        return self._ask(
            "earnings",
            None,
            lambda feed: tuple(feed.earnings(self._symbol, self._as_of)),
        )

    def _news(self, feed: Feed, limit: int) -> NewsAnswer:
        """Ask one feed for the headlines published so far. An error becomes the answer's cause."""

        def fetch(feed: Feed) -> tuple[Headline, ...]:
            now = self._as_of.time.astimezone(UTC)  # Times of one zone compare much faster.
            source = self._sources.news_cache(feed) or feed
            return tuple(
                item
                for item in source.news(self._symbol, self._as_of, limit)
                if item.published is None or item.published <= now
            )

        try:
            return NewsAnswer(feed.name, "ok", self._ask("news", feed, fetch, limit))
        except NoCoverage as error:
            return NewsAnswer(feed.name, "no_coverage", cause=describe(error))
        except Exception as error:
            cause = describe(error)
            self.failures.append(f"News from {feed.name} failed: {cause}")
            return NewsAnswer(feed.name, "failed", cause=cause)

    def _ask(self, kind: str, feed: Feed | None, fetch: Callable[[Feed], T], *key: object) -> T:
        """Return `fetch(feed)`, calling it only once: later calls get the same answer or error.

        Without a `feed`, the first of that `kind` is asked. `key` tells apart different questions
        to one feed, such as for 5 headlines and for 20.
        """
        feed = feed or next(iter(self._sources.of(kind)), None)
        if not feed:
            raise NoCoverage(f"[data] names no {kind} feed")
        key = (kind, feed.name, *key)
        if key not in self._answers:
            try:
                self._answers[key] = on_behalf_of(None, partial(fetch, feed))
            except Exception as error:
                self._answers[key] = error
        answer: T | Exception = self._answers[key]
        if isinstance(answer, Exception):
            raise answer
        return answer


@dataclass(slots=True)
class DayFeeds:
    """Every symbol's feeds for one day."""

    sources: Sources
    as_of: AsOf
    by_symbol: dict[str, SymbolFeeds] = field(default_factory=dict)

    def of(self, symbol: str) -> SymbolFeeds:
        """Return a symbol's feeds, which all books share."""
        return self.by_symbol.get(symbol) or self.by_symbol.setdefault(
            symbol, SymbolFeeds(self.sources, symbol, self.as_of)
        )
