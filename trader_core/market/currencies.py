"""Finds exchange rates among a feed's series, under names such as EURUSD=X."""

from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, Series

_HUNDREDTHS = {"GBp": "GBP", "GBX": "GBP", "ZAc": "ZAR", "ZAC": "ZAR", "ILA": "ILS"}
_OLDEST_RATE = np.timedelta64(7, "D")
_CROSSED_THROUGH = ("USD", "EUR")

Loader = Callable[[str], Bars | None]


def is_rate(symbol: str) -> bool:
    """Tell whether a symbol names an exchange rate, which has one value a day and never trades."""
    return symbol.endswith("=X")


def whole_unit(currency: str) -> str:
    """Return the currency of which this one is the hundredth, as pence are of pounds, or itself."""
    return _HUNDREDTHS.get(currency, currency)


def pairs_for(currency: str, account: str) -> list[str]:
    """Return the two symbols under which a feed may have a currency's rate to the account's.

    For EUR in a USD account they are USDEUR=X, the inverse, and then EURUSD=X. The list is empty if
    the two are the same but for their unit, such as pence and pounds.
    """
    theirs, ours = whole_unit(currency), whole_unit(account)
    return [] if theirs == ours else [f"{ours}{theirs}=X", f"{theirs}{ours}=X"]


def rates_of(
    currency: str, account: str, sessions: Sequence[date], load: Loader
) -> dict[date, Decimal]:
    """Return what one unit of `currency` is worth in the account's, on each session with a rate.

    Where the feed has no series for the two, the rate is crossed through the dollar or the euro.
    `load` returns the bars of a symbol such as EURUSD=X, or None.
    """
    days = np.array(sessions, "datetime64[D]")
    rates = _direct_rates(currency, account, days, load)
    for third in _CROSSED_THROUGH:
        if rates is not None:
            break
        first = _direct_rates(currency, third, days, load)
        if first is not None:
            second = _direct_rates(third, account, days, load)
            rates = None if second is None else first * second
    if rates is None:
        return {}
    scale = _units_per_whole(account) / _units_per_whole(currency)
    known = zip(sessions, (rates * scale).tolist(), strict=True)
    return {day: Decimal(f"{rate:.8g}") for day, rate in known if rate > 0}


def _units_per_whole(currency: str) -> int:
    """Return 100 for a currency such as pence, and 1 for any other."""
    return 100 if currency in _HUNDREDTHS else 1


def _direct_rates(
    currency: str, account: str, days: NDArray[np.datetime64], load: Loader
) -> Series | None:
    """Return each day's rate between the whole units, or NaN. None if the feed has no such series.

    A currency's day ends after any exchange's, so a session gets the value of the day before.
    """
    if not (pairs := pairs_for(currency, account)):
        return np.ones(len(days))
    for pair, power in zip(pairs, (-1, 1), strict=True):
        if bars := load(pair):
            rows = bars.dates.searchsorted(days) - 1
            usable = (rows >= 0) & (days - bars.dates[rows] <= _OLDEST_RATE)
            return np.where(usable, bars.close[rows] ** power, np.nan)
    return None
