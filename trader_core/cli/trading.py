"""`run` and `backtest`."""

from datetime import date
from decimal import Decimal
from functools import partial

import click

from trader_core.api import fmt
from trader_core.api.cycle import Cycle
from trader_core.cli.app import App, command
from trader_core.cli.options import DATE, spends_money


@command("trader run\ntrader run --dry-run\ntrader run --as-of 2025-03-14")
@click.option("--as-of", type=DATE, help="Act as at that day's close. Only with the sim broker.")
@click.option("--dry-run", is_flag=True, help="Record and send nothing. Models are still asked.")
@click.option("--real-money", is_flag=True, help="Allow an account that is not a paper one.")
def run(app: App, as_of: date | None, dry_run: bool, real_money: bool) -> bool:
    """Take every book through one day.

    It is safe to repeat: no order is sent twice, and only lost decisions are asked again.
    """
    from trader_core.cli.output import tell_problems
    from trader_core.engine import run as daily

    cycle = daily.run(
        app.setup,
        app.journal,
        as_of=as_of,
        dry_run=dry_run,
        real_money=real_money,
        progress=app.out.progress,
    )
    if app.json:
        app.out.json(cycle)
    else:
        _show_cycle(app, cycle)
    return tell_problems(cycle.problems)


def _show_cycle(app: App, cycle: Cycle) -> None:
    from trader_core.report.table import Sheet, book_label

    dry = " (a dry run: nothing was recorded or sent)" if cycle.dry_run else ""
    app.out.say(f"{cycle.day}{dry}", "bold")
    books = [
        [
            book_label(book.name, book.live, book.stand_in),
            *map(fmt.number, (book.equity, book.cash)),
            *map(str, (book.positions, book.decisions, book.faults)),
        ]
        for book in cycle.books
    ]
    app.out.sheet(Sheet("", ["Book", "Equity", "Cash", "Held", "Decided", "Faulted"], books))
    trades = [
        [book.name, trade.side, trade.symbol, f"{trade.quantity:f}", price]
        for book in cycle.books
        for trade in [*book.fills, *book.orders]
        for price in ["next open" if trade.price is None else fmt.price(trade.price)]
    ]
    app.out.sheet(
        Sheet("Fills and orders", ["Book", "Side", "Symbol", "Shares", "Price"], trades, 3)
    )
    app.out.items(cycle.notes)


@command(
    """trader backtest --from 2015-01-01 --to 2024-12-31
    trader backtest --from 2025-03-03 --to 2025-05-30 --book claude --book rsi
    trader compare --journal backtest.db"""
)
@click.option("--from", "first", type=DATE, required=True, help="The first day to decide on.")
@click.option("--to", "last", type=DATE, required=True, help="The last day.")
@click.option("--book", "books", multiple=True, metavar="NAME", help="This book; repeatable.")
@click.option("--skip", multiple=True, type=DATE, help="Decide nothing that day; repeatable.")
@spends_money
def backtest(
    app: App,
    first: date,
    last: date,
    books: tuple[str, ...],
    skip: tuple[date, ...],
    max_cost: Decimal | None,
    yes: bool,
) -> bool:
    """Take the books through past days, and compare them.

    Rule books run by default, and LLM books when named. It writes backtest.db. Repeating the
    command resumes: no prompt that has a reply is sent again.
    """
    from trader_core.analysis.comparison import Comparison, Scope
    from trader_core.cli.compare import show_summary
    from trader_core.cli.output import confirm_replacing, confirm_spending, tell_problems
    from trader_core.engine import backtest as engine
    from trader_core.journal.store import reading

    setup = app.setup
    path = app.journal_option or setup.config.path.with_name("backtest.db")
    consent = engine.Consent(
        partial(confirm_spending, yes=yes), partial(confirm_replacing, yes=yes), given=yes
    )
    problems = engine.backtest(
        setup, path, first, last, books=books, skip=skip, max_cost=max_cost, consent=consent,
        progress=app.out.progress,
    )  # fmt: skip
    with reading(path) as journal:
        summary = Comparison(journal, Scope()).summary()
    if app.json:
        app.out.json({**summary, "problems": problems})
    else:
        show_summary(app.out, summary)
        app.out.raw(f"\nFor more: trader compare --journal {path}")
    return tell_problems(problems)
