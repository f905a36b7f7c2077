"""Bars, news and screens from Alpaca."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

from trader_core import AsOf, Feed, Headline, History, NoCoverage, Settings, hookimpl
from trader_plugins.alpaca.bars import FREE_PLAN_DELAY, daily_bars
from trader_plugins.alpaca.connection import (
    DATA_URL,
    NEW_YORK,
    AlpacaSettings,
    Connection,
    from_alpaca,
    is_invalid_symbol,
    is_us_symbol,
    to_alpaca,
)
from trader_plugins.alpaca.corporate_actions import actions_by_symbol
from trader_plugins.feeds.screens import check_screen, largest_moves_first, stock_symbols
from trader_plugins.http import Refusal

_FULL_LISTS_FROM = date(2020, 1, 1)
_NEWS_PAGE = 50
_FIRST_NEWS = datetime(2015, 1, 1, tzinfo=UTC)


class AlpacaFeed(Feed):
    """US bars as traded, Benzinga's news archive, and screens. Needs Alpaca's keys."""

    name = "alpaca"
    version = "1"
    remote = True
    delay = FREE_PLAN_DELAY
    Config = AlpacaSettings
    config: AlpacaSettings

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        self._data = Connection(self.config, self.config.base_url or DATA_URL)

    def bars(self, symbol: str, start: date) -> History:
        """Return the bars as traded, with the corporate actions of the company behind them."""
        _require_us(symbol)
        bars = daily_bars(self._data, symbol, start)
        today = datetime.now(NEW_YORK).date()
        found = actions_by_symbol(self._data, [symbol], start, today, {symbol: bars})
        actions, warnings = found[symbol]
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
            lists_splits_from=_FULL_LISTS_FROM,
            warnings=warnings,
            currency="USD",
            actions=[action for action in actions if action.restructures],
        )

    def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
        """Return up to `limit` headlines that were known at that moment, newest first."""
        if as_of.time < _FIRST_NEWS:
            raise NoCoverage(f"Alpaca's news begins in {_FIRST_NEWS.year}")
        if limit < 1:  # The SDK would take 0 for no limit, and page through the whole archive.
            return []
        _require_us(symbol)
        try:
            return self._data.call("news", lambda: self._latest_news(symbol, as_of.time, limit))
        except Refusal as refusal:
            if is_invalid_symbol(refusal):
                raise NoCoverage("Alpaca does not know this symbol") from None
            raise

    def screen(self, screen: str, as_of: AsOf) -> Sequence[str]:
        """Return today's `most_active` stocks or biggest `movers`. A past day has no coverage."""
        check_screen(self._data.name, screen, as_of)
        fetch = self._fetch_most_active if screen == "most_active" else self._fetch_movers
        return stock_symbols(map(from_alpaca, self._data.call("screen", fetch)))

    def _latest_news(self, symbol: str, until: datetime, limit: int) -> list[Headline]:
        """Return the latest headlines that were last edited by `until`, newest first.

        Alpaca keeps only a story's last text, so a story is known from its last edit. It is not
        documented by which time Alpaca selects, so later edits may fill the first page.
        """
        for asked in (limit, limit + _NEWS_PAGE):
            stories = self._fetch_news(symbol, until, asked)
            known = [story for story in stories if _last_edited(story) <= until]
            if len(known) >= limit or len(stories) < asked:
                break
        return [_headline(story) for story in sorted(known, key=_created, reverse=True)[:limit]]

    def _fetch_news(self, symbol: str, until: datetime, limit: int) -> list[Mapping[str, Any]]:
        """Request a symbol's latest stories up to `until`, as Alpaca's JSON."""
        from trader_plugins.alpaca import sdk

        # Without an end, Alpaca gives the latest that the plan allows.
        is_recent = until > datetime.now(UTC) - FREE_PLAN_DELAY
        request = sdk.NewsRequest(
            symbols=to_alpaca(symbol),
            start=_FIRST_NEWS,
            end=None if is_recent else until,
            sort="desc",
            limit=limit,
        )
        reply: Any = self._data.client(sdk.NewsClient).get_news(request)
        return list(reply["news"])

    def _fetch_most_active(self) -> list[str]:
        """Request the hundred symbols with the highest volume today, in Alpaca's spelling."""
        from trader_plugins.alpaca import sdk

        request = sdk.MostActivesRequest(top=100, by=sdk.MostActivesBy.VOLUME)
        reply: Any = self._data.client(sdk.ScreenerClient).get_most_actives(request)
        return [stock["symbol"] for stock in reply["most_actives"]]

    def _fetch_movers(self) -> list[str]:
        """Request the day's top gainers and losers, and return them largest move first."""
        from trader_plugins.alpaca import sdk

        client = self._data.client(sdk.ScreenerClient)
        reply: Any = client.get_market_movers(sdk.MarketMoversRequest(top=50))
        movers = [*reply["gainers"], *reply["losers"]]
        return largest_moves_first((mover["symbol"], mover["percent_change"]) for mover in movers)


def _require_us(symbol: str) -> None:
    """Raise `NoCoverage` unless the symbol is a US share's."""
    if not is_us_symbol(symbol):
        raise NoCoverage("Alpaca covers US shares only")


def _last_edited(story: Mapping[str, Any]) -> datetime:
    """Return when a story was last edited or, if it never was, written."""
    edited = datetime.fromisoformat(story.get("updated_at") or story["created_at"])
    return max(edited, _created(story))


def _created(story: Mapping[str, Any]) -> datetime:
    """Return when a story was first published."""
    return datetime.fromisoformat(story["created_at"])


def _headline(story: Mapping[str, Any]) -> Headline:
    """Turn a story of Alpaca's into a `Headline`."""
    source, url, summary = (story.get(key) or None for key in ("source", "url", "summary"))
    return Headline(story["headline"], _created(story), source, url, summary)


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    """Register this module's feeds with the core."""
    return [AlpacaFeed]
