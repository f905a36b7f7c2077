"""What one symbol's rows must be like to count as daily bars. The core checks the prices."""

from datetime import date

import numpy as np

from trader_core import InputError
from trader_plugins.feeds.files.problems import place, setting
from trader_plugins.feeds.files.quotes import Quotes
from trader_plugins.feeds.files.schemas import OHLC


def in_order(quotes: Quotes) -> Quotes:
    """Return the rows oldest first, without exact repeats."""
    if (quotes.days[1:] > quotes.days[:-1]).all():
        return quotes
    quotes = quotes[np.argsort(quotes.days, kind="stable")]
    repeat = quotes.days[1:] == quotes.days[:-1]
    for column in quotes.values.values():
        is_nan = column != column
        repeat &= (column[1:] == column[:-1]) | (is_nan[1:] & is_nan[:-1])
    return quotes[np.append(True, ~repeat)]


def daily_bars(symbol: str, quotes: Quotes, thinly_traded: bool) -> Quotes:
    """Return the rows that are meant as bars, out of rows that are in order."""
    bars = _traded(quotes)
    if not len(bars):
        raise InputError(
            f"{quotes.path} has no rows with an open, high, low and close for {symbol}."
        )
    _refuse_intraday(symbol, bars)
    if not thinly_traded:
        _refuse_weekly(symbol, bars)
    return bars


def flawed_cells(quotes: Quotes, bars: Quotes) -> dict[date, str]:
    """Return what is wrong in a day's cells that the core could not see in its bar."""
    flaws = {}
    for field in quotes.values.keys() & {"volume", "dividend", "split"}:
        for row in np.flatnonzero(quotes.values[field] < 0):
            day, value = quotes.days[row].item(), quotes.values[field][row]
            flaws[day] = f"the {field} {value:.10g} is negative"
    for field in reversed(OHLC):
        for day in bars.days[np.isnan(bars.values[field])].tolist():
            flaws[day] = f"the {field} is missing"
    return flaws


def _traded(quotes: Quotes) -> Quotes:
    """Leave out days without trades, which have at most a close, and an unfinished last day."""
    blank = {field: np.isnan(quotes.values[field]) for field in OHLC}
    idle = blank["open"] & blank["high"] & blank["low"]
    idle[-1:] |= blank["close"][-1:]
    return quotes[~idle] if idle.any() else quotes


def _refuse_intraday(symbol: str, bars: Quotes) -> None:
    same_day = bars.days[1:] == bars.days[:-1]
    if same_day.sum() > max(2, len(bars) / 3):
        row = same_day.argmax()
        raise InputError(
            f"{place(bars.path, bars.lines[row + 1])}: {symbol} has several rows for "
            f"{bars.days[row]}, and for most days. They look like intraday bars, or like several "
            "symbols without a symbol column. Export daily bars."
        )


def _refuse_weekly(symbol: str, bars: Quotes) -> None:
    gaps = np.diff(bars.days).astype(int)
    long_gaps = gaps > 5
    if long_gaps.sum() > max(1, len(gaps) / 2):
        advice = setting(f'thinly_traded = ["{symbol}"]')
        raise InputError(
            f"{place(bars.path, bars.lines[long_gaps.argmax() + 1])}: the rows of {symbol} are "
            f"about {np.median(gaps):.0f} days apart, like weekly or monthly bars. Export daily "
            f"bars or, if it really trades so seldom, {advice}."
        )
