"""Checks one symbol's rows, and makes a `History` of them: bars, basis, actions and currency."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import numpy as np

from trader_core import Bars, Basis, History, InputError, Series
from trader_plugins.feeds.files.adjustments import (
    adjustment_steps,
    implied_actions,
    listed_dividends,
    listed_splits,
    omits_a_split,
    with_usable_adjusted_close,
)
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.messages import describe_line, refuse_lines, setting_advice
from trader_plugins.feeds.files.price_rows import PriceRows
from trader_plugins.feeds.files.rates import is_rate
from trader_plugins.feeds.files.schemas import OHLC, fold_heading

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


def to_history(symbol: str, price_rows: PriceRows, config: FilesConfig) -> History:
    """Turn one symbol's rows into its `History`.

    Rows that the core will refuse are passed on to it, and play no part in what is inferred.
    """
    if is_rate(symbol):
        close = price_rows.values["close"]
        price_rows = replace(price_rows, values=dict.fromkeys(OHLC, close))[~np.isnan(close)]
        rates = _daily_rows(
            symbol,
            _sorted_without_repeats(price_rows),
            thinly_traded=symbol in config.thinly_traded,
        )
        return History(_to_bars(rates), "as_traded", lists_splits=True)
    price_rows = _sorted_without_repeats(price_rows)
    rows = _daily_rows(symbol, price_rows, thinly_traded=symbol in config.thinly_traded)
    flaws = _bad_cells(price_rows, rows)
    priced = np.all([rows.values[field] > 0 for field in OHLC], axis=0)
    priced[1:] &= rows.days[1:] != rows.days[:-1]
    history = _infer_history(price_rows, rows if priced.all() else rows[priced], config)
    if not priced.all():
        columns = zip(history.bars.columns(), _to_bars(rows[~priced]).columns(), strict=True)
        days = np.append(history.bars.dates, rows.days[~priced])
        history = replace(history, bars=Bars(days, *(np.append(*pair) for pair in columns)))
    return replace(history, flaws={**history.flaws, **flaws}, currency=_currency_of(symbol, rows))


def _infer_history(price_rows: PriceRows, bars: PriceRows, config: FilesConfig) -> History:
    """Build a `History`, inferring what the prices are adjusted for, and any unlisted actions.

    `bars` are the rows with valid prices. `price_rows` are all the rows, since a split or a
    dividend may be listed on a day with no bar.
    """
    has_adjusted_close = "adj_close" in bars.values and bool((bars.values["adj_close"] > 0).any())
    splits = listed_splits(price_rows)
    history = History(
        _to_bars(bars),
        config.basis or _infer_basis(bars, splits, has_adjusted_close),
        splits,
        listed_dividends(price_rows),
        lists_splits="split" in bars.values or has_adjusted_close,
    )
    if not has_adjusted_close:
        return history
    if not bars.values.keys() >= {"split", "dividend"}:
        return _with_implied_actions(history, bars)
    # A column that misses one split cannot vouch for a fall, so the core must check the jumps.
    return replace(history, lists_splits=not omits_a_split(bars, {*splits, *history.dividends}))


def _to_bars(bars: PriceRows, scale: Series | float = 1.0) -> Bars:
    """Convert rows to `Bars`, with the prices multiplied by `scale`."""
    open_, high, low, close = (bars.values[field] * scale for field in OHLC)
    volume = bars.values.get("volume", np.full(len(bars), np.nan))
    return Bars(bars.days, open_, high, low, close, volume)


def _with_implied_actions(history: History, bars: PriceRows) -> History:
    """Add the splits and dividends that the adjusted close implies.

    If they cannot be made out, the prices are scaled to the adjusted close instead.
    """
    as_traded = history.basis == "as_traded"
    bars, flaws = with_usable_adjusted_close(bars)
    implied = implied_actions(bars, history.splits if as_traded else {})
    if implied is None:
        scale = bars.values["adj_close"] / bars.values["close"]
        return History(_to_bars(bars, scale), "adjusted", lists_splits=True, flaws=flaws)
    splits, dividends = implied
    return replace(
        history,
        basis="as_traded" if splits or as_traded else "split_adjusted",
        splits=splits or history.splits,
        dividends=history.dividends if "dividend" in bars.values else dividends,
        flaws=flaws,
    )


def _infer_basis(bars: PriceRows, splits: Mapping[date, float], has_adjusted_close: bool) -> Basis:
    """Infer what the prices are adjusted for, from the columns and the jumps at splits."""
    heading = fold_heading(bars.headings.get("split", ""))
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
    bars: PriceRows, splits: Mapping[date, float], has_adjusted_close: bool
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


def _refuse_unclear_splits(bars: PriceRows, jumps: Mapping[int, bool | None]) -> None:
    """Raise `InputError` for splits that leave open whether prices are adjusted, if there are any.

    `jumps` says, by each split's row, whether the prices jump with it, or None if that is unclear.
    """
    verbs = {True: "jump", False: "do not jump", None: "may or may not jump"}
    faults = (
        (int(bars.lines[row]), f"prices {verbs[jump]} with the split on {bars.days[row]}")
        for row, jump in jumps.items()
    )
    advice = setting_advice('basis = "as_traded", "split_adjusted" or "adjusted"')
    refuse_lines(bars.path, faults, f"Correct the splits or, to say what the prices are, {advice}.")


def _sorted_without_repeats(price_rows: PriceRows) -> PriceRows:
    """Return the rows oldest first, without exact repeats."""
    if (price_rows.days[1:] > price_rows.days[:-1]).all():
        return price_rows
    price_rows = price_rows[np.argsort(price_rows.days, kind="stable")]
    repeat = price_rows.days[1:] == price_rows.days[:-1]
    for column in price_rows.values.values():
        is_nan = column != column
        repeat &= (column[1:] == column[:-1]) | (is_nan[1:] & is_nan[:-1])
    return price_rows[np.append(True, ~repeat)]


def _daily_rows(symbol: str, price_rows: PriceRows, thinly_traded: bool) -> PriceRows:
    """Return those of the sorted rows that are bars. Raise if there are none, or not daily ones.

    With `thinly_traded`, rows that are mostly over five days apart are accepted too.
    """
    bars = _traded_rows(price_rows)
    if not len(bars):
        raise InputError(
            f"{price_rows.path} has no rows with an open, high, low and close for {symbol}."
        )
    _refuse_intraday(symbol, bars)
    if not thinly_traded:
        _refuse_weekly(symbol, bars)
    return bars


def _bad_cells(price_rows: PriceRows, bars: PriceRows) -> dict[date, str]:
    """Return, by day, each missing price and each negative volume, dividend or split."""
    flaws = {}
    for field in price_rows.values.keys() & {"volume", "dividend", "split"}:
        for row in np.flatnonzero(price_rows.values[field] < 0):
            day, value = price_rows.days[row].item(), price_rows.values[field][row]
            flaws[day] = f"the {field} {value:.10g} is negative"
    for field in reversed(OHLC):
        for day in bars.days[np.isnan(bars.values[field])].tolist():
            flaws[day] = f"the {field} is missing"
    return flaws


def _traded_rows(price_rows: PriceRows) -> PriceRows:
    """Leave out days without trades, which have at most a close, and an unfinished last day."""
    blank = {field: np.isnan(price_rows.values[field]) for field in OHLC}
    idle = blank["open"] & blank["high"] & blank["low"]
    idle[-1:] |= blank["close"][-1:]
    return price_rows[~idle] if idle.any() else price_rows


def _refuse_intraday(symbol: str, bars: PriceRows) -> None:
    """Raise if many rows share their day with another."""
    same_day = bars.days[1:] == bars.days[:-1]
    if same_day.sum() > max(2, len(bars) / 3):
        row = same_day.argmax()
        raise InputError(
            f"{describe_line(bars.path, bars.lines[row + 1])}: {symbol} has several rows for "
            f"{bars.days[row]}, and for most days. They look like intraday bars, or like several "
            "symbols without a symbol column. Export daily bars."
        )


def _refuse_weekly(symbol: str, bars: PriceRows) -> None:
    """Raise if most rows are over five days apart."""
    gaps = np.diff(bars.days).astype(int)
    long_gaps = gaps > 5
    if long_gaps.sum() > max(1, len(gaps) / 2):
        advice = setting_advice(f'thinly_traded = ["{symbol}"]')
        where = describe_line(bars.path, bars.lines[long_gaps.argmax() + 1])
        raise InputError(
            f"{where}: the rows of {symbol} are "
            f"about {np.median(gaps):.0f} days apart, like weekly or monthly bars. Export daily "
            f"bars or, if it really trades so seldom, {advice}."
        )


def _currency_of(symbol: str, price_rows: PriceRows) -> str | None:
    """Return the currency that a symbol's rows name, or None. Raise if they name two."""
    if "currency" not in price_rows.values:
        return None
    cells = price_rows.values["currency"].tolist()
    spelled = {cell: _currency_code(cell) for cell in dict.fromkeys(cells)}
    codes = {cell: code for cell, code in spelled.items() if _CODE.fullmatch(code)}
    first = next(iter(codes.values()), None)
    for cell, code in codes.items():
        if code != first:
            line = int(price_rows.lines[cells.index(cell)])
            fault = f"{symbol} is in {code} here, and in {first} before"
            remedy = "Convert its prices to one currency, or keep only the rows of one listing."
            refuse_lines(price_rows.path, [(line, fault)], remedy)
    return first


def _currency_code(cell: str) -> str:
    """Return the code for a currency as a cell spells it: EUR for €, and GBp for GBX or pence."""
    return cell if cell in _HUNDREDTHS else _SPELLINGS.get(cell.upper(), cell.upper())
