"""The position that an answer would have led to, and what that would have returned."""

from collections.abc import Sequence
from functools import cache, partial

from trader_core.analysis.opinions import holdings
from trader_core.analysis.prices import HORIZONS, RecordedPrices, known
from trader_core.api.decision import Decision
from trader_core.replay.originals import Opinion, Original
from trader_core.replay.trials import Replay, Trial


class Positions:
    """Works out the position that a decision means, and its returns by the journal's prices."""

    def __init__(self, replay: Replay) -> None:
        symbols = {trial.original.symbol for group in replay.trials.values() for trial in group}
        self._prices = RecordedPrices(replay.journal, symbols)
        self._held = cache(partial(holdings, replay.journal, self._prices))
        self._later = cache(self._prices.later)

    def differ(self, trial: Trial, opinion: Opinion) -> bool:
        """Tell whether the opinion means another position than the recorded decision did."""
        original = trial.original
        was, now = (self._part(original, a.decision) for a in (original.opinion, opinion))
        return was != now

    def later(self, original: Original, decision: Decision) -> dict[str, float | None]:
        """Return what the decision's position would have made after 1, 5 and 20 sessions.

        The keys are "1", "5" and "20". Each value is the symbol's return times the part of a whole
        position that the decision means to own, or None if unknown.
        """
        part = self._part(original, decision)
        return {str(h): known(self._later(h)[self._cell(original)] * part + 0) for h in HORIZONS}

    def pending(self, day: str) -> list[int]:
        """Return those of 1, 5 and 20 sessions after a day that the journal has not yet reached."""
        return [horizon for horizon in HORIZONS if self._prices.pending(day, horizon)]

    def last_without_opens(self, days: Sequence[str]) -> str | None:
        """Return the last day, from the first of `days` to the last, whose next day has no opens.

        The returns after such a day start at its close. None means that there is no such day.
        """
        return self._prices.last_without_opens(min(days), max(days)) if days else None

    def _part(self, original: Original, decision: Decision) -> float:
        """Return how much of a whole position the book would own after the decision, from 0 to 1.

        For a portfolio's decision, it is the symbol's share of equity.
        """
        if (held := original.weight_pct) is not None:
            wanted = decision.weight_pct
            towards = max if decision.action == "buy" else min
            return (held if wanted is None else towards(held, wanted)) / 100
        size = (decision.size_pct or 100) / 100
        if self._held(original.book)[self._cell(original)]:
            return 1 - size if decision.action == "sell" else 1
        return size if decision.action == "buy" else 0

    def _cell(self, original: Original) -> tuple[int, int]:
        """Return the row and the column of a decision in the tables of prices."""
        return self._prices.row[str(original.day)], self._prices.column[original.symbol]
