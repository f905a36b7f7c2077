"""`trader backtest` gives the engine a turn for each day, a draft journal and the simulator."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from trader_core.analysis.tries import Look
from trader_core.api.errors import InputError
from trader_core.common.clock import utc_now
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.setup import BookSetup, Setup
from trader_core.deciders.model_advisor import ModelAdvisors
from trader_core.engine.blind_twins import BlindTwins
from trader_core.engine.consent import BacktestConsent
from trader_core.engine.forecasts import ForecastsAhead
from trader_core.engine.market_data import MarketData
from trader_core.engine.memory_tests import plan_twins, record_memory_tests
from trader_core.engine.past import Past, load_past, without_gc
from trader_core.engine.processes import Workers
from trader_core.engine.signals import deciders_for
from trader_core.engine.simulation import Simulation, start_workers
from trader_core.engine.vetting import Vetting
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.budget import total_cap
from trader_core.gateway.estimates import Confirm
from trader_core.gateway.gateway import Gateway
from trader_core.journal.calls import Question
from trader_core.journal.drafts import Draft
from trader_core.journal.file import locked, reading
from trader_core.journal.journal import Header
from trader_core.journal.replies import ReplyStore


@dataclass(frozen=True, slots=True)
class Backtest:
    """The range and the options of a backtest, as the user has given them."""

    first: date
    last: date
    confirm: Confirm
    progress: Progress
    skip: Collection[date] = ()
    max_cost: Decimal | None = None
    fresh: bool = False
    memory_test: bool = True


def backtest(setup: Setup, asked: Backtest, path: Path | None) -> Draft:
    """Simulate the books over the days in `asked`, and return the journal of that.

    With `path` it is saved there too, unless it is unfinished and finished results are there.
    """
    problems = Problems()
    with ExitStack() as stack, ExitStack() as on_failure:
        stack.enter_context(without_gc(setup))
        replies = stack.enter_context(ReplyStore(setup.reply_store, "backtest"))
        has_results = False
        if path:
            stack.enter_context(locked(path))
            has_results = _check_earlier_results(path, replies)
        look = Look(setup.tries_file, "backtest", problems)
        workers = stack.enter_context(start_workers(setup, asked.first, asked.last))
        setup, data, days = _prepare(setup, asked, workers, problems)
        replies.copy_from_an_older_release(setup.reply_store.with_name("backtest.db"))
        if asked.fresh:
            replies.start_fresh(f"{asked.first} {asked.last} {[b.name for b in setup.books]}")
        draft = Draft(path)
        on_failure.callback(draft.close)
        draft.header = backtest_header(setup, data)
        draft.notices.add(data.notices)
        names = [book.name for book in setup.books]

        def publish_progress(days_reached: int) -> None:
            """Save a copy if one is due. It can be compared, so it counts as a try."""
            if path and not has_results and draft.has_grown(days_reached):
                draft.commit()
                look.enter_books(draft, names, scoring=False)
                draft.publish(days_reached)

        is_finished = simulate(
            setup, data, days, asked, draft, replies, look, problems, publish_progress, workers
        )
        look.enter_books(draft, names, scoring=True)
        draft.header = replace(draft.header, unfinished=not is_finished)
        draft.runs.add((draft.days.span() or days)[-1], utc_now(), problems.listed())
        draft.commit()
        if not draft.header.unfinished:
            replies.end_fresh()
        if path and not (has_results and draft.header.unfinished):
            draft.publish()
        on_failure.pop_all()
        return draft


def backtest_header(setup: Setup, data: MarketData) -> Header:
    """Return the header of a backtest's journal, as it is until that has finished."""
    return Header(
        kind="backtest",
        broker="sim",
        benchmark=setup.market.benchmark,
        calendar=setup.market.calendar,
        unfinished=True,
        symbols=setup.market.listed,
        made_up=setup.made_up,
        currency=data.markets.currency,
        abroad=data.markets.abroad,
    )


def simulate(
    setup: Setup,
    data: MarketData,
    days: Sequence[date],
    asked: Backtest,
    draft: Draft,
    replies: ReplyStore,
    look: Look,
    problems: Problems,
    publish: Callable[[int], None] | None = None,
    workers: Workers[Any] | None = None,
) -> bool:
    """Ask the forecasts, take all books through the days, and test their models' memory.

    Tell whether the books got to the end. They stop early at --max-cost, or when a model can no
    longer be asked. `publish` is given the number of the day before each new call, so that a kill
    leaves what there is to see.
    """
    deciding_days = [day for day in days if day not in asked.skip]
    cap = total_cap(asked.max_cost, [one for book in setup.model_books for one in book.endpoints])
    twins_gateway = Gateway("backtest", draft, replies, setup.config_hashes, cap)
    twins = BlindTwins(draft, twins_gateway, asked.confirm, look)
    twins.is_declined = not asked.memory_test
    plan_twins(twins, setup, data, days, deciding_days)
    consent = BacktestConsent(setup, data, deciding_days, draft, replies, twins.confirm)

    def before_a_new_call(question: Question, new_today: int) -> None:
        consent.require(question, new_today)
        if publish:
            publish(days.index(question.day) + 1)

    gateway = Gateway("backtest", draft, replies, setup.config_hashes, cap, before_a_new_call)
    advisors = ModelAdvisors(gateway, draft, setup, problems)
    deciders = deciders_for(setup, data, advisors, (asked.first, asked.last), problems)
    desk = BatchDesk(replies, setup.open_model)
    if any(book.real_endpoints for book in setup.model_books):
        desk.collect_ended(partial(problems.warn, "batch_out"))
        forecasts = ForecastsAhead(setup, data, deciding_days, advisors)
        forecasts.ask(deciders, desk, consent, asked.progress)
    simulation = Simulation(setup, data, days, asked.skip, deciders, advisors)
    problems.extend(simulation.run(draft, asked.progress, workers))
    if (denial := gateway.denial) and not any(p.code == denial.fault for p in problems.listed()):
        problems.fault(str(denial.fault), denial.reason)
    if not gateway.has_stopped:
        tests = twins.test(draft.outlooks.spans().keys(), desk, asked.progress)
        record_memory_tests(tests, setup, draft, problems)
    return not gateway.has_stopped


def _check_earlier_results(path: Path, replies: ReplyStore) -> bool:
    """Tell whether a finished backtest is at `path`, and copy its replies to the reply store.

    Those of an unfinished one are copied too. A journal of real runs there raises `InputError`.
    """
    with reading(path, missing_ok=True) as journal:
        header = journal.header
        if (journal.books.names() or journal.halted_since) and header.kind != "backtest":
            raise InputError(f"{path} is a journal of real runs. Name another file with --journal.")
        replies.copy_from(journal)
        return header.kind == "backtest" and not header.unfinished


def _prepare(
    setup: Setup, asked: Backtest, workers: Workers[Any], problems: Problems
) -> tuple[Setup, MarketData, list[date]]:
    """Load the bars, check the books, and return the setup, the market data and the sessions.

    That setup lacks the books whose plugins hang, or use chance, hidden state or look-ahead, and
    those that read them.
    """
    for name, error in setup.broken.items():
        problems.fault("book_failed", str(error), name)
    _require_a_book(setup.books, problems)
    data, days = load_past(setup, asked.first, asked.last, asked.skip, asked.progress, problems)
    workers.share(Past.of(data, days, asked.skip))
    vetting = Vetting(data, [day for day in days if day not in asked.skip])
    passed = {book.name for book in setup.books if vetting.passes(book, problems)}
    books = []
    for book in setup.books:
        if refused := [one.name for one in setup.sources_of(book.name) if one.name not in passed]:
            problems.fault("book_failed", f"Its source {refused[0]} cannot run.", book.name)
        elif book.name in passed:
            books.append(book)
    _require_a_book(books, problems)
    return replace(setup, books=books), data, days


def _require_a_book(books: Sequence[BookSetup], problems: Problems) -> None:
    """Raise `InputError`, with each book's cause, if no book is left to backtest."""
    if not books:
        causes = [str(problem) for problem in problems.listed() if problem.book]
        none = (
            "There is no rule book. Name an LLM book with --book, or use --all; calls cost money."
        )
        raise InputError("\n".join(causes) or none)
