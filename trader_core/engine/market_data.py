"""Loads and checks a command's market data, before anything is written."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta

from trader_core.api.actions import CorporateAction
from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.api.strategy import MIN_WARMUP
from trader_core.books.book import Book
from trader_core.common.problems import Notice, Problems, WrongDay
from trader_core.common.progress import Progress
from trader_core.config.setup import BookSetup, MarketSetup, Setup
from trader_core.engine.abroad import join_markets
from trader_core.engine.members import (
    add_former_tickers,
    describe_unpriced,
    drop_other_companies_bars,
    excuse_missing_files,
    naming_past_members,
    uncovered,
)
from trader_core.journal.journal import Journal
from trader_core.market.cache import Window
from trader_core.market.calendar import Calendar, calendar_of
from trader_core.market.dated_universe import DatedUniverse
from trader_core.market.feeds import FEED_KINDS, DayFeeds
from trader_core.market.loading import Loaded, successors
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot
from trader_core.market.timetable import Timetable
from trader_core.market.view import Dataset, MarketView

CATCH_UP = timedelta(days=30)
"""How far back a run goes through its sessions again, for bars that have come late."""
_CORRECTED_WITHIN = timedelta(hours=12)
_ASK_AGAIN_AFTER = timedelta(minutes=10)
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
        snapshot: Snapshot | None = None,
    ) -> None:
        """Build the snapshot of the sessions in `span`. Sections see no bar before `shown_from`.

        With a list of members, the universe is those of the span, and any in `universe` that are.
        A worker process is given the `snapshot`.
        """
        self.calendar = calendar
        self._setup = setup
        self.loaded, self.shown_from = loaded, shown_from
        symbols = [*loaded.prices, *loaded.failures]
        self.dated = DatedUniverse(setup.members, loaded) if setup.members else None
        own = setup.members.own if setup.members else setup.exchanges.traded
        if self.dated:
            members = self.dated.members.between(*span).intersection(symbols)
            universe = members & {*self.dated.shared, *universe}
        self.universe = sorted(universe)
        """Every symbol that is in the shared universe on any of the days."""
        unanswered = {s for s, failure in loaded.failures.items() if failure.code != "no_coverage"}
        days = calendar.between(*span)
        self.markets = markets = join_markets(setup, loaded, days, journal)
        self.snapshot = snapshot or Snapshot(
            days, symbols, markets.prices, unanswered, markets.rates
        )
        self.timetable = Timetable(setup.calendar, markets.abroad, loaded.window.start, span[1])
        self.traded = sorted({*self.universe, *own})
        """The universe, with the symbols that books have of their own."""
        self._dataset = Dataset(
            snapshot=self.snapshot,
            calendar=calendar,
            universe=dict.fromkeys(self.universe),
            benchmark=setup.benchmark,
            watched=setup.watched,
            shown_from=shown_from,
            dated=self.dated,
        )

    def view(self, feeds: DayFeeds) -> MarketView:
        """Return the market as it is known at `feeds.as_of`, with nothing that is later."""
        return MarketView(self._dataset, feeds)

    def universe_on(self, day: date) -> Collection[str]:
        """Return the shared universe of one day, sorted."""
        return self.dated.among(self.universe, day) if self.dated else self.universe

    def at_close(self, day: date) -> MarketView:
        """Return the market as it was known at the close of a past session."""
        return self.view(DayFeeds(self._setup.sources, self.calendar.at_close(day)))

    def symbols_of(self, book: BookSetup, day: date) -> Sequence[str]:
        """Return the symbols of the book's universe that have a bar on a past session."""
        return self.at_close(day).within(book.universe).for_strategies.symbols

    @property
    def checked(self) -> dict[str, Prices]:
        """All prices and exchange rates that have been checked, by symbol."""
        return {**self.markets.rate_series, **self.snapshot.prices}

    @property
    def notices(self) -> list[Notice]:
        """The notices about suspect prices and missing exchange rates."""
        of_prices = [notice for prices in self.checked.values() for notice in prices.notices]
        return [*of_prices, *self.markets.gaps]

    def report(
        self,
        problems: Problems,
        held: Collection[str] = (),
        told: Collection[Notice] = (),
        day: date | None = None,
    ) -> None:
        """Add to `problems` each needed symbol that did not load, and what is wrong in the prices.

        The `held` symbols are needed, like the configured ones. A notice of an older day that the
        user was already `told` is repeated only if it is of a kind in `_LASTING`, which waits for
        the user to correct or confirm the data. A run names its `day`, so that past members are
        passed over.
        """
        snapshot = self.snapshot
        first = snapshot.days[0] if snapshot.days else date.max
        universe = self.universe_on(day) if day else self.universe
        needed = {*universe, *held, *self._setup.configured}
        if self.dated:
            needed -= self._report_members(self.dated, universe, problems).difference(held)
        checked = self.checked
        new_symbols = successors(snapshot.prices.values(), first)
        for symbol in sorted({*needed, *new_symbols, *self.markets.rate_series}):
            prices = checked.get(symbol)
            failure = self.loaded.failures.get(symbol)
            if failure and symbol in needed and not (prices and failure.code == "no_coverage"):
                problems.fault(failure.code, failure.message, symbol=symbol)
            if not prices:
                continue
            notices = [
                notice
                for notice in prices.notices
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

    def _report_members(
        self, dated: DatedUniverse, members: Collection[str], problems: Problems
    ) -> set[str]:
        """Warn of the list's gaps and, once for all, of the members that the feed does not cover.

        Return those members, less any that the config names elsewhere.
        """
        for warning in dated.members.warnings:
            problems.warn("members", warning)
        unpriced = uncovered(members, self.loaded)
        tell = problems.warn if len(unpriced) < len(members) else problems.fault
        for symbol in unpriced:
            tell("unpriced_members", describe_unpriced(unpriced, members), symbol=symbol)
        return unpriced - self._setup.configured

    def report_feed_warnings(self, problems: Problems) -> None:
        """Warn of what the feeds have left out so far. A large table is read only when used."""
        for feed in self._setup.feeds:
            for warning in feed.warnings():
                problems.warn("feed_warning", str(warning))


def find_day(
    exchange: str, delay: timedelta, recorded: Sequence[date], as_of: date | None, now: datetime
) -> tuple[Calendar, AsOf]:
    """Return the exchange's calendar, and the session to decide on with the time of deciding.

    That is the last session whose bar is complete, which it is `delay` after the close, or the last
    up to `as_of`. The calendar also covers the `recorded` days.
    """
    if as_of and as_of > now.date() + timedelta(days=1):
        raise WrongDay(f"--as-of {as_of} is in the future. Name a day that has closed.")
    around = [as_of or now.date(), *recorded]
    calendar = calendar_of(exchange, min(around), max(around))
    complete = now - delay
    if as_of is None:
        return calendar, AsOf(
            calendar.last_closed(complete), now.astimezone(calendar.zone), live=True
        )
    close = calendar.at_close(calendar.on_or_before(as_of))
    if close.time > complete:
        raise WrongDay(f"--as-of {as_of}: that day's bar is not complete yet. Name an earlier day.")
    return calendar, close


def first_unsettled_day(
    books: Iterable[Book], recorded: tuple[date, date] | None, today: date
) -> date:
    """Return the day from which a run must go through the sessions again.

    That is the earliest day on which a book was last valued, a holding last priced, or a waiting
    buy decided. `recorded` is the journal's first and last day. With it, the result is `CATCH_UP`
    earlier, for bars that came late, but not before the journal's first day.
    """

    def last_seen(book: Book) -> Iterator[date]:
        """Yield the days of the book's last mark, its holdings' last prices, and its buys."""
        if book.mark:
            yield book.mark.day
        yield from (position.priced_on for position in book.positions.values())
        yield from (order.day for order in book.buys.values())

    first = min([today, *(day for book in books for day in last_seen(book))])
    return max(recorded[0], min(first, recorded[1]) - CATCH_UP) if recorded else first


def history_start(first_day: date, warmup: int = MIN_WARMUP) -> date:
    """Return a day at least `warmup` sessions before `first_day`, even with many holidays."""
    return first_day - timedelta(days=int(warmup * 1.55) + 10)


def window_of(
    calendar: Calendar,
    span: tuple[date, date],
    warmup: int,
    now: datetime,
    held: Collection[str] = (),
) -> Window:
    """Return the range of bars to load for trading in `span`, with `warmup` sessions before it.

    A service may correct a close for 12 hours, so until then a bar cached over ten minutes ago is
    stale. `held` are the symbols whose corporate actions are read again at once.
    """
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
    """Load the bars of the configured symbols, of the window's members, and of those in `also`.

    Bad input for any but the last stops the command. `at_broker` are the corporate actions that
    the broker lists.
    """
    market = setup.market
    needed = market.configured | market.universe_between(window.first, window.last)
    loader = market.loader
    symbols = sorted(needed.union(also))
    window = naming_past_members(market, window)
    if market.benchmark:
        window = replace(window, held={*window.held, market.benchmark})
    with progress("Loading bars", len(symbols)) as tick:
        loaded = loader.load(symbols, window, tick, at_broker)
    excuse_missing_files(market, loaded)
    loaded.refuse_bad_input(needed)
    drop_other_companies_bars(market, loaded)
    add_former_tickers(market, loaded)
    # A member's two tickers are never in the universe on the same day.
    undated = needed.difference(market.members.listed.stays if market.members else ())
    loader.add_successors(loaded, window, undated, at_broker)
    return loaded


def probe_sources(market: MarketSetup, as_of: AsOf) -> None:
    """Read tables and local feeds now, while a bad file can still stop the command."""
    sources = market.sources
    symbol = next(iter(market.symbols), "A")
    sources.read_tables(as_of.time.tzinfo)
    for kind in FEED_KINDS:
        arguments = (symbol, as_of, 1) if kind == "news" else (symbol, as_of)
        for feed in sources.in_use.get(kind, ()):
            if feed.remote:
                continue
            try:
                getattr(feed, kind)(*arguments)
            except InputError:
                raise
            except Exception:
                continue  # It is met again, and recorded, when a section asks.
