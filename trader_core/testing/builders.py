"""Made-up bars and contexts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
from numpy.typing import ArrayLike

from trader_core.api.bars import Bars, History
from trader_core.api.decision import Limits
from trader_core.api.errors import NoCoverage
from trader_core.api.feed import AsOf, Feed, Headline, Ratings
from trader_core.api.section import Benchmark, BookView, Context
from trader_core.books.book import Book
from trader_core.books.limits import Gate, permit
from trader_core.market.calendar import Calendar, calendar_of
from trader_core.market.feeds import Sources, SymbolFeeds

FIRST_DAY = date(2020, 1, 2)


def _calendar(first_year: int, last_year: int) -> Calendar:
    return calendar_of("XNYS", date(first_year, 1, 1), date(last_year, 12, 31))


def make_bars(
    close: ArrayLike,
    *,
    open: ArrayLike | None = None,
    high: ArrayLike | None = None,
    low: ArrayLike | None = None,
    start: date = FIRST_DAY,
) -> Bars:
    """Return bars on New York's trading days.

    Left out, each open is the last close, and has no wicks.
    """
    closes = np.array(close, dtype=float)
    opens = np.append(closes[:1], closes[:-1]) if open is None else np.array(open, dtype=float)
    calendar = _calendar(start.year, start.year + len(closes) // 240 + 1)
    return Bars(
        calendar.between(start, date.max)[: len(closes)],
        opens,
        np.maximum(opens, closes) if high is None else high,
        np.minimum(opens, closes) if low is None else low,
        closes,
        np.full(len(closes), 1e6),
    )


def random_walk(days: int = 500, *, seed: int = 0, start: date = FIRST_DAY) -> Bars:
    """Return prices from 100 on, with fat-tailed daily moves of about 2%."""
    random = np.random.default_rng(seed)
    nights, sessions = random.standard_t(4, (2, days)).clip(-12, 12) * [[0.005], [0.013]]
    close = 100 * np.exp(np.cumsum(nights + sessions))
    opens = close * np.exp(-sessions)
    above, below = 1 + random.exponential(0.005, (2, days))
    high, low = np.maximum(opens, close) * above, np.minimum(opens, close) / below
    bars = make_bars(
        close.round(4), open=opens.round(4), high=high.round(4), low=low.round(4), start=start
    )
    volume = random.lognormal(14, 0.5, days).round()
    return Bars(bars.dates, bars.open, bars.high, bars.low, bars.close, volume)


def flat_bars(days: int = 300, price: float = 100) -> Bars:
    return make_bars(np.full(days, price))


@dataclass(slots=True)
class MadeUpData:
    """By symbol."""

    bars: dict[str, Bars | History] = field(default_factory=dict)
    news: dict[str, Sequence[Headline]] = field(default_factory=dict)
    ratings: dict[str, Ratings] = field(default_factory=dict)
    earnings: dict[str, Sequence[date]] = field(default_factory=dict)

    def feed(self) -> type[Feed]:
        data = self

        class MadeUp(Feed):
            name, version = "made_up", "1"

            def symbols(self) -> Sequence[str]:
                return list(data.bars)

            def bars(self, symbol: str, start: date) -> History:
                if symbol not in data.bars:
                    raise NoCoverage("none were made up")
                bars = data.bars[symbol]
                return bars if isinstance(bars, History) else History(bars, "adjusted")

            def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
                return data.news.get(symbol, ())

            def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
                if symbol not in data.ratings:
                    raise NoCoverage("none were made up")
                return data.ratings[symbol]

            def earnings(self, symbol: str, as_of: AsOf) -> Sequence[date]:
                return data.earnings.get(symbol, ())

        return MadeUp


def close_of(day: date) -> AsOf:
    calendar = _calendar(day.year, day.year)
    return calendar.at_close(calendar.on_or_before(day))


def make_context(
    bars: Bars,
    *,
    benchmark: Bars | None = None,
    news: Sequence[Headline] = (),
    ratings: Ratings | None = None,
    earnings: Sequence[date] = (),
    book: BookView | None = None,
) -> Context:
    """Return what a section gets for the symbol ACME at its last close. The book holds nothing."""
    symbol, day = "ACME", bars.day(-1)
    data = MadeUpData({}, {symbol: news}, {symbol: ratings} if ratings else {}, {symbol: earnings})
    feed, as_of = data.feed()(), close_of(day)
    new_book = BookView(None, permit(Gate(Limits(), day, {day: 0}, [symbol]), Book(), symbol), ())
    return Context(
        symbol,
        as_of,
        bars,
        Benchmark("INDEX", benchmark) if benchmark else None,
        SymbolFeeds(Sources([feed], feed, feed), symbol, as_of),
        book or new_book,
    )


def full_context() -> Context:
    """Return a context in which every source has something."""
    bars = random_walk(400)
    day = bars.day(-1)
    return make_context(
        bars,
        benchmark=random_walk(400, seed=1),
        news=[Headline("A made-up headline", close_of(day).time - timedelta(hours=2), "Sample")],
        ratings=Ratings(day, 3, 8, 5, 1, 0, 2.2, float(bars.close[-1]) * 1.1),
        earnings=[day + timedelta(days=30)],
    )
