"""Alpaca's data host, serving what a test gave it. Symbols are canonical."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import urlencode

from support.alpaca_wire import at, canonical, spelt_for_alpaca, stamp
from support.http import ErrorReply

DIVIDEND_PROCESSING = timedelta(days=14)
LONGEST_URL = 8192
"""Alpaca states none. This is the default of common web servers."""
_LARGEST_PAGE = {"/v2/stocks/bars": 10_000, "/v1/corporate-actions": 1000, "/v1beta1/news": 50}
_UPDATED = attrgetter("updated")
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


class Story(NamedTuple):
    updated: datetime
    id: int
    created: datetime
    symbols: list
    headline: str
    summary: str


class Market:
    def __init__(self):
        self.today = None
        """Later bars and news are hidden. None hides nothing."""
        self.bars = defaultdict(dict)
        """`bars[symbol][day] = (open, high, low, close[, volume])`, as traded."""
        self.former_owners = defaultdict(list)
        """By ticker, the last day on which an earlier company had it, and that company's bars."""
        self.invalid = set()
        """Symbols that make a request fail, beside those that are misspelt."""
        self.names_the_invalid = True
        self.splits = []
        self.dividends = []
        self.restructurings = []
        self._stories = {}
        self._by_update = None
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

    def add_former_owner(self, ticker, until, bars):
        """With an `asof` up to the day `until`, the ticker gives these bars."""
        self.former_owners[ticker].append((until, bars))
        self.former_owners[ticker].sort(key=lambda owner: owner[0])

    def add_news(self, symbols, published, headline, updated=None, summary=""):
        """Add a story on one symbol or a list of them, and return its id."""
        number = len(self._stories)
        symbols = [symbols] if isinstance(symbols, str) else symbols
        updated = (updated or published).astimezone(UTC)
        story = Story(updated, number, published, symbols, headline, summary)
        self._stories[number] = story
        self._by_update = None
        return number

    def edit_news(self, number, updated, headline):
        """The earlier text is gone."""
        updated = updated.astimezone(UTC)
        self._stories[number] = self._stories[number]._replace(updated=updated, headline=headline)
        self._by_update = None

    def answer(self, path, query):
        if len(f"{path}?{urlencode(query)}") > LONGEST_URL:
            raise ErrorReply(414, "<html>Request-URI Too Large</html>")
        if path in _LARGEST_PAGE and int(query.get("limit", 1)) > _LARGEST_PAGE[path]:
            raise ErrorReply(400, {"message": "invalid limit: larger than the allowed maximum"})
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
        asof = date.fromisoformat(query["asof"]) if "asof" in query else date.max
        rows = [
            (spelt_for_alpaca(symbol), (day, *bar))
            for symbol in sorted(self._symbols(query))
            for day, bar in sorted(self._bars_of(symbol, asof).items())
            if self._has_come(day) and start <= at(day, 0) <= end
        ]
        reply = self._grouped_page("bars", rows, query)
        bars = {symbol: [_bar_json(*row) for row in own] for symbol, own in reply["bars"].items()}
        return reply | {"bars": bars}

    def _bars_of(self, ticker, asof):
        former = (bars for until, bars in self.former_owners[ticker] if asof <= until)
        return next(former, self.bars[ticker])

    def _corporate_actions(self, query):
        rows = []
        for symbol, ex_date, new, old, announced in self.splits:
            kind = "forward_splits" if new > old else "reverse_splits"
            rates = {"new_rate": new, "old_rate": old}
            rows.append((kind, symbol, ex_date, ex_date, announced, rates))
        for symbol, ex_date, rate, announced in self.dividends:
            paid = ex_date + DIVIDEND_PROCESSING
            rows.append(("cash_dividends", symbol, ex_date, paid, announced, {"rate": float(rate)}))
        symbols = self._symbols(query) if "symbols" in query else []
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
        symbols = set(self._symbols(query))
        if self._by_update is None:
            self._by_update = sorted(self._stories.values())
        stories = self._by_update
        by_update = self.news_selected_by == "updated_at"
        places = range(
            bisect_left(stories, start, key=_UPDATED),
            bisect_right(stories, end, key=_UPDATED) if by_update else len(stories),
        )
        if query.get("sort") != "asc":
            places = places[::-1]
        if "page_token" in query:
            places = places[places.index(int(query["page_token"])) :]
        matching = (
            place
            for place in places
            if not symbols.isdisjoint((story := stories[place]).symbols)
            and (by_update or start <= story.created <= end)
            and self._has_come(story.created.date())
        )
        page = list(islice(matching, min(self.page_size, int(query.get("limit", 10)))))
        following = next(matching, None)
        return {
            "news": [_story_json(stories[place]) for place in page],
            "next_page_token": None if following is None else str(following),
        }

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

    def _symbols(self, query):
        spellings = query["symbols"].split(",")
        for spelt in spellings:
            if canonical(spelt) is None or canonical(spelt) in self.invalid:
                message = f"invalid symbol: {spelt}" if self.names_the_invalid else "invalid symbol"
                raise ErrorReply(400, {"message": message})
        return [canonical(spelt) for spelt in spellings]


def _story_json(story):
    return {
        "id": story.id,
        "headline": story.headline,
        "summary": story.summary,
        "created_at": stamp(story.created),
        "updated_at": stamp(story.updated),
        "source": "benzinga",
        "url": f"https://news.example/{story.id}",
        "symbols": list(map(spelt_for_alpaca, story.symbols)),
    }


def _bar_json(day, open_, high, low, close, volume=1_000_000):
    values = map(float, (open_, high, low, close, volume))
    return {"t": stamp(at(day, 0)), **dict(zip("ohlcv", values, strict=True))}
