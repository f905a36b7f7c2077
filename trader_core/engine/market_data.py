"""Loads and checks a command's market data, before anything is written."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial

from trader_core.api.actions import CorporateAction
from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.api.strategy import MIN_WARMUP
from trader_core.books.book import Book
from trader_core.common.problems import Notice, Problems
from trader_core.common.progress import Progress
from trader_core.config.setup import MarketSetup, Setup
from trader_core.engine.abroad import join_markets
from trader_core.journal.journal import Journal
from trader_core.market.cache import Window
from trader_core.market.calendar import Calendar, calendar_of
from trader_core.market.feeds import FEED_KINDS, DayFeeds
from trader_core.market.loading import Loaded, successors
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot
from trader_core.market.timetable import Timetable
from trader_core.market.view import Dataset, MarketView

CATCH_UP = timedelta(days=30)
"""How far back a run goes through its sessions again, for bars that have come late."""
_CORRECTED_WITHIN, _ASK_AGAIN_AFTER = timedelta(hours=12), timedelta(minutes=10)
_LASTING = ("bad_bars", "doubtful_dividend", "like_a_split")
_MOST_OF_A_SYMBOL = 3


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
        journal: Journal | None = None,
    ) -> None:
        """Sections see no bar before `shown_from`."""
        self.calendar, self.universe, self._setup, self._loaded = (
            calendar,
            sorted(universe),
            setup,
            loaded,
        )
        symbols = [*loaded.prices, *loaded.failures]
        unanswered = {s for s, failure in loaded.failures.items() if failure.code != "no_coverage"}
        days = calendar.between(*span)
        self.markets = markets = join_markets(setup, loaded, days, journal)
        self.snapshot = Snapshot(days, symbols, markets.prices, unanswered, markets.rates)
        self.timetable = Timetable(setup.calendar, markets.abroad, loaded.window.start, span[1])
        self.traded = sorted({*self.universe, *setup.exchanges.traded})
        """The universe, with the symbols that books have of their own."""
        self._dataset = Dataset(
            self.snapshot, calendar, dict.fromkeys(self.universe), setup.benchmark, setup.watched,
            shown_from,
        )  # fmt: skip

    def view(self, feeds: DayFeeds) -> MarketView:
        return MarketView(self._dataset, feeds)

    def at_close(self, day: date) -> MarketView:
        return self.view(DayFeeds(self._setup.sources, self.calendar.at_close(day)))

    @property
    def checked(self) -> dict[str, Prices]:
        """All prices and rates that have been checked for flaws, by symbol."""
        return {**self.markets.rate_series, **self.snapshot.prices}

    @property
    def notices(self) -> list[Notice]:
        of_prices = [notice for prices in self.checked.values() for notice in prices.notices]
        return [*of_prices, *self.markets.gaps]

    def report(
        self, problems: Problems, held: Collection[str] = (), told: Collection[Notice] = ()
    ) -> None:
        """Name the symbols that are needed and did not load, and what is wrong in their prices.

        What the user was `told` of older days is repeated only if it waits for an answer.
        """
        snapshot = self.snapshot
        first = snapshot.days[0] if snapshot.days else date.max
        needed = {*self.universe, *held, *self._setup.configured}
        checked, heirs = self.checked, successors(snapshot.prices.values(), first)
        for symbol in sorted({*needed, *heirs, *self.markets.rate_series}):
            prices, failure = checked.get(symbol), self._loaded.failures.get(symbol)
            if failure and symbol in needed and not (prices and failure.code == "no_coverage"):
                problems.fault(failure.code, failure.message, symbol=symbol)
            notices = [
                notice
                for notice in (prices.notices if prices else ())
                if notice.day >= first or notice.kind in _LASTING or notice not in told
            ]
            for notice in notices[-_MOST_OF_A_SYMBOL:]:
                tell = problems.fault if notice.kind == "bad_bars" else problems.warn
                tell(notice.kind, notice.dated, symbol=symbol)
            if earlier := notices[:-_MOST_OF_A_SYMBOL]:
                days = ", ".join(str(notice.day) for notice in earlier[-20:])
                message = f"Its prices have {len(earlier):,} earlier flaw(s): {days}."
                problems.warn("more_flaws", message, symbol=symbol)
        for gap in self.markets.gaps[-_MOST_OF_A_SYMBOL:]:
            problems.fault(gap.kind, gap.text)
        self.report_feed_warnings(problems)
        for symbol, prices in snapshot.prices.items():
            if strays := [str(day) for day in prices.strays if day >= first]:
                message = f"Weekend rows without a volume are left out: {', '.join(strays[-3:])}."
                problems.warn("stray_rows", message, symbol=symbol)
        for symbol in sorted({*snapshot.off_calendar} - {*self._setup.watched}):
            message = (
                f"Has bars on days when {self._setup.calendar} is closed; nothing trades on those. "
                "Check [universe] calendar."
            )
            problems.warn("off_calendar", message, symbol=symbol)

    def report_feed_warnings(self, problems: Problems) -> None:
        """Name what the feeds have left out so far. A large table is read only once it is used."""
        for feed in self._setup.feeds:
            for warning in feed.warnings():
                problems.warn("feed_warning", str(warning))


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
    """Return the day to catch up from."""

    def last_seen(book: Book) -> Iterator[date]:
        yield from [book.mark.day] if book.mark else []
        yield from (position.priced_on for position in book.positions.values())
        yield from (order.day for order in book.buys.values())

    first = min([today, *(day for book in books for day in last_seen(book))])
    return max(recorded[0], min(first, recorded[1]) - CATCH_UP) if recorded else first


def history_start(first_day: date, warmup: int = MIN_WARMUP) -> date:
    """Return a day that many bars earlier, even on an exchange with many holidays."""
    return first_day - timedelta(days=int(warmup * 1.55) + 10)


def window_of(
    calendar: Calendar,
    span: tuple[date, date],
    warmup: int,
    now: datetime,
    held: Collection[str] = (),
) -> Window:
    """Return the bars that trading on these days takes. A service may yet correct a fresh close."""
    first, last = span
    final = calendar.close(calendar.on_or_before(last)) + _CORRECTED_WITHIN
    fresh_from = min(now - _ASK_AGAIN_AFTER, final).timestamp()
    return Window(history_start(first, warmup), first, last, now.timestamp(), fresh_from, held)


def load_bars(
    setup: Setup,
    also: Collection[str],
    window: Window,
    progress: Progress,
    at_broker: Sequence[CorporateAction] = (),
) -> Loaded:
    """Load the configured symbols, whose mistakes stop the command, and `also` others."""
    configured, loader = setup.market.configured, setup.market.loader
    symbols = sorted(configured.union(also))
    if setup.market.benchmark:
        window = replace(window, held={*window.held, setup.market.benchmark})
    with progress("Loading bars", len(symbols)) as tick:
        loaded = loader.load(symbols, window, tick, at_broker)
    loaded.refuse_bad_input(configured)
    loader.add_successors(loaded, window, configured, at_broker)
    return loaded


def probe_sources(market: MarketSetup, as_of: AsOf) -> None:
    """Read tables and local feeds now, while a bad file can still stop the command."""
    sources, symbol = market.sources, next(iter(market.symbols), "A")
    sources.read_tables(as_of.time.tzinfo)
    probes = [
        partial(getattr(feed, kind), symbol, as_of, *([1] if kind == "news" else []))
        for kind in FEED_KINDS
        for feed in sources.in_use.get(kind, ())
        if not feed.remote
    ]
    for probe in probes:
        try:
            probe()
        except InputError:
            raise
        except Exception:
            continue  # It is met again, and recorded, when a section asks.
