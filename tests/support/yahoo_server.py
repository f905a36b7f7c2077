"""Yahoo's hosts on one loopback port, serving what a test gave it or a recorded reply."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, time
from time import sleep
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from support.http import ErrorReply, Fault, LoopbackServer

__all__ = ["Fault", "YahooServer"]


@dataclass
class Chart:
    bars: dict
    """`{day: (open, high, low, close[, volume])}`, split-adjusted. None is a missing value."""
    splits: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)
    capital_gains: dict = field(default_factory=dict)
    currency: str = "USD"
    dividend_currencies: dict = field(default_factory=dict)
    """By day, for the dividends that state one."""
    zone: str = "America/New_York"

    def stamp(self, day):
        return int(datetime.combine(day, time(9, 30), ZoneInfo(self.zone)).timestamp())


class YahooServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.today = None
        """Later bars and events are hidden. None hides nothing."""
        self.crumb = "made-up-crumb"
        self.handshake_seconds = 0
        """How long each request for the cookie or the crumb takes."""
        self.charts = {}
        self.summaries = defaultdict(dict)
        """`summaries[symbol][module]`, as Yahoo writes it. A symbol with none is like an ETF."""
        self.stories = defaultdict(list)
        self.most_active = []
        self.movers = {}
        """Percent change by symbol."""
        self._recorded = {}

    @property
    def settings(self):
        """For the feed: this server, with no waiting between requests."""
        return {"base_url": self.url, "retry_seconds": 0, "requests_per_minute": 1_000_000}

    def add_chart(self, symbol, bars, **details):
        self.charts[symbol] = Chart(dict(bars), **details)

    def add_ratings(self, symbol, counts=None, mean=None, target=None):
        """`counts` run from strong buy to strong sell."""
        if counts:
            names = ("strongBuy", "buy", "hold", "sell", "strongSell")
            month = {"period": "0m", **dict(zip(names, counts, strict=True))}
            self.summaries[symbol]["recommendationTrend"] = {"trend": [month]}
        given = {"recommendationMean": mean, "targetMeanPrice": target}
        if figures := {name: value for name, value in given.items() if value is not None}:
            self.summaries[symbol]["financialData"] = figures

    def add_earnings(self, symbol, *days):
        stamps = [int(datetime.combine(day, time(21), UTC).timestamp()) for day in days]
        self.summaries[symbol]["calendarEvents"] = {"earnings": {"earningsDate": stamps}}

    def add_news(self, symbol, published, title, source=None, url=None, summary=None):
        attributes = {
            "publishTime": published and f"{published.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "provider": source and {"displayName": source},
            "canonicalUrl": url,
            "summary": summary,
        }
        story = {"__typename": "Story", "id": title, "title": title}
        self.stories[symbol].append(story | {"contentAttributes": attributes})

    def replay(self, *files):
        """Serve recorded replies. A symbol's quoteSummary modules are merged, as Yahoo does."""
        for file in files:
            record = json.loads(file.read_text())
            path = urlsplit(record["url"]).path
            if "quoteSummary" in path and record["status"] == 200:
                (modules,) = record["body"]["quoteSummary"]["result"]
                self.summaries[path.rpartition("/")[2]] |= modules
            else:
                self._recorded[path] = record["status"], record["body"]

    def answer(self, request):
        if request.path in self._recorded:
            return self._recorded[request.path]
        query = request.query
        match request.method, request.path.split("/")[1:]:
            case "POST", [""]:
                return 200, self._news(request.json["variables"])
            case "GET", [""] | ["consent"]:
                sleep(self.handshake_seconds)
                return 200, "<html></html>"
            case "GET", ["v1", "test", "getcrumb"]:
                sleep(self.handshake_seconds)
                return 200, self.crumb
            case "GET", ["v8", "finance", "chart", symbol]:
                return 200, _found("chart", self._chart(symbol, query))
            case "GET", ["v10", "finance", "quoteSummary", symbol]:
                return 200, _found("quoteSummary", self._summary(symbol, query))
            case "GET", ["v1", "finance", "screener", "predefined", "saved"]:
                return 200, _found("finance", {"quotes": self._screen(query)})
        return 404, "<html>Not Found</html>"

    def _chart(self, symbol, query):
        if symbol not in self.charts:
            raise _error(404, "chart", "Not Found", "No data found, symbol may be delisted")
        chart = self.charts[symbol]

        def shown(by_day):
            return {
                chart.stamp(day): value
                for day, value in sorted(by_day.items())
                if (self.today is None or day <= self.today)
                and chart.stamp(day) >= int(query.get("period1", 0))
            }

        def events(by_day, name, **constant):
            items = shown(by_day).items()
            return {stamp: {"date": stamp, name: value, **constant} for stamp, value in items}

        dividends = events(chart.dividends, "amount")
        for stamp, currency in shown(chart.dividend_currencies).items():
            dividends[stamp]["currency"] = currency
        bars = shown(chart.bars)
        rows = [(*bar, 1_000_000)[:5] for bar in bars.values()]
        names = ("open", "high", "low", "close", "volume")
        return {
            "meta": {
                "symbol": symbol,
                "currency": chart.currency,
                "instrumentType": "ETF" if chart.capital_gains else "EQUITY",
                "exchangeTimezoneName": chart.zone,
                "validRanges": ["1d", "5d", "1mo", "max"],
            },
            "timestamp": list(bars),
            "indicators": {"quote": [dict(zip(names, zip(*rows, strict=True), strict=False))]},
            "events": {
                "splits": events(chart.splits, "numerator", denominator=1),
                "dividends": dividends,
                "capitalGains": events(chart.capital_gains, "amount"),
            },
        }

    def _summary(self, symbol, query):
        if query.get("crumb") != self.crumb:
            raise _error(401, "finance", "Unauthorized", "Invalid Crumb")
        known = self.summaries[symbol]
        modules = {name: known[name] for name in query["modules"].split(",") if name in known}
        if not modules:
            raise _error(404, "quoteSummary", "Not Found", "No fundamentals data found")
        return modules

    def _news(self, variables):
        (symbol,) = variables["listInput"]["queryVariables"]["tickerSymbol"]
        newest_first = sorted(
            self.stories[symbol],
            key=lambda story: story["contentAttributes"]["publishTime"] or "",
            reverse=True,
        )
        edges = [{"node": {"asset": story}} for story in newest_first[: variables["mlRecsFirst"]]]
        return {"data": {"lightyearList": {"main": {"edges": edges}}}}

    def _screen(self, query):
        if query["scrIds"] == "most_actives":
            return [{"symbol": symbol} for symbol in self.most_active]
        return [
            {"symbol": symbol, "regularMarketChangePercent": change}
            for symbol, change in self.movers.items()
            if (change > 0) == (query["scrIds"] == "day_gainers")
        ]


def _found(envelope, result):
    return {envelope: {"result": [result], "error": None}}


def _error(status, envelope, code, description):
    error = {"code": code, "description": description}
    return ErrorReply(status, {envelope: {"result": None, "error": error}})
