"""Follow breakouts: buy a new high, and leave on a new low or at a stop set by volatility."""

import numpy as np
from pydantic import Field

from trader_core import Bars, Decision, Facts, Moment, Settings, Strategy, Study, fmt, hookimpl
from trader_core.indicators import atr, highest, lag, lowest, ratio


class Turtle(Strategy):
    """Buys a close above the prior days' highest high, and sells one below their lowest low."""

    name = "turtle"
    version = "1"
    price_columns = ("high", "low", "atr")
    added_settings = ({"stop_atr": 0},)
    fingerprint_with_added = "de4327ee1d791d15"

    class Config(Settings):
        entry_period: int = Field(
            20,
            ge=1,
            le=1000,
            description="Buy a close above the highest high of this many prior days.",
        )
        exit_period: int = Field(
            10,
            ge=1,
            le=1000,
            description="Sell a close below the lowest low of this many prior days.",
        )
        atr_period: int = Field(
            14, ge=1, le=1000, description="The days in the average true range (ATR)."
        )
        stop_atr: float = Field(
            2,
            ge=0,
            description="How many ATRs the stop lies below the close. 0 means no such stop.",
        )

    config: Config

    @property
    def warmup(self) -> int:
        """The earlier bars that it needs: enough for the high, the low, and the ATR to settle."""
        config = self.config
        return max(config.entry_period, config.exit_period, 22 * config.atr_period)

    def study(self, bars: Bars) -> Study:
        """Return the prior high and low and the ATR, and flag the closes that break out."""
        high = lag(highest(bars.high, self.config.entry_period))
        low = lag(lowest(bars.low, self.config.exit_period))
        ranges = atr(bars, self.config.atr_period)
        entries = bars.close > high
        if self.config.stop_atr:
            entries &= ~np.isnan(ranges)
        outlook = ratio(bars.close - (high + low) / 2, ranges)
        columns = {"high": high, "low": low, "atr": ranges, "outlook": outlook}
        return Study(columns, entries, exits=bars.close < low)

    def decide(self, moment: Moment) -> Decision:
        """Buy above the prior high, with a stop `stop_atr` ATRs down. Sell below the prior low."""
        config, close, high, low = self.config, moment.close, moment["high"], moment["low"]
        if close > high:
            reason = f"Close {fmt.price(close)} is above the prior high, {fmt.price(high)}"
            stop = close - config.stop_atr * moment["atr"] if config.stop_atr else None
            return Decision("buy", reason, priority=close / high - 1, stop=stop)
        if close < low:
            reason = f"Close {fmt.price(close)} is below the prior low, {fmt.price(low)}"
            return Decision("sell", reason)
        return Decision("hold", f"Close {fmt.price(close)} gives no signal")

    def explain(self, readings: Facts) -> str:
        """Write, for a prompt, the close, the high and low that trigger trades, and the stop."""
        config = self.config
        stop = f"{config.stop_atr:g} ATR below the close" if config.stop_atr else "off"
        return (
            f"Close: {fmt.price(readings['close'])}\n"
            f"The rule buys above the prior {config.entry_period} days' highest high: "
            f"{fmt.price(readings['high'])}\n"
            f"It sells below the prior {config.exit_period} days' lowest low: "
            f"{fmt.price(readings['low'])}\n"
            f"Its stop is {stop}. ATR({config.atr_period}): {fmt.price(readings['atr'])}"
        )


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [Turtle]
