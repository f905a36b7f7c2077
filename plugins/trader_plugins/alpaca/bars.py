"""Daily bars as traded. They follow a company through its renames."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any

from trader_core import Bars
from trader_plugins.alpaca.connection import NEW_YORK, Connection, to_alpaca, without_invalid

FREE_PLAN_DELAY = timedelta(minutes=16)  # Fifteen, and one for a clock that runs fast.
_PAGE = 10_000
_NO_BARS = Bars([], [], [], [], [], [])


def daily_bars(
    data: Connection,
    symbols: Sequence[str],
    start: date,
    end: date | None = None,
    named_on: date | None = None,
) -> dict[str, Bars]:
    """Return each symbol's bars from `start` to `end`, or to the latest that the free plan allows.

    They are those of the company that had the ticker on the day `named_on`, or else has it today. A
    symbol that Alpaca does not know has none.
    """
    until = datetime.now(UTC) - FREE_PLAN_DELAY
    if end:
        until = min(until, datetime.combine(end, time(23, 59), NEW_YORK))
    since = min(datetime.combine(start, time.min, NEW_YORK), until)
    query = {
        "timeframe": "1Day",
        "start": since.astimezone(UTC).isoformat(),
        "end": until.astimezone(UTC).isoformat(),
        "adjustment": "raw",
        "feed": "sip",
        "asof": named_on and str(named_on),
        "limit": _PAGE,
    }
    found, _ = without_invalid(list(map(to_alpaca, symbols)), partial(_fetch_bars, data, query))
    return {symbol: (found or {}).get(to_alpaca(symbol), _NO_BARS) for symbol in symbols}


def _fetch_bars(
    data: Connection, query: Mapping[str, object], tickers: Sequence[str]
) -> dict[str, Bars]:
    """Request every page of these tickers' bars. A page that fails is retried alone."""
    query = {**query, "symbols": ",".join(tickers)}
    rows: dict[str, list[tuple[Any, ...]]] = {}
    token = None
    while True:
        page, token = data.call("bars", partial(_fetch_page, data, query, token))
        for ticker, more in page.items():
            rows.setdefault(ticker, []).extend(more)
        if not token:
            return {ticker: Bars(*zip(*own, strict=True)) for ticker, own in rows.items() if own}


def _fetch_page(
    data: Connection, query: Mapping[str, object], token: str | None
) -> tuple[dict[str, list[tuple[Any, ...]]], str | None]:
    """Request one page. Return each ticker's rows of day, prices and volume, and the next token."""
    from trader_plugins.alpaca import sdk

    client = data.client(sdk.StockHistoricalDataClient)
    reply: Any = client.get("/stocks/bars", {**query, "page_token": token})
    page = {ticker: list(map(_read_bar, bars)) for ticker, bars in reply["bars"].items()}
    return page, reply.get("next_page_token")


def _read_bar(bar: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return a bar's day, open, high, low, close and volume. A null becomes NaN."""
    day = datetime.fromisoformat(bar["t"]).astimezone(NEW_YORK).date()
    return day, *(float("nan" if bar[column] is None else bar[column]) for column in "ohlcv")
