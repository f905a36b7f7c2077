"""Finds weights that are well formed but almost surely a mistake, such as 0.25 for 25%."""

import math
from collections.abc import Mapping

from trader_core.api.decision import Decision
from trader_core.books.weights import is_on_the_wrong_side

Decisions = Mapping[str, Decision]
Held = Mapping[str, float]
"""The percent of equity in each holding."""

_MOST_AS_FRACTIONS = 2
"""The largest sum of weights that is still taken for fractions. A model's may exceed 1."""
_FRACTIONS = Decision.faulted(
    "invalid_weight",
    "No weight is above 1, so they read as fractions. They must be percents: 25, not 0.25.",
)


def faulty_weights(decisions: Decisions, reply: Decisions, held: Held) -> dict[str, Decision]:
    """Return a faulted HOLD for each symbol whose weight in `decisions` looks like a mistake.

    `decisions` are the strategy's, and `held` has each holding's percent of equity. An entry of the
    model's `reply` is judged only where the strategy has passed it on as it is.
    """
    faults = _fractions_of_a_whole(decisions, held)
    for symbol, fault in faults_in_a_reply(reply, held).items():
        advised = reply[symbol]
        made = decisions.get(symbol)
        if made and (made.action, made.weight_pct) == (advised.action, advised.weight_pct):
            faults[symbol] = fault
    return faults


def faults_in_a_reply(reply: Decisions, held: Held) -> dict[str, Decision]:
    """Return a fault for each of a model's weights that is a fraction or contradicts its action."""
    faults = {}
    for symbol, entry in reply.items():
        weight = entry.weight_pct
        if weight is not None and is_on_the_wrong_side(entry.action, weight, held.get(symbol, 0)):
            faults[symbol] = Decision.faulted(
                "invalid_weight",
                f"The reply says to {entry.action} to {weight:g}% of equity, but "
                f"{held[symbol]:.1f}% is held. "
                "A weight is what to hold afterwards, not how much to trade.",
            )
    return faults | _fractions_in_a_reply(reply, held) | _fractions_of_a_whole(reply, held)


def _fractions_in_a_reply(reply: Decisions, held: Held) -> dict[str, Decision]:
    """Return a fault for each weight that reads as a fraction, in a reply with none above 1."""
    weights = _above_zero(reply)
    if max(weights.values(), default=0) > 1 or _holds_many_small_positions(held):
        return {}
    # Read as a fraction, a sale from 20% to 0.5 would raise the holding. So that is a percent.
    doubted = {
        symbol: weight
        for symbol, weight in weights.items()
        if reply[symbol].action == "buy"
        or not is_on_the_wrong_side("sell", 100 * weight, held.get(symbol, 0))
    }
    if 1 in doubted.values():
        kept = [held[s] for s in held if s not in reply or reply[s].weight_pct is None]
        are_fractions = len(weights) == 1 and max(kept, default=0) < 1
    else:
        are_fractions = sum(doubted.values()) <= _MOST_AS_FRACTIONS
    return dict.fromkeys(doubted, _FRACTIONS) if are_fractions else {}


def _fractions_of_a_whole(decisions: Decisions, held: Held) -> dict[str, Decision]:
    """Return a fault for each weight, if they are all below 1 and add up to 1."""
    weights = _above_zero(decisions)
    is_whole = math.isclose(sum(weights.values()), 1, abs_tol=0.02)
    if is_whole and max(weights.values()) < 1 and not _holds_many_small_positions(held):
        return dict.fromkeys(weights, _FRACTIONS)
    return {}


def _holds_many_small_positions(held: Held) -> bool:
    """Tell whether the holdings under 1% add up to over 2%, so that small weights are usual."""
    return sum(weight for weight in held.values() if weight < 1) > _MOST_AS_FRACTIONS


def _above_zero(decisions: Decisions) -> dict[str, float]:
    """Return the weights other than 0, which means the same as a fraction and as a percent."""
    return {symbol: one.weight_pct for symbol, one in decisions.items() if one.weight_pct}
