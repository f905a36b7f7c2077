"""Simple portfolios to compare any other with: fixed weights, momentum, and buy and hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from trader_core import (
    Bars,
    Decision,
    Period,
    PortfolioMoment,
    PortfolioStrategy,
    Settings,
    Strategy,
    Study,
    canonical_symbol,
    hookimpl,
    select_top,
)

Symbol = Annotated[str, AfterValidator(canonical_symbol)]
Percent = Annotated[float, Field(ge=0, le=100)]


class FixedWeights(PortfolioStrategy):
    """Keeps a set share of equity in each symbol, such as 60/40."""

    name = "fixed_weights"
    version = "1"

    class Config(Settings):
        weights: dict[Symbol, Percent] = Field(
            min_length=1,
            description="The percent of equity for each symbol, as in { SPY = 60, TLT = 40 }.",
        )
        rebalance: Period = Field(
            "monthly",
            description="How often to rebalance. It does so on the last session of each period.",
        )

        @model_validator(mode="after")
        def _require_percents(self) -> Self:
            """Refuse weights that add up to over 100, or to so little that they are fractions."""
            total = round(sum(self.weights.values()), 6)
            if total > 100:
                raise ValueError(f"the weights add up to {total:g}%, and can be at most 100")
            if 0 < total <= 1:
                raise ValueError("weights are in percent: write 60, not 0.6")
            return self

    config: Config

    @property
    def needs(self) -> Sequence[str]:
        """The symbols in `weights`, which must be in the book's universe."""
        return list(self.config.weights)

    def allocate(self, portfolio: PortfolioMoment) -> Mapping[str, Decision] | None:
        """Return the decisions that restore the set weights; None until a rebalance is due."""
        if not portfolio.is_due(self.config.rebalance):
            return None
        return portfolio.rebalance(self.config.weights, "Back to the fixed weights")


class Momentum(PortfolioStrategy):
    """Holds the symbols that have risen most, in equal weights."""

    name = "momentum"
    version = "1"
    price_columns = ()

    class Config(Settings):
        top: int = Field(5, ge=1, description="How many symbols to hold.")
        lookback: int = Field(
            252,
            ge=1,
            le=5000,
            description="The rise is measured from the close this many sessions ago.",
        )
        skip: int = Field(
            21, ge=0, description="The rise is measured up to the close this many sessions ago."
        )
        rebalance: Period = Field(
            "monthly",
            description="How often to rebalance. It does so on the last session of each period.",
        )

        @model_validator(mode="after")
        def _require_skip_below_lookback(self) -> Self:
            if self.skip >= self.lookback:
                raise ValueError("skip must be less than lookback")
            return self

    config: Config

    @property
    def warmup(self) -> int:
        """The earlier bars that it needs: `lookback`."""
        return self.config.lookback

    def study(self, bars: Bars) -> Study:
        """Return a column `outlook`: the close `skip` sessions ago over that `lookback` ago."""
        lookback = self.config.lookback
        span = lookback - self.config.skip
        count = max(len(bars) - lookback, 0)
        growth = np.full(len(bars), np.nan)
        growth[lookback:] = bars.close[span : span + count] / bars.close[:count]
        return Study({"outlook": growth})

    def allocate(self, portfolio: PortfolioMoment) -> Mapping[str, Decision] | None:
        """When a rebalance is due, move to equal weights in the `top` symbols that rose most."""
        if not portfolio.is_due(self.config.rebalance):
            return None
        growth = {symbol: portfolio.reading(symbol, "outlook") for symbol in portfolio.symbols}
        ranked = sorted((-rise, symbol) for symbol, rise in growth.items() if not math.isnan(rise))
        best = select_top([symbol for _, symbol in ranked], self.config.top)
        reason = f"Equal weights in the best {len(best)} of {len(ranked)} by momentum"
        return portfolio.rebalance(_equal_weights(best), reason)


class BuyAndHold(PortfolioStrategy):
    """Buys the universe in equal weights, never sells, and invests each deposit."""

    name = "buy_and_hold"
    version = "1"

    def allocate(self, portfolio: PortfolioMoment) -> Mapping[str, Decision] | None:
        """Buy equal weights on the first day. After that, only invest deposits."""
        if portfolio.last_allocated and (portfolio.deposited <= 0 or portfolio.orders):
            return None
        if not (portfolio.symbols and portfolio.is_due("daily")):
            return None
        if portfolio.last_allocated:
            return _invest_deposit(portfolio)
        return portfolio.rebalance(_equal_weights(portfolio.symbols), "Equal weights, to be kept")


def _invest_deposit(portfolio: PortfolioMoment) -> dict[str, Decision]:
    """Return the buys that spread a deposit over the holdings, in proportion to their worth."""
    held = [symbol for symbol in portfolio.symbols if symbol in portfolio.holdings]
    weights = {symbol: portfolio.weight_pct(symbol) for symbol in held}
    shares = weights or _equal_weights(portfolio.symbols)
    amount = min(portfolio.deposited, portfolio.cash)
    if amount <= 0 or portfolio.equity <= 0:
        return {}
    each = float(amount / portfolio.equity) * 100 / sum(shares.values())
    return {
        symbol: Decision(
            "buy",
            "The deposit, spread like the holdings",
            weight_pct=min(weights.get(symbol, 0) + share * each, 100),
        )
        for symbol, share in shares.items()
    }


def _equal_weights(symbols: Sequence[str]) -> dict[str, float]:
    """Return the same percent for each symbol, adding up to 100."""
    return {symbol: 100 / len(symbols) for symbol in symbols}


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [FixedWeights, Momentum, BuyAndHold]
