"""Alpaca's data host, serving what a test gave it. Symbols are canonical."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from support.alpaca_wire import at, canonical, spelt_for_alpaca, stamp
from support.http import ErrorReply

DIVIDEND_PROCESSING = timedelta(days=14)
_RESTRUCTURINGS = {
    "cash_mergers": ("acquiree_symbol", "effective_date"),
    "stock_mergers": ("acquiree_symbol", "effective_date"),
    "stock_and_cash_mergers": ("acquiree_symbol", "effective_date"),
    "name_changes": ("old_symbol", "process_date"),
    "spin_offs": ("source_symbol", "ex_date"),
    "stock_dividends": ("symbol", "ex_date"),
    "unit_splits": ("old_symbol", "effective_date"),
    "redemptions": ("symbol", "process_date"),
    "worthless_removals": ("symbol", "process_date"),
    "reorganizations": ("symbol", "effective_date"),
    "forward_splits": ("symbol", "ex_date"),
    "reverse_splits": ("symbol", "ex_date"),
    "cash_dividends": ("symbol", "ex_date"),
    "capital_gains_distributions": ("symbol", "ex_date"),
}


class Market:
    def __init__(self):
        self.today = None
        """Later bars and news are hidden. None hides nothing."""
        self.bars = defaultdict(dict)
        """`bars[symbol][day] = (open, high, low, close[, volume])`, as traded."""
        self.splits = []
        self.dividends = []
        self.restructurings = []
        self.stories = []
        self.news_selected_by = "updated_at"
        """Or "created_at": Alpaca does not say which time `start` and `end` go by."""
        self.most_active = []
        self.movers = {}
        """Percent change by symbol."""
        self.page_size = 10_000

    def add_split(self, symbol, ex_date, new, old=1, announced=date.min):
        """Listed from the day `announced`, and applied to the account on the ex-date."""
        self.splits.append((symbol, ex_date, new, old, announced))

    def add_dividend(self, symbol, ex_date, rate, announced=date.min):
        self.dividends.append((symbol, ex_date, rate, announced))

    def add_restructuring(self, kind, symbol, day, announced=date.min, **fields):
        """`kind` and `fields` are Alpaca's own. The test changes the account itself."""
        self.restructurings.append((kind, symbol, day, announced, fields))

    def add_news(self, symbol, published, headline, updated=None):
        self.stories.append((symbol, published, updated or published, headline))

    def answer(self, path, query):
        match path:
            case "/v2/stocks/bars":
                return self._bars(query)
            case "/v1/corporate-actions":
                return self._corporate_actions(query)
            case "/v1beta1/news":
                return self._news(query)
            case "/v1beta1/screener/stocks/most-actives":
                symbols = self.most_active[: int(query["top"])]
                return {"most_actives": [{"symbol": spelt_for_alpaca(name)} for name in symbols]}
            case "/v1beta1/screener/stocks/movers":
                return self._movers(int(query["top"]))
        raise ErrorReply(404, {"code": 40410000, "message": "endpoint not found"})

    def _bars(self, query):
        start, end = self._span(query)
        too_recent = "end" in query and end > datetime.now(UTC) - timedelta(minutes=15)
        if too_recent and query.get("feed", "sip") == "sip":
            message = "subscription does not permit querying recent SIP data"
            raise ErrorReply(403, {"message": message})
        if start > end:
            raise ErrorReply(400, {"message": "end should not be before start"})
        rows = [
            (spelt_for_alpaca(symbol), _bar_json(day, *bar))
            for symbol in _symbols(query)
            for day, bar in sorted(self.bars[symbol].items())
            if self._has_come(day) and start <= at(day, 0) <= end
        ]
        return self._grouped_page("bars", rows, query)

    def _corporate_actions(self, query):
        rows = []
        for symbol, ex_date, new, old, announced in self.splits:
            kind = "forward_splits" if new > old else "reverse_splits"
            rates = {"new_rate": new, "old_rate": old}
            rows.append((kind, symbol, ex_date, ex_date, announced, rates))
        for symbol, ex_date, rate, announced in self.dividends:
            paid = ex_date + DIVIDEND_PROCESSING
            rows.append(("cash_dividends", symbol, ex_date, paid, announced, {"rate": float(rate)}))
        symbols = _symbols(query) if "symbols" in query else []
        cusips = query["cusips"].split(",") if "cusips" in query else []
        listed = [
            (kind, {"symbol": spelt_for_alpaca(symbol), "ex_date": str(ex_date), **rates})
            for kind, symbol, ex_date, processed, announced, rates in rows
            if symbol in symbols
            and self._has_come(announced)
            and query["start"] <= str(processed) <= query["end"]
        ]
        for kind, symbol, day, announced, fields in self.restructurings:
            owner, dated = _RESTRUCTURINGS[kind]
            named = {symbol, fields.get("new_symbol"), fields.get("acquirer_symbol")}
            in_range = query["start"] <= str(day) <= query["end"]
            its_cusips = {value for name, value in fields.items() if name.endswith("cusip")}
            is_asked_for = named.intersection(symbols) or its_cusips.intersection(cusips)
            if is_asked_for and self._has_come(announced) and in_range:
                days = {"process_date": str(day), dated: str(day)}
                listed.append((kind, {owner: spelt_for_alpaca(symbol), **days, **fields}))
        return self._grouped_page("corporate_actions", listed, query)

    def _news(self, query):
        start, end = self._span(query)
        symbols = _symbols(query)
        stories = [
            {
                "headline": headline,
                "created_at": stamp(created),
                "updated_at": stamp(updated),
                "source": "benzinga",
                "url": f"https://news.example/{number}",
                "symbols": [spelt_for_alpaca(symbol)],
            }
            for number, (symbol, created, updated, headline) in enumerate(self.stories)
            if symbol in symbols and self._has_come(created.date())
        ]
        stories = [
            story
            for story in stories
            if start <= datetime.fromisoformat(story[self.news_selected_by]) <= end
        ]
        stories.sort(key=lambda story: story["updated_at"], reverse=query.get("sort") != "asc")
        page, token = self._page(stories, query)
        return {"news": page, "next_page_token": token}

    def _movers(self, top):
        movers = [
            {"symbol": spelt_for_alpaca(symbol), "percent_change": change}
            for symbol, change in sorted(self.movers.items(), key=lambda move: -abs(move[1]))
        ]
        return {
            "gainers": [mover for mover in movers if mover["percent_change"] > 0][:top],
            "losers": [mover for mover in movers if mover["percent_change"] < 0][:top],
        }

    def _has_come(self, day):
        return self.today is None or day <= self.today

    def _span(self, query):
        now = datetime.now(UTC)
        start = datetime.fromisoformat(query["start"]) if "start" in query else at(now.date(), 0)
        return start, datetime.fromisoformat(query["end"]) if "end" in query else now

    def _page(self, rows, query):
        first = int(query.get("page_token", 0))
        last = first + min(self.page_size, int(query.get("limit", self.page_size)))
        return rows[first:last], str(last) if last < len(rows) else None

    def _grouped_page(self, name, rows, query):
        page, token = self._page(rows, query)
        groups = defaultdict(list)
        for group, row in page:
            groups[group].append(row)
        return {name: groups, "next_page_token": token}


def _symbols(query):
    spellings = query["symbols"].split(",")
    for spelt in spellings:
        if canonical(spelt) is None:
            raise ErrorReply(400, {"message": f"invalid symbol: {spelt}"})
    return [canonical(spelt) for spelt in spellings]


def _bar_json(day, open_, high, low, close, volume=1_000_000):
    values = map(float, (open_, high, low, close, volume))
    return {"t": stamp(at(day, 0)), **dict(zip("ohlcv", values, strict=True))}
