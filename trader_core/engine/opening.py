"""Everything that can refuse a run, done before the journal is touched."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from trader_core.api.broker import Account, Broker
from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.api.secrets import describe
from trader_core.books.book import Book
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.build import Setup
from trader_core.config.registry import PluginError
from trader_core.config.setup import BookPlan
from trader_core.engine.market_data import history_start, load_bars, probe_sources, report_loading
from trader_core.execution.broker.corporate_actions import LATE_NOTICE
from trader_core.journal.books import config_of, load_books
from trader_core.journal.days import Days
from trader_core.journal.store import Journal
from trader_core.market.calendar import Calendar, calendar_of
from trader_core.market.discovery import Discovery
from trader_core.market.feeds import DayFeeds, Sources
from trader_core.market.snapshot import Snapshot

_FOLLOWED_DAYS = 21  # A decision is scored up to 20 days later, also once its symbol has left.


@dataclass(frozen=True, slots=True)
class Opening:
    calendar: Calendar
    snapshot: Snapshot
    feeds: DayFeeds
    universe: list[str]
    books: dict[str, Book]
    plans: dict[str, BookPlan]
    account: Account | None
    """None with the simulator, or when the broker gave no answer."""
    next_decision: datetime | None
    """Set while the market is open, when nothing may be decided."""


def open_run(
    setup: Setup,
    journal: Journal,
    broker: Broker | None,
    as_of_day: date | None,
    now: datetime,
    problems: Problems,
    progress: Progress,
    *,
    dry_run: bool,
) -> Opening:
    if journal.get("kind") == "backtest":
        raise InputError(f"{journal.path} holds a backtest. Name another journal for real runs.")
    plans = dict(_plans(setup, journal, problems))
    calendar, as_of = find_day(setup, journal, as_of_day, now)
    if (span := journal.span()) and as_of.day < span[1]:
        raise InputError(
            f"{journal.path} has reached {span[1]}, so it cannot run {as_of.day}. "
            "Run a later day, or use `trader backtest` for the past."
        )
    account = check_account(setup, journal, broker, problems)
    next_decision = None
    if as_of.live and (opened := calendar.last_opened(now)) > as_of.day:
        next_decision = calendar.close(opened) + setup.bar_feed.delay

    asks_a_model = any(plan.template for plan in plans.values())
    uses_sources = asks_a_model or setup.tables.discovery
    feeds = DayFeeds(setup.sources if uses_sources else Sources(), as_of)
    if uses_sources:
        probe_sources(setup, as_of)

    days, active = Days(journal), {*setup.tables.books, journal.get("live")}
    books = {name: book for name, book in load_books(journal).items() if name in active}
    held = {s for book in books.values() for s in (*book.positions, *book.buys)}
    first = min([as_of.day, *(day for book in books.values() for day in _cursors(book))])
    if span:
        first = max(span[0], min(first, span[1]) - LATE_NOTICE)
    start = history_start(first, (plan.strategy for plan in plans.values()))
    loader = setup.bar_loader(write_cache=not dry_run)
    recorded = days.universe(as_of.day) or ()
    followed = {*held, *recorded, *days.recent_symbols(_FOLLOWED_DAYS)}
    loaded = load_bars(setup, loader, followed, start, as_of.day, progress)

    universe = set(setup.symbols)
    if settings := setup.tables.discovery:
        screener = setup.feed(settings.feed, "screen", ["discovery", "feed"])
        if set(recorded) - universe:
            universe.update(recorded)
        elif not next_decision:
            discovery = Discovery(settings, screener, loader, feeds, problems)
            universe.update(discovery.candidates(universe, loaded, start))

    symbols = [*loaded.prices, *loaded.failures]
    snapshot = Snapshot(calendar.between(first, as_of.day), symbols, loaded.prices)
    needed = sorted({*universe, *held, *setup.symbols_and_benchmark})
    report_loading(setup, loaded, snapshot, needed, problems)
    return Opening(
        calendar, snapshot, feeds, sorted(universe), books, plans, account, next_decision
    )


def find_day(
    setup: Setup, journal: Journal, as_of_day: date | None, now: datetime
) -> tuple[Calendar, AsOf]:
    """The session to decide on: the last that has closed, or the last up to `as_of_day`."""
    around = [as_of_day or now.date(), *(journal.span() or ())]
    if as_of_day and as_of_day > now.date() + timedelta(days=1):
        raise InputError(f"--as-of {as_of_day} is in the future. Name a day that has closed.")
    calendar = calendar_of(setup.tables.universe.calendar, min(around), max(around))
    complete = now - setup.bar_feed.delay
    if as_of_day is None:
        return calendar, AsOf(
            calendar.last_closed(complete), now.astimezone(calendar.zone), live=True
        )
    as_of = calendar.at_close(calendar.on_or_before(as_of_day))
    if as_of.time > complete:
        raise InputError(
            f"--as-of {as_of_day}: that day's bar is not complete yet. Name an earlier day."
        )
    return calendar, as_of


def check_account(
    setup: Setup, journal: Journal, broker: Broker | None, problems: Problems
) -> Account | None:
    """A journal belongs to one account, and the simulator counts as one."""
    name, owner = setup.tables.broker.name, journal.get("broker")
    hint = "Name a new journal for this one."
    if owner not in (None, name):
        raise InputError(f"{journal.path} belongs to the {owner} broker, not to {name}. {hint}")
    if broker is None:
        return None
    try:
        account = broker.account()
    except Exception as error:
        problems.fault(
            "broker_error", f"The {name} broker failed: {describe(error)}", setup.tables.live
        )
        return None
    if (known := journal.get("account")) and known["id"] != account.id:
        raise InputError(
            f"{journal.path} belongs to account {known['id']}, not {account.id}. {hint}"
        )
    return account


def _plans(setup: Setup, journal: Journal, problems: Problems) -> Iterator[tuple[str, BookPlan]]:
    """A shadow that breaks is marked. One that is new or edited and wrong stops the run."""
    for name in setup.book_names:
        try:
            yield name, setup.plan(name)
        except InputError as error:
            ran_like_this = config_of(journal, name) == setup.book_config(name)
            if name == setup.tables.live or not (ran_like_this or isinstance(error, PluginError)):
                raise
            problems.fault("book_failed", str(error), name)


def _cursors(book: Book) -> Iterator[date]:
    """The last day that the book, and each of its positions and orders, has been through."""
    if book.mark:
        yield book.mark.day
    yield from (position.priced_on for position in book.positions.values())
    yield from (order.day for order in book.buys.values())
