"""Sections turn facts into the blocks of a prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, ClassVar, Literal, Protocol

from trader_core.api.bars import Bars
from trader_core.api.decision import Action, Holding, Permissions
from trader_core.api.feed import AsOf, Headline, Ratings
from trader_core.api.market import Market
from trader_core.api.plugin import Plugin
from trader_core.api.portfolio import Portfolio

Facts = Mapping[str, Any]
"""JSON-safe values. In `render`, a NaN or a key that is not there reads as None."""


@dataclass(frozen=True, slots=True)
class NewsAnswer:
    """What one news feed said."""

    feed: str
    status: Literal["ok", "no_coverage", "failed"]
    headlines: Sequence[Headline] = ()
    cause: str | None = None


class Feeds(Protocol):
    """The configured feeds, bound to one symbol and day. Each is asked once, whoever asks."""

    def news(self, limit: int = 20) -> Sequence[NewsAnswer]:
        """Return one answer per news feed, without anything published after the as-of time."""

    def analyst(self) -> Ratings:
        """Return the symbol's latest analyst ratings, or raise `NoCoverage`."""

    def earnings(self) -> Sequence[date]:
        """Return the symbol's known earnings dates, past ones too, or raise `NoCoverage`."""


@dataclass(frozen=True, slots=True)
class Benchmark:
    """The benchmark's symbol, and its bars up to the day decided on."""

    symbol: str
    bars: Bars


@dataclass(frozen=True, slots=True)
class PastDecision:
    """A book's decision on a symbol on an earlier day, and what became of it."""

    day: date
    action: Action
    reason: str
    confidence: float | None
    size_pct: float | None
    fault: str | None
    outcome: str
    fill_price: str | None
    weight_pct: float | None = None


@dataclass(frozen=True, slots=True)
class BookView:
    """One book's position, permissions and latest decisions for one symbol."""

    position: Holding | None
    permissions: Permissions
    recent: Sequence[PastDecision]
    """Up to 20 decisions of earlier days, newest first."""
    portfolio: Portfolio | None = None
    """The whole book. It is None only in a view that a test has built without one."""


@dataclass(frozen=True, slots=True)
class Context:
    """All that a section may know when it gathers its facts."""

    symbol: str
    """With the scope `day` or `portfolio` it is the benchmark or, without one, empty."""
    as_of: AsOf
    bars: Bars
    """Up to the day decided on, adjusted so that the last close is the one that traded."""
    benchmark: Benchmark | None
    feeds: Feeds
    book: BookView | None = None
    """Only for a section whose scope is `book` or `portfolio`."""
    market: Market = field(kw_only=True)
    books: Mapping[str, BookView] = field(default_factory=dict, kw_only=True)
    """With the scope `portfolio`, the book's view of each symbol that is asked about."""


class Section(Plugin):
    """One block of the prompt. Raise `version` whenever its wording changes."""

    scope: ClassVar[Literal["market", "book", "day", "portfolio"]] = "market"
    """How often it is gathered.

    `market` is once for each symbol, `book` for each symbol and book, `day` once for all, and
    `portfolio` once for each book.
    """
    for_portfolio: ClassVar["type[Section] | None"] = None
    """A section of the same name and `Config` that takes its place in a prompt on all symbols."""
    uses: ClassVar[Sequence[str]] = ("news", "analyst", "earnings", "benchmark")
    """The sources that it reads, beside bars. A change of one gives a new `template_id`."""
    samples: ClassVar[Sequence[Facts]] = ()
    """Made-up facts that reach each wording of `render`. Their renders are its fingerprint."""
    added_samples: ClassVar[Sequence[Facts]] = ()
    """More of them, for wording that `samples` misses. A subclass does not inherit them."""
    added_settings: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """Settings that bring out other wording. All samples are also rendered under each of these."""
    fingerprint_with_added: ClassVar[str | None] = None
    """The fingerprint with those additions, to be set if the version was recorded without them.

    While the wording has this fingerprint, the recorded one stays valid. To find the value, move
    `fingerprints.json` aside and run `trader check`.
    """

    @property
    def news_limit(self) -> int:
        """The `limit` with which it asks for news. A backtest fetches that much in advance."""
        return 20

    def gather(self, context: Context) -> Facts | None:
        """Return the JSON-safe values that `render` will put into words, or None if it has none.

        It may do I/O. Symbols run in parallel threads.
        """
        raise NotImplementedError

    def render(self, facts: Facts) -> str:
        """Turn facts into text, with no clock or I/O. Empty text shows as "not available"."""
        raise NotImplementedError

    def is_empty(self, facts: Facts) -> bool:
        """Tell whether the facts only say that there is nothing, as "No recent news" does.

        `trader skill` scores such symbols apart from those with something to show.
        """
        return False
