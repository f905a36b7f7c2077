"""Where the books differ, and how that turned out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from trader_core.analysis.attribution import gap_by_symbol
from trader_core.analysis.comparison import Comparison
from trader_core.analysis.confidence import confidence_report
from trader_core.analysis.opinions import Key, Opinions, Said, occasions
from trader_core.analysis.pairs import Duel
from trader_core.analysis.prices import HORIZONS, RecordedPrices, known, mean_of_known
from trader_core.analysis.slippage import execution_report
from trader_core.api.bars import Series


class Differences:
    """A shadow's gap is explained over its verdict's days, and the rest over the table's."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._journal = comparison, comparison.journal
        self._prices = RecordedPrices(self._journal)
        earliest = min([comparison.first, *(duel.days[0] for duel in comparison.duels)])
        self._opinions = {
            track.name: Opinions.load(self._journal, track, earliest, comparison.last)
            for track in comparison.tracks
        }

    def report(self, most_listed: int) -> dict[str, Any]:
        comparison, prices = self._comparison, self._prices
        splits = [(duel, self._disagreements(duel)) for duel in comparison.duels]
        listed = [row for duel, found in splits for row in self._listed(duel, found[-most_listed:])]
        in_window = {name: self._in_window(name) for name in self._opinions}
        confidence = (confidence_report(name, said, prices) for name, said in in_window.items())
        return {
            "agreement": [self._agreement(*pair) for pair in combinations(self._opinions, 2)],
            "disagreement_scores": [self._score(duel, found) for duel, found in splits],
            "disagreements": sorted(listed, key=lambda row: row["date"], reverse=True),
            "gap_by_symbol": [
                gap_by_symbol(self._journal, prices, duel) for duel in comparison.duels
            ],
            "blocked": [
                row for name, said in in_window.items() for row in self._blocked(name, said)
            ],
            "confidence": list(filter(None, confidence)),
            "execution": execution_report(comparison),
        }

    def _in_window(self, book: str) -> dict[Key, Said]:
        first = self._comparison.first
        return {key: said for key, said in self._opinions[book].stored.items() if key[0] >= first}

    def _agreement(self, one: str, other: str) -> dict[str, Any]:
        a, b, first = self._opinions[one], self._opinions[other], self._comparison.first
        keys = [key for key in a.stored.keys() | b.stored.keys() if key[0] >= first]
        pairs = [(x.action, y.action) for key in keys if (x := a.on(key)) and (y := b.on(key))]
        until = min(a.holds_implied_until, b.holds_implied_until, self._comparison.last)
        both_silent = occasions(self._journal, self._prices, first, until) - sum(
            k[0] <= until for k in keys
        )
        acted = [x == y for x, y in pairs if (x, y) != ("hold", "hold")]
        total = len(pairs) + both_silent
        return {
            "books": [one, other],
            "decisions": total,
            "agreed": (total - acted.count(False)) / total if total else None,
            "either_acted": len(acted),
            "agreed_when_either_acted": sum(acted) / len(acted) if acted else None,
        }

    def _disagreements(self, duel: Duel) -> list[tuple[Key, Said, Said]]:
        a, b = self._opinions[duel.shadow.name], self._opinions[duel.reference.name]
        return [
            (key, ours, theirs)
            for key in sorted(a.stored.keys() | b.stored.keys())
            if key[0] >= duel.days[0]
            and (ours := a.on(key))
            and (theirs := b.on(key))
            and ours.action != theirs.action
        ]

    def _score(self, duel: Duel, found: Sequence[tuple[Key, Said, Said]]) -> dict[str, Any]:
        """Positive where the shadow's side did better."""
        sides = np.sign([ours.lean - theirs.lean for _, ours, theirs in found])
        keys = [key for key, _, _ in found]
        return {"book": duel.shadow.name, "count": len(found), **self._outcomes(keys, sides)}

    def _listed(
        self, duel: Duel, found: Sequence[tuple[Key, Said, Said]]
    ) -> Iterator[dict[str, Any]]:
        later = {
            horizon: self._excess([key for key, _, _ in found], horizon) for horizon in HORIZONS
        }
        for index, ((day, symbol), ours, theirs) in enumerate(found):
            yield {
                "date": day,
                "symbol": symbol,
                "book": duel.shadow.name,
                "action": ours.action,
                "decision": ours.id,
                "against_action": theirs.action,
                "against_decision": theirs.id,
                "later": {str(horizon): known(later[horizon][index]) for horizon in HORIZONS},
                "pending": [horizon for horizon in HORIZONS if self._prices.pending(day, horizon)],
            }

    def _blocked(self, book: str, said: dict[Key, Said]) -> Iterator[dict[str, Any]]:
        """Positive where the trade would have paid."""
        by_cause: dict[str, list[Key]] = defaultdict(list)
        for key, one in said.items():
            if one.outcome in ("blocked", "outranked"):
                by_cause["outranked" if one.outcome == "outranked" else str(one.detail)].append(key)
        for cause, keys in sorted(by_cause.items()):
            sides = np.array([said[key].lean for key in keys])
            yield {"book": book, "cause": cause, "count": len(keys), **self._outcomes(keys, sides)}

    def _outcomes(self, keys: Sequence[Key], sides: Series) -> dict[str, Any]:
        later = {horizon: sides * self._excess(keys, horizon) for horizon in HORIZONS}
        return {
            "later": {str(horizon): mean_of_known(values) for horizon, values in later.items()},
            "scored": {
                str(horizon): int(np.isfinite(values).sum()) for horizon, values in later.items()
            },
            "pending": [h for h in HORIZONS if keys and self._prices.pending(min(keys)[0], h)],
        }

    def _excess(self, keys: Sequence[Key], horizon: int) -> Series:
        return self._prices.excess(
            [day for day, _ in keys], [symbol for _, symbol in keys], horizon
        )
