"""Finds the weights that are well formed, but can hardly mean what they say."""

import math
from collections.abc import Mapping

from trader_core.api.decision import Decision
from trader_core.books.weights import is_on_the_wrong_side

Decisions = Mapping[str, Decision]
Held = Mapping[str, float]
"""The percent of equity in each symbol that the book may decide on, with 0 where it has none."""

_MOST_AS_FRACTIONS = 2
"""Fractions that a model gives need not add up to 1."""
_FRACTIONS = Decision.faulted(
    "invalid_weight",
    "The weights are all below 1, so they read as fractions. They must be percents: 25, not 0.25.",
)


def faults_in_a_reply(entries: Decisions, held: Held) -> dict[str, Decision]:
    """Return a fault for each of a model's weights that is a fraction or contradicts its action."""
    faults = {}
    for symbol, (action, weight) in _weighted(entries).items():
        if is_on_the_wrong_side(action, weight, held.get(symbol, 0)):
            faults[symbol] = Decision.faulted(
                "invalid_weight",
                f"The reply says to {action} to {weight:g}% of equity, but {held[symbol]:.1f}% is "
                "held. A weight is what to hold afterwards, not how much to trade.",
            )
    total = _total_of_small_weights(entries, held)
    is_equal_share_small = len(held) > 100
    if total is not None and total <= _MOST_AS_FRACTIONS and not is_equal_share_small:
        return faults | _as_fractions(entries)
    return faults | fractions_of_a_whole(entries, held)


def fractions_of_a_whole(decisions: Decisions, held: Held) -> dict[str, Decision]:
    """Return a fault for each weight, if they are all below 1 and add up to 1."""
    total = _total_of_small_weights(decisions, held)
    is_whole = total is not None and math.isclose(total, 1, abs_tol=0.02)
    return _as_fractions(decisions) if is_whole else {}


def _total_of_small_weights(decisions: Decisions, held: Held) -> float | None:
    """Sum the weights, with the other holdings that are as small. None unless all are below 1."""
    weights = {symbol: weight for symbol, (_, weight) in _weighted(decisions).items()}
    if not 0 < max(weights.values(), default=0) < 1:
        return None
    return sum(weight for weight in {**held, **weights}.values() if weight < 1)


def _as_fractions(decisions: Decisions) -> dict[str, Decision]:
    """A weight of 0 means the same either way, and stands."""
    return {symbol: _FRACTIONS for symbol, one in decisions.items() if one.weight_pct}


def _weighted(decisions: Decisions) -> dict[str, tuple[str, float]]:
    return {s: (d.action, d.weight_pct) for s, d in decisions.items() if d.weight_pct is not None}
