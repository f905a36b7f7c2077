"""Bars, news and screens from Alpaca."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from trader_core import AsOf, Bars, Feed, Headline, History, NoCoverage, Settings, Story, hookimpl
from trader_plugins.alpaca.bars import FREE_PLAN_DELAY, daily_bars
from trader_plugins.alpaca.connection import (
    DATA_URL,
    NEW_YORK,
    AlpacaSettings,
    Connection,
    from_alpaca,
    is_invalid_symbol,
    is_us_symbol,
)
from trader_plugins.alpaca.corporate_actions import CompanyActions, actions_by_symbol
from trader_plugins.alpaca.news import FIRST_NEWS, UNKNOWN_SYMBOL, latest_headlines, story_pages
from trader_plugins.feeds.screens import check_screen, largest_moves_first, stock_symbols
from trader_plugins.http import Refusal

_FULL_LISTS_FROM = date(2020, 1, 1)
_US_ONLY = "Alpaca covers US shares only"


class AlpacaFeed(Feed):
    """US bars as traded, Benzinga's news archive, and screens. Needs Alpaca's keys."""

    name = "alpaca"
    version = "1"
    remote = True
    delay = FREE_PLAN_DELAY
    operational_settings = frozenset(AlpacaSettings.model_fields) - {"base_url"}
    stories_from = FIRST_NEWS
    Config = AlpacaSettings
    config: AlpacaSettings

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        self._data = Connection(self.config, self.config.base_url or DATA_URL)

    def bars(self, symbol: str, start: date) -> History:
        """Return the bars as traded, with the corporate actions of the company behind them."""
        found = self._histories([symbol], start, None, {})[symbol]
        if isinstance(found, NoCoverage):
            raise found
        return found

    def histories(
        self, symbols: Sequence[str], start: date, end: date | None, named_on: Mapping[str, date]
    ) -> Mapping[str, History | NoCoverage]:
        """Return many symbols' bars and actions. Each day in `named_on` takes a request."""
        return self._histories(symbols, start, end, named_on)

    def news(self, symbol: str, as_of: AsOf, limit: int) -> Sequence[Headline]:
        """Return up to `limit` headlines that were known at that moment, newest first."""
        if as_of.time < FIRST_NEWS:
            raise NoCoverage(f"Alpaca's news begins in {FIRST_NEWS.year}")
        if limit < 1:
            return []
        if not is_us_symbol(symbol):
            raise NoCoverage(_US_ONLY)
        try:
            return latest_headlines(self._data, symbol, as_of.time, limit)
        except Refusal as refusal:
            if is_invalid_symbol(refusal):
                raise NoCoverage(UNKNOWN_SYMBOL) from None
            raise

    def stories(
        self, symbols: Sequence[str], until: datetime
    ) -> Iterator[Mapping[str, Sequence[Story] | NoCoverage]]:
        """Yield the stories on these symbols in pages of 50, going back from `until`."""
        if abroad := [symbol for symbol in symbols if not is_us_symbol(symbol)]:
            yield dict.fromkeys(abroad, NoCoverage(_US_ONLY))
        yield from story_pages(self._data, list(filter(is_us_symbol, symbols)), until)

    def screen(self, screen: str, as_of: AsOf) -> Sequence[str]:
        """Return today's `most_active` stocks or biggest `movers`. A past day has no coverage."""
        check_screen(self._data.name, screen, as_of)
        fetch = self._fetch_most_active if screen == "most_active" else self._fetch_movers
        return stock_symbols(map(from_alpaca, self._data.call("screen", fetch)))

    def _histories(
        self, symbols: Sequence[str], start: date, end: date | None, named_on: Mapping[str, date]
    ) -> dict[str, History | NoCoverage]:
        """Do the work of `bars` and `histories`, so that a subclass may override either alone."""
        by_day: dict[date | None, list[str]] = {}
        for symbol in filter(is_us_symbol, symbols):
            by_day.setdefault(named_on.get(symbol), []).append(symbol)
        bars: dict[str, Bars] = {}
        for day, group in by_day.items():
            bars |= daily_bars(self._data, group, start, end, day)
        known = {} if end else bars  # Whose an action is can show in the bars after `end`.
        last = end or datetime.now(NEW_YORK).date()
        actions = actions_by_symbol(self._data, list(bars), start, last, known, named_on)
        found = {symbol: _history(bars[symbol], actions[symbol]) for symbol in bars}
        return {symbol: found.get(symbol, NoCoverage(_US_ONLY)) for symbol in symbols}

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


def _history(bars: Bars, listed: CompanyActions) -> History | NoCoverage:
    """Combine a company's bars and actions. With neither bars nor an ending, it has no coverage."""
    actions, warnings = listed
    if not any(action.payout is not None for action in actions):
        if not len(bars):
            return NoCoverage("Alpaca has no bars for this symbol")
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


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    """Register this module's feeds with the core."""
    return [AlpacaFeed]
