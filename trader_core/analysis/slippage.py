"""A real broker's fills against the simulator's prices, so that slippage is not taken for skill."""

from typing import Any

from trader_core.analysis.comparison import Comparison
from trader_core.journal.decisions import FILL_KINDS


def execution_report(comparison: Comparison) -> dict[str, Any] | None:
    journal, first, last = comparison.journal, comparison.first, comparison.last
    live = next((track for track in comparison.tracks if track.name == journal.get("live")), None)
    if live is None or journal.get("broker") == "sim":
        return None
    [(fills, measured, traded, paid)] = journal.rows(
        "SELECT count(*), count(market_price), total(abs(shares * market_price)),"
        " total((price - market_price) * shares + fee) FROM events"
        f" WHERE book = ? AND kind IN {FILL_KINDS} AND day > ? AND day <= ?",
        *(live.name, first, last),
    )
    report = {"book": live.name, "fills": fills, "measured": measured}
    costs = live.setup_on(last).get("costs")
    if not measured or not costs:
        sentence = f"No fill of {live.name} can be held against the simulator's price yet."
        unknown = dict.fromkeys(["real_bps", "simulated_bps", "difference", "return_effect"])
        return {**report, **unknown, "sentence": sentence}
    real, simulated = paid / traded, sum(costs)
    saved = (simulated - real) * traded
    effect = saved / float(live.equity[live.rows(first, last)][0])
    return {
        **report,
        "real_bps": real * 10_000,
        "simulated_bps": simulated * 10_000,
        "difference": f"{saved:z.2f}",
        "return_effect": effect,
        "sentence": (
            f"On {measured} of {fills} real fills, {live.name} paid {real * 10_000:z.1f} bps in "
            f"slippage and fees, where the simulator charges {simulated * 10_000:.1f}. "
            f"So {effect:+z.2%} of its return against the shadows is execution, not decisions."
        ),
    }
