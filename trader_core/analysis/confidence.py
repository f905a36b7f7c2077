"""Whether a book's confidence says anything about what follows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trader_core.analysis.intervals import clustered_interval
from trader_core.analysis.opinions import Key
from trader_core.analysis.prices import RecordedPrices, mean_of_known
from trader_core.journal.decisions import Opinion

HORIZON = 5
_BANDS = {"under 0.6": 0.0, "0.6 to 0.8": 0.6, "0.8 and up": 0.8}
_BLOCK_DAYS = 2 * HORIZON  # Outcomes of nearby days overlap, so they are grouped.
_FEWEST_CALLS, _FEWEST_BLOCKS = 30, 5


def score_confidence(
    book: str, said: Mapping[Key, Opinion], prices: RecordedPrices
) -> dict[str, Any] | None:
    """Hold buys and sells, traded or not, against the next days' move in their favour."""
    calls = {key: one for key, one in said.items() if one.lean and one.confidence is not None}
    if not calls:
        return None
    days, symbols = zip(*calls, strict=True)
    results = prices.excess(days, symbols, HORIZON) * [one.lean for one in calls.values()]
    scored = np.isfinite(results)
    results = results[scored]
    confidence = np.array([one.confidence for one in calls.values()])[scored]
    blocks = (np.array([prices.row[day] for day in days])[scored] // _BLOCK_DAYS).tolist()

    correlation = interval = None
    enough = len(results) >= _FEWEST_CALLS and len(set(blocks)) >= _FEWEST_BLOCKS
    if enough and np.ptp(confidence) != 0 and np.ptp(results) != 0:
        products = np.prod([(x - x.mean()) / x.std() for x in (confidence, results)], axis=0)
        correlation, interval = float(products.mean()), clustered_interval(products, blocks)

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
