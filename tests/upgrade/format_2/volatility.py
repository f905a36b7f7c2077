"""Realised volatility and drawdown."""

import numpy as np
from pydantic import Field

from trader_core import Context, Facts, Section, Settings, fmt, hookimpl

trader_api = 1
YEAR = 252


class Volatility(Section):
    """How much the price has been moving, and how far it is off its high."""

    name = "volatility"
    version = "1"
    uses = ()
    samples = ({"volatility": 0.284, "drawdown": -0.073, "deepest": -0.192},)

    class Config(Settings):
        days: int = Field(default=20, ge=2, le=YEAR, description="Returns in the volatility.")

    config: Config

    def gather(self, context: Context) -> Facts:
        close, days, facts = context.bars.close, self.config.days, {}
        if len(close) > days:
            facts["volatility"] = np.diff(np.log(close[-days - 1 :])).std(ddof=1) * YEAR**0.5
        if len(close) >= YEAR:
            drawdowns = close[-YEAR:] / np.maximum.accumulate(close[-YEAR:]) - 1
            facts |= {"drawdown": drawdowns[-1], "deepest": drawdowns.min()}
        return facts

    def render(self, facts: Facts) -> str:
        volatility = fmt.percent(facts["volatility"], signed=False)
        return (
            f"Realised volatility over {self.config.days} days, annualised: {volatility}\n"
            f"From the past year's highest close: {fmt.percent(facts['drawdown'])}\n"
            f"Deepest drawdown in that year: {fmt.percent(facts['deepest'])}"
        )


@hookimpl
def trader_sections() -> list[type[Section]]:
    return [Volatility]
