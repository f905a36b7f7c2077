"""Standard indicators, from the full history."""

import numpy as np

from trader_core import Bars, Context, Facts, Section, fmt
from trader_core.indicators import atr, bollinger, donchian, rsi, sma


def build_technical_summary(bars: Bars) -> Facts:
    """Return the latest value of six indicators, by name; NaN where there are too few bars.

    They are the 14-day RSI and ATR, the close's place in the 20-day Bollinger band and Donchian
    channel, and its distance from the 50-day and 200-day averages.
    """
    close = bars.close
    readings = {
        "rsi": rsi(close, 14),
        "bollinger": bollinger(close, 20, 2).position(close),
        "donchian": donchian(bars, 20).position(close),
        "from_sma_50": close / sma(close, 50) - 1,
        "from_sma_200": close / sma(close, 200) - 1,
        "atr": atr(bars, 14),
    }
    latest = np.array([values[-1] for values in readings.values()]).round(6)
    return dict(zip(readings, latest.tolist(), strict=True))


class Technicals(Section):
    """RSI, band and channel position, distance from two averages, and ATR."""

    name = "technicals"
    version = "1"
    uses = ()
    samples = (
        {
            "rsi": 58.4,
            "bollinger": 0.82,
            "donchian": 0.91,
            "from_sma_50": 0.034,
            "from_sma_200": -0.012,
            "atr": 2.15,
        },
    )

    def gather(self, context: Context) -> Facts:
        """Return the latest RSI, ATR, and the close's place against its bands and averages."""
        return build_technical_summary(context.bars)

    def render(self, facts: Facts) -> str:
        """Write a line for each indicator, such as `RSI(14): 55.20`."""
        return (
            f"RSI(14): {fmt.number(facts['rsi'])}\n"
            f"In the Bollinger band (20 days; 0 lower, 1 upper): {fmt.number(facts['bollinger'])}\n"
            f"In the Donchian channel (20 days; 0 low, 1 high): {fmt.number(facts['donchian'])}\n"
            f"From the 50-day average: {fmt.percent(facts['from_sma_50'])}\n"
            f"From the 200-day average: {fmt.percent(facts['from_sma_200'])}\n"
            f"ATR(14): {fmt.price(facts['atr'])}"
        )
