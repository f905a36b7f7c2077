"""Records each symbol's sector, which the skill score holds equal."""

from collections.abc import Sequence
from datetime import date
from functools import partial

from trader_core.api.secrets import describe
from trader_core.common.deadlines import within
from trader_core.common.problems import Problems
from trader_core.journal.journal import Journal
from trader_core.market.feeds import Sources

_SECONDS = 30
_FAILURES_IN_A_ROW = 3


def record_sectors(
    sources: Sources, symbols: Sequence[str], day: date, journal: Journal, problems: Problems
) -> None:
    """Record the sectors of these symbols on a recorded day, from which on they hold.

    A feed takes a request for each symbol, so it is asked about each once a month. Where it fails,
    the last recorded sector stays.
    """
    if not sources.has_a_sector_feed:
        loaded = set(symbols)
        listed = {symbol: name for symbol in symbols if (name := sources.sector(symbol, loaded))}
        journal.days.record_sectors(day, listed)
        return
    recorded_on, known = journal.days.latest_sectors()
    is_recent = recorded_on.startswith(f"{day:%Y-%m}")
    sectors = {symbol: known[symbol] for symbol in symbols if symbol in known}
    failures = 0
    for symbol in symbols:
        if is_recent and symbol in known:
            continue
        try:
            sectors[symbol] = within(_SECONDS, partial(sources.sector, symbol))
            failures = 0
        except Exception as error:
            message = f"The skill score may lack a sector, since its feed failed: {describe(error)}"
            problems.warn("feed_failed", message, symbol=symbol)
            failures += 1
            if failures == _FAILURES_IN_A_ROW:
                break
    journal.days.record_sectors(day, sectors)
