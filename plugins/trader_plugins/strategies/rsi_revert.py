"""Buy what RSI calls oversold, and sell it once it is overbought."""

from typing import Self

from pydantic import Field, model_validator

from trader_core import Bars, Decision, Facts, Moment, Settings, Strategy, Study, fmt, hookimpl
from trader_core.indicators import rsi


class RsiRevert(Strategy):
    """Buys at a low Wilder RSI and sells at a high one."""

    name = "rsi_revert"
    version = "1"
    price_columns = ()

    class Config(Settings):
        period: int = Field(14, ge=2, le=1000, description="Days in the RSI.")
        buy_below: float = Field(30, ge=0, le=100, description="Buy at an RSI below this.")
        sell_above: float = Field(70, ge=0, le=100, description="Sell at an RSI above this.")

        @model_validator(mode="after")
        def _require_buy_below_sell(self) -> Self:
            if self.buy_below > self.sell_above:
                raise ValueError("buy_below must not be above sell_above")
            return self

    config: Config

    @property
    def warmup(self) -> int:
        """The earlier bars that the RSI needs to settle: 22 times `period`."""
        return 22 * self.config.period  # Wilder's average takes this long to forget its start.

    def study(self, bars: Bars) -> Study:
        """Return the RSI, and flag the days on which it is beyond a threshold."""
        values = rsi(bars.close, self.config.period)
        return Study(
            {"rsi": values, "outlook": 50 - values},
            entries=values < self.config.buy_below,
            exits=values > self.config.sell_above,
        )

    def decide(self, moment: Moment) -> Decision:
        """Buy below `buy_below`, the lowest RSI first. Sell above `sell_above`."""
        value, low, high = moment["rsi"], self.config.buy_below, self.config.sell_above
        if value < low:
            return Decision("buy", f"RSI {value:.2f} is below {low:g}", priority=low - value)
        if value > high:
            return Decision("sell", f"RSI {value:.2f} is above {high:g}")
        return Decision("hold", f"RSI {fmt.number(value)} gives no signal")

    def explain(self, readings: Facts) -> str:
        """Write, for a prompt, the RSI and the levels at which the rule buys and sells."""
        config = self.config
        return (
            f"RSI({config.period}): {fmt.number(readings['rsi'])}\n"
            f"The rule buys below {config.buy_below:g} and sells above {config.sell_above:g}."
        )


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [RsiRevert]
