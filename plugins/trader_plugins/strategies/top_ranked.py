"""The `top_ranked` strategy."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from trader_core import (
    Decision,
    Period,
    PortfolioMoment,
    PortfolioStrategy,
    Settings,
    Strategy,
    fair_order,
    hookimpl,
    select_top,
)


class TopRanked(PortfolioStrategy):
    """Holds the symbols that other books' outlooks rank best, in equal weights."""

    name = "top_ranked"
    version = "1"

    class Config(Settings):
        outlooks: dict[str, Annotated[float, Field(gt=0, le=1e9)]] = Field(
            min_length=1,
            description='The books to follow, as ["reader"]. { reader = 2, rsi = 1 } blends them.',
            examples=[{"reader": 2, "rsi": 1}],
        )
        top: int = Field(20, ge=1, description="How many symbols to hold.")
        keep_within: int | None = Field(
            None,
            ge=1,
            description="A holding is kept while its rank is this or better. Without it, twice "
            "`top`.",
        )
        rebalance: Period = Field(
            "weekly",
            description="How often to rebalance. It does so on the last session of each period.",
        )

        @field_validator("outlooks", mode="before")
        @classmethod
        def _weigh_alike(cls, given: Any) -> Any:
            """Read one name, or a list of them, as a table in which each has the weight 1."""
            names = [given] if isinstance(given, str) else given
            if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
                return dict.fromkeys(names, 1)
            if not isinstance(given, Mapping):
                raise ValueError('this should name books, as ["reader"] or { reader = 2, rsi = 1 }')
            return given

        @model_validator(mode="after")
        def _require_room_to_keep(self) -> Self:
            if self.keep_within is not None and self.keep_within < self.top:
                raise ValueError(f"keep_within must be at least top, which is {self.top}")
            return self

    config: Config

    @property
    def sources(self) -> Sequence[str]:
        """The books in `outlooks`."""
        return list(self.config.outlooks)

    @property
    def most_positions(self) -> int:
        """`top`."""
        return self.config.top

    def universe_warning(self, symbols: int) -> str | None:
        """Warn if the symbols are so few that no rank could ever sell a holding."""
        top, keep_within = self.config.top, self._keep_within
        if top >= symbols:
            return f"top = {top} holds all {symbols} symbols, whatever their ranks. Lower it."
        if keep_within >= symbols:
            unset = " (twice `top`)" if self.config.keep_within is None else ""
            return (
                f"keep_within is {keep_within}{unset} and there are {symbols} symbols, so no "
                f"holding is ever sold for its rank. Set keep_within = {(top + symbols) // 2}, "
                "or add symbols."
            )
        return None

    @property
    def _keep_within(self) -> int:
        """`keep_within`, or else twice `top`."""
        return self.config.keep_within or 2 * self.config.top

    def own_outlooks(self, portfolio: PortfolioMoment) -> Mapping[str, float] | None:
        """Return a blend's views. With one source it has none, as its score is that source's."""
        return self._views(portfolio) if len(self.config.outlooks) > 1 else None

    def allocate(self, portfolio: PortfolioMoment) -> Mapping[str, Decision] | None:
        """When a rebalance is due, move to equal weights in the best. Without views, wait."""
        config = self.config
        if not portfolio.is_due(config.rebalance) or not (views := self._views(portfolio)):
            return None
        ranked = sorted(fair_order(views, portfolio.day), key=lambda symbol: -views[symbol])
        held = {*portfolio.holdings, *(o.symbol for o in portfolio.orders if o.side == "buy")}
        stuck = [s for s in held if portfolio.permissions(s).sell_blocked_by == "source_fault"]
        free = max(config.top - len(stuck), 0)
        best = select_top(ranked, free, held, self._keep_within)
        # Too few views leave cash, so that a model's bad day does not put all into a few symbols.
        weight = 100 / min(config.top, len(portfolio.symbols))

        sources = " and ".join(config.outlooks)
        decisions = portfolio.rebalance(dict.fromkeys(best, weight), f"Not ranked by {sources}")
        for rank, symbol in enumerate(ranked, start=1):
            if symbol in decisions:
                reason = f"Ranked {rank} of {len(ranked)} by {sources}"
                if symbol in best and symbol in held:
                    reason += ", so it stays at its equal weight"
                decisions[symbol] = decisions[symbol]._replace(reason=reason, priority=-rank)
        return decisions

    def _views(self, portfolio: PortfolioMoment) -> dict[str, float]:
        """Return the weighted mean of the sources' views, for the symbols that all of them have."""
        total = sum(self.config.outlooks.values())
        sources = [(portfolio.outlooks(b), w / total) for b, w in self.config.outlooks.items()]
        return {
            symbol: math.fsum(views[symbol] * share for views, share in sources)
            for symbol in sources[0][0]
            if all(symbol in views for views, _ in sources)
        }


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [TopRanked]
