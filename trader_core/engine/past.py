"""What a backtest and a sweep have in common: the bars and the days of a range in the past."""

import gc
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date

from trader_core.api.errors import InputError
from trader_core.common.clock import utc_now
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.setup import Setup
from trader_core.engine.market_data import (
    MarketData,
    history_start,
    load_bars,
    probe_sources,
    window_of,
)
from trader_core.market.calendar import calendar_of

TURNS_PER_COMMIT = 250


def load_past(
    setup: Setup,
    first: date,
    until: date,
    skip: Collection[date],
    progress: Progress,
    problems: Problems,
) -> tuple[MarketData, list[date]]:
    """Load the bars, and return them with the sessions from the first decision on."""
    for code, message in setup.warnings:
        problems.warn(code, message)
    market, now = setup.market, utc_now()
    last = min(until, now.date())
    calendar = calendar_of(market.calendar, min(first, last), last)
    last = min(last, calendar.last_closed(now - market.feed.delay))
    loaded = load_bars(setup, (), window_of(calendar, (first, last), setup.warmup, now), progress)
    # How far back a service's bars go depends on the other books and the cache. No prompt may.
    shown_from = history_start(first, market.prompt_warmup) if market.feed.remote else None
    data = MarketData(market, calendar, (first, last), loaded, market.symbols, shown_from)
    if not (days := data.snapshot.priced_days(data.traded)):
        data.report(problems)
        cause = _why_no_bars(first, data, problems)
        raise InputError(f"There are no bars from {first} to {until}. {cause}".strip())
    if not (decided := [day for day in days if day not in skip]):
        raise InputError("--skip leaves no day to decide on.")
    probe_sources(market, calendar.at_close(decided[0]))
    data.report(problems)
    return data, days[days.index(decided[0]) :]


def _why_no_bars(first: date, data: MarketData, problems: Problems) -> str:
    if first > utc_now().date():
        return "Those days are in the future."
    if not data.snapshot.days:
        return "The market has had no session in that range."
    if ends := [p.bars.day(-1) for p in data.snapshot.prices.values() if len(p.bars)]:
        return f"The last before it is of {max(ends)}."
    return " ".join(map(str, problems.listed()[:3])) or "They begin later."


@contextmanager
def without_gc() -> Iterator[None]:
    """The collector would walk the buffered records again and again, so it runs only afterwards."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
        else:
            gc.collect(0)
