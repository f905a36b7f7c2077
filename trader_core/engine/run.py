"""`trader run` gives the engine one turn, the real journal and, if there is one, a real broker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path

from trader_core.analysis.segments import forecasts_in
from trader_core.analysis.tries import Look
from trader_core.api.broker import Broker
from trader_core.api.cycle import BookSummary, Cycle, ForecastSummary, Problem, Trade
from trader_core.api.errors import InputError
from trader_core.api.plugin import Settings
from trader_core.api.secrets import describe
from trader_core.common.clock import Clock
from trader_core.common.deadlines import within
from trader_core.common.problems import HALTED, CutShort, Notice, Problems, WrongDay
from trader_core.common.progress import Progress, silently
from trader_core.config.registry import Observer
from trader_core.config.setup import Setup
from trader_core.deciders.model_advisor import ModelAdvisors
from trader_core.engine.book_manager import BookManager, ManagedBook
from trader_core.engine.changes import command_time, halt_began, new_segment_note, note_changes
from trader_core.engine.day import Engine
from trader_core.engine.decision_log import FullLog
from trader_core.engine.plan import Plan, plan_run
from trader_core.engine.recording import recording_prices
from trader_core.engine.sectors import record_sectors
from trader_core.engine.signals import deciders_for
from trader_core.execution.broker.executor import BrokerExecutor, ReadingExecutor
from trader_core.execution.listed_actions import ListedActions
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.gateway import Gateway
from trader_core.journal.backups import back_up_after_run, keep_an_earlier_journals
from trader_core.journal.drafts import rehearsing
from trader_core.journal.file import locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore, dry_run_scope

Observers = Sequence[tuple[Observer, Settings]]
_OBSERVER_SECONDS = 30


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
    """Take every book through one day, in the journal at `path`, and return a summary.

    `as_of` names a past day to run. `real_money` is the user's consent, which an account with real
    money needs. A dry run works on a copy, and sends no order.
    """
    if setup.broker and as_of:
        raise WrongDay("--as-of works only with the sim broker: a real one cannot trade the past.")
    require_real_money_consent(setup.broker, real_money or dry_run)
    parts = (rehearsing, ReadingExecutor) if dry_run else (writing, BrokerExecutor)
    return _run(setup, path, as_of, clock, progress, *parts, deciding=True)


def require_real_money_consent(broker: Broker | None, given: bool) -> None:
    """Raise `InputError` if the account trades real money and the user has not agreed."""
    if broker and broker.real_money and not given:
        raise InputError(
            "This account trades real money. Add --real-money if that is what you want."
        )


def reconcile(setup: Setup, path: Path, clock: Clock) -> Cycle:
    """Record the account's fills and other changes since the last run. Decide and send nothing."""
    return _run(setup, path, None, clock, silently, writing, ReadingExecutor, deciding=False)


def send_orders(setup: Setup, path: Path, clock: Clock) -> Cycle:
    """Do as `reconcile` does, and send the live book's waiting orders. Nothing is decided."""
    return _run(setup, path, None, clock, silently, writing, BrokerExecutor, deciding=False)


def _run(
    setup: Setup,
    path: Path,
    as_of: date | None,
    clock: Clock,
    progress: Progress,
    open_journal: Callable[[Path], AbstractContextManager[Journal]],
    executor: type[BrokerExecutor],
    *,
    deciding: bool,
) -> Cycle:
    """Plan the run under the journal's lock, have the engine carry it out, and sum up the books.

    `open_journal` opens the real journal or a copy, and `executor` is the class that deals with a
    real broker. Without `deciding`, no book decides.
    """
    problems = Problems()
    dry_run = open_journal is rehearsing
    # A dry run leaves its calls in the reply store, where a run counts them and reuses them.
    replies = ReplyStore(
        setup.reply_store,
        dry_run_scope(path),
        keep=dry_run,
        on_error=None if dry_run else partial(problems.warn, "reply_store"),
    )
    look = Look(setup.tries_file, "run", problems) if as_of and not dry_run else None
    with nullcontext() if dry_run and not path.exists() else locked(path), replies:
        with reading(path, missing_ok=True) as journal:
            plan = plan_run(setup, journal, as_of, clock(), problems, progress, deciding=deciding)
        with open_journal(path) as journal:
            calendar, snapshot = plan.data.calendar, plan.data.snapshot
            last_event = journal.events.last_id()
            journal.calls.close_interrupted()
            if not (journal.header.kind or dry_run) and plan.turn.market:
                keep_an_earlier_journals(path)
            present = command_time(journal, plan.as_of, clock())
            halted = halt_began(journal, present)
            if plan.books or plan.turn.market:
                _record_context(setup, journal, plan, halted, problems)
            listing = ListedActions(
                snapshot, calendar, plan.since, partial(_record_and_warn, journal, problems)
            )
            broker = None
            if setup.broker and plan.account_check and plan.at_broker:
                broker = executor(
                    setup.broker,
                    plan.account_check,
                    journal,
                    calendar,
                    listing,
                    plan.at_broker,
                    problems=problems,
                    clock=clock,
                    shared=setup.shared,
                )
            gateway = Gateway("run", journal, replies, setup.config_hashes)
            advisors = ModelAdvisors(gateway, journal, setup, problems, progress)
            span = (plan.day, plan.day) if plan.turn.market else None
            deciders = deciders_for(
                setup, plan.data, advisors, span, problems, is_live=plan.as_of.live
            )
            decided = plan.as_of.time.timestamp() if plan.as_of.live else None
            manager = BookManager(setup, journal, plan.data, deciders, broker, decided)
            manager.resume(plan.books, listing, halted, present.timestamp())
            engine = Engine(
                setup,
                journal,
                calendar,
                manager,
                FullLog(journal),
                problems,
                open_day=advisors.open_day,
            )
            with _cut_short_on_error(broker):
                engine.run(recording_prices([plan.turn], plan.data, journal))
                manager.report_unpriced(plan.day, problems)
                manager.report_overdrafts(problems)
                plan.data.report_feed_warnings(problems)
                # These come only now, so that no order waits for them.
                if plan.turn.market:
                    sources = setup.market.sources
                    record_sectors(sources, snapshot.symbols, plan.day, journal, problems)
                if deciding and setup.model_books:
                    desk = BatchDesk(replies, setup.open_model)
                    desk.collect_ended(partial(problems.warn, "batch_out"))
                if look and plan.turn.market:
                    journal.commit()
                    look.enter_books(journal, [book.name for book in setup.books], scoring=True)
                listed = problems.listed()
                if deciding or not journal.runs.last():
                    journal.runs.add(plan.day, clock(), listed)
                else:  # Such as `sell`, which must not hide what the last run has met.
                    journal.runs.amend(listed)
                journal.commit()
                books, forecasts = _summaries(manager, setup, journal, plan.day, last_event)

            notes = [*plan.notes, *manager.notes]
            if plan.turn.market and (note := new_segment_note(setup, journal, plan.day)):
                notes.append(note)
            if plan.turn.market and journal.halted_since:
                notes.append(HALTED)
            if not dry_run:
                listed += _back_up(journal)
            return Cycle(plan.day, dry_run, books, listed, notes, forecasts, journal.header.unit)


def _record_context(
    setup: Setup, journal: Journal, plan: Plan, halted: float | None, problems: Problems
) -> None:
    """Bring the journal's header up to date, and note changes of the config and the data."""
    market, header, data = setup.market, journal.header, plan.data
    rehearsal = header.rehearsal is not False and not (plan.as_of.live and plan.turn.sessions)
    known_abroad = {s: n for s, n in (header.abroad or {}).items() if s not in data.snapshot.column}
    journal.header = replace(
        header,
        kind="run",
        rehearsal=rehearsal,
        abroad={**known_abroad, **data.markets.abroad},
        benchmark=market.benchmark,
        calendar=market.calendar,
        config=plan.owner,
        made_up=setup.made_up,
        currency=data.markets.currency,
        books=list(setup.config_hashes),
    )
    note_changes(setup, journal, data.calendar, plan.turn, plan.day, halted, problems)
    journal.notices.forget_prices(data.checked, plan.since)
    journal.notices.add(data.notices)


@contextmanager
def _cut_short_on_error(broker: BrokerExecutor | None) -> Iterator[None]:
    """Turn an error into `CutShort` if orders have been sent, naming holdings without a stop."""
    try:
        yield
    except Exception as error:
        if not (broker and broker.has_sent):
            raise
        bare = "".join(f" {symbol} has no stop." for symbol in broker.unprotected())
        raise CutShort(
            f"{describe(error)} The run has stopped midway through its orders.{bare} Fix that, "
            "and run again: it goes on from there."
        ) from error


def _record_and_warn(journal: Journal, problems: Problems, notice: Notice) -> None:
    """Keep a notice in the journal, and show it as a warning of this run."""
    journal.notices.add([notice])
    problems.warn(notice.kind, notice.dated, symbol=notice.symbol)


def _summaries(
    manager: BookManager, setup: Setup, journal: Journal, day: date, last_event: int
) -> tuple[list[BookSummary], list[ForecastSummary]]:
    """Return a summary of each of the config's books that trade, and of each of its forecasts."""
    # The journal knows the kind of a book that could not be built today.
    is_a_forecast = dict.fromkeys(forecasts_in(journal), True)
    is_a_forecast |= {book.name: book.is_a_forecast for book in setup.books}
    books, forecasts = [], []
    for managed in manager.in_config():
        book = _summary(managed, setup, journal, day, last_event)
        if is_a_forecast.get(book.name):
            outlooks = len(journal.outlooks.on(book.name, str(day)))
            forecasts.append(ForecastSummary(book.name, book.stand_in, outlooks, book.faults))
        else:
            books.append(book)
    return books, forecasts


def _summary(
    managed: ManagedBook, setup: Setup, journal: Journal, day: date, last_event: int
) -> BookSummary:
    """Return where a book stands after the run, with its fills since the event `last_event`."""
    name, book = managed.name, managed.book
    decisions, faults = journal.decisions.count_on(name, day)
    behind_it = [*(one for one in setup.books if one.name == name), *setup.sources_of(name)]
    return BookSummary(
        name=name,
        live=name == setup.live,
        stand_in=any(one.stand_in for one in behind_it),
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
    """Back the journal up. Return a failure as a fault, since the day's work is recorded."""
    try:
        if span := journal.days.span():
            back_up_after_run(journal.database, journal.path, span[1])
    except (InputError, OSError) as error:
        fault = Problem("backup_failed", f"No backup was made. {describe(error)}")
        with suppress(InputError):  # The same cause may keep it from being recorded.
            journal.runs.amend([fault])
            journal.commit()
        return [fault]
    return []


def observed(observers: Observers, today: date, run: Callable[[], Cycle]) -> Cycle:
    """Call `run`, and pass its result to each observer plugin. If it raises, they get a failure.

    Return that result, with a problem added for each observer that failed.
    """
    try:
        cycle = run()
    except Exception as error:
        _notify(observers, Cycle(today, False, [], [Problem("run_failed", describe(error))], []))
        raise
    return replace(cycle, problems=[*cycle.problems, *_notify(observers, cycle)])


def _notify(observers: Observers, cycle: Cycle) -> list[Problem]:
    """Call each observer within its time limit, and return a problem for each that failed."""
    problems = []
    for observer, config in observers:
        try:
            within(_OBSERVER_SECONDS, partial(observer.call, cycle=cycle, config=config))
        except Exception as error:
            message = f"Observer {observer.source}: {describe(error)}"
            problems.append(Problem("observer_failed", message))
    return problems
