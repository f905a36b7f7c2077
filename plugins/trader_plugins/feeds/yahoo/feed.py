"""The Yahoo feed. yfinance is imported by the first call that needs it."""

import threading
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, TypeVar

from pydantic import Field

from trader_core import AsOf, Feed, Headline, History, NoCoverage, Ratings, Settings
from trader_plugins.feeds.screens import check_screen, stock_symbols
from trader_plugins.http import Service, ServiceSettings

if TYPE_CHECKING:
    from trader_plugins.feeds.yahoo.client import YahooClient

T = TypeVar("T")


class YahooSettings(ServiceSettings):
    """The settings under `[feeds.yahoo]`."""

    requests_per_minute: int = Field(
        default=300, gt=0, description="The most requests to send in a minute."
    )


class YahooFeed(Feed):
    """Split-adjusted bars from any exchange, and today's news, ratings, sectors and screens."""

    name = "yahoo"
    version = "1"
    remote = True
    delay = timedelta(minutes=30)
    """Yahoo shows many exchanges 15 or 20 minutes late, and closing auctions end after the bell."""
    Config = YahooSettings
    config: YahooSettings

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        self._service = Service("Yahoo", self.config)
        self._client: YahooClient | None = None
        self._connecting = threading.Lock()

    def bars(self, symbol: str, start: date) -> History:
        """Fetch split-adjusted bars, splits and dividends, from the day before `start`."""
        return self._ask("bars", lambda yahoo: yahoo.history(symbol, start))

    def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
        """Fetch the latest headlines, without any after `as_of`. A past day has no coverage."""
        _require_live(as_of, "news")
        headlines = self._ask("news", lambda yahoo: yahoo.headlines(symbol, limit))
        return [one for one in headlines if one.published is None or one.published <= as_of.time]

    def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
        """Fetch the current analyst ratings. A past day has no coverage."""
        _require_live(as_of, "ratings")
        return self._ask("analyst", lambda yahoo: yahoo.ratings(symbol, as_of.time.date()))

    def earnings(self, symbol: str, as_of: AsOf) -> Sequence[date]:
        """Fetch the dates on Yahoo's earnings calendar. A past `as_of` has no coverage."""
        _require_live(as_of, "earnings calendars")
        return self._ask("earnings", lambda yahoo: yahoo.earnings_dates(symbol))

    def sector(self, symbol: str) -> str:
        """Fetch the name of the symbol's sector. Raise `NoCoverage` if Yahoo has none."""
        return self._ask("sector", lambda yahoo: yahoo.sector(symbol))

    def screen(self, screen: str, as_of: AsOf) -> Sequence[str]:
        """Return today's `most_active` stocks or biggest `movers`. A past day has no coverage."""
        check_screen(self._service.name, screen, as_of)
        if screen == "most_active":
            return stock_symbols(self._ask("screen", lambda yahoo: yahoo.most_active()))
        return stock_symbols(self._ask("screen", lambda yahoo: yahoo.movers()))

    def _ask(self, topic: str, question: Callable[["YahooClient"], T]) -> T:
        """Return what `question` gives when called with the client, retrying after an outage.

        `topic` names the kind of request, such as "news", under which failures are counted.
        """
        client = self._connect()

        def attempt() -> T:
            client.session.begin_attempt()
            return question(client)

        return self._service.call(topic, attempt)

    def _connect(self) -> "YahooClient":
        """Return the client, which the first call creates."""
        with self._connecting:
            if self._client is None:
                from trader_plugins.feeds.yahoo.client import YahooClient

                self._client = YahooClient(self._service)
            return self._client


def _require_live(as_of: AsOf, what: str) -> None:
    """Raise `NoCoverage` for a past day, since Yahoo has `what` only as it is now."""
    if not as_of.live:
        raise NoCoverage(f"Yahoo keeps no past {what}")
