"""Asks yfinance, and converts its answers to the core's types."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import yfinance
from yfinance.data import YfData
from yfinance.exceptions import YFPricesMissingError

from trader_core import Bars, Headline, History, NoCoverage, Ratings
from trader_plugins.feeds.screens import largest_moves_first
from trader_plugins.feeds.yahoo.session import YahooSession
from trader_plugins.http import Service

_SUMMARY_URL = "https://query2.finance.yahoo.com/v10/finance/quoteSummary"
_COUNTS = {
    "strong_buy": "strongBuy",
    "buy": "buy",
    "hold": "hold",
    "sell": "sell",
    "strong_sell": "strongSell",
}

_MINOR_UNITS = {
    "GBp": ("GBP", 100),
    "GBX": ("GBP", 100),
    "ZAc": ("ZAR", 100),
    "ZAC": ("ZAR", 100),
    "ILA": ("ILS", 100),
    "KWF": ("KWD", 1000),
}
_ROUNDING = 0.001

Payment = tuple[date, float, str | None]
"""An ex-date, an amount, and its currency if one is stated."""


class YahooClient:
    """Makes one attempt at each kind of request, through yfinance. The feed does the retries."""

    def __init__(self, service: Service) -> None:
        _configure_yfinance()
        self.session = YahooSession(service)

    def history(self, symbol: str, start: date) -> History:
        """Fetch split-adjusted bars, splits and dividends, from the day before `start`."""
        ticker = self._ticker(symbol)
        # yfinance would spend a request on the exchange's zone, only to place midnight of `start`.
        ticker._tz = "UTC"
        try:
            frame = ticker.history(start=start - timedelta(days=1), auto_adjust=False, keepna=True)
        except YFPricesMissingError:
            raise NoCoverage("Yahoo has no bars for this symbol") from None
        prices = frame["Open"], frame["High"], frame["Low"], frame["Close"]
        volume = frame["Volume"].replace(0, np.nan)  # yfinance writes a missing volume as 0.
        currency = ticker.history_metadata["currency"]
        dividends, warnings = _in_price_units(_dividend_payments(ticker, frame), currency)
        gains = _positive_by_day(frame["Capital Gains"]) if "Capital Gains" in frame else {}
        gains = {day: amount for day, amount in gains.items() if day not in warnings}
        return History(
            Bars(list(frame.index.date), *prices, volume),
            "split_adjusted",
            splits=_positive_by_day(frame["Stock Splits"]),
            dividends=_with_capital_gains(dividends, gains),
            lists_splits=True,
            currency=currency,
            warnings=warnings,
        )

    def headlines(self, symbol: str, limit: int) -> list[Headline]:
        """Fetch the latest stories, and return those that have a title."""
        stories = (story["content"] for story in self._ticker(symbol).get_news(count=limit))
        return [_headline(story) for story in stories if story["title"]]

    def ratings(self, symbol: str, day: date) -> Ratings:
        """Fetch this month's analyst ratings, and date them `day`."""
        summary = self._summary(symbol, "recommendationTrend", "financialData")
        months = _value_at(summary, "recommendationTrend", "trend") or []
        this_month = next((month for month in months if month["period"] == "0m"), None)
        counts = {field: _value_at(this_month, key) for field, key in _COUNTS.items()}
        ratings = Ratings(
            day,
            **(counts if any(counts.values()) else {}),
            mean=_value_at(summary, "financialData", "recommendationMean") or None,
            target_price=_value_at(summary, "financialData", "targetMeanPrice") or None,
        )
        if ratings == Ratings(day):
            raise NoCoverage("Yahoo has no analyst ratings for this symbol")
        return ratings

    def earnings_dates(self, symbol: str) -> list[date]:
        """Fetch the dates, in UTC, on Yahoo's earnings calendar. Some may be past."""
        summary = self._summary(symbol, "calendarEvents")
        timestamps = _value_at(summary, "calendarEvents", "earnings", "earningsDate") or []
        return sorted({datetime.fromtimestamp(timestamp, UTC).date() for timestamp in timestamps})

    def sector(self, symbol: str) -> str:
        """Fetch the name of the symbol's sector. Raise `NoCoverage` if Yahoo has none."""
        sector = _value_at(self._summary(symbol, "assetProfile"), "assetProfile", "sector")
        if not sector:
            raise NoCoverage("Yahoo has no sector for this symbol")
        return str(sector)

    def most_active(self) -> list[str]:
        """Return the hundred symbols that have traded most today."""
        return [quote["symbol"] for quote in self._screen("most_actives", 100)]

    def movers(self) -> list[str]:
        """Fetch the day's top gainers and losers, largest move first."""
        quotes = [*self._screen("day_gainers", 50), *self._screen("day_losers", 50)]
        return largest_moves_first(
            (quote["symbol"], quote["regularMarketChangePercent"]) for quote in quotes
        )

    def _ticker(self, symbol: str) -> Any:
        """Return a new Ticker for each attempt, since one remembers its failures."""
        return yfinance.Ticker(symbol, session=self.session)

    def _summary(self, symbol: str, *modules: str) -> Any:
        """Fetch these modules of Yahoo's quote summary, in one request.

        A Ticker spends four, and raises on a missing module.
        """
        query = {"modules": ",".join(modules), "formatted": "false", "symbol": symbol}
        reply = YfData(session=self.session).get_raw_json(f"{_SUMMARY_URL}/{symbol}", query)
        return reply["quoteSummary"]["result"][0]

    def _screen(self, name: str, count: int) -> Any:
        """Fetch up to `count` quotes from one of Yahoo's predefined screens."""
        return yfinance.screen(name, count=count, session=self.session)["quotes"]


def _configure_yfinance() -> None:
    """Make yfinance raise its failures instead of logging them, and write no cache files."""
    yfinance.config.debug.hide_exceptions = False
    logging.getLogger("yfinance").setLevel(logging.CRITICAL)
    yfinance.cache.get_tz_cache().dummy = True
    yfinance.cache.get_cookie_cache().dummy = True


def _positive_by_day(column: Any) -> dict[date, float]:
    """Return the positive values of a pandas column, by date."""
    return {timestamp.date(): float(value) for timestamp, value in column[column > 0].items()}


def _dividend_payments(ticker: Any, frame: Any) -> Iterator[Payment]:
    """Yield (day, amount, currency or None) for each dividend in `frame`, a Ticker's history."""
    # `history` drops the dividends' currencies, and the public way to them costs another request.
    listed = ticker._price_history._dividends
    if "currency" in getattr(listed, "columns", ()):
        days = set(frame.index.date)
        for timestamp, amount, currency in listed[["Dividends", "currency"]].itertuples():
            if amount > 0 and timestamp.date() in days:
                yield (
                    timestamp.date(),
                    float(amount),
                    currency if isinstance(currency, str) else None,
                )
    else:
        for day, amount in _positive_by_day(frame["Dividends"]).items():
            yield day, amount, None


def _headline(story: Mapping[str, Any]) -> Headline:
    """Convert one of Yahoo's stories to a `Headline`."""
    return Headline(
        story["title"],
        datetime.fromisoformat(story["pubDate"]) if story["pubDate"] else None,
        _value_at(story, "provider", "displayName"),
        _value_at(story, "canonicalUrl", "url"),
        story.get("summary") or None,
    )


def _value_at(value: Any, *keys: str) -> Any:
    """Return the value at a path, or None: Yahoo leaves out what it lacks, at any depth."""
    for key in keys:
        value = value.get(key) if value else None
    return value


def _in_price_units(
    payments: Iterable[Payment], priced_in: str | None
) -> tuple[dict[date, float], dict[date, str]]:
    """Return each day's dividends in the unit of the price, such as pence, and warnings by day.

    A dividend in another currency is left out, and gets the warning.
    """
    dividends: dict[date, float] = {}
    warnings = {}
    price_currency, price_units = _currency_and_units(priced_in)
    for day, amount, paid_in in payments:
        currency, units = _currency_and_units(paid_in or priced_in)
        if currency == price_currency:
            converted = float(Decimal(str(amount)) * price_units / units)
            dividends[day] = dividends.get(day, 0) + converted
        else:
            warnings[day] = (
                f"Yahoo states a dividend of {amount:g} {paid_in}, but prices in "
                f"{priced_in or 'no named currency'}, so it is not credited."
            )
    return dividends, warnings


def _with_capital_gains(
    dividends: Mapping[date, float], gains: Mapping[date, float]
) -> dict[date, float]:
    """Return each day's dividend with a fund's capital gains included.

    Yahoo's dividend usually includes them already, so they are added only to a smaller one.
    """
    paid = dict(dividends)
    for day, amount in gains.items():
        dividend = paid.get(day, 0)
        if dividend < amount - _ROUNDING:
            paid[day] = dividend + amount
    return paid


def _currency_and_units(code: str | None) -> tuple[str | None, int]:
    """Return a code's currency, and how many of its units make one: ("GBP", 100) for GBp."""
    return _MINOR_UNITS.get(code or "", (code, 1))
