"""What one symbol's rows must be like to count as daily bars."""

from collections.abc import Iterator

import numpy as np

from trader_core import InputError
from trader_plugins.feeds.files.cells import Mask
from trader_plugins.feeds.files.problems import FaultyLines, setting
from trader_plugins.feeds.files.quotes import Quotes
from trader_plugins.feeds.files.schemas import OHLC

Faults = Iterator[tuple[int, str]]

_STRAY_FACTOR = 2
"""Real files have opens and closes a little outside the day's range, but not by this factor."""


def in_order(quotes: Quotes) -> Quotes:
    """Return the rows oldest first, without exact repeats."""
    if (quotes.days[1:] > quotes.days[:-1]).all():
        return quotes
    quotes = quotes[np.argsort(quotes.days, kind="stable")]
    repeat = quotes.days[1:] == quotes.days[:-1]
    for column in quotes.values.values():
        repeat &= (column[1:] == column[:-1]) | (np.isnan(column[1:]) & np.isnan(column[:-1]))
    return quotes[np.append(True, ~repeat)]


def checked_bars(symbol: str, quotes: Quotes, thinly_traded: bool) -> Quotes:
    """Return the rows that are bars, out of rows that are in order."""
    bars = _traded(quotes)
    if not len(bars):
        raise InputError(
            f"{quotes.path} has no rows with an open, high, low and close for {symbol}."
        )
    _refuse_intraday(symbol, bars)
    problems = FaultyLines(quotes.path)
    problems.add(_conflicts(symbol, bars), "Keep one row for each date.")
    problems.add(_bad_prices(bars), "Correct the prices, or delete the row.")
    problems.add(_negatives(quotes), "Correct or clear the cell.")
    problems.raise_any()
    if not thinly_traded:
        _refuse_weekly(symbol, bars)
    return bars


def _traded(quotes: Quotes) -> Quotes:
    """Leave out days without trades, which have at most a close, and an unfinished last day."""
    blank = {field: np.isnan(quotes.values[field]) for field in OHLC}
    idle = blank["open"] & blank["high"] & blank["low"]
    idle[-1] |= blank["close"][-1]
    return quotes[~idle] if idle.any() else quotes


def _where(quotes: Quotes, rows: Mask, field: str, fault: str) -> Faults:
    for row in np.flatnonzero(rows):
        value = quotes.values[field][row]
        subject = field if np.isnan(value) else f"{field} {value:.10g}"
        yield int(quotes.lines[row]), f"the {subject} on {quotes.days[row]} {fault}"


def _bad_prices(bars: Quotes) -> Faults:
    high, low = bars.values["high"], bars.values["low"]
    for field in OHLC:
        yield from _where(bars, np.isnan(bars.values[field]), field, "is missing")
        yield from _where(bars, bars.values[field] <= 0, field, "is not above zero")
    yield from _where(bars, (high < low) & (high > 0), "high", "is below the low")
    for field in ("open", "close"):
        price = bars.values[field]
        stray = (price / _STRAY_FACTOR > high) | (price < low / _STRAY_FACTOR)
        stray &= (price > 0) & (high >= low)
        yield from _where(bars, stray, field, "is far outside that day's high and low")


def _negatives(quotes: Quotes) -> Faults:
    for field in ("volume", "dividend", "split"):
        if field in quotes.values:
            yield from _where(quotes, quotes.values[field] < 0, field, "is negative")


def _conflicts(symbol: str, bars: Quotes) -> Faults:
    for row in np.flatnonzero(bars.days[1:] == bars.days[:-1]):
        fault = f"{symbol} has a different row for {bars.days[row]} on line {bars.lines[row]}"
        yield int(bars.lines[row + 1]), fault


def _refuse_intraday(symbol: str, bars: Quotes) -> None:
    same_day = bars.days[1:] == bars.days[:-1]
    if same_day.sum() > max(2, len(bars) / 3):
        row = same_day.argmax()
        raise InputError(
            f"{bars.path}, line {bars.lines[row + 1]}: {symbol} has several rows for "
            f"{bars.days[row]}, and for most days. They look like intraday bars, or like several "
            "symbols without a symbol column. Export daily bars."
        )


def _refuse_weekly(symbol: str, bars: Quotes) -> None:
    gaps = np.diff(bars.days).astype(int)
    long_gaps = gaps > 5
    if long_gaps.sum() > max(1, len(gaps) / 2):
        advice = setting(f'thinly_traded = ["{symbol}"]')
        raise InputError(
            f"{bars.path}, line {bars.lines[long_gaps.argmax() + 1]}: the rows of {symbol} are "
            f"about {np.median(gaps):.0f} days apart, like weekly or monthly bars. Export daily "
            f"bars or, if it really trades so seldom, {advice}."
        )
