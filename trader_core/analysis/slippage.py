"""Compares a real broker's fills with the simulator's prices, so that luck there is not skill."""

from typing import Any

from trader_core.analysis.comparison import Comparison


def real_slippage(comparison: Comparison) -> dict[str, Any] | None:
    """Return the live book's real and simulated trading costs, and what the difference made.

    None means that the comparison has no live book at a real broker.
    """
    journal, last = comparison.journal, comparison.last
    live = next((book for book in comparison.books if book.name == journal.header.live), None)
    if live is None or journal.header.broker == "sim":
        return None
    first = comparison.since[live.name]
    at_broker_since = max(first, journal.header.at_broker_since or "")
    totals = journal.events.slippage(live.name, at_broker_since, last)
    costs = live.setup_on(last).get("costs")
    counts = {"book": live.name, "fills": totals.fills, "measured": totals.measured}
    if not totals.measured or not costs:
        return counts | dict.fromkeys(["real_bps", "simulated_bps", "difference", "return_effect"])
    real = totals.costs / totals.traded
    simulated = sum(costs)
    saved = (simulated - real) * totals.traded
    return counts | {
        "real_bps": real * 10_000,
        "simulated_bps": simulated * 10_000,
        "difference": f"{saved:z.2f}",
        "return_effect": saved / float(live.equity[live.rows(first, last)][0]),
    }
