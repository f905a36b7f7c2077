"""What a run will do, worked out before anything is written or sent."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.api.feed import AsOf
from trader_core.books.book import Book
from trader_core.common.problems import Problems, WrongDay
from trader_core.common.progress import Progress
from trader_core.config.registry import PluginError
from trader_core.config.setup import Setup
from trader_core.engine.abroad import refuse_another_clock, refuse_another_currency
from trader_core.engine.day import Turn
from trader_core.engine.market_data import (
    CATCH_UP,
    MarketData,
    find_day,
    first_unsettled_day,
    load_bars,
    probe_sources,
    window_of,
)
from trader_core.engine.members import describe_no_members
from trader_core.execution.broker.account_check import AccountCheck, check_account
from trader_core.execution.broker.corporate_actions import BrokerActions
from trader_core.execution.broker.ownership import (
    describe_exits_only,
    how_to_claim,
    note_config,
    own_place,
    refuse_unknown_orders,
)
from trader_core.journal.journal import Journal
from trader_core.market.calendar import calendar_ending
from trader_core.market.dated_universe import DatedUniverse
from trader_core.market.feeds import DayFeeds
from trader_core.market.snapshot import SESSIONS_UNTIL_GONE, Snapshot

_FOLLOWED_DAYS = 21  # A decision is scored up to 20 days later, also once its symbol has left.
_FOLLOWED_AFTER_SALE = timedelta(days=120)  # Also once the symbol has left the universe.


@dataclass(frozen=True, slots=True)
class Plan:
    """What a run will do, once everything that can refuse it has been checked."""

    as_of: AsOf
    data: MarketData
    turn: Turn
    books: Mapping[str, Book]
    since: date
    """From this day on, the feed's actions and flaws are known."""
    owner: str | None
    account_check: AccountCheck | None
    at_broker: BrokerActions | None
    notes: list[str]

    @property
    def day(self) -> date:
        """The session that the run is for."""
        return self.as_of.day


def plan_run(
    setup: Setup,
    journal: Journal,
    as_of_day: date | None,
    now: datetime,
    problems: Problems,
    progress: Progress,
    *,
    deciding: bool,
) -> Plan:
    """Find the day, read the broker's account, load the prices, and make all checks of a run.

    Any of them may refuse it. Without `deciding`, the run only catches up on the sessions that have
    passed.
    """
    market = setup.market
    span = journal.days.span()
    notes = []
    if journal.header.kind == "backtest":
        raise InputError(f"{journal.path} holds a backtest. Name another journal for real runs.")
    owner = _owning_config(setup, journal)
    active = {*setup.config_hashes, journal.header.live}
    books = {name: book for name, book in journal.books.load().items() if name in active}
    symbols_at_broker = _symbols_at_broker(journal, books)
    _report_broken_books(setup, journal, problems, may_refuse=not symbols_at_broker)
    marked = [*(span or ()), *(book.mark.day for book in books.values() if book.mark)]
    calendar, as_of = find_day(market.calendar, market.feed.delay, marked, as_of_day, now)
    if ending := calendar_ending(market.calendar, calendar, as_of.time.date()):
        problems.warn("calendar", ending)
    if span and as_of.day < span[1]:
        error = InputError if as_of.live else WrongDay
        raise error(
            f"{journal.path} has reached {span[1]}, so it cannot run {as_of.day}. "
            "Run a later day, or use `trader backtest` for the past."
        )
    account_check = check_account(
        setup.broker_name, setup.broker, journal, problems, setup.live, shared=setup.shared
    )
    if account_check:
        _check_unknown_orders(
            setup, journal, account_check, symbols_at_broker, problems, deciding=deciding
        )
        if account_check.other_tags and not books:
            problems.warn("other_journal", how_to_claim(account_check.other_tags))
    is_open = as_of.live and calendar.last_opened(now) > as_of.day
    if is_open:
        when = calendar.close(calendar.last_opened(now)) + market.feed.delay
        notes.append(
            f"The market is open. The next decision can be made at {when:%Y-%m-%d %H:%M %Z}."
        )
    probe_sources(market, as_of)

    held = {symbol for book in books.values() for symbol in (*book.positions, *book.buys)}
    first = first_unsettled_day(books.values(), span, as_of.day)
    feeds = DayFeeds(market.sources, as_of)
    recorded = journal.days.get(as_of.day)
    earlier_today = recorded.universe if recorded else None
    followed = {*held, *(earlier_today or ()), *journal.decisions.recent_symbols(_FOLLOWED_DAYS)}
    if account_check:
        followed.update(buy.symbol for buy in account_check.others_buys if not buy.amount)
    held.update(order.symbol for order in journal.broker.open_orders())
    held_lately = held | journal.events.symbols_since(as_of.day - _FOLLOWED_AFTER_SALE)
    held_lately.update(one.symbol for book in books.values() for one in book.write_offs)
    window = window_of(calendar, (first, as_of.day), setup.warmup, now, held_lately)
    at_broker = None
    if setup.broker:
        state = journal.broker.account()
        until = calendar.after(calendar.last_opened(now))
        days = max(window.start, span[0] if span else first), until
        at_broker = BrokerActions(
            setup.broker, state.actions if state else (), days, problems, setup.live
        )
        at_broker.fetch(held_lately if account_check else ())
    loaded = load_bars(
        setup, followed | held_lately, window, progress, at_broker.actions if at_broker else ()
    )
    universe = market.universe_between(as_of.day, as_of.day)
    if market.discovery and earlier_today and not universe.issuperset(earlier_today):
        universe.update(earlier_today)
    elif market.discovery and deciding and not is_open:
        members = market.members.listed if market.members else None
        universe.update(
            market.discovery.candidates(
                universe, loaded, market.loader, window, feeds, problems, members
            )
        )
    data = MarketData(market, calendar, (first, as_of.day), loaded, universe, journal=journal)
    refuse_another_currency(setup, journal, books, data.markets)
    refuse_another_clock(journal, data.timetable, held_lately & data.snapshot.prices.keys())
    told = set(journal.notices.between(str(window.start), str(as_of.day)))
    data.report(problems, held, told, as_of.day)

    sessions = data.snapshot.priced_days()
    _report_missing_bars(data, as_of.day, as_of.day in sessions, problems)
    if data.dated:
        _report_members(data, data.dated, as_of.day, problems)
    may_close_delisted = deciding and market.feed.remote
    deciding = deciding and not is_open and as_of.day in sessions
    # A run of today on old files is a slip. It must not use up the days that they have.
    if sessions and as_of.live and not market.feed.remote and as_of.day - sessions[-1] > CATCH_UP:
        notes.append(
            f"The bars end on {sessions[-1]}, so nothing was done. Update them, or use --as-of."
        )
        sessions = []
    # A delisted holding is closed even if no other symbol has a bar to mark the days by.
    if may_close_delisted and _holds_a_delisted_symbol(books, data.snapshot, as_of.day):
        sessions = list(data.snapshot.days)
    turn = Turn(sessions if books or deciding else [], data.view(feeds) if deciding else None)
    return Plan(
        as_of=as_of,
        data=data,
        turn=turn,
        books=books,
        since=window.start,
        owner=owner,
        account_check=account_check,
        at_broker=at_broker,
        notes=notes,
    )


def _owning_config(setup: Setup, journal: Journal) -> str | None:
    """Return the path, from the journal's folder, of the config that the journal belongs to.

    Raise `InputError` if this is another config, and it would take over the account.
    """
    header = journal.header
    folder = journal.path.resolve().parent
    owner = folder / (header.config or "trader.toml")
    if setup.config_path is None:
        return header.config
    if not header.live or not owner.is_file() or owner.samefile(setup.config_path):
        return Path(os.path.relpath(setup.config_path, folder)).as_posix()
    other_book = journal.books.config_hash(header.live) != setup.config_hashes.get(header.live)
    if setup.live != header.live or (header.config and setup.broker and other_book):
        raise InputError(
            f"{journal.path} is the journal of {owner}, whose book {header.live} has the account. "
            f'Give {setup.config_path.name} one of its own, such as journal = "other.db" at its '
            f"top. To hand the account over, change `live` in {owner.name}, or remove that file."
        )
    return header.config


def _symbols_at_broker(journal: Journal, books: Mapping[str, Book]) -> set[str]:
    """Return the symbols that the live book holds at a real broker, or has an order for there."""
    live = books.get(journal.header.live or "")
    if live is None or journal.header.broker == "sim":
        return set()
    return {*live.positions, *(order.symbol for order in journal.broker.open_orders())}


def _check_unknown_orders(
    setup: Setup,
    journal: Journal,
    account_check: AccountCheck,
    symbols_at_broker: set[str],
    problems: Problems,
    *,
    deciding: bool,
) -> None:
    """Raise or report if the account has orders of trader's that the journal lacks.

    Where that is safe, it only reports them, and the run goes on with exits alone. What a lost copy
    of the journal has traded cannot be touched until it is recovered, so the book must then have
    other `symbols_at_broker`. With no such orders, note which config uses the account.
    """
    account = account_check.account.id
    unknown = account_check.unknown
    if account_check.lost:
        can_go_on = bool(symbols_at_broker - {order.symbol for order in account_check.lost})
    else:
        can_go_on = journal.broker.order_count() > 0
    if not can_go_on:
        refuse_unknown_orders(journal, account, unknown)
    if unknown:
        tell = problems.fault if deciding else problems.warn
        tell("unknown_orders", describe_exits_only(journal, account, unknown), setup.live)
    elif setup.config_path:
        note_config(account, own_place(journal), setup.config_path)


def _holds_a_delisted_symbol(books: Mapping[str, Book], snapshot: Snapshot, day: date) -> bool:
    """Tell whether a book holds a symbol that has had no bar for so long that it has ended."""
    positions = (item for book in books.values() for item in book.positions.items())
    return any(snapshot.is_gone(symbol, held.priced_on, day) for symbol, held in positions)


def _report_broken_books(
    setup: Setup, journal: Journal, problems: Problems, *, may_refuse: bool
) -> None:
    """Report a fault for each book that could not be built, and the setup's warnings.

    With `may_refuse`, a mistake in a new or edited book is raised instead.
    """
    for name, error in setup.broken.items():
        ran_like_this = journal.books.config_hash(name) == setup.config_hashes[name]
        if may_refuse and not (ran_like_this or isinstance(error, PluginError)):
            raise error
        problems.fault("book_failed", str(error), name)
    for code, message in setup.warnings:
        problems.warn(code, message)


def _report_members(data: MarketData, dated: DatedUniverse, day: date, problems: Problems) -> None:
    """Warn if the day has no members, and of each new ticker that `symbols` lacks."""
    if not data.universe_on(day):
        problems.warn("members", describe_no_members(day))
    for renamed, old, new in dated.renames:
        if old in dated.shared and new not in dated.shared:
            message = f"It became {new} on {renamed}. Add {new} to the symbols in [universe]."
            problems.warn("members", message, symbol=old)


def _report_missing_bars(
    data: MarketData, day: date, market_has_bars: bool, problems: Problems
) -> None:
    """Report each traded symbol without a bar for the day: as ended, stale or not yet listed.

    `market_has_bars` says whether any symbol has one that day. Past members are passed over.
    """
    snapshot = data.snapshot
    no_bar = f"No bar for {day}, so no decision."
    traded = data.dated.among(data.traded, day) if data.dated else data.traded
    for symbol in traded:
        is_shut = symbol in snapshot.holidays.get(day, ())
        if symbol not in snapshot.prices or snapshot.row(symbol, day) is not None or is_shut:
            continue
        prices = snapshot.prices[symbol]
        last = snapshot.last_bar(symbol, day)
        ended = [end for end in prices.endings if last is None or end >= last]
        is_gone = last and len(data.calendar.between(last, day)) > SESSIONS_UNTIL_GONE
        is_member = data.dated and symbol in data.dated.members.stays
        if is_member and market_has_bars and (ended or is_gone or not last):
            message = "These members have no prices now, so no book can buy them."
            problems.warn("unpriced_members", message, symbol=symbol)
        elif ended:
            new = " and ".join(name for name, _ in prices.endings[ended[0]].new_shares)
            advice = f"Put {new} in its place in" if new else "Take it out of"
            problems.warn("ended", f"It ended on {ended[0]}. {advice} [universe].", symbol=symbol)
        elif is_gone and market_has_bars:
            message = f"It has had no bar since {last}. If it is gone, take it out of [universe]."
            problems.warn("ended", message, symbol=symbol)
        elif last:
            problems.fault("stale", f"{no_bar} The last is of {last}.", symbol=symbol)
        else:  # Beside others that trade, it has merely not been listed yet.
            tell = problems.warn if market_has_bars else problems.fault
            tell("unlisted", f"{no_bar} It has none so far.", symbol=symbol)
