"""Measures of a series of daily returns. What cannot be computed yet is None."""

from collections.abc import Sequence

import numpy as np

from trader_core.api.bars import Series

TRADING_DAYS = 252
FEWEST_DAYS_TO_ANNUALISE = 20


def total_return(returns: Series) -> float | None:
    """Compound daily returns into one; None if there are none."""
    return float(np.prod(1 + returns) - 1) if len(returns) else None


def annual_return(returns: Series) -> float | None:
    """Return the compound yearly return; None with too few days, or if more than all was lost."""
    growth = np.prod(1 + returns)
    if len(returns) < FEWEST_DAYS_TO_ANNUALISE or growth < 0:
        return None
    return float(growth ** (TRADING_DAYS / len(returns)) - 1)


def volatility(returns: Series) -> float | None:
    """Return the yearly standard deviation of the returns; None with too few days."""
    if len(returns) < FEWEST_DAYS_TO_ANNUALISE:
        return None
    return float(returns.std(ddof=1) * TRADING_DAYS**0.5)


def sharpe(returns: Series) -> float | None:
    """Return the Sharpe ratio against a rate of zero, which is what a book's cash earns."""
    spread = volatility(returns)
    return float(returns.mean() * TRADING_DAYS / spread) if spread else None


def sortino(returns: Series) -> float | None:
    """Return the yearly Sortino ratio against zero; None with too few days, or without a loss."""
    if len(returns) < FEWEST_DAYS_TO_ANNUALISE or not (returns < 0).any():
        return None
    downside = np.sqrt(np.mean(np.minimum(returns, 0) ** 2))
    return float(returns.mean() / downside * TRADING_DAYS**0.5)


def alpha_and_beta(returns: Series, market: Series) -> tuple[float | None, float | None]:
    """Return the yearly alpha and the beta, from regressing the returns on the market's.

    Alpha is the daily intercept times 252. Both are None with too few days, a flat market or a NaN
    return.
    """
    if len(returns) < FEWEST_DAYS_TO_ANNUALISE or np.ptp(market) < 1e-12 or np.isnan(returns).any():
        return None, None
    beta, alpha = np.polyfit(market, returns, 1)
    return float(alpha * TRADING_DAYS), float(beta)


def exposure(cash: Series, equity: Series) -> float | None:
    """Return the mean share of equity that was invested, at the closes after the first."""
    has_equity = equity[1:] > 0
    invested = 1 - cash[1:][has_equity] / equity[1:][has_equity]
    return max(round(float(invested.mean()), 6), 0.0) if len(invested) else None


def between(days: Sequence[str], own_days: Sequence[str], returns: Series) -> Series:
    """Return the returns from each of `days` to the next, given those between `own_days`.

    `days` are some of `own_days`. Where they skip a day, its return is compounded into the next.
    """
    if len(days) == len(own_days):
        return returns
    curve = growth_curve(returns)[np.isin(own_days, days)]
    return curve[1:] / curve[:-1] - 1


def growth_curve(returns: Series) -> Series:
    """Return what a stake of 1 is worth at each close, starting with 1 at the first."""
    return np.cumprod(np.append(1.0, 1 + returns))


def drawdowns(returns: Series) -> Series:
    """Return how far each close lies below the peak so far, such as -0.1 for 10%."""
    curve = growth_curve(returns)
    return curve / np.maximum.accumulate(curve) - 1


def max_drawdown(returns: Series) -> float | None:
    """Return the deepest fall from a peak, as a negative fraction; None without returns."""
    return float(drawdowns(returns).min()) if len(returns) else None


def of_returns(returns: Series) -> dict[str, float | None]:
    """Return total_return, annual_return, volatility, sharpe, sortino and max_drawdown, by name."""
    measures = (total_return, annual_return, volatility, sharpe, sortino, max_drawdown)
    return {measure.__name__: measure(returns) for measure in measures}
