"""A moving-average crossover."""

from typing import Self

from pydantic import Field, model_validator

from trader_core import Bars, Decision, Facts, Moment, Settings, Strategy, Study, fmt, hookimpl
from trader_core.indicators import lag, sma

trader_api = 1


class SmaCross(Strategy):
    """Buys when the fast average crosses above the slow one, and sells when it is below."""

    name = "sma_cross"
    version = "1"

    class Config(Settings):
        fast: int = Field(default=50, ge=2, description="Days in the fast average.")
        slow: int = Field(default=200, le=1000, description="Days in the slow average.")

        @model_validator(mode="after")
        def _ordered(self) -> Self:
            if self.fast >= self.slow:
                raise ValueError("fast must be fewer days than slow")
            return self

    config: Config

    @property
    def warmup(self) -> int:
        return self.config.slow + 1

    def study(self, bars: Bars) -> Study:
        # Rounded, so that two averages of a flat price do not cross on float noise.
        gap = (sma(bars.close, self.config.fast) / sma(bars.close, self.config.slow) - 1).round(9)
        return Study({"gap": gap}, entries=(gap > 0) & (lag(gap) <= 0), exits=gap < 0)

    def decide(self, moment: Moment) -> Decision:
        gap = moment["gap"]
        return Decision("buy" if gap > 0 else "sell", self._describe(gap), priority=gap)

    def explain(self, readings: Facts) -> str:
        return f"{self._describe(readings['gap'])}\nThe rule buys as that turns positive."

    def _describe(self, gap: float | None) -> str:
        averages = f"The {self.config.fast}-day average against the {self.config.slow}-day one"
        return f"{averages}: {fmt.percent(gap, decimals=2)}"


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    return [SmaCross]
