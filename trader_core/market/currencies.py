"""Finds the exchange rates among a feed's bars, under names such as EURUSD=X."""

from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal

import numpy as np

from trader_core.api.bars import Bars

_HUNDREDTHS = {"GBp": "GBP", "GBX": "GBP", "ZAc": "ZAR", "ZAC": "ZAR", "ILA": "ILS"}
_OLDEST_RATE = np.timedelta64(7, "D")


def pairs_for(currency: str, account: str) -> list[str]:
    """Return the two symbols that would give its rate, the inverse one first."""
    theirs, ours = _HUNDREDTHS.get(currency, currency), _HUNDREDTHS.get(account, account)
    return [] if theirs == ours else [f"{ours}{theirs}=X", f"{theirs}{ours}=X"]


def rates_of(
    currency: str, account: str, sessions: Sequence[date], load: Callable[[str], Bars | None]
) -> dict[date, Decimal]:
    """Return what one unit is in the account's currency, on each session that has a rate.

    A currency's day ends after any exchange's, so a session gets the close of the day before.
    """
    scale = 100.0 ** ((account in _HUNDREDTHS) - (currency in _HUNDREDTHS))
    if not (pairs := pairs_for(currency, account)):
        return dict.fromkeys(sessions, Decimal(repr(scale)))
    days = np.array(sessions, "datetime64[D]")
    for pair, power in zip(pairs, (-1, 1), strict=True):
        if bars := load(pair):
            rows = bars.dates.searchsorted(days) - 1
            usable = (rows >= 0) & (days - bars.dates[rows] <= _OLDEST_RATE)
            rates = scale * bars.close[rows[usable]] ** power
            known = zip(days[usable].tolist(), rates.tolist(), strict=True)
            return {day: Decimal(f"{rate:.8g}") for day, rate in known}
    return {}
