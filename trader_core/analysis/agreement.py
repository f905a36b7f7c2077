"""Where the books differ, and how that turned out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from trader_core.analysis.attribution import gap_by_symbol
from trader_core.analysis.comparison import Comparison
from trader_core.analysis.confidence import score_confidence
from trader_core.analysis.opinions import Key, Opinions, occasions
from trader_core.analysis.pairs import Pair
from trader_core.analysis.prices import HORIZONS, RecordedPrices, known, mean_of_known
from trader_core.api.bars import Series
from trader_core.journal.decisions import Opinion


class Agreement:
    """A shadow's gap is explained over its verdict's days, and the rest over the table's."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._journal = comparison, comparison.journal
        self._prices = RecordedPrices(self._journal)
        self._opinions = {
            book.name: Opinions.load(self._journal, book, comparison.earliest, comparison.last)
            for book in comparison.books
        }

    def measures(self, most_listed: int) -> dict[str, Any]:
        comparison, prices = self._comparison, self._prices
        splits = [(pair, self._disagreements(pair)) for pair in comparison.pairs]
        listed = [row for pair, found in splits for row in self._listed(pair, found[-most_listed:])]
        in_window = {name: self._in_window(name) for name in self._opinions}
        confidence = (score_confidence(name, said, prices) for name, said in in_window.items())
        return {
            "agreement": [self._agreement(*two) for two in combinations(self._opinions, 2)],
            "disagreement_scores": [self._score(pair, found) for pair, found in splits],
            "disagreements": sorted(listed, key=lambda row: row["date"], reverse=True),
            "gap_by_symbol": [
                gap_by_symbol(self._journal, prices, pair) for pair in comparison.pairs
            ],
            "blocked": [
                row for name, said in in_window.items() for row in self._blocked(name, said)
            ],
            "confidence": list(filter(None, confidence)),
        }

    def _in_window(self, book: str) -> dict[Key, Opinion]:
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

    def _disagreements(self, pair: Pair) -> list[tuple[Key, Opinion, Opinion]]:
        a, b = self._opinions[pair.shadow.name], self._opinions[pair.reference.name]
        return [
            (key, ours, theirs)
            for key in sorted(a.stored.keys() | b.stored.keys())
            if key[0] >= pair.days[0]
            and (ours := a.on(key))
            and (theirs := b.on(key))
            and ours.action != theirs.action
        ]

    def _score(self, pair: Pair, found: Sequence[tuple[Key, Opinion, Opinion]]) -> dict[str, Any]:
        """A score is positive where the shadow's side did better."""
        sides = np.sign([ours.lean - theirs.lean for _, ours, theirs in found])
        keys = [key for key, _, _ in found]
        return {"book": pair.shadow.name, "count": len(found), **self._outcomes(keys, sides)}

    def _listed(
        self, pair: Pair, found: Sequence[tuple[Key, Opinion, Opinion]]
    ) -> Iterator[dict[str, Any]]:
        later = {
            horizon: self._excess([key for key, _, _ in found], horizon) for horizon in HORIZONS
        }
        for index, ((day, symbol), ours, theirs) in enumerate(found):
            yield {
                "date": day,
                "symbol": symbol,
                "book": pair.shadow.name,
                "action": ours.action,
                "decision": ours.id,
                "against_action": theirs.action,
                "against_decision": theirs.id,
                "later": {str(horizon): known(later[horizon][index]) for horizon in HORIZONS},
                "pending": [horizon for horizon in HORIZONS if self._prices.pending(day, horizon)],
            }

    def _blocked(self, book: str, said: dict[Key, Opinion]) -> Iterator[dict[str, Any]]:
        """A score is positive where the trade would have paid."""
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
