"""`trader run` gives the engine one turn, the real journal and, if there is one, a real broker."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path

from trader_core.api.broker import Account
from trader_core.api.cycle import BookSummary, Cycle, Problem, Trade
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.books.book import Book
from trader_core.common.notices import Notice
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.registry import PluginError
from trader_core.config.setup import Setup
from trader_core.deciders.choice import decider_for
from trader_core.deciders.llm.decider import ModelSession
from trader_core.engine.changes import note_changes
from trader_core.engine.day import Engine, Turn, recording_prices
from trader_core.engine.decision_log import FullLog
from trader_core.engine.market_data import (
    CATCH_UP,
    MarketData,
    find_day,
    first_unsettled_day,
    load_bars,
    probe_sources,
    window_of,
)
from trader_core.engine.roster import ManagedBook, Roster
from trader_core.execution.broker.corporate_actions import BrokerListing
from trader_core.execution.broker.executor import BrokerExecutor, DryRunExecutor, fetch_account
from trader_core.execution.ledger import Listing
from trader_core.journal.backups import back_up_after_run
from trader_core.journal.drafts import rehearsing
from trader_core.journal.file import locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.market.calendar import calendar_ending
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import SESSIONS_UNTIL_GONE, Snapshot

Clock = Callable[[], datetime]

_FOLLOWED_DAYS = 21  # A decision is scored up to 20 days later, also once its symbol has left.
_OWED_FOR = timedelta(days=120)  # So long after its sale, a symbol that has left is still followed.


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True, slots=True)
class _Plan:
    """What a run will do, once everything that can refuse it has been checked."""

    day: date
    data: MarketData
    turn: Turn
    books: Mapping[str, Book]
    since: date
    """From this day on, the feed's actions and flaws are known."""
    account: Account | None
    at_broker: BrokerListing | None
    notes: list[str]


def run(
    setup: Setup,
    path: Path,
    *,
    as_of: date | None,
    dry_run: bool,
    real_money: bool,
    clock: Clock,
    progress: Progress,
) -> Cycle:
    if setup.broker and as_of:
        raise InputError(
            "--as-of works only with the sim broker: a real one cannot trade the past."
        )
    if setup.broker and setup.broker.real_money and not (real_money or dry_run):
        raise InputError(
            "This account trades real money. Add --real-money if that is what you want."
        )
    problems = Problems()
    open_journal, executor = (rehearsing, DryRunExecutor) if dry_run else (writing, BrokerExecutor)
    # A dry run leaves its calls in the reply store, where a run counts them and reuses them.
    replies = ReplyStore(
        setup.reply_store,
        f"dry run of {path.name}",
        keep=dry_run,
        on_error=None if dry_run else partial(problems.warn, "reply_store"),
    )
    with nullcontext() if dry_run and not path.exists() else locked(path), replies:
        with reading(path, missing_ok=True) as journal:
            plan = _plan(setup, journal, as_of, clock(), problems, progress)
        with open_journal(path) as journal:
            calendar, snapshot, last_event = (
                plan.data.calendar,
                plan.data.snapshot,
                journal.events.last_id(),
            )
            journal.calls.close_interrupted()
            if plan.books or plan.turn.market:
                market = setup.market
                journal.header = replace(
                    journal.header, kind="run", benchmark=market.benchmark, calendar=market.calendar
                )
                note_changes(setup, journal, calendar, plan.turn, plan.day, problems)
                journal.notices.forget_prices(snapshot.prices, plan.since)
                journal.notices.add(plan.data.notices)
            listing = Listing(snapshot, calendar, plan.since, partial(_tell, journal, problems))
            broker = None
            if setup.broker and plan.account and plan.at_broker:
                broker = executor(
                    setup.broker, plan.account, journal, calendar, listing, plan.at_broker,
                    problems, clock,
                )  # fmt: skip
            models = ModelSession("run", journal, replies, setup.budget, problems, progress)
            deciders = {book.name: decider_for(book, models) for book in setup.books}
            roster = Roster(setup, journal, snapshot, deciders, broker)
            roster.resume(plan.books, listing)
            engine = Engine(setup, journal, calendar, roster, FullLog(journal), problems)
            engine.run(recording_prices([plan.turn], plan.data, journal))

            roster.flag_unpriced(plan.day, problems)
            listed = problems.listed()
            journal.runs.add(plan.day, clock(), listed)
            journal.commit()
            notes = [*plan.notes, *roster.notes]
            if plan.turn.market and journal.halted_since:
                notes.append("Halted: the live book makes no new entries until `trader resume`.")
            books = [_summary(m, setup, journal, plan.day, last_event) for m in roster.in_config()]
            if not dry_run:
                listed += _back_up(journal)
            return Cycle(plan.day, dry_run, books, listed, notes)


def _plan(
    setup: Setup,
    journal: Journal,
    as_of_day: date | None,
    now: datetime,
    problems: Problems,
    progress: Progress,
) -> _Plan:
    market, span, notes = setup.market, journal.days.span(), []
    if journal.header.kind == "backtest":
        raise InputError(f"{journal.path} holds a backtest. Name another journal for real runs.")
    _report_broken_books(setup, journal, problems)
    calendar, as_of = find_day(market.calendar, market.feed.delay, span or (), as_of_day, now)
    if ending := calendar_ending(market.calendar, calendar, as_of.time.date()):
        problems.warn("calendar", ending)
    if span and as_of.day < span[1]:
        raise InputError(
            f"{journal.path} has reached {span[1]}, so it cannot run {as_of.day}. "
            "Run a later day, or use `trader backtest` for the past."
        )
    account = fetch_account(setup.broker_name, setup.broker, journal, problems, setup.live)
    if is_open := as_of.live and (opened := calendar.last_opened(now)) > as_of.day:
        when = calendar.close(opened) + market.feed.delay
        notes.append(
            f"The market is open. The next decision can be made at {when:%Y-%m-%d %H:%M %Z}."
        )
    probe_sources(market, as_of)

    active = {*setup.config_hashes, journal.header.live}
    books = {name: book for name, book in journal.books.load().items() if name in active}
    held = {symbol for book in books.values() for symbol in (*book.positions, *book.buys)}
    first, feeds = (
        first_unsettled_day(books.values(), span, as_of.day),
        DayFeeds(market.sources, as_of),
    )
    earlier_today = (recorded := journal.days.get(as_of.day)) and recorded.universe
    followed = {*held, *(earlier_today or ()), *journal.decisions.recent_symbols(_FOLLOWED_DAYS)}
    owed = held | journal.events.symbols_since(as_of.day - _OWED_FOR)
    window = window_of(calendar, (first, as_of.day), setup.warmup, now, owed)
    at_broker = None
    if setup.broker and account:
        state, until = journal.broker.account(), calendar.after(calendar.last_opened(now))
        days = max(window.start, span[0] if span else first), until
        at_broker = BrokerListing(
            setup.broker, state.actions if state else (), days, problems, setup.live
        )
        at_broker.fetch(owed)
    loaded = load_bars(
        setup, followed | owed, window, progress, at_broker.actions if at_broker else ()
    )
    universe = set(market.symbols)
    if market.discovery and earlier_today and not universe.issuperset(earlier_today):
        universe.update(earlier_today)
    elif market.discovery and not is_open:
        universe.update(
            market.discovery.candidates(universe, loaded, market.loader, window, feeds, problems)
        )
    data = MarketData(market, calendar, (first, as_of.day), loaded, universe)
    data.report(problems, held, set(journal.notices.between(str(window.start), str(as_of.day))))

    sessions = data.snapshot.priced_days()
    _flag_stale(data, as_of.day, as_of.day in sessions, problems)
    deciding = not is_open and as_of.day in sessions
    # A run of today on old files is a slip. It must not use up the days that they have.
    if sessions and as_of.live and not market.feed.remote and as_of.day - sessions[-1] > CATCH_UP:
        notes.append(
            f"The bars end on {sessions[-1]}, so nothing was done. Update them, or use --as-of."
        )
        sessions = []
    if market.feed.remote and _holds_what_is_gone(books, data.snapshot, as_of.day):
        sessions = list(data.snapshot.days)
    turn = Turn(sessions if books or deciding else [], data.view(feeds) if deciding else None)
    return _Plan(as_of.day, data, turn, books, window.start, account, at_broker, notes)


def _holds_what_is_gone(books: Mapping[str, Book], snapshot: Snapshot, day: date) -> bool:
    """Such a holding is closed even if no other symbol has a bar to mark the days by."""
    positions = (item for book in books.values() for item in book.positions.items())
    return any(snapshot.is_gone(symbol, held.priced_on, day) for symbol, held in positions)


def _tell(journal: Journal, problems: Problems, notice: Notice) -> None:
    journal.notices.add([notice])
    problems.warn(notice.kind, notice.dated, symbol=notice.symbol)


def _report_broken_books(setup: Setup, journal: Journal, problems: Problems) -> None:
    """A shadow that breaks is marked. One that is new or edited and wrong stops the run."""
    for name, error in setup.broken.items():
        ran_like_this = journal.books.config_hash(name) == setup.config_hashes[name]
        if not (ran_like_this or isinstance(error, PluginError)):
            raise error
        problems.fault("book_failed", str(error), name)
    for code, message in setup.warnings:
        problems.warn(code, message)


def _flag_stale(data: MarketData, day: date, market_has_bars: bool, problems: Problems) -> None:
    snapshot, no_bar = data.snapshot, f"No bar for {day}, so no decision."
    for symbol in data.universe:
        if symbol not in snapshot.prices or snapshot.row(symbol, day) is not None:
            continue
        prices, last = snapshot.prices[symbol], snapshot.last_bar(symbol, day)
        if ended := [end for end in prices.endings if last is None or end >= last]:
            new = " and ".join(name for name, _ in prices.endings[ended[0]].new_shares)
            advice = f"Put {new} in its place in" if new else "Take it out of"
            problems.warn("ended", f"It ended on {ended[0]}. {advice} [universe].", symbol=symbol)
        elif (
            last and market_has_bars and len(data.calendar.between(last, day)) > SESSIONS_UNTIL_GONE
        ):
            message = f"It has had no bar since {last}. If it is gone, take it out of [universe]."
            problems.warn("ended", message, symbol=symbol)
        elif last:
            problems.fault("stale", f"{no_bar} The last is of {last}.", symbol=symbol)
        else:  # Beside others that trade, it has merely not been listed yet.
            tell = problems.warn if market_has_bars else problems.fault
            tell("unlisted", f"{no_bar} It has none so far.", symbol=symbol)


def _summary(
    managed: ManagedBook, setup: Setup, journal: Journal, day: date, last_event: int
) -> BookSummary:
    name, book = managed.name, managed.book
    decisions, faults = journal.decisions.count_on(name, day)
    return BookSummary(
        name=name,
        live=name == setup.live,
        stand_in=any(one.stand_in for one in setup.books if one.name == name),
        equity=book.mark.equity if book.mark and book.mark.day == day else None,
        cash=book.cash,
        positions=len(book.positions),
        decisions=decisions,
        faults=faults,
        fills=[
            Trade(str(fill.symbol), fill.kind, abs(Decimal(fill.shares)), Decimal(str(fill.price)))
            for fill in journal.events.fills_after(last_event, name)
        ],
        orders=[
            Trade(symbol, side, order.quantity)
            for side, orders in (("sell", book.sells), ("buy", book.buys))
            for symbol, order in orders.items()
        ],
    )


def _back_up(journal: Journal) -> list[Problem]:
    """The day's work is recorded by now, so a failure here is a fault and not an error."""
    try:
        if span := journal.days.span():
            back_up_after_run(journal.database, journal.path, span[1])
    except (InputError, OSError) as error:
        return [Problem("backup_failed", f"No backup was made. {describe(error)}")]
    return []
