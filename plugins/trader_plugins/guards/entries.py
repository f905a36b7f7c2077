"""Guards that keep a book out at bad times."""

from datetime import timedelta

import numpy as np
from pydantic import Field

from trader_core import Decision, Guard, Moment, NoCoverage, Series, ServiceError, Settings

_JUST_REPORTED = timedelta(days=60)


class EarningsBlackout(Guard):
    """Blocks an entry shortly before earnings, or if they may be near and have no date."""

    name = "earnings_blackout"
    version = "2"
    uses = ("earnings",)

    class Config(Settings):
        days: int = Field(5, ge=0, le=60, description="Sessions before earnings.")

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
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
        if (sessions := moment.market.sessions_until(coming)) <= self.config.days:
            return Decision("hold", f"Earnings are due on {coming}, in {sessions} session(s)")
        return decision


class MaxDrawdown(Guard):
    """Pauses entries once the book has fallen far from its peak. The peak then starts again."""

    name = "max_drawdown"
    version = "1"

    class Config(Settings):
        pct: float = Field(20, gt=0, lt=100, description="Percent below the book's peak.")
        pause_days: int = Field(20, ge=1, description="Sessions without an entry.")

    config: Config

    def review(self, moment: Moment, decision: Decision) -> Decision:
        if decision.action == "buy" and (left := self._pause_left(moment.book.curve)):
            reason = (
                f"The book fell {self.config.pct:g}% from its peak: {left} more session(s) of pause"
            )
            return Decision("hold", reason)
        return decision

    def _pause_left(self, curve: Series) -> int:
        """Go through the book's past, from one pause to the next. Today counts as one."""
        start = 0
        while start < len(curve):
            falls = 1 - curve[start:] / np.maximum.accumulate(curve[start:])
            if not (too_far := falls >= self.config.pct / 100 - 1e-12).any():
                return 0
            start += int(too_far.argmax()) + self.config.pause_days
        return start - len(curve) + 1
