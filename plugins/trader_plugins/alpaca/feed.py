"""Bars, news and screens from Alpaca."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, TypeVar

from trader_core import AsOf, Bars, Feed, Headline, History, NoCoverage, Settings, hookimpl
from trader_plugins.alpaca.connection import DATA_URL, NEW_YORK, AlpacaSettings, Connection
from trader_plugins.alpaca.corporate_actions import corporate_actions
from trader_plugins.alpaca.symbols import (
    from_alpaca,
    is_invalid_symbol,
    is_us_symbol,
    to_alpaca,
)
from trader_plugins.feeds.screens import check_screen, largest_moves_first, stock_symbols
from trader_plugins.http import Refusal

T = TypeVar("T")

_FREE_PLAN_DELAY = timedelta(minutes=16)  # Fifteen, and one for a clock that runs fast.
_FIRST_NEWS = datetime(2015, 1, 1, tzinfo=UTC)


class AlpacaFeed(Feed):
    """US bars as traded, Benzinga's news archive, and screens. Needs Alpaca's keys."""

    name = "alpaca"
    version = "1"
    remote = True
    delay = _FREE_PLAN_DELAY
    Config = AlpacaSettings
    config: AlpacaSettings

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        self._data = Connection(self.config, self.config.base_url or DATA_URL)

    def bars(self, symbol: str, start: date) -> History:
        bars = self._about(symbol, "bars", lambda: self._fetch_bars(symbol, start))
        actions = corporate_actions(self._data, [symbol], start, datetime.now(NEW_YORK).date())
        if not any(action.payout is not None for action in actions):
            if not len(bars):
                raise NoCoverage("Alpaca has no bars for this symbol")
            actions = [action for action in actions if action.ex_date <= bars.day(-1)]
        return History(
            bars,
            "as_traded",
            splits={action.ex_date: action.split for action in actions if action.split != 1},
            dividends={action.ex_date: action.dividend for action in actions if action.dividend},
            lists_splits=True,
            currency="USD",
            actions=[action for action in actions if action.restructures],
        )

    def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
        if as_of.time < _FIRST_NEWS:
            raise NoCoverage(f"Alpaca's news begins in {_FIRST_NEWS.year}")
        if limit < 1:  # The SDK would take 0 for no limit, and page through the whole archive.
            return []
        return self._about(symbol, "news", lambda: self._fetch_news(symbol, as_of.time, limit))

    def screen(self, screen: str, as_of: AsOf) -> Sequence[str]:
        check_screen(self._data.name, screen, as_of)
        fetch = self._fetch_most_active if screen == "most_active" else self._fetch_movers
        return stock_symbols(map(from_alpaca, self._data.call("screen", fetch)))

    def _about(self, symbol: str, topic: str, fetch: Callable[[], T]) -> T:
        if not is_us_symbol(symbol):
            raise NoCoverage("Alpaca covers US shares only")
        try:
            return self._data.call(topic, fetch)
        except Refusal as refusal:
            if is_invalid_symbol(refusal):
                raise NoCoverage("Alpaca does not know this symbol") from None
            raise

    def _fetch_bars(self, symbol: str, start: date) -> Bars:
        from trader_plugins.alpaca import sdk

        since = datetime.combine(start, time.min, NEW_YORK)
        until = datetime.now(UTC) - _FREE_PLAN_DELAY
        request = sdk.StockBarsRequest(
            symbol_or_symbols=to_alpaca(symbol),
            timeframe=sdk.TimeFrame.Day,
            start=min(since, until).astimezone(UTC),
            end=until.astimezone(UTC),
            adjustment=sdk.Adjustment.RAW,
            feed=sdk.DataFeed.SIP,
        )
        reply: Any = self._data.client(sdk.StockHistoricalDataClient).get_stock_bars(request)
        rows = reply.get(to_alpaca(symbol)) or []
        days = [datetime.fromisoformat(row["t"]).astimezone(NEW_YORK).date() for row in rows]
        return Bars(days, *([row[column] for row in rows] for column in "ohlcv"))

    def _fetch_news(self, symbol: str, until: datetime, limit: int) -> list[Headline]:
        from trader_plugins.alpaca import sdk

        # Without an end, Alpaca gives the latest that the plan allows.
        is_recent = until > datetime.now(UTC) - _FREE_PLAN_DELAY
        request = sdk.NewsRequest(
            symbols=to_alpaca(symbol),
            start=_FIRST_NEWS,
            end=None if is_recent else until,
            sort="desc",
            limit=limit,
        )
        reply: Any = self._data.client(sdk.NewsClient).get_news(request)
        stories = sorted(reply["news"], key=_created, reverse=True)
        return [_headline(story) for story in stories if _created(story) <= until]

    def _fetch_most_active(self) -> list[str]:
        from trader_plugins.alpaca import sdk

        request = sdk.MostActivesRequest(top=100, by=sdk.MostActivesBy.VOLUME)
        reply: Any = self._data.client(sdk.ScreenerClient).get_most_actives(request)
        return [stock["symbol"] for stock in reply["most_actives"]]

    def _fetch_movers(self) -> list[str]:
        from trader_plugins.alpaca import sdk

        client = self._data.client(sdk.ScreenerClient)
        reply: Any = client.get_market_movers(sdk.MarketMoversRequest(top=50))
        movers = [*reply["gainers"], *reply["losers"]]
        return largest_moves_first((mover["symbol"], mover["percent_change"]) for mover in movers)


def _created(story: Mapping[str, Any]) -> datetime:
    return datetime.fromisoformat(story["created_at"])


def _headline(story: Mapping[str, Any]) -> Headline:
    source, url, summary = (story.get(key) or None for key in ("source", "url", "summary"))
    return Headline(story["headline"], _created(story), source, url, summary)


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    return [AlpacaFeed]
