"""News, ratings and earnings dates: fetched once for a symbol and day, and never from later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, TypeVar

from trader_core.api.errors import NoCoverage
from trader_core.api.feed import AsOf, Feed, Headline, Ratings
from trader_core.api.secrets import describe
from trader_core.api.section import NewsAnswer
from trader_core.common.deadlines import in_background

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Sources:
    """The feeds that [data] names, beside bars."""

    news: Sequence[Feed] = ()
    analyst: Feed | None = None
    earnings: Feed | None = None


@dataclass(slots=True)
class SymbolFeeds:
    """The `Feeds` that sections get."""

    _sources: Sources
    _symbol: str
    _as_of: AsOf
    splits_since: Callable[[date], float] = lambda day: 1.0
    failures: list[str] = field(default_factory=list)
    _answers: dict[object, Any] = field(default_factory=dict)

    def news(self, limit: int = 20) -> Sequence[NewsAnswer]:
        asks = [partial(self._news, feed, limit) for feed in self._sources.news]
        if self._as_of.live and len(asks) > 1:  # Side by side, two feeds that hang cost as one.
            return [answer.result() for answer in list(map(in_background, asks))]
        return [ask() for ask in asks]

    def analyst(self) -> Ratings:
        ratings = self._ask(
            "analyst", self._sources.analyst, lambda feed: feed.analyst(self._symbol, self._as_of)
        )
        if ratings.day > self._as_of.time.date():
            raise NoCoverage("the only ratings are of a later day")
        if ratings.target_price is None:
            return ratings
        return replace(ratings, target_price=ratings.target_price / self.splits_since(ratings.day))

    def earnings(self) -> Sequence[date]:
        return self._ask(
            "earnings",
            self._sources.earnings,
            lambda feed: tuple(feed.earnings(self._symbol, self._as_of)),
        )

    def _news(self, feed: Feed, limit: int) -> NewsAnswer:
        def fetch(feed: Feed) -> tuple[Headline, ...]:
            return tuple(
                item
                for item in feed.news(self._symbol, self._as_of, limit)
                if item.published is None or item.published <= self._as_of.time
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
        if feed is None:
            raise NoCoverage(f"[data] names no {kind} feed")
        key = (kind, feed.name, *key)
        if key not in self._answers:
            try:
                self._answers[key] = fetch(feed)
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
        return self.by_symbol.setdefault(symbol, SymbolFeeds(self.sources, symbol, self.as_of))
