"""`doctor` and `status`, and the commands with which a user steps in."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import click

from trader_core.api import fmt
from trader_core.api.cycle import Problem
from trader_core.cli.app import App, command
from trader_core.cli.options import AMOUNT, SYMBOL, by_book

_HALTED = "Halted: the live book makes no new entries until `trader resume`."


@command("trader doctor\ntrader doctor --json")
def doctor(app: App) -> bool:
    """Check the config, plugins, keys, services, bars and journal."""
    from trader_core.report.table import Table
    from trader_core.tools.doctor import Doctor

    visit = Doctor(app.builder, app.journal, datetime.now(UTC))
    visit.examine()
    if app.json:
        app.out.json({"checks": visit.checks, "symbols": visit.symbols})
    else:
        app.out.table(Table("", ["", "", ""], [list(check.values()) for check in visit.checks], 3))
        keys = ("symbol", "from", "to", "basis", "bars", "gaps", "splits", "dividends")
        rows = [[str(symbol[key]).replace("_", " ") for key in keys] for symbol in visit.symbols]
        caption = "Gaps are sessions without a bar. Adjusted prices with no events trade as given."
        app.out.table(Table("Bars", [key.title() for key in keys], rows, 4, caption))
    return any(check["status"] == "failed" for check in visit.checks)


@command("trader status\ntrader status --json")
def status(app: App) -> None:
    """Show positions, stops, open orders, the last run and missed days."""
    report = app.results.status()
    if app.json:
        app.out.json(report)
    else:
        _show_status(app, report)


def _show_status(app: App, report: Mapping[str, Any]) -> None:
    from trader_core.report.table import Table, book_label

    out, run, missed, books = app.out, report["last_run"], report["missed_days"], report["books"]
    if report["unfinished"]:
        out.say("Unfinished: this backtest was cut short.", "bold")
    if run:
        out.say(
            f"Last run: for {run['day']}, finished {run['finished'][:16].replace('T', ' ')} UTC"
        )
        out.items(str(Problem(**problem)) for problem in run["problems"][:20])
    else:
        out.say("No run has finished yet.")
    out.say(
        f"Missed days: {len(missed):,}"
        + (f", the latest {', '.join(missed[-3:])}" if missed else "")
    )
    if report["halted"]:
        out.say(_HALTED, "bold")
    out.items(
        f"{s} is frozen in {b['name']}: {cause}." for b in books for s, cause in b["frozen"].items()
    )
    totals = [
        [
            book_label(b["name"], b["live"], b["stand_in"]),
            str(b["date"]),
            fmt.number(b["equity"]),
            fmt.number(b["cash"]),
        ]
        for b in books
    ]
    out.table(Table("Books", ["Book", "As of", "Equity", "Cash"], totals, 2))
    positions = [
        [
            *(book["name"], p["symbol"], p["quantity"], fmt.price(p["average_price"])),
            fmt.price(p["price"]) + (f" (stale: {p['priced_on']})" if p["stale"] else ""),
            _stop(p),
        ]
        for book in books
        for p in book["positions"]
    ]
    out.table(
        Table("Positions", ["Book", "Symbol", "Shares", "Paid", "Last", "Stop"], positions, 2)
    )
    orders = [
        [b["name"], o["symbol"], o["side"], o["quantity"], _stop(o)]
        for b in books
        for o in b["orders"]
    ]
    out.table(
        Table("Orders for the next open", ["Book", "Symbol", "Side", "Shares", "Stop"], orders, 3)
    )
    at_broker = [
        [
            t["symbol"],
            t["kind"],
            "placed" if t["confirmed"] else "not confirmed",
            t["quantity"],
            _stop(t),
        ]
        for t in report["broker_orders"]
    ]
    out.table(
        Table(
            f"Open at {report['broker']}",
            ["Symbol", "Kind", "State", "Shares", "Stop"],
            at_broker,
            3,
        )
    )


def _stop(row: Mapping[str, Any]) -> str:
    return fmt.price(row["stop"]) if row["stop"] else "none"


@command("trader halt", reports=False)
def halt(app: App) -> bool:
    """Cancel the live book's buys, and block its entries until `resume`.

    Its sales and stops go on, and so do the shadows.
    """
    from trader_core.tools import halt as tool

    done = tool.halt(
        app.journal, datetime.now(UTC), lambda: app.builder.broker(), may_create=app.has_config
    )
    app.out.say(f"{_HALTED} Its sales and stops go on, and so do the shadows.")
    if done.cancelled:
        app.out.say(f"Its buys of {', '.join(done.cancelled)} are cancelled.")
    for failure in done.failures:
        click.echo(f"Fault: {fmt.printable(failure)}", err=True)
    return bool(done.failures)


@command("trader resume", reports=False)
def resume(app: App) -> None:
    """Allow new entries again."""
    from trader_core.tools import halt as tool

    tool.resume(app.journal)
    app.out.say("Resumed. The live book may make new entries from the next run on.")


@command(
    "trader settle AAPL\ntrader settle AAPL --price 231.40\ntrader settle NVDA --split 10",
    reports=False,
)
@click.argument("symbol", type=SYMBOL)
@click.option("--price", type=AMOUNT, help="What each missing share fetched.")
@click.option(
    "--split", type=click.FloatRange(1e-4, 1e4), help="A split that was missed: new shares per old."
)
@click.option("--shares", type=AMOUNT, help="How many are the book's, if more than it has.")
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


@command("trader deposit 5000\ntrader deposit 5000 --book claude", reports=False)
@click.argument("amount", type=AMOUNT)
@by_book
def deposit(app: App, amount: Decimal, books: tuple[str, ...]) -> None:
    """Add cash to every running book. It is no return."""
    from trader_core.tools.transfer import transfer

    _say_all(app, transfer(app.journal, amount, books))


@command("trader withdraw 5000", reports=False)
@click.argument("amount", type=AMOUNT)
@by_book
def withdraw(app: App, amount: Decimal, books: tuple[str, ...]) -> None:
    """Take cash out of every running book that has it. It is no loss."""
    from trader_core.tools.transfer import transfer

    _say_all(app, transfer(app.journal, -amount, books))


@command("trader rename claude sonnet", reports=False)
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
