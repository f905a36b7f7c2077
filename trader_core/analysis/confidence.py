"""Whether a book's confidence says anything about what follows."""

from typing import Any

import numpy as np

from trader_core.analysis.intervals import clustered_interval
from trader_core.analysis.opinions import Opinions
from trader_core.analysis.prices import mean_of_known
from trader_core.api.bars import Series

HORIZON = 5
_BANDS = {"under 0.6": 0.0, "0.6 to 0.8": 0.6, "0.8 and up": 0.8}
_BLOCK_DAYS = 2 * HORIZON  # Outcomes of nearby days overlap, so they are grouped.
_FEWEST_CALLS, _FEWEST_BLOCKS = 30, 5


def score_confidence(book: str, opinions: Opinions, excess: Series) -> dict[str, Any] | None:
    """Return how well a book's confidence in its buys and sells foretold the next days' moves.

    Calls that were not traded count too. None means that the book never gave a confidence.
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
