"""How decisions turned out: where books differed or were overruled, and by their confidence.

Cells are pairs of a day and a symbol, given as an array of rows and an array of columns in the
recorded prices. A horizon is 1, 5 or 20 sessions after a decision. An excess return is a symbol's
return less the benchmark's, if there is one.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis.attribution import gap_by_symbol
from trader_core.analysis.comparison import Comparison
from trader_core.analysis.opinions import LEANS, NO_OPINION, POSITIONS, Cells, Opinions, opinions_in
from trader_core.analysis.pairs import Pair
from trader_core.analysis.prices import HORIZONS, known, mean_of_known
from trader_core.analysis.verdict import clustered_interval
from trader_core.api.bars import Series
from trader_core.journal.database import IsoDay

_ACTIONS = {lean: action for action, lean in LEANS.items()}

_GuardChange = tuple[str, str, str]
"""A book, a guard and a kind of change."""
HORIZON = 5
_BANDS = {"under 0.6": 0.0, "0.6 to 0.8": 0.6, "0.8 and up": 0.8}
_BLOCK_DAYS = 2 * HORIZON  # Outcomes of nearby days overlap, so they are grouped.
_FEWEST_CALLS, _FEWEST_BLOCKS = 30, 5


class Agreement:
    """Measures how often the books of a comparison agreed, and who was right when they did not.

    A shadow's differences from the reference book are taken over the days that the verdict on the
    two covers. All else is taken over the days of the comparison's table.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._prices = comparison.prices
        self._opinions = opinions_in(comparison)
        self._by_guards = _changes_by_guards(comparison)
        self._excess = {horizon: self._prices.excess(horizon) for horizon in HORIZONS}

    def measures(self, most_listed: int) -> dict[str, Any]:
        """Return the part of the report on where the books differed, and how that turned out.

        Its keys are `agreement`, `disagreement_scores`, `disagreements` (each shadow's latest
        `most_listed`), `gap_by_symbol`, `blocked`, `confidence` and `from_the_close_until`.
        """
        comparison = self._comparison
        scores = []
        listed: list[dict[str, Any]] = []
        for pair in comparison.pairs:
            rows, columns = cells = self._disagreements(pair)
            scores.append(self._score_disagreements(pair, cells))
            listed += self._list_disagreements(pair, (rows[-most_listed:], columns[-most_listed:]))
        confidence = (
            score_confidence(name, opinions, self._excess[HORIZON])
            for name, opinions in self._opinions.items()
        )
        return {
            "agreement": [self._agreement(*two) for two in combinations(self._opinions, 2)],
            "disagreement_scores": scores,
            "disagreements": sorted(listed, key=lambda row: row["date"], reverse=True),
            "gap_by_symbol": [
                gap_by_symbol(comparison.journal, self._prices, pair) for pair in comparison.pairs
            ],
            "blocked": [row for name in self._opinions for row in self._score_interventions(name)],
            "confidence": list(filter(None, confidence)),
            "from_the_close_until": self._prices.last_without_opens(
                comparison.first, comparison.last
            ),
        }

    def _agreement(self, one: str, other: str) -> dict[str, Any]:
        """Return how often two books wanted the same position, overall and where either traded."""
        a, b = self._opinions[one], self._opinions[other]
        both = np.minimum(a.wanted, b.wanted) != NO_OPINION
        same = both & (a.wanted == b.wanted)
        acted = both & (a.acted | b.acted)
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
        """Return the cells (day, symbol) in which the two books wanted different positions."""
        a, b = (self._opinions[book.name].wanted for book in (pair.shadow, pair.reference))
        differ = (a != b) & (np.minimum(a, b) != NO_OPINION)
        differ[: self._prices.row[pair.days[0]]] = False
        rows, columns = differ.nonzero()
        return rows, columns

    def _score_disagreements(self, pair: Pair, cells: Cells) -> dict[str, Any]:
        """Return the shadow's name, with the `_later_returns` of these days and symbols.

        They are positive where the shadow's choice did better than the reference's.
        """
        a, b = (self._opinions[book.name].wanted[cells] for book in (pair.shadow, pair.reference))
        return {"book": pair.shadow.name, **self._later_returns(cells, np.sign(a - b))}

    def _list_disagreements(self, pair: Pair, cells: Cells) -> Iterator[dict[str, Any]]:
        """Yield a row for each cell, with what both books wanted and the returns that followed."""
        prices = self._prices
        names = (pair.shadow.name, pair.reference.name)
        symbols = list(prices.column)
        ours, theirs = (self._opinions[name] for name in names)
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

    def _score_interventions(self, book: str) -> Iterator[dict[str, Any]]:
        """Yield a row for each limit or guard that overruled the book, with the later returns.

        They are positive where the book's own choice would have paid.
        """
        opinions = self._opinions[book]
        for cause in sorted(filter(None, set(opinions.thwarted_by))):
            rows, columns = (axis[opinions.thwarted_by == cause] for axis in opinions.calls)
            found = self._later_returns((rows, columns), opinions.lean[rows, columns])
            yield {"book": book, "cause": cause, "change": "blocked", **found}
        for (guard, change), (count, cells) in self._by_guards.get(book, {}).items():
            found = self._later_returns(cells, np.ones(len(cells[0]), np.int8))
            yield {"book": book, "cause": guard, "change": change, **found, "count": count}

    def _later_returns(self, cells: Cells, sides: NDArray[np.int8]) -> dict[str, Any]:
        """Return the mean return over the benchmark that followed these days and symbols.

        Each return is first multiplied by its +1 or -1 in `sides`. The record has the `count` of
        cells, by horizon the mean (`later`) and how many returns it is of (`scored`), and the
        horizons that are still `pending` for all.
        """
        later = {str(horizon): sides * excess[cells] for horizon, excess in self._excess.items()}
        first = self._prices.days[cells[0].min()] if len(sides) else None
        return {
            "count": len(sides),
            "later": {horizon: mean_of_known(values) for horizon, values in later.items()},
            "scored": {horizon: int(np.isfinite(v).sum()) for horizon, v in later.items()},
            "pending": [h for h in HORIZONS if first and self._prices.pending(first, h)],
        }


def _changes_by_guards(
    comparison: Comparison,
) -> dict[str, dict[tuple[str, str], tuple[int, Cells]]]:
    """Return how often the guards shrank a buy, sold or raised a stop, and where.

    The result is `{book: {(guard, change): (count, cells)}}`. The cells are the days and symbols
    from which to measure what followed. A raised stop changes nothing until it fires, so it is
    measured from that day.
    """
    journal, prices = comparison.journal, comparison.prices
    counts = Counter[_GuardChange]()
    places = defaultdict[_GuardChange, list[tuple[IsoDay, str]]](list)
    raises = defaultdict[tuple[str, str], list[tuple[IsoDay, str]]](list)
    for book, guard, change, day, symbol in journal.guards.carried_out(
        comparison.first, comparison.last
    ):
        if book in comparison.since and day >= comparison.since[book]:
            counts[book, guard, change] += 1
            if change == "raised":
                raises[book, symbol].append((day, guard))
            else:
                places[book, guard, change].append((day, symbol))

    bought: dict[tuple[str, str], IsoDay] = {}
    fills = journal.events.of_kinds(("buy", "stop"), "", comparison.last) if raises else ()
    for fill in fills:
        symbol = str(fill.symbol)
        position = fill.book, symbol
        raises_before = bisect_left(raises[position], (fill.day,))
        if fill.kind == "buy":
            bought[position] = fill.day
        elif raises_before:
            raised_on, guard = raises[position][raises_before - 1]
            if raised_on >= bought.get(position, "") and fill.day in prices.row:
                places[fill.book, guard, "raised"].append((fill.day, symbol))

    found: dict[str, dict[tuple[str, str], tuple[int, Cells]]] = defaultdict(dict)
    for (book, guard, change), count in sorted(counts.items()):
        cells = [(prices.row[day], prices.column[s]) for day, s in places[book, guard, change]]
        rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
        found[book][guard, change] = count, (rows, columns)
    return found


def score_confidence(book: str, opinions: Opinions, excess: Series) -> dict[str, Any] | None:
    """Return how well a book's confidence in its buys and sells foretold the next days' moves.

    `excess` has the returns that followed, by day and symbol. The record has the `correlation` with
    its `interval`, whether there were `enough` decisions, and the results in three `bands` of
    confidence. Buys and sells that were not traded count too. None means that the book never gave a
    confidence.
    """
    if np.isnan(opinions.confidence).all():
        return None
    results = excess[opinions.calls] * opinions.lean[opinions.calls]
    scored = ~np.isnan(results + opinions.confidence)
    results, confidence = results[scored], opinions.confidence[scored]
    blocks = (opinions.calls[0][scored] // _BLOCK_DAYS).tolist()

    correlation = interval = None
    enough = len(results) >= _FEWEST_CALLS and len(set(blocks)) >= _FEWEST_BLOCKS
    if enough and np.ptp(confidence) != 0 and np.ptp(results) != 0:
        products = np.prod([(x - x.mean()) / x.std() for x in (confidence, results)], axis=0)
        correlation = float(products.mean())
        interval = clustered_interval(products, blocks)

    band_of = np.digitize(confidence, list(_BANDS.values())) - 1
    bands = [(label, results[band_of == index]) for index, label in enumerate(_BANDS)]
    return {
        "book": book,
        "correlation": correlation,
        "interval": interval,
        "enough": enough,
        "bands": [
            {
                "confidence": label,
                "count": len(outcomes),
                "right": float((outcomes > 0).mean()) if len(outcomes) else None,
                "later": mean_of_known(outcomes),
            }
            for label, outcomes in bands
        ],
    }
