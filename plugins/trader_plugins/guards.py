"""The built-in guards: two that exit a position, two that block entries, two that shrink buys."""

import math
from datetime import timedelta

import numpy as np
from pydantic import Field

from trader_core import (
    Decision,
    Guard,
    Moment,
    NoCoverage,
    Series,
    ServiceError,
    Settings,
    fmt,
    hookimpl,
)
from trader_core.indicators import atr

_ROUNDING = 0.00015  # An ex-date rescales a stop to four places, which is no reason to raise it.

_JUST_REPORTED = timedelta(days=60)

_WARMUP = 300


class TrailingStop(Guard):
    """Keeps the stop a set distance below the highest close since the entry."""

    name = "trailing_stop"
    version = "1"

    class Config(Settings):
        pct: float = Field(
            15,
            gt=0,
            lt=100,
            description="How many percent the stop lies below the highest close since the entry.",
        )

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Raise a holding's stop to `pct` percent below its highest close since it was bought."""
        position = moment.position
        if not position:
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
        pct: float = Field(
            20,
            gt=0,
            description="Sell once the close is this many percent above the average price paid.",
        )

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Return a sale if a holding's close is `pct` percent or more above its average price."""
        if position := moment.position:
            gain = moment.close / float(position.average_price) - 1
            if round(gain * 100, 9) >= self.config.pct:
                return Decision("sell", f"The close is {fmt.percent(gain)} from the average price")
        return decision


class EarningsBlackout(Guard):
    """Blocks an entry shortly before earnings, or if they may be near and have no date."""

    name = "earnings_blackout"
    version = "2"
    uses = ("earnings",)

    class Config(Settings):
        days: int = Field(
            5, ge=0, le=60, description="Block buys from this many sessions before earnings."
        )

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Turn a buy into a hold if earnings are due within `days` sessions, or may be.

        They may be if the feed fails, or lists no coming date and none in the last 60 days. A
        symbol that the feed does not cover is let through.
        """
        if decision.action != "buy":
            return decision
        try:
            dates = moment.feeds.earnings()
        except NoCoverage:
            return decision
        except ServiceError as error:
            return Decision("hold", f"The next earnings date is unknown: {error}")
        coming = min((day for day in dates if day >= moment.day), default=None)
        if coming is None:
            if dates and moment.day - max(dates) <= _JUST_REPORTED:
                return decision
            return Decision("hold", "The next earnings date is unknown")
        sessions = moment.market.sessions_until(coming)
        if sessions <= self.config.days:
            return Decision("hold", f"Earnings are due on {coming}, in {sessions} session(s)")
        return decision


class MaxDrawdown(Guard):
    """Pauses entries once the book has fallen far from its peak. The peak then starts again."""

    name = "max_drawdown"
    version = "1"

    class Config(Settings):
        pct: float = Field(
            20,
            gt=0,
            lt=100,
            description="The fall from the book's peak, in percent, that starts a pause.",
        )
        pause_days: int = Field(
            20, ge=1, description="For how many sessions buys are then blocked."
        )

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Turn a buy into a hold for `pause_days` sessions after a fall of `pct` from the peak."""
        if decision.action == "buy" and (left := self._pause_left(moment.book.curve)):
            reason = (
                f"The book fell {self.config.pct:g}% from its peak: {left} more session(s) of pause"
            )
            return Decision("hold", reason)
        return decision

    def _pause_left(self, curve: Series) -> int:
        """Return the sessions of pause that remain, today included, or 0.

        It goes through the equity curve from one pause to the next, since each resets the peak.
        """
        start = 0
        while start < len(curve):
            falls = 1 - curve[start:] / np.maximum.accumulate(curve[start:])
            too_far = falls >= self.config.pct / 100 - 1e-12
            if not too_far.any():
                return 0
            start += int(too_far.argmax()) + self.config.pause_days
        return start - len(curve) + 1


def _cap_buy(amount: float, moment: Moment, buy: Decision, reason: str) -> Decision:
    """Shrink a buy to spend at most `amount`, or return a hold if that is under one share."""
    if amount >= moment.budget * (buy.size_pct or 100) / 100:
        return buy
    price = moment.close * moment.rate
    shares = math.floor(amount / price + 1e-9)
    if shares < 1:
        return Decision("hold", reason)
    size_pct = 100 * (shares + 0.001) * price / moment.budget  # Just enough to round to it.
    return buy._replace(size_pct=min(size_pct, buy.size_pct or 100), reason=reason)


class SectorCap(Guard):
    """Shrinks or blocks a buy that would take its sector past a share of equity."""

    name = "sector_cap"
    version = "1"
    uses = ("sectors",)

    class Config(Settings):
        pct: float = Field(
            30,
            gt=0,
            le=100,
            description="The most that a buy may bring one sector to, in percent of equity.",
        )

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Shrink a buy to keep its sector, pending orders included, within `pct` of equity.

        It becomes a hold if not one share fits, or if the symbol's sector is unknown.
        """
        if decision.action != "buy":
            return decision
        book = moment.book
        sector_of = moment.market.sector
        sector = sector_of(moment.symbol)
        if sector is None:
            return Decision("hold", "Its sector is unknown")
        amounts = [(symbol, book.value(symbol)) for symbol in book.holdings]
        amounts += [(o.symbol, o.value if o.side == "buy" else -o.value) for o in book.orders]
        share = float(sum(v for symbol, v in amounts if sector_of(symbol) == sector) / book.equity)
        reason = (
            f"{sector} has {fmt.percent(share, signed=False)} of equity, and may have "
            f"{self.config.pct:g}%"
        )
        room = (self.config.pct / 100 - share) * float(book.equity)
        return _cap_buy(room, moment, decision, reason)


class VolatilitySize(Guard):
    """Shrinks a buy so that one ATR of the whole position is at most a share of equity."""

    name = "volatility_size"
    version = "1"

    class Config(Settings):
        risk_pct: float = Field(
            0.2,
            gt=0,
            le=100,
            description="The most that a usual day's move (one ATR) may cost, in percent of "
            "equity.",
        )

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        """Shrink a buy so that a usual day's move costs the position at most `risk_pct` of equity.

        That move is the 14-day average true range (ATR). With too few bars for it, it returns a
        hold.
        """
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
        return _cap_buy(room, moment, decision, reason)


@hookimpl
def trader_guards() -> list[type[Guard]]:
    """Register this module's guards with the core."""
    return [TrailingStop, TakeProfit, EarningsBlackout, SectorCap, MaxDrawdown, VolatilitySize]
