"""Loads and checks a command's market data, before anything is written."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import partial

from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.api.strategy import MIN_WARMUP
from trader_core.books.book import Book
from trader_core.books.session import LATE_NOTICE
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.setup import MarketSetup, Setup
from trader_core.market.calendar import Calendar, calendar_of
from trader_core.market.feeds import DayFeeds
from trader_core.market.loading import Loaded
from trader_core.market.snapshot import Snapshot
from trader_core.market.view import MarketView


class MarketData:
    """The sessions and prices that one command works on."""

    def __init__(
        self,
        setup: MarketSetup,
        calendar: Calendar,
        span: tuple[date, date],
        loaded: Loaded,
        universe: Iterable[str],
        shown_from: date | None = None,
    ) -> None:
        """Sections see no bar before `shown_from`."""
        self._shown_from = shown_from
        self.calendar, self.universe, self._setup, self._loaded = (
            calendar,
            sorted(universe),
            setup,
            loaded,
        )
        symbols = [*loaded.prices, *loaded.failures]
        self.snapshot = Snapshot(calendar.between(*span), symbols, loaded.prices)
        self._in_universe = dict.fromkeys(self.universe)

    def view(self, feeds: DayFeeds) -> MarketView:
        return MarketView(
            self.snapshot, feeds, self._in_universe, self._setup.benchmark, self._shown_from
        )

    def at_close(self, day: date) -> MarketView:
        return self.view(DayFeeds(self._setup.sources, self.calendar.at_close(day)))

    def report(self, problems: Problems, held: Collection[str] = ()) -> None:
        """Name the symbols that are needed and did not load, and the bars that were left out."""
        snapshot = self.snapshot
        for symbol in sorted({*self.universe, *held, *self._setup.symbols_and_benchmark}):
            if failure := self._loaded.failures.get(symbol):
                problems.fault(failure.code, failure.message, symbol=symbol)
        first = snapshot.days[0] if snapshot.days else date.max
        for symbol, prices in snapshot.prices.items():
            if strays := [str(day) for day in prices.strays if day >= first]:
                message = f"Weekend rows without a volume are left out: {', '.join(strays[-3:])}."
                problems.warn("stray_rows", message, symbol=symbol)
        for symbol in snapshot.off_calendar:
            message = (
                f"Has bars on days when {self._setup.calendar} is closed; nothing trades on those. "
                "Check [universe] calendar."
            )
            problems.warn("off_calendar", message, symbol=symbol)


def find_day(
    exchange: str, delay: timedelta, recorded: Sequence[date], as_of: date | None, now: datetime
) -> tuple[Calendar, AsOf]:
    """Return the session to decide on: the last whose bar is complete, or the last up to `as_of`.

    The calendar also covers the `recorded` days.
    """
    if as_of and as_of > now.date() + timedelta(days=1):
        raise InputError(f"--as-of {as_of} is in the future. Name a day that has closed.")
    around = [as_of or now.date(), *recorded]
    calendar, complete = calendar_of(exchange, min(around), max(around)), now - delay
    if as_of is None:
        return calendar, AsOf(
            calendar.last_closed(complete), now.astimezone(calendar.zone), live=True
        )
    close = calendar.at_close(calendar.on_or_before(as_of))
    if close.time > complete:
        raise InputError(
            f"--as-of {as_of}: that day's bar is not complete yet. Name an earlier day."
        )
    return calendar, close


def first_unsettled_day(
    books: Iterable[Book], recorded: tuple[date, date] | None, today: date
) -> date:
    """Return the day to catch up from. It is early enough to meet an event that is listed late."""

    def last_seen(book: Book) -> Iterator[date]:
        yield from [book.mark.day] if book.mark else []
        yield from (position.priced_on for position in book.positions.values())
        yield from (order.day for order in book.buys.values())

    first = min([today, *(day for book in books for day in last_seen(book))])
    return max(recorded[0], min(first, recorded[1]) - LATE_NOTICE) if recorded else first


def history_start(first_day: date, warmup: int = MIN_WARMUP) -> date:
    """Return a day that many bars earlier, even on an exchange with many holidays."""
    return first_day - timedelta(days=int(warmup * 1.55) + 10)


def load_bars(
    setup: Setup, also: Collection[str], first: date, last: date, progress: Progress
) -> Loaded:
    """Load the configured symbols, whose mistakes stop the command, and `also` others."""
    configured = setup.market.symbols_and_benchmark
    symbols = sorted(configured.union(also))
    with progress("Loading bars", len(symbols)) as tick:
        loaded = setup.market.loader.load(symbols, history_start(first, setup.warmup), last, tick)
    loaded.refuse_bad_input(configured)
    return loaded


def probe_sources(market: MarketSetup, as_of: AsOf) -> None:
    """Read local news, ratings and earnings now, while a bad file can still stop the command."""
    sources, symbol = market.sources, next(iter(market.symbols), "A")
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
