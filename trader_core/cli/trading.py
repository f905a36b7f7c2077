"""The commands `run`, `daemon` and `backtest`."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import click

from trader_core.api import fmt
from trader_core.api.cycle import Cycle
from trader_core.api.errors import InputError
from trader_core.cli.app import App, command
from trader_core.cli.options import DATE, allowing_real_money, spends_money
from trader_core.common.clock import utc_now


@command("trader run\ntrader run --dry-run\ntrader run --as-of 2025-03-14")
@click.option("--as-of", type=DATE, help="Act as at that day's close. Only with the sim broker.")
@click.option("--dry-run", is_flag=True, help="Record and send nothing. Models are still asked.")
@allowing_real_money
def run(app: App, as_of: date | None, dry_run: bool, real_money: bool) -> bool:
    """Take every book through one day.

    It is safe to repeat: no order is sent twice, and only lost decisions are asked again.
    """
    from trader_core.cli.output import print_problems

    with nullcontext() if dry_run else app.starting_a_run():
        project = app.project
    cycle = project.run(
        as_of,
        dry_run=dry_run,
        real_money=real_money,
        journal=app.journal,
        progress=app.out.progress,
    )
    if app.json:
        app.out.json(cycle)
    else:
        _show_cycle(app, cycle)
    return print_problems(cycle.problems)


@command("trader daemon\ntrader daemon --real-money", reports=False)
@allowing_real_money
def daemon(app: App, real_money: bool) -> None:
    """Stay running, and run after each open and each close.

    It reads the config anew each time, and repeats a run that had faults. Ctrl-C or SIGTERM
    stops it.
    """
    from trader_core.cli.output import print_problems
    from trader_core.engine.run import require_real_money_consent
    from trader_core.tools.daemon import Daemon, Schedule

    def read_schedule() -> Schedule:
        with app.starting_a_run():
            builder = replace(app).builder  # A copy of the App has not cached the config.
            builder.check()
            require_real_money_consent(builder.broker(), real_money)
            return Schedule.of(builder)

    def run_once() -> bool:
        fresh = replace(app)
        cycle = fresh.project.run(real_money=real_money, journal=fresh.journal, clock=utc_now)
        _show_cycle(app, cycle)
        return print_problems(cycle.problems)

    Daemon(read_schedule, run_once, app.out.say, utc_now).serve()


def _show_cycle(app: App, cycle: Cycle) -> None:
    """Print a run's results: each book's totals, the fills and orders, and the notes."""
    from trader_core.report.amounts import amount
    from trader_core.report.forecasts import activity
    from trader_core.report.tables import ReportTable, book_label

    dry = " (a dry run: nothing was recorded or sent)" if cycle.dry_run else ""
    app.out.say(f"{cycle.day}{dry}", "bold")
    books = [
        [
            book_label(book.name, book.live, book.stand_in),
            *(amount(one, cycle.currency) for one in (book.equity, book.cash)),
            *map(str, (book.positions, book.decisions, book.faults)),
        ]
        for book in cycle.books
    ]
    app.out.table(ReportTable("", ["Book", "Equity", "Cash", "Held", "Decided", "Faulted"], books))
    for forecast in cycle.forecasts:
        name = book_label(forecast.name, False, forecast.stand_in)
        app.out.say(f"The forecast {name} {activity(forecast.outlooks, forecast.faults)}.")
    trades = [
        [
            book.name,
            trade.side,
            trade.symbol,
            f"{trade.quantity:f}",
            "next open" if trade.price is None else fmt.price(trade.price),
        ]
        for book in cycle.books
        for trade in [*book.fills, *book.orders]
    ]
    app.out.table(
        ReportTable("Fills and orders", ["Book", "Side", "Symbol", "Shares", "Price"], trades, 3)
    )
    app.out.items(cycle.notes)


@command(
    """trader backtest --from 2015-01-01 --to 2024-12-31
    trader backtest --from 2025-03-03 --to 2025-05-30 --book claude --book rsi
    trader backtest --from 2025-03-03 --to 2025-05-30 --all --max-cost 5
    trader compare --journal backtest.db"""
)
@click.option("--from", "first", type=DATE, required=True, help="The first day to decide on.")
@click.option("--to", "last", type=DATE, required=True, help="The last day.")
@click.option("--book", "books", multiple=True, metavar="NAME", help="This book; repeatable.")
@click.option("--all", "all_books", is_flag=True, help="Every book, those that ask a model too.")
@click.option("--skip", multiple=True, type=DATE, help="Decide nothing that day; repeatable.")
@click.option("--fresh", is_flag=True, help="Ask the models again, though a reply is stored.")
@click.option(
    "--memory-test/--no-memory-test",
    default=True,
    help="Ask a real model's blind twin too. Without that it gets no verdict.",
)
@spends_money
def backtest(
    app: App,
    first: date,
    last: date,
    books: tuple[str, ...],
    all_books: bool,
    yes: bool,
    **options: Any,
) -> bool:
    """Take the books through past days, and compare them.

    Rule books run by default, and LLM books when named. It writes backtest.db. Replies are kept in
    replies.db, so no backtest pays for a prompt that has been answered.
    """
    from trader_core.analysis.tries import SCORED_AT_ONCE
    from trader_core.cli.output import print_problems
    from trader_core.cli.summary import show_brief

    if books and all_books:
        raise InputError("Choose one of --all and --book.")
    project = app.project
    path = app.journal_option or app.config_path.with_name("backtest.db")
    if all_books:
        books = tuple(project.books)
    results = project.backtest(
        first,
        last,
        books=books or None,
        journal=path,
        confirm=partial(app.out.confirm_spending, yes=yes),
        progress=app.out.progress,
        warn=False,
        **options,
    )
    is_quick = results.size <= SCORED_AT_ONCE
    summary = results.report(detail=False, skill=is_quick)
    problems = results.problems
    if app.json:
        app.out.json({**summary, "problems": problems})
    else:
        show_brief(app.out, summary, standing=False)
        if results.path:
            wanted = "more" if is_quick else "their skill, and more"
            app.out.raw(f"\nFor {wanted}: trader compare --journal {path}")
    if not results.path:
        click.echo(f"{path} keeps its earlier, finished results.", err=True)
    return print_problems(problems)
