"""Buy a close under the Bollinger band, and sell it back at the middle."""

from pydantic import Field

from trader_core import Bars, Decision, Facts, Moment, Settings, Strategy, Study, fmt, hookimpl
from trader_core.indicators import bollinger, ratio


class BollingerRevert(Strategy):
    """Buys below the lower Bollinger band and sells at the middle one."""

    name = "bollinger_revert"
    version = "1"
    price_columns = ("lower", "middle")

    class Config(Settings):
        period: int = Field(
            20,
            ge=2,
            le=1000,
            description="The days in the moving average, which is the middle band.",
        )
        width: float = Field(
            2,
            gt=0,
            description="How many standard deviations the lower band lies below the middle one.",
        )

    config: Config

    @property
    def warmup(self) -> int:
        """The earlier bars that the bands need: `period`."""
        return self.config.period

    def study(self, bars: Bars) -> Study:
        """Return the lower and middle bands, and flag the closes that pass them."""
        band = bollinger(bars.close, self.config.period, self.config.width)
        outlook = ratio(band.middle - bars.close, band.middle - band.lower)
        return Study(
            {"lower": band.lower, "middle": band.middle, "outlook": outlook},
            entries=bars.close < band.lower,
            exits=bars.close >= band.middle,
        )

    def decide(self, moment: Moment) -> Decision:
        """Buy below the lower band, the deepest first. Sell at or above the middle one."""
        close, lower, middle = moment.close, moment["lower"], moment["middle"]
        if close < lower:
            reason = f"Close {fmt.price(close)} is below the lower band, {fmt.price(lower)}"
            return Decision("buy", reason, priority=1 - close / lower)
        if close >= middle:
            reason = f"Close {fmt.price(close)} has reached the middle band, {fmt.price(middle)}"
            return Decision("sell", reason)
        return Decision("hold", f"Close {fmt.price(close)} gives no signal")

    def explain(self, readings: Facts) -> str:
        """Write, for a prompt, the close and the bands at which the rule buys and sells."""
        return (
            f"Close: {fmt.price(readings['close'])}\n"
            f"The rule buys below the lower band ({self.config.period} days, "
            f"{self.config.width:g} deviations): {fmt.price(readings['lower'])}\n"
            f"It sells at or above the middle band: {fmt.price(readings['middle'])}"
        )


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [BollingerRevert]
