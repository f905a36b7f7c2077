"""The symbol's recent return against the benchmark's."""

from datetime import date

from pydantic import Field

from trader_core import Bars, Context, Facts, NoCoverage, Section, Settings, fmt


class AgainstBenchmark(Section):
    """The symbol's return minus the benchmark's, over the same dates."""

    name = "benchmark"
    version = "1"
    uses = ("benchmark",)
    samples = ({"name": "INDEX", "days": 20, "symbol": 0.042, "benchmark": 0.015},)

    class Config(Settings):
        days: int = Field(20, ge=1, le=250, description="Trading days to look back.")

    config: Config

    def gather(self, context: Context) -> Facts:
        bars, benchmark, days = context.bars, context.benchmark, self.config.days
        if benchmark is None:
            raise NoCoverage("there are no benchmark bars")
        if len(bars) <= days:
            raise NoCoverage(f"the symbol has fewer than {days + 1} bars")
        first, last = bars.day(-1 - days), bars.day(-1)
        market = _close_on(benchmark.bars, last) / _close_on(benchmark.bars, first)
        return {
            "name": benchmark.symbol,
            "days": days,
            "symbol": round(bars.close[-1] / bars.close[-1 - days] - 1, 6),
            "benchmark": round(market - 1, 6),
        }

    def render(self, facts: Facts) -> str:
        own, market = facts["symbol"], facts["benchmark"]
        if own is None or market is None:
            return ""
        return (
            f"Return over {fmt.count(facts['days'])} trading days: {fmt.percent(own)}, "
            f"against {fmt.percent(market)} for {fmt.text(facts['name'])}\n"
            f"Difference: {fmt.percent(own - market)}"
        )


def _close_on(bars: Bars, day: date) -> float:
    known = bars.until(day)
    if not known or known.day(-1) != day:
        raise NoCoverage(f"the benchmark has no bar on {day}")
    return float(known.close[-1])
