"""Feeds supply bars, news, analyst ratings, earnings dates, sectors, tables and screens."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, ClassVar

from trader_core.api.bars import History
from trader_core.api.errors import NoCoverage
from trader_core.api.fmt import readable
from trader_core.api.plugin import Plugin


@dataclass(frozen=True, slots=True)
class AsOf:
    """The moment of a decision. Nothing later may be known."""

    day: date
    """The session whose bar is decided on."""
    time: datetime
    """In the exchange's time zone: the present in a live run, else that session's close."""
    live: bool
    """False for a past date, about which a source with no archive must raise `NoCoverage`."""


@dataclass(frozen=True, slots=True)
class Headline:
    """One news story. HTML entities and invisible characters are cleaned out of its text."""

    title: str
    published: datetime | None
    """With a time zone. An undated headline is never shown."""
    source: str | None = None
    url: str | None = None
    summary: str | None = None

    def __post_init__(self) -> None:
        for name in ("title", "source", "summary"):
            text = getattr(self, name)
            if isinstance(text, str) and (cleaned := readable(text)) != text:
                object.__setattr__(self, name, cleaned)


@dataclass(frozen=True, slots=True)
class Story:
    """A headline in a news archive, with its id and the time from which it has this text."""

    id: str
    updated: datetime
    """When it was last edited or, if it never was, published. With a time zone."""
    headline: Headline


@dataclass(frozen=True, slots=True)
class Ratings:
    """Analysts' opinions as they stood on a day. What the source lacks stays None."""

    day: date
    strong_buy: int | None = None
    buy: int | None = None
    hold: int | None = None
    sell: int | None = None
    strong_sell: int | None = None
    mean: float | None = None
    """From 1 (strong buy) to 5 (strong sell)."""
    target_price: float | None = None


class Feed(Plugin):
    """A source of data. Override the methods for what it supplies.

    Methods are called from several threads, with canonical symbols. Raise `NoCoverage` when the
    source has nothing, and `InputError` when the user must correct something, which stops the
    command. Any other exception is a failed fetch, and costs that symbol alone.
    """

    remote: ClassVar[bool] = False
    """True lets the core keep the bars on disk and ask only for new ones."""
    delay: ClassVar[timedelta] = timedelta(0)
    """How long after the close the day's bar is complete."""
    operational_settings: ClassVar[Collection[str]] = ()
    """Settings that cannot change its data, such as a timeout. The cache outlasts their change."""
    stories_from: ClassVar[datetime] = datetime.min.replace(tzinfo=UTC)
    """When the archive of `stories` begins. About an earlier moment, `news` is asked."""

    def symbols(self) -> Sequence[str]:
        """Return every symbol that has bars, if the feed can list them."""
        raise NotImplementedError

    def bars(self, symbol: str, start: date) -> History:
        """Return bars from `start`, or earlier, to the latest, with their corporate actions.

        The core sorts them, and drops rows without prices and days that have not closed.
        """
        raise NotImplementedError

    def histories(
        self, symbols: Sequence[str], start: date, end: date | None, named_on: Mapping[str, date]
    ) -> Mapping[str, History | NoCoverage]:
        """Return what `bars` would return or raise, for up to 100 symbols. This is optional.

        With an `end`, later bars and actions are not needed. `named_on` has, for a symbol that may
        be another company's by now, a day on which it named the one that is meant. A backtest
        caches the answer, and asks again for bars that are missing or flawed only after a day.
        """
        raise NotImplementedError

    def bars_revision(self, symbol: str) -> str | None:
        """Return a token that changes whenever a local source's bars do; None if there is none.

        The core caches the bars under it.
        """
        return None

    def locate(self, symbol: str, day: date) -> str | None:
        """Return where the user can correct a bar, such as "prices/AAPL.csv, line 12"."""
        return None

    def warnings(self) -> Sequence[str]:
        """Return a sentence for the user on each thing that the feed has left out so far."""
        return ()

    def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
        """Return the latest `limit` headlines published by `as_of.time`, however old."""
        raise NotImplementedError

    def stories(
        self, symbols: Sequence[str], until: datetime
    ) -> Iterator[Mapping[str, Sequence[Story] | NoCoverage]]:
        """Yield the stories on up to 700 symbols, going back from `until`. This is optional.

        Each page has its stories by symbol, or the `NoCoverage` that `news` would raise. No story
        was `updated` after `until`, or after one on an earlier page. Fetch a page only when it is
        asked for, since the core stops once it has enough.

        A backtest caches them, and takes the `limit` latest by `updated` for what `news` returns.
        """
        raise NotImplementedError

    def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
        """Return the latest ratings known at `as_of`."""
        raise NotImplementedError

    def earnings(self, symbol: str, as_of: AsOf) -> Sequence[date]:
        """Return the earnings dates known at `as_of`. Past ones may be among them."""
        raise NotImplementedError

    def sector(self, symbol: str) -> str:
        """Return the name of the symbol's sector. It is asked once in a command."""
        raise NotImplementedError

    def table(self, name: str) -> Sequence[Mapping[str, Any]]:
        """Return all rows of a table that the feed's setting `tables` names.

        Each row has `known_at`, a date or a time with a zone, and may have a `symbol`. The core
        hides the rows that are not known yet. A large table is best returned as `Columns`, which
        are read only if a plugin asks for them.
        """
        raise NotImplementedError

    def screen(self, screen: str, as_of: AsOf) -> Sequence[str]:
        """Return the symbols on a named screen, such as `most_active` or `movers`, best first."""
        raise NotImplementedError

    @classmethod
    def supplies(cls, method: str) -> bool:
        """Tell whether this feed overrides the method of that name, such as `news`."""
        return getattr(cls, method) is not getattr(Feed, method)

    @classmethod
    def supplies_in_bulk(cls, method: str) -> bool:
        """Tell whether `histories` may stand in for "bars", or `stories` for "news".

        It may not in a subclass that overrides only the latter, whose code would be passed over.
        """
        bulk = {"bars": "histories", "news": "stories"}[method]
        nearest = next(kind for kind in cls.__mro__ if {method, bulk} & vars(kind).keys())
        return cls.remote and nearest is not Feed and bulk in vars(nearest)
