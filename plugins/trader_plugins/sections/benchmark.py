"""The symbol's recent return against the benchmark's."""

from datetime import date

import numpy as np
from pydantic import Field

from trader_core import Bars, Context, Facts, NoCoverage, Section, Settings, fmt


class AgainstBenchmark(Section):
    """The symbol's return minus the benchmark's, over the same dates."""

    name = "benchmark"
    version = "1"
    uses = ("benchmark",)
    samples = ({"name": "INDEX", "days": 20, "symbol": 0.042, "benchmark": 0.015},)
    added_samples = ({"name": "INDEX", "days": 20, "symbol": 0.042, "benchmark": None},)
    fingerprint_with_added = "07e5f9b28c9a46b0"

    class Config(Settings):
        days: int = Field(
            20,
            ge=1,
            le=250,
            description="Over how many trading days to compare the symbol with the benchmark.",
        )

    config: Config

    def gather(self, context: Context) -> Facts:
        """Return the symbol's and the benchmark's returns over the last `days` sessions.

        Raise `NoCoverage` if there is no benchmark, or if either lacks a bar that it needs.
        """
        bars, benchmark = context.bars, context.benchmark
        days = self.config.days
        if benchmark is None:
            raise NoCoverage("there are no benchmark bars")
        if len(bars) <= days:
            raise NoCoverage(f"the symbol has fewer than {days + 1} bars")
        first, last = bars.day(-1 - days), bars.day(-1)
        market = return_between(benchmark.bars, first, last)
        if market is None:
            raise NoCoverage(f"the benchmark has no bar on {first}, or none on {last}")
        return {
            "name": benchmark.symbol,
            "days": days,
            "symbol": round(bars.close[-1] / bars.close[-1 - days] - 1, 6).item(),
            "benchmark": market,
        }

    def render(self, facts: Facts) -> str:
        """Write the symbol's return, the benchmark's, and the gap. Empty if either is missing."""
        own, market = facts["symbol"], facts["benchmark"]
        if own is None or market is None:
            return ""
        return (
            f"Return over {fmt.count(facts['days'])} trading days: {fmt.percent(own)}, "
            f"against {fmt.percent(market)} for {fmt.text(facts['name'])}\n"
            f"Difference: {fmt.percent(own - market)}"
        )


def return_between(bars: Bars, first: date, last: date) -> float | None:
    """Return the close's change from `first` to `last` as a fraction; None if either has no bar."""
    start, end = bars.dates.searchsorted(np.array([first, last], bars.dates.dtype)).tolist()
    if max(start, end) == len(bars) or bars.day(start) != first or bars.day(end) != last:
        return None
    return round(bars.close.item(end) / bars.close.item(start) - 1, 6)
