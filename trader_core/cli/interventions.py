"""The commands with which a user steps in: to halt, sell, recover, settle, move cash or rename."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import click

from trader_core.api import fmt
from trader_core.api.broker import AccountOrder
from trader_core.api.errors import InputError
from trader_core.cli.app import App, command
from trader_core.cli.options import AMOUNT, SYMBOL, allowing_real_money, by_book
from trader_core.common.clock import utc_now
from trader_core.common.problems import HALTED


@command("trader halt", reports=False, changes_books=True)
def halt(app: App) -> bool:
    """Cancel the live book's buys, and block its entries until `resume`.

    Its sales and stops go on, and so do the shadows.
    """
    return _halt(app, selling_all=False)


def _halt(app: App, *, selling_all: bool) -> bool:
    """Halt the live book, and print what became of its buys. Return True if that had faults.

    With `selling_all`, each run also sells all that it holds until it is resumed.
    """
    from trader_core.tools import interventions as tool

    done = tool.halt(
        app.journal,
        utc_now(),
        lambda: app.builder.broker(),
        may_create=app.has_config and not selling_all,
        selling_all=selling_all,
    )
    app.out.say(f"{HALTED} Its sales and stops go on, and so do the shadows.")
    if done.cancelled:
        app.out.say(f"Its buys of {', '.join(done.cancelled)} are cancelled.")
    if done.filled:
        app.out.say(
            f"Its buys of {', '.join(done.filled)} were due at an open that has passed. The next "
            "run books what was filled there, and cancels the rest."
        )
    for failure in done.failures:
        click.echo(f"Fault: {fmt.printable(failure)}", err=True)
    return bool(done.failures)


@command("trader sell AAPL\ntrader sell --all", reports=False, changes_books=True)
@click.argument("symbol", type=SYMBOL, required=False)
@click.option("--all", "everything", is_flag=True, help="Sell every holding, and halt.")
@allowing_real_money
def sell(app: App, symbol: str | None, everything: bool, real_money: bool) -> bool:
    """Sell a holding of the live book, whatever its limits say.

    A broker sells at once while the market is open. Otherwise the sale is for the next open.
    """
    from trader_core.cli.output import print_problems
    from trader_core.engine.run import reconcile, require_real_money_consent, send_orders
    from trader_core.journal.file import JournalLocked, reading
    from trader_core.tools import interventions as tool

    if bool(symbol) == everything:
        raise InputError("Name one symbol, or use --all.")
    with reading(app.journal, missing_ok=True) as journal:
        simulated = (journal.header.broker or app.builder.tables.broker.name) == "sim"
    setup = None if simulated else app.builder.for_run(write_cache=True)
    require_real_money_consent(setup.broker if setup else None, real_money)
    try:
        # Whatever can refuse the command does so here, before anything is queued.
        books = reconcile(setup, app.journal, utc_now).books if setup else []
        faults = _halt(app, selling_all=True) if everything else False
        tool.sell(app.journal, symbol, utc_now())
    except JournalLocked:
        if symbol:
            raise
        _halt(app, selling_all=True)
        app.out.say("A run is under way, so nothing is sold yet. Repeat this once it has ended.")
        return True
    if setup is None:
        app.out.say(f"The simulator sells {symbol or 'every holding'} at the next open.")
        return faults
    cycle = send_orders(setup, app.journal, utc_now)
    live = cycle.books[0]
    for trade in (*books[0].fills, *live.fills):
        verb = "Bought" if trade.side == "buy" else "Sold"
        app.out.say(f"{verb} {trade.quantity:f} {trade.symbol} at {fmt.price(trade.price)}.")
    if print_problems([problem for problem in cycle.problems if problem.book == live.name]):
        faults = True
    state = "is queued, and each run goes on with it" if faults else "is at the broker"
    for order in live.orders:
        if order.side == "sell":
            app.out.say(f"The sale of {order.symbol} {state}.")
    return faults


@command("trader recover", reports=False, changes_books=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask before changing the journal.")
@click.option("--tag", help="At a shared account, how the lost journal's client ids begin.")
def recover(app: App, yes: bool, tag: str | None) -> bool:
    """Take back the account's orders and positions that the journal does not know.

    Use it after the journal was lost, or restored from a backup. It sends no order.
    """
    from trader_core.cli.output import print_problems
    from trader_core.report.tables import ReportTable
    from trader_core.tools import recover as tool

    def confirm(orders: Sequence[AccountOrder], shares: Mapping[str, Decimal], advice: str) -> None:
        """Show the orders and shares that were found, and raise unless the user takes them."""
        rows = [
            [
                order.client_id,
                "done" if order.status.final else "open",
                f"{order.status.quantity:f}",
                f"{order.status.filled:f}",
                fmt.price(order.status.average_price),
            ]
            for order in orders
        ]
        header = ["Order", "State", "Shares", "Filled", "Price"]
        app.out.table(ReportTable("Orders that the journal does not know", header, rows, 2))
        held = [[symbol, f"{count:f}"] for symbol, count in shares.items()]
        app.out.table(
            ReportTable("The account's shares of those symbols", ["Symbol", "Shares"], held)
        )
        if advice:
            app.out.say(advice.strip())
        question = "Take them into the live book? Say no if another config is trading them."
        try:
            agreed = yes or click.confirm(question, err=True)
        except click.Abort:
            agreed = False
        if not agreed:
            raise InputError(
                "Not confirmed, so nothing was changed. --yes goes ahead without asking."
            )

    cycle = tool.recover(app.builder.for_run(write_cache=True), app.journal, utc_now, confirm, tag)
    if isinstance(cycle, str):
        app.out.say(cycle)
        return False
    live = cycle.books[0]
    app.out.say(
        f"{live.name} now has {live.positions} holding(s) and {live.cash:,.2f} in cash. The next "
        "run checks its stops. If that cash is not right, use `trader deposit` or `withdraw`."
    )
    return print_problems(cycle.problems)


@command("trader resume", reports=False, changes_books=True)
def resume(app: App) -> None:
    """Allow new entries again."""
    from trader_core.tools import interventions as tool

    tool.resume(app.journal)
    app.out.say("Resumed. The live book may make new entries from the next run on.")


@command(
    "trader settle AAPL\ntrader settle AAPL --price 231.40\ntrader settle NVDA --split 10",
    reports=False,
    changes_books=True,
)
@click.argument("symbol", type=SYMBOL)
@click.option("--price", type=AMOUNT, help="The price at which each missing share was sold.")
@click.option(
    "--split", type=click.FloatRange(1e-4, 1e4), help="A split that was missed: new shares per old."
)
@click.option(
    "--shares", type=AMOUNT, help="How many shares are the book's, if more than recorded."
)
@by_book
def settle(app: App, symbol: str, books: tuple[str, ...], **explanation: Any) -> None:
    """End a freeze at the broker, or close a holding that has no prices.

    At a broker, shares beyond the book's are taken to be your own, unless --split or --shares says
    otherwise. Shares that are missing leave the book at --price. No order is sent.

    In simulated books, --price closes a holding whose prices have ended, or corrects the price at
    which it was closed.
    """
    from trader_core.tools import settle as tool

    said = tool.Explanation(**explanation)
    _say_all(app, tool.settle(lambda: app.builder, app.journal, symbol, said, books))


@command(
    "trader deposit 5000\ntrader deposit 5000 --book claude", reports=False, changes_books=True
)
@click.argument("amount", type=AMOUNT)
@by_book
def deposit(app: App, amount: Decimal, books: tuple[str, ...]) -> None:
    """Add cash to every running book. It does not count as a return."""
    from trader_core.tools.interventions import transfer

    _say_all(app, transfer(app.journal, amount, books, utc_now()))


@command("trader withdraw 5000", reports=False, changes_books=True)
@click.argument("amount", type=AMOUNT)
@by_book
def withdraw(app: App, amount: Decimal, books: tuple[str, ...]) -> None:
    """Take cash out of every running book that has it. It does not count as a loss."""
    from trader_core.tools.interventions import transfer

    _say_all(app, transfer(app.journal, -amount, books, utc_now()))


@command("trader rename claude sonnet", reports=False, changes_books=True)
@click.argument("old")
@click.argument("new")
def rename(app: App, old: str, new: str) -> None:
    """Give a book another name, and keep its record and its verdicts.

    Rename its table in the config too, before or after this.
    """
    from trader_core.tools import rename as tool

    replies = app.config_path.resolve().with_name("replies.db")
    _say_all(app, tool.rename(app.journal, replies, old, new))


def _say_all(app: App, sentences: Iterable[str]) -> None:
    for sentence in sentences:
        app.out.say(sentence)
