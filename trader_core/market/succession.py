"""Joins a renamed company's prices to those of its old symbol."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date

import numpy as np

from trader_core.api.bars import Bars
from trader_core.market.adjustment import row_of
from trader_core.market.prices import Prices
from trader_core.market.screening import Screening


def successors(prices: Iterable[Prices], since: date) -> set[str]:
    """Return the symbols whose shares a holder has been given since that day."""
    return {
        symbol
        for one in prices
        for day, ex in one.actions().items()
        if day >= since
        for symbol, _ in ex.new_shares
    }


def follow_renames(
    prices: Mapping[str, Prices], traded: Collection[str], screening: Callable[[str], Screening]
) -> dict[str, Prices]:
    """Give a new symbol its past, and a rename what else is listed for that open.

    A symbol that is `traded` beside its old one gets no past, or a book could buy it twice.
    """
    joined = dict(prices)
    renames = [(d, s) for s, p in prices.items() for d, ex in p.endings.items() if ex.is_rename]
    for day, symbol in sorted(renames):
        old = joined[symbol]
        ending = old.endings[day]
        [(name, _)] = ending.new_shares
        if name not in joined:
            continue
        new, row = joined[name], row_of(joined[name].bars, day)
        if row < len(new.bars) and (same_open := new.ex_dates.get(row) if row else new.opening):
            ending = ending._replace(
                split=same_open.split if ending.split == 1 else ending.split,
                dividend=ending.dividend or same_open.dividend,
            )
            joined[symbol] = replace(old, endings={**old.endings, day: ending})
        past = old.bars[: row_of(old.bars, day)]
        if row == 0 and len(past) and not (symbol in traded and name in traded):
            columns = zip(past.columns(), new.bars.columns(), strict=True)
            bars = Bars(np.append(past.dates, new.bars.dates), *(np.append(*c) for c in columns))
            ex_dates = {at: ex for at, ex in old.ex_dates.items() if at < len(past)}
            if len(new.bars) and (ending.split != 1 or ending.dividend):
                ex_dates[len(past)] = ending._replace(new_shares=(), payout=None)
            ex_dates |= {at + len(past): ex for at, ex in new.ex_dates.items()}
            whole = replace(new, bars=bars, ex_dates=ex_dates)
            joined[name] = screening(name).joined_at(whole, len(past))
    return joined
