"""`doctor` and `status`."""

from collections.abc import Mapping
from typing import Any

from trader_core.api import fmt
from trader_core.api.cycle import Problem
from trader_core.cli.app import App, command
from trader_core.common.clock import utc_now
from trader_core.common.problems import HALTED


@command("trader doctor\ntrader doctor --json")
def doctor(app: App) -> bool:
    """Check the config, plugins, keys, services, bars and journal."""
    from trader_core.report.tables import TextTable
    from trader_core.tools.doctor import Doctor

    visit = Doctor(app.builder, app.journal, utc_now())
    visit.examine()
    if app.json:
        app.out.json({"checks": visit.checks, "symbols": visit.symbols})
    else:
        app.out.table(
            TextTable("", ["", "", ""], [list(check.values()) for check in visit.checks], 3)
        )
        keys = ("symbol", "from", "to", "basis", "bars", "gaps", "splits", "dividends")
        rows = [[str(symbol[key]).replace("_", " ") for key in keys] for symbol in visit.symbols]
        caption = "Gaps are sessions without a bar. Adjusted prices with no events trade as given."
        app.out.table(TextTable("Bars", [key.title() for key in keys], rows, 4, caption))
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
    from trader_core.report.status import NO_RUN_AFTER_OPEN
    from trader_core.report.tables import TextTable, book_label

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
        out.say(
            HALTED + " Until then, each run sells all that it holds." * report["selling_all"],
            "bold",
        )
    out.items(
        f"{symbol} has no stop at the broker, for some or all of its shares."
        for symbol in report["unprotected"]
    )
    if report["lacks_run_after_open"]:
        out.say(NO_RUN_AFTER_OPEN)
    out.items(
        f"{s} is frozen in {b['name']}: {cause}." for b in books for s, cause in b["frozen"].items()
    )
    out.items(
        f"{b['name']} has {fmt.number(move['amount'])} to move at the close of {move['date']}."
        for b in books
        for move in b["transfers"]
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
    out.table(TextTable("Books", ["Book", "As of", "Equity", "Cash"], totals, 2))
    positions = [
        [
            *(book["name"], p["symbol"], p["quantity"], fmt.price(p["average_price"])),
            fmt.price(p["price"])
            + f" {p['currency']}" * (p["currency"] != report["currency"])
            + (f" (stale: {p['priced_on']})" if p["stale"] else ""),
            _stop(p),
        ]
        for book in books
        for p in book["positions"]
    ]
    out.table(
        TextTable("Positions", ["Book", "Symbol", "Shares", "Paid", "Last", "Stop"], positions, 2)
    )
    orders = [
        [b["name"], o["symbol"], o["side"], o["quantity"], _stop(o)]
        for b in books
        for o in b["orders"]
    ]
    out.table(
        TextTable(
            "Orders for the next open", ["Book", "Symbol", "Side", "Shares", "Stop"], orders, 3
        )
    )
    waiting = [
        [book["name"], symbol, f"{weight:g}%"]
        for book in books
        for symbol, weight in book["targets"].items()
        if all(order["symbol"] != symbol for order in book["orders"])
    ]
    out.table(TextTable("Targets that wait", ["Book", "Symbol", "Weight"], waiting, 2))
    at_broker = [
        [
            t["symbol"],
            t["kind"],
            "placed"
            if t["confirmed"]
            else "being cancelled"
            if t["cancelling"]
            else "not confirmed",
            t["quantity"],
            _stop(t),
        ]
        for t in report["broker_orders"]
    ]
    out.table(
        TextTable(
            f"Open at {report['broker']}",
            ["Symbol", "Kind", "State", "Shares", "Stop"],
            at_broker,
            3,
        )
    )


def _stop(row: Mapping[str, Any]) -> str:
    return fmt.price(row["stop"]) if row["stop"] else "none"
