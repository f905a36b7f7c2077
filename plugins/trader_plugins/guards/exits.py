"""Guards that get a book out of a position."""

import numpy as np
from pydantic import Field

from trader_core import Decision, Guard, Moment, Settings, fmt

_ROUNDING = 0.00015  # An ex-date rescales a stop to four places, which is no reason to raise it.


class TrailingStop(Guard):
    """Keeps the stop a set distance below the highest close since the entry."""

    name = "trailing_stop"
    version = "1"

    class Config(Settings):
        pct: float = Field(15, gt=0, lt=100, description="Percent below the highest close.")

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        if not (position := moment.position):
            return decision
        bars = moment.bars
        entry = bars.dates.searchsorted(np.datetime64(position.opened or moment.day))
        highest = float(bars.close[entry:].max(initial=moment.close))
        stop = highest * (1 - self.config.pct / 100)
        if stop <= max(float(position.stop or 0), decision.stop or 0) + _ROUNDING:
            return decision
        reason = (
            f"{self.config.pct:g}% below the highest close since the entry, {fmt.price(highest)}"
        )
        return decision._replace(stop=stop, reason=reason)


class TakeProfit(Guard):
    """Sells once the close is a set distance above the average price."""

    name = "take_profit"
    version = "1"

    class Config(Settings):
        pct: float = Field(20, gt=0, description="Percent above the average price.")

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        if position := moment.position:
            gain = moment.close / float(position.average_price) - 1
            if round(gain * 100, 9) >= self.config.pct:
                return Decision("sell", f"The close is {fmt.percent(gain)} from the average price")
        return decision
