"""The latest closes."""

from functools import lru_cache

from pydantic import Field

from trader_core import Bars, Context, Facts, Section, Settings, fmt

_price = lru_cache(2**16)(fmt.price)  # A backtest shows each close on many days.


def build_bar_summary(bars: Bars, days: int = 30) -> Facts:
    """Return the last `days` closes, with their range, their change and the volume."""
    close, volume = bars.close[-days:], bars.volume[-days:]
    return {
        "first_day": bars.day(-len(close)),
        "closes": list(map(_price, close.tolist())),
        "last": fmt.price(close.item(-1)),
        "low": fmt.price(close.min().item()),
        "high": fmt.price(close.max().item()),
        "change": round(close[-1] / close[0] - 1, 6).item() if len(close) > 1 else None,
        "volume": round(volume.item(-1), 0),
        "mean_volume": round(volume.sum().item() / len(volume), 0),
    }


class RecentPrices(Section):
    """The last closes, their range and change, and volume."""

    name = "prices"
    version = "1"
    uses = ()
    samples = (
        {
            "first_day": "2024-03-04",
            "closes": ["101.20", "99.85", "102.40", "103.10", "104.75"],
            "last": "104.75",
            "low": "99.85",
            "high": "104.75",
            "change": 0.035079,
            "volume": 1_840_000,
            "mean_volume": 1_520_000,
        },
    )

    class Config(Settings):
        days: int = Field(30, ge=1, le=250, description="How many closes to show.")

    config: Config

    def gather(self, context: Context) -> Facts:
        """Return the last `days` closes, with their range, their change and the volume."""
        return build_bar_summary(context.bars, self.config.days)

    def render(self, facts: Facts) -> str:
        """Write the closes, oldest first, then their range and change, and the volume."""
        closes = " ".join(map(_price, facts["closes"] or [None]))
        return (
            f"Last close: {fmt.price(facts['last'])}\n"
            f"Closes since {fmt.text(facts['first_day'])}, oldest first, "
            f"adjusted for splits and dividends: {closes}\n"
            f"Their range: {fmt.price(facts['low'])} to {fmt.price(facts['high'])}; "
            f"change: {fmt.percent(facts['change'])}\n"
            f"Volume: {fmt.count(facts['volume'])}; "
            f"mean over these days: {fmt.count(facts['mean_volume'])}"
        )
