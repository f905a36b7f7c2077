"""What a backtest and a sweep have in common: the bars and the days of a range in the past."""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.api.errors import InputError
from trader_core.common.clock import utc_now
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.setup import Setup
from trader_core.engine.market_data import (
    MarketData,
    history_start,
    load_bars,
    probe_sources,
    window_of,
)
from trader_core.engine.past_news import load_news
from trader_core.market.calendar import calendar_of
from trader_core.market.loading import Loaded
from trader_core.market.snapshot import Snapshot

TURNS_PER_COMMIT = 50


def load_past(
    setup: Setup,
    first: date,
    until: date,
    skip: Collection[date],
    progress: Progress,
    problems: Problems,
) -> tuple[MarketData, list[date]]:
    """Load the bars and news of a past range, and return the bars with its sessions.

    The sessions begin with the first that has prices and is not in `skip`. The config's warnings
    and the problems of the data are added to `problems`.
    """
    for code, message in setup.warnings:
        problems.warn(code, message)
    market = setup.market
    now = utc_now()
    last = min(until, now.date())
    calendar = calendar_of(market.calendar, min(first, last), last)
    last = min(last, calendar.last_closed(now - market.feed.delay))
    window = window_of(calendar, (first, last), setup.warmup, now)
    window = replace(window, is_past=True, sessions=calendar.between(window.start, last))
    loaded = load_bars(setup, (), window, progress)
    # How far back a service's bars go depends on the other books and the cache. A prompt must not
    # depend on those, so it sees bars only from a fixed day on.
    shown_from = history_start(first, market.prompt_warmup) if market.feed.remote else None
    data = MarketData(market, calendar, (first, last), loaded, market.symbols, shown_from)
    days = data.snapshot.priced_days(data.traded)
    if data.dated and data.snapshot.days and not data.traded:
        raise InputError(
            f"No symbol is a member from {first} to {until}. Check the dates in [universe] members."
        )
    if not days:
        data.report(problems)
        cause = _why_no_bars(first, data, problems)
        raise InputError(f"There are no bars from {first} to {until}. {cause}".strip())
    decided = [day for day in days if day not in skip]
    if not decided:
        raise InputError("--skip leaves no day to decide on.")
    probe_sources(market, calendar.at_close(decided[0]))
    load_news(setup, data, decided, progress)
    data.report(problems)
    return data, days[days.index(decided[0]) :]


class Past(NamedTuple):
    """The bars and days that `load_past` has found, in a form that a worker can be sent."""

    loaded: Loaded
    snapshot: Snapshot
    shown_from: date | None
    days: Sequence[date]
    skip: Collection[date]

    @classmethod
    def of(cls, data: MarketData, days: Sequence[date], skip: Collection[date]) -> "Past":
        """Take what a worker needs from the market data."""
        return cls(data.loaded, data.snapshot, data.shown_from, days, skip)

    def market_data(self, setup: Setup) -> MarketData:
        """Return the main process's market data, with this worker's own feeds."""
        market, window = setup.market, self.loaded.window
        span = window.first, window.last
        calendar = calendar_of(market.calendar, *span)
        data = MarketData(
            market,
            calendar,
            span,
            self.loaded,
            market.symbols,
            self.shown_from,
            snapshot=self.snapshot,
        )
        load_news(setup, data, [day for day in self.days if day not in self.skip], silently)
        return data


def expected_bars(setup: Setup, first: date, last: date) -> int:
    """Return about how many bars one book will go through, before any is loaded."""
    days = (min(last, utc_now().date()) - first).days
    return len(setup.market.exchanges.traded) * days * TRADING_DAYS // 365


def _why_no_bars(first: date, data: MarketData, problems: Problems) -> str:
    """Return a sentence that says why a range of days has no bars."""
    if first > utc_now().date():
        return "Those days are in the future."
    if not data.snapshot.days:
        return "The market has had no session in that range."
    if ends := [p.bars.day(-1) for p in data.snapshot.prices.values() if len(p.bars)]:
        return f"The last before it is of {max(ends)}."
    return " ".join(map(str, problems.listed()[:3])) or "They begin later."


@contextmanager
def without_gc(setup: Setup) -> Iterator[None]:
    """Turn the garbage collector off during the block, unless one of the books asks a model.

    It would walk a simulation's buffered records again and again. But prompts leave cycles behind.
    """
    if setup.model_books:
        yield
        return
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
        else:
            gc.collect(0)
