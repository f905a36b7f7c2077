"""Splits and dividends, as a file lists them or as its adjusted close implies them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date
from fractions import Fraction

import numpy as np

from trader_core import Series
from trader_plugins.feeds.files.price_rows import PriceRows

ByExDate = dict[date, float]

_FLOAT32_NOISE = 1e-5
_MAX_DRIFT = 0.002
"""How far actions may leave the total return from the adjusted close's, rounding aside."""
_SMALLEST_SPLIT = 1.24
_LARGEST_PAYOUT = 1.45
"""The step of a dividend that pays out about 30% of the price."""


def listed_dividends(price_rows: PriceRows) -> ByExDate:
    """Return the cash per share in the dividend column, by day."""
    return _listed_amounts(price_rows, "dividend", nothing=0)


def listed_splits(price_rows: PriceRows) -> ByExDate:
    """Return the ratios in the split column, by day, without the vendor's rounding error.

    Alpha Vantage, for one, writes 7 for 1 as 7.00000700001.
    """
    splits = _listed_amounts(price_rows, "split", nothing=1)
    return {day: _simple_ratio(ratio, 100, 1e-5) or ratio for day, ratio in splits.items()}


def _listed_amounts(price_rows: PriceRows, field: str, nothing: float) -> ByExDate:
    """Return a column's positive values by day, except `nothing`, such as a split of 1."""
    if field not in price_rows.values:
        return {}
    amounts = price_rows.values[field]
    listed = price_rows[(amounts > 0) & (amounts != nothing)]
    return dict(zip(listed.days.tolist(), listed.values[field].tolist(), strict=True))


def _simple_ratio(ratio: float, max_denominator: int, tolerance: float) -> float | None:
    """Return `ratio` rounded to one of small whole numbers, such as 1.5 for 1.50001.

    The smaller of the two numbers is at most `max_denominator`. None if that would change the ratio
    by more than the fraction `tolerance`.
    """
    exact = Fraction(ratio)
    if exact > 1:
        simple = exact.limit_denominator(max_denominator)
    else:
        simple = 1 / (1 / exact).limit_denominator(max_denominator)
    return float(simple) if abs(simple / exact - 1) <= tolerance else None


def adjustment_steps(bars: PriceRows) -> Series:
    """Return each day's adjusted close over its close, divided by the same for the day before.

    This step is 1 on most days, 2 on the day of a 2-for-1 split, and a little over 1 at a dividend.
    """
    factor = bars.values["adj_close"] / bars.values["close"]
    steps: Series = factor / np.append(factor[:1], factor[:-1])
    return steps


def omits_a_split(bars: PriceRows, listed: Collection[date]) -> bool:
    """Tell whether the adjusted close shows a split on a day with no listed action."""
    bars = bars[bars.values["adj_close"] > 0]
    large = abs(np.log(adjustment_steps(bars))) > np.log(_SMALLEST_SPLIT)
    return any(day not in listed for day in bars.days[large].tolist())


def implied_actions(
    bars: PriceRows, known_splits: Mapping[date, float]
) -> tuple[ByExDate, ByExDate] | None:
    """Return (split ratios, dividends), by day, that turn the close into the adjusted close.

    The splits include `known_splits`. None if the actions cannot be told from rounding, or if a
    change in the ratio of the two closes is neither a split nor a dividend.
    """
    close = bars.values["close"]
    steps = adjustment_steps(bars)
    noise = _rounding_noise(bars)
    for day, ratio in known_splits.items():
        row = bars.days.searchsorted(np.datetime64(day))
        if 0 < row < len(bars):
            steps[row] /= ratio
    has_action = abs(np.log(steps)) > noise
    drift = np.cumsum(np.where(has_action, 0, np.log(steps)))
    if (abs(drift) > _MAX_DRIFT + np.maximum.accumulate(noise)).any():
        return None

    splits = dict(known_splits)
    dividends = {}
    for row in np.flatnonzero(has_action):
        day, step = bars.days[row].item(), float(steps[row])
        is_large = max(step, 1 / step) > _SMALLEST_SPLIT
        if is_large and (split := _simple_ratio(step, 4, 1e-4 + noise[row])):
            splits[day] = split * splits.get(day, 1)
        elif 1 < step < _LARGEST_PAYOUT:
            dividends[day] = float(f"{close[row - 1] / splits.get(day, 1) * (1 - 1 / step):.4g}")
        else:
            return None
    return splits, dividends


def _rounding_noise(bars: PriceRows) -> Series:
    """Return for each day how far rounded prices alone could move `adjustment_steps` from 1."""
    prices = np.array([bars.values["close"], bars.values["adj_close"]])
    places = next((n for n in range(2, 9) if (prices.round(n) == prices).all()), 9)
    error = (0.5 / 10.0**places / prices).sum(axis=0)
    noise: Series = _FLOAT32_NOISE + error + np.roll(error, 1)
    return noise


def with_usable_adjusted_close(bars: PriceRows) -> tuple[PriceRows, dict[date, str]]:
    """Return the rows with the adjusted close repaired, and what was wrong with it on each day.

    A value that is missing, or that jumps unlike the close, is replaced by one that implies no
    split or dividend.
    """
    adjusted, close = bars.values["adj_close"], bars.values["close"]
    given = np.flatnonzero(adjusted > 0)
    moves, close_moves = (np.diff(np.log(prices[given])) for prices in (adjusted, close))
    jumps = abs(moves) - abs(close_moves) > np.log(_LARGEST_PAYOUT)
    flaws = {}
    for day in bars.days[given[1:][jumps]].tolist():
        flaws[day] = "the adjusted close jumps, unlike the close"
    for day in bars.days[~(adjusted > 0)].tolist():
        flaws[day] = "the adjusted close is missing or not above zero"
    if not flaws:
        return bars, flaws
    steps = np.zeros(len(bars))
    steps[given[1:]] = np.where(jumps, 0, moves - close_moves)
    factor = adjusted[given[-1]] / close[given[-1]] * np.exp(steps.cumsum() - steps.sum())
    usable = np.where(np.isclose(close * factor, adjusted, rtol=1e-9), adjusted, close * factor)
    return replace(bars, values={**bars.values, "adj_close": usable}), flaws
