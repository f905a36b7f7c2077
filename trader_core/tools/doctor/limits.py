"""Finds the limits that would keep a portfolio from its equal weights in `most_positions`."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal

from trader_core.api import fmt
from trader_core.config.setup import BookSetup
from trader_core.tools.doctor.checks import CheckWarning, first_few

# A holiday can leave a period this short.
_FEWEST_SESSIONS = {"daily": 1, "weekly": 4, "monthly": 19, "quarterly": 60}
_SESSIONS_A_WEEK = 5


def check_limits(
    book: BookSetup,
    positions: int,
    equity: Decimal,
    closes: Mapping[str, Decimal],
    sectors: Mapping[str, str | None],
) -> str:
    """Warn of each limit that would bind on equal weights in that many positions.

    `closes`, in the account's currency, and `sectors` are those of the book's symbols, if known.
    """
    binding = [
        *_of_the_weight(book, positions),
        *_of_the_trades(book, positions),
        *_of_the_sectors(book, positions, sectors),
        *_of_the_cash(positions, equity, closes),
    ]
    if binding:
        raise CheckWarning(" ".join(binding))
    summary = f"none binds on {positions:,} positions of {100 / positions:.3g}% each"
    others = [guard.name for guard in book.guards if guard.name != "sector_cap"]
    if book.limits.stop_loss_pct:
        others.insert(0, "stop_loss_pct")
    return f"{summary}, but {', '.join(others)} may change them" if others else summary


def _of_the_weight(book: BookSetup, positions: int) -> Iterator[str]:
    """Yield a sentence if `max_position_pct` is below an equal weight."""
    cap, weight = book.limits.max_position_pct, 100 / positions
    if cap is not None and cap < weight:
        yield (
            f"max_position_pct = {cap:g} cuts each weight of {weight:.3g}%, which leaves "
            f"{100 - cap * positions:.3g}% in cash. Set at least {math.ceil(weight * 100) / 100:g}."
        )


def _of_the_trades(book: BookSetup, positions: int) -> Iterator[str]:
    """Yield a sentence for each limit on trades that is too tight for the period of rebalancing.

    That period is the strategy's setting `rebalance`. Without one, it is the book's schedule.
    """
    limits = book.limits
    period = str(getattr(book.strategy.config, "rebalance", None))
    if period not in _FEWEST_SESSIONS or period == "daily":
        period = "weekly" if book.weekly else "daily"
    orders = 2 * positions * (_SESSIONS_A_WEEK if period == "daily" else 1)
    if limits.weekly_trades is not None and limits.weekly_trades < orders:
        yield (
            f"weekly_trades = {limits.weekly_trades} can hold buys back, as {period} rebalancing "
            f"takes up to {orders:,} orders in a week."
        )
    # An order fills one session after its rebalance, and the days count from then.
    longest = _FEWEST_SESSIONS[period] - 1
    for key, trade in (("min_hold_days", "sale"), ("cooldown_days", "buy")):
        if (days := getattr(limits, key) or 0) > longest:
            yield (
                f"{key} = {days} can delay a {trade} of a {period} rebalance. "
                f"Set at most {longest}."
            )


def _of_the_sectors(
    book: BookSetup, positions: int, sectors: Mapping[str, str | None]
) -> Iterator[str]:
    """Yield a sentence if the guard `sector_cap` has no room for all that one sector could fill."""
    largest = max(Counter(filter(None, sectors.values())).values(), default=positions)
    for guard in book.guards:
        if guard.name == "sector_cap":
            room = math.floor(guard.config.pct * positions / 100)
            if room < min(largest, positions):
                yield (
                    f"The guard sector_cap has room for {room:,} of the {positions:,} in one "
                    "sector, and cuts any more."
                )


def _of_the_cash(positions: int, equity: Decimal, closes: Mapping[str, Decimal]) -> Iterator[str]:
    """Yield a sentence if a position is too small for one share of some symbols."""
    each = equity / positions
    dear = sorted((s for s in closes if closes[s] > each), key=lambda s: -closes[s])
    if dear:
        yield (
            f"A position of {fmt.number(each)} cannot buy one share of {first_few(dear)}. That "
            f"takes cash of at least {math.ceil(closes[dear[0]] * positions):,}."
        )
