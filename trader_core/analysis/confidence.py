"""Whether a book's confidence says anything about what follows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trader_core.analysis.intervals import clustered_interval
from trader_core.analysis.opinions import Key, Said
from trader_core.analysis.prices import RecordedPrices, mean_of_known

HORIZON = 5
_BANDS = {"under 0.6": 0.0, "0.6 to 0.8": 0.6, "0.8 and up": 0.8}
_BLOCK_DAYS = 2 * HORIZON  # Outcomes of nearby days overlap, so they are grouped.
_FEWEST_CALLS, _FEWEST_BLOCKS = 30, 5


def confidence_report(
    book: str, said: Mapping[Key, Said], prices: RecordedPrices
) -> dict[str, Any] | None:
    """Buys and sells, traded or not, against the next days' move in their favour."""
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
    if len(results) < _FEWEST_CALLS or len(set(blocks)) < _FEWEST_BLOCKS:
        finding = (
            f"cannot be judged yet: {len(results)} buys and sells have a {HORIZON}-day outcome"
        )
    elif np.ptp(confidence) == 0 or np.ptp(results) == 0:
        finding = "cannot be judged: there is no variation to go by"
    else:
        products = np.prod([(x - x.mean()) / x.std() for x in (confidence, results)], axis=0)
        correlation, interval = float(products.mean()), clustered_interval(products, blocks)
        assert interval
        low, high = interval
        how = "better outcomes" if low > 0 else "worse outcomes" if high < 0 else "nothing so far"
        finding = f"predicts {how} (correlation {correlation:+.2f}; {low:+.2f} to {high:+.2f})"

    band_of = np.digitize(confidence, list(_BANDS.values())) - 1
    bands = [(label, results[band_of == index]) for index, label in enumerate(_BANDS)]
    return {
        "book": book,
        "correlation": correlation,
        "interval": interval,
        "sentence": f"The confidence of {book} {finding}.",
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
