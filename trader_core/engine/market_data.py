"""Checks and loading that `run`, `backtest` and `prompt` all do before anything is written."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import date, timedelta
from functools import partial

from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.api.strategy import MIN_WARMUP, Strategy
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.build import Setup
from trader_core.deciders.studies import warmup_of
from trader_core.market.loading import BarLoader, Loaded
from trader_core.market.snapshot import Snapshot


def history_start(first_day: date, strategies: Iterable[Strategy]) -> date:
    """Early enough for every warm-up, on an exchange with many holidays."""
    bars = max(map(warmup_of, strategies), default=MIN_WARMUP)
    return first_day - timedelta(days=int(bars * 1.55) + 10)


def load_bars(
    setup: Setup,
    loader: BarLoader,
    also: Collection[str],
    start: date,
    last: date,
    progress: Progress,
) -> Loaded:
    """The configured symbols, whose mistakes stop the command, and `also` others."""
    configured = setup.symbols_and_benchmark
    symbols = sorted(configured.union(also))
    with progress("Loading bars", len(symbols)) as tick:
        loaded = loader.load(symbols, start, last, tick)
    loaded.refuse_bad_input(configured)
    return loaded


def probe_sources(setup: Setup, as_of: AsOf) -> None:
    """Read local news, ratings and earnings now, while a bad file can still stop the command."""
    sources, symbol = setup.sources, next(iter(setup.symbols), "A")
    probes: list[Callable[[], object]] = [
        partial(feed.news, symbol, as_of, 1) for feed in sources.news if not feed.remote
    ]
    for kind in ("analyst", "earnings"):
        if (feed := getattr(sources, kind)) and not feed.remote:
            probes.append(partial(getattr(feed, kind), symbol, as_of))
    for probe in probes:
        try:
            probe()
        except InputError:
            raise
        except Exception:
            continue  # It is met again, and recorded, when a section asks.


def report_loading(
    setup: Setup, loaded: Loaded, snapshot: Snapshot, needed: Sequence[str], problems: Problems
) -> None:
    for complaint in setup.registry.complaints():
        problems.warn("plugin_error", complaint)
    for symbol in needed:
        if failure := loaded.failures.get(symbol):
            problems.fault(failure.code, failure.message, symbol=symbol)
    for symbol, prices in loaded.prices.items():
        if strays := [
            str(day) for day in prices.strays if snapshot.days and day >= snapshot.days[0]
        ]:
            message = f"Weekend rows without a volume are left out: {', '.join(strays[-3:])}."
            problems.warn("stray_rows", message, symbol=symbol)
    calendar = setup.tables.universe.calendar
    for symbol in snapshot.off_calendar:
        message = (
            f"Has bars on days when {calendar} is closed; nothing trades on those. "
            "Check [universe] calendar."
        )
        problems.warn("off_calendar", message, symbol=symbol)
