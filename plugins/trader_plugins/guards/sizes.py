"""Guards that make a buy smaller."""

import math

from pydantic import Field

from trader_core import Decision, Guard, Moment, Settings, fmt
from trader_core.indicators import atr

_WARMUP = 300


def _at_most(amount: float, moment: Moment, buy: Decision, reason: str) -> Decision:
    """Return a buy that spends no more than `amount`, or a hold if that is under one share."""
    if amount >= moment.budget * (buy.size_pct or 100) / 100:
        return buy
    price = moment.close * moment.rate
    if (shares := math.floor(amount / price + 1e-9)) < 1:
        return Decision("hold", reason)
    size_pct = 100 * (shares + 0.001) * price / moment.budget  # Just enough to round to it.
    return buy._replace(size_pct=min(size_pct, buy.size_pct or 100), reason=reason)


class SectorCap(Guard):
    """Shrinks or blocks a buy that would take its sector past a share of equity."""

    name = "sector_cap"
    version = "1"
    uses = ("sectors",)

    class Config(Settings):
        pct: float = Field(30, gt=0, le=100, description="Percent of equity in one sector.")

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        if decision.action != "buy":
            return decision
        book, sector_of = moment.book, moment.market.sector
        if (sector := sector_of(moment.symbol)) is None:
            return Decision("hold", "Its sector is unknown")
        amounts = [(symbol, book.value(symbol)) for symbol in book.holdings]
        amounts += [(o.symbol, o.value if o.side == "buy" else -o.value) for o in book.orders]
        share = float(sum(v for symbol, v in amounts if sector_of(symbol) == sector) / book.equity)
        reason = (
            f"{sector} has {fmt.percent(share, signed=False)} of equity, and may have "
            f"{self.config.pct:g}%"
        )
        room = (self.config.pct / 100 - share) * float(book.equity)
        return _at_most(room, moment, decision, reason)


class VolatilitySize(Guard):
    """Shrinks a buy so that one ATR of the whole position is at most a share of equity."""

    name = "volatility_size"
    version = "1"

    class Config(Settings):
        risk_pct: float = Field(0.2, gt=0, le=100, description="Percent of equity in one ATR.")

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        if decision.action != "buy":
            return decision
        usual_range = float(atr(moment.bars[-_WARMUP:], 14)[-1])
        if math.isnan(usual_range):
            return Decision("hold", "It has too few bars for an ATR")
        if not usual_range:
            return decision
        shares = self.config.risk_pct / 100 * float(moment.book.equity) / usual_range
        reason = (
            f"One ATR is {fmt.price(usual_range)}, and may cost {self.config.risk_pct:g}% of equity"
        )
        room = shares * moment.close - float(moment.book.value(moment.symbol))
        return _at_most(room, moment, decision, reason)
