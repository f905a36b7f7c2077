"""Daily bars as traded. They follow the ticker's present owner back through its renames."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from trader_core import Bars
from trader_plugins.alpaca.connection import NEW_YORK, Connection, is_invalid_symbol, to_alpaca
from trader_plugins.http import Refusal

FREE_PLAN_DELAY = timedelta(minutes=16)  # Fifteen, and one for a clock that runs fast.


def daily_bars(data: Connection, symbol: str, start: date) -> Bars:
    """Return the bars from `start` on. A symbol that Alpaca does not know has none."""
    try:
        return data.call("bars", lambda: _fetch_bars(data, symbol, start))
    except Refusal as refusal:
        if not is_invalid_symbol(refusal):
            raise
        return Bars([], [], [], [], [], [])


def _fetch_bars(data: Connection, symbol: str, start: date) -> Bars:
    """Request unadjusted daily bars, from `start` to the latest that the free plan allows."""
    from trader_plugins.alpaca import sdk

    since = datetime.combine(start, time.min, NEW_YORK)
    until = datetime.now(UTC) - FREE_PLAN_DELAY
    request = sdk.StockBarsRequest(
        symbol_or_symbols=to_alpaca(symbol),
        timeframe=sdk.TimeFrame.Day,
        start=min(since, until).astimezone(UTC),
        end=until.astimezone(UTC),
        adjustment=sdk.Adjustment.RAW,
        feed=sdk.DataFeed.SIP,
    )
    reply: Any = data.client(sdk.StockHistoricalDataClient).get_stock_bars(request)
    rows = reply.get(to_alpaca(symbol)) or []
    days = [datetime.fromisoformat(row["t"]).astimezone(NEW_YORK).date() for row in rows]
    return Bars(days, *([row[column] for row in rows] for column in "ohlcv"))
