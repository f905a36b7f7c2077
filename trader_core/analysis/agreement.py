"""Where the books wanted different positions, and how that turned out."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis.attribution import gap_by_symbol
from trader_core.analysis.comparison import Comparison
from trader_core.analysis.confidence import HORIZON, score_confidence
from trader_core.analysis.guards import changes_by_guards
from trader_core.analysis.opinions import LEANS, NO_OPINION, POSITIONS, Cells, opinions_in
from trader_core.analysis.pairs import Pair
from trader_core.analysis.prices import HORIZONS, known, mean_of_known

_ACTIONS = {lean: action for action, lean in LEANS.items()}


class Agreement:
    """A shadow's gap is explained over its verdict's days, and the rest over the table's."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._prices = comparison, comparison.prices
        self._opinions = opinions_in(comparison)
        self._by_guards = changes_by_guards(comparison)
        self._excess = {horizon: self._prices.excess(horizon) for horizon in HORIZONS}

    def measures(self, most_listed: int) -> dict[str, Any]:
        comparison, scores, listed = self._comparison, [], list[dict[str, Any]]()
        for pair in comparison.pairs:
            rows, columns = cells = self._disagreements(pair)
            scores.append(self._score(pair, cells))
            listed += self._listed(pair, (rows[-most_listed:], columns[-most_listed:]))
        confidence = (
            score_confidence(name, said, self._excess[HORIZON])
            for name, said in self._opinions.items()
        )
        return {
            "agreement": [self._agreement(*two) for two in combinations(self._opinions, 2)],
            "disagreement_scores": scores,
            "disagreements": sorted(listed, key=lambda row: row["date"], reverse=True),
            "gap_by_symbol": [
                gap_by_symbol(comparison.journal, self._prices, pair) for pair in comparison.pairs
            ],
            "blocked": [row for name in self._opinions for row in self._blocked(name)],
            "confidence": list(filter(None, confidence)),
            "from_the_close_until": self._prices.last_without_opens(
                comparison.first, comparison.last
            ),
        }

    def _agreement(self, one: str, other: str) -> dict[str, Any]:
        a, b = self._opinions[one], self._opinions[other]
        both = np.minimum(a.wanted, b.wanted) != NO_OPINION
        same, acted = both & (a.wanted == b.wanted), both & (a.acted | b.acted)
        total, agreed, either, then = (
            int(np.count_nonzero(cells)) for cells in (both, same, acted, same & acted)
        )
        return {
            "books": [one, other],
            "decisions": total,
            "agreed": agreed / total if total else None,
            "either_acted": either,
            "agreed_when_either_acted": then / either if either else None,
        }

    def _disagreements(self, pair: Pair) -> Cells:
        a, b = (self._opinions[book.name].wanted for book in (pair.shadow, pair.reference))
        differ = (a != b) & (np.minimum(a, b) != NO_OPINION)
        differ[: self._prices.row[pair.days[0]]] = False
        rows, columns = differ.nonzero()
        return rows, columns

    def _score(self, pair: Pair, cells: Cells) -> dict[str, Any]:
        """A score is positive where the shadow's side did better."""
        a, b = (self._opinions[book.name].wanted[cells] for book in (pair.shadow, pair.reference))
        return {"book": pair.shadow.name, **self._outcomes(cells, np.sign(a - b))}

    def _listed(self, pair: Pair, cells: Cells) -> Iterator[dict[str, Any]]:
        prices, names = self._prices, (pair.shadow.name, pair.reference.name)
        symbols, (ours, theirs) = list(prices.column), (self._opinions[name] for name in names)
        days = {prices.days[row] for row in cells[0]}
        ids = self._comparison.journal.decisions.ids(names, days)
        for cell in zip(*cells, strict=True):
            day, symbol = prices.days[cell[0]], symbols[cell[1]]
            yield {
                "date": day,
                "symbol": symbol,
                "book": names[0],
                "action": _ACTIONS[ours.lean[cell]],
                "wanted": POSITIONS[ours.wanted[cell]],
                "decision": ids.get((names[0], day, symbol)),
                "against_action": _ACTIONS[theirs.lean[cell]],
                "against_wanted": POSITIONS[theirs.wanted[cell]],
                "against_decision": ids.get((names[1], day, symbol)),
                "later": {str(h): known(later[cell]) for h, later in self._excess.items()},
                "pending": [horizon for horizon in HORIZONS if prices.pending(day, horizon)],
            }

    def _blocked(self, book: str) -> Iterator[dict[str, Any]]:
        """A score is positive where the trade would have paid."""
        said = self._opinions[book]
        for cause in sorted(filter(None, set(said.thwarted_by))):
            rows, columns = (axis[said.thwarted_by == cause] for axis in said.calls)
            found = self._outcomes((rows, columns), said.lean[rows, columns])
            yield {"book": book, "cause": cause, "change": "blocked", **found}
        for (guard, change), (count, cells) in self._by_guards.get(book, {}).items():
            found = self._outcomes(cells, np.ones(len(cells[0]), np.int8))
            yield {"book": book, "cause": guard, "change": change, **found, "count": count}

    def _outcomes(self, cells: Cells, sides: NDArray[np.int8]) -> dict[str, Any]:
        later = {str(horizon): sides * excess[cells] for horizon, excess in self._excess.items()}
        first = self._prices.days[cells[0].min()] if len(sides) else None
        return {
            "count": len(sides),
            "later": {horizon: mean_of_known(values) for horizon, values in later.items()},
            "scored": {horizon: int(np.isfinite(v).sum()) for horizon, v in later.items()},
            "pending": [h for h in HORIZONS if first and self._prices.pending(first, h)],
        }
