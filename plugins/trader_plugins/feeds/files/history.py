"""Checks one symbol's rows, and makes a `History` of them: bars, basis, actions and currency."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np

from trader_core import Bars, Basis, History, InputError, Series
from trader_plugins.feeds.files.adjustments import (
    adjustment_steps,
    implied_events,
    listed_dividends,
    listed_splits,
    omits_a_split,
    with_usable_adjusted_close,
)
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.messages import place, refuse_any, setting
from trader_plugins.feeds.files.price_rows import Quotes
from trader_plugins.feeds.files.rates import is_rate
from trader_plugins.feeds.files.schemas import OHLC, fold

_AS_TRADED_HEADINGS = ("splitcoefficient", "splitfactor")  # Alpha Vantage, Tiingo
_YFINANCE_HEADING = "stocksplits"
_VISIBLE_SPLIT = np.log(1.19)
"""A smaller split cannot be told from an ordinary move in the price."""

_CODE = re.compile("(?!NAN)[A-Z]{2}[A-Za-z]")
_HUNDREDTHS = ("GBp", "ZAc")
_SPELLINGS = {
    "GBX": "GBp", "P": "GBp", "PENCE": "GBp", "ZAC": "ZAc", "ZAX": "ZAc", "ILX": "ILA",
    "€": "EUR", "EURO": "EUR", "£": "GBP", "US$": "USD", "US DOLLAR": "USD", "YEN": "JPY",
    "RMB": "CNY",
}  # fmt: skip


def to_history(symbol: str, quotes: Quotes, config: FilesConfig) -> History:
    """Rows that the core will refuse are passed on to it, and play no part in what is inferred."""
    if is_rate(symbol):
        close = quotes.values["close"]
        quotes = replace(quotes, values=dict.fromkeys(OHLC, close))[~np.isnan(close)]
        rates = daily_bars(symbol, in_order(quotes), thinly_traded=symbol in config.thinly_traded)
        return History(_bars(rates), "as_traded", lists_splits=True)
    quotes = in_order(quotes)
    rows = daily_bars(symbol, quotes, thinly_traded=symbol in config.thinly_traded)
    flaws = flawed_cells(quotes, rows)
    priced = np.all([rows.values[field] > 0 for field in OHLC], axis=0)
    priced[1:] &= rows.days[1:] != rows.days[:-1]
    history = _history(quotes, rows if priced.all() else rows[priced], config)
    if not priced.all():
        columns = zip(history.bars.columns(), _bars(rows[~priced]).columns(), strict=True)
        days = np.append(history.bars.dates, rows.days[~priced])
        history = replace(history, bars=Bars(days, *(np.append(*pair) for pair in columns)))
    return replace(history, flaws={**history.flaws, **flaws}, currency=currency_of(symbol, rows))


def _history(quotes: Quotes, bars: Quotes, config: FilesConfig) -> History:
    has_adjusted_close = "adj_close" in bars.values and bool((bars.values["adj_close"] > 0).any())
    splits = listed_splits(quotes)
    history = History(
        _bars(bars),
        config.basis or _basis(bars, splits, has_adjusted_close),
        splits,
        listed_dividends(quotes),
        lists_splits="split" in bars.values or has_adjusted_close,
    )
    if not has_adjusted_close:
        return history
    if not bars.values.keys() >= {"split", "dividend"}:
        return _with_implied_events(history, bars)
    # A column that misses one split cannot vouch for a fall, so the core must check the jumps.
    return replace(history, lists_splits=not omits_a_split(bars, {*splits, *history.dividends}))


def _bars(bars: Quotes, scale: Series | float = 1.0) -> Bars:
    open_, high, low, close = (bars.values[field] * scale for field in OHLC)
    volume = bars.values.get("volume", np.full(len(bars), np.nan))
    return Bars(bars.days, open_, high, low, close, volume)


def _with_implied_events(history: History, bars: Quotes) -> History:
    """Events keep the file's own prices, so they are preferred to scaling the prices."""
    as_traded = history.basis == "as_traded"
    bars, flaws = with_usable_adjusted_close(bars)
    events = implied_events(bars, history.splits if as_traded else {})
    if events is None:
        scale = bars.values["adj_close"] / bars.values["close"]
        return History(_bars(bars, scale), "adjusted", lists_splits=True, flaws=flaws)
    splits, dividends = events
    return replace(
        history,
        basis="as_traded" if splits or as_traded else "split_adjusted",
        splits=splits or history.splits,
        dividends=history.dividends if "dividend" in bars.values else dividends,
        flaws=flaws,
    )


def _basis(bars: Quotes, splits: Mapping[date, float], has_adjusted_close: bool) -> Basis:
    heading = fold(bars.headings.get("split", ""))
    if heading in _AS_TRADED_HEADINGS:
        return "as_traded"
    jumps = _jumps_at_splits(bars, splits, has_adjusted_close)
    seen = set(jumps.values()) - {None}
    if seen == {True}:
        return "as_traded"
    if heading == _YFINANCE_HEADING:
        return "split_adjusted" if has_adjusted_close else "adjusted"
    if seen == {False}:
        return "split_adjusted"
    _refuse_unclear_splits(bars, jumps)
    if has_adjusted_close:
        return "split_adjusted"
    return "as_traded" if bars.values.keys() & {"split", "dividend"} else "adjusted"


def _jumps_at_splits(
    bars: Quotes, splits: Mapping[date, float], has_adjusted_close: bool
) -> dict[int, bool | None]:
    """Tell for each split's row whether the prices jump by its ratio; None if that is unclear."""
    jumps: dict[int, bool | None] = {}
    for day, ratio in splits.items():
        row = int(bars.days.searchsorted(np.datetime64(day)))
        if not 0 < row < len(bars):
            continue
        if has_adjusted_close and (bars.values["adj_close"][row - 1 : row + 1] > 0).all():
            step = adjustment_steps(bars[np.array([row - 1, row])])[1]
        elif abs(np.log(ratio)) > _VISIBLE_SPLIT:
            step = bars.values["close"][row - 1] / bars.values["open"][row]
        else:
            jumps[row] = None
            continue
        jumps[row] = bool(np.log(step) / np.log(ratio) > 0.5)
    return jumps


def _refuse_unclear_splits(bars: Quotes, jumps: Mapping[int, bool | None]) -> None:
    verbs = {True: "jump", False: "do not jump", None: "may or may not jump"}
    faults = (
        (int(bars.lines[row]), f"prices {verbs[jump]} with the split on {bars.days[row]}")
        for row, jump in jumps.items()
    )
    advice = setting('basis = "as_traded", "split_adjusted" or "adjusted"')
    refuse_any(bars.path, faults, f"Correct the splits or, to say what the prices are, {advice}.")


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


def currency_of(symbol: str, quotes: Quotes) -> str | None:
    """Return the one currency that a symbol's rows name, if they name any. `$` names none."""
    if "currency" not in quotes.values:
        return None
    cells = quotes.values["currency"].tolist()
    codes = {cell: code for cell in dict.fromkeys(cells) if _CODE.fullmatch(code := _code(cell))}
    first = next(iter(codes.values()), None)
    for cell, code in codes.items():
        if code != first:
            line = int(quotes.lines[cells.index(cell)])
            fault = f"{symbol} is in {code} here, and in {first} before"
            remedy = "Convert its prices to one currency, or keep only the rows of one listing."
            refuse_any(quotes.path, [(line, fault)], remedy)
    return first


def _code(cell: str) -> str:
    """Letter case tells pence from pounds only in GBp."""
    return cell if cell in _HUNDREDTHS else _SPELLINGS.get(cell.upper(), cell.upper())
