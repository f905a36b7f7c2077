"""The commands `doctor` and `status`."""

from collections.abc import Mapping, Sequence
from typing import Any

from trader_core.cli.app import App, command
from trader_core.common.clock import utc_now

_MOST_WARNINGS = 20


@command("trader doctor\ntrader doctor --json")
def doctor(app: App) -> bool:
    """Check the config, plugins, keys, services, bars and journal.

    With forecasts, it also prints the backtest that judges them, and what that costs.
    """
    from trader_core.report.tables import ReportTable
    from trader_core.tools.doctor import Doctor

    checks, symbols, arguments = Doctor(app.builder, app.journal, utc_now()).examine()
    has_failed = any(check["status"] == "failed" for check in checks)
    backtest = app.command_line("backtest", *arguments) if arguments else None
    if app.json:
        app.out.json({"checks": checks, "symbols": symbols, "backtest": backtest})
        return has_failed
    app.out.table(ReportTable("", ["", "", ""], [list(check.values()) for check in checks], 3))
    _show_bars(app, symbols)
    if backtest:
        app.out.heading("Next, once the failures are mended" if has_failed else "Next")
        app.out.raw(f"  {backtest}")
    return has_failed


def _show_bars(app: App, symbols: Sequence[Mapping[str, Any]]) -> None:
    """Print a table of the symbols whose bars have gaps. The others are only counted."""
    from trader_core.report.tables import ReportTable

    keys = ("symbol", "from", "to", "basis", "bars", "gaps", "splits", "dividends")
    rows = [[str(one[key]).replace("_", " ") for key in keys] for one in symbols if one["gaps"]]
    caption = f"Gaps are sessions without a bar. --json has all {len(symbols):,} symbols."
    app.out.table(ReportTable("Bars with gaps", [key.title() for key in keys], rows, 4, caption))


@command("trader status\ntrader status --json")
def status(app: App) -> None:
    """Show what is wrong, and each book's holdings, fills and orders."""
    from trader_core.cli.summary import show_health

    app.look_past_a_broken_config()
    report = app.results.status()
    if app.json:
        app.out.json(report)
        return
    show_health(app.out, report)
    app.out.items(f"Warning: {one}" for one in report["health"]["warnings"][:_MOST_WARNINGS])
    _show_books(app, report)
    _show_broker_orders(app, report)


def _show_books(app: App, report: Mapping[str, Any]) -> None:
    """Print each book's cash, fills, orders and holdings, and a line on each forecast."""
    from trader_core.report import live
    from trader_core.report.amounts import amount
    from trader_core.report.forecasts import activity
    from trader_core.report.tables import ReportTable, book_label

    books, unit = report["books"], report["unit"]
    totals = [
        [
            book_label(book["name"], book["live"], book["stand_in"]),
            book["date"]
            + (" and fills since" if book["has_moved"] else "")
            + (", when it left the config" if book["has_stopped"] else ""),
            amount(book["equity"], unit),
            amount(book["cash"], unit),
        ]
        for book in books
    ]
    app.out.table(ReportTable("Books", ["Book", "As of", "Equity", "Cash"], totals, labels=2))
    app.out.items(sentence for book in books for sentence in live.transfers(book, unit))
    for forecast in report["forecasts"]:
        name = book_label(forecast["name"], False, forecast["stand_in"])
        if forecast["date"]:
            done = activity(forecast["outlooks"], forecast["faults"])
            app.out.say(f"On {forecast['date']}, the forecast {name} {done}.")
        else:
            app.out.say(f"The forecast {name} has not been asked yet.")
    for table in live.of_all_books([book for book in books if not book["has_stopped"]], unit):
        app.out.table(table)


def _show_broker_orders(app: App, report: Mapping[str, Any]) -> None:
    """Print the orders that are open at the broker."""
    from trader_core.report.amounts import price
    from trader_core.report.tables import ReportTable

    rows = [
        [
            *(order["symbol"], order["kind"], _state_cell(order), order["quantity"]),
            price(order["stop"], report["unit"]) if order["stop"] else "none",
        ]
        for order in report["broker_orders"]
    ]
    header = ["Symbol", "Kind", "State", "Shares", "Stop"]
    app.out.table(ReportTable(f"Open at {report['broker']}", header, rows, labels=3))


def _state_cell(order: Mapping[str, Any]) -> str:
    """Return whether an order at the broker is placed, being cancelled or not confirmed."""
    if order["confirmed"]:
        return "placed"
    return "being cancelled" if order["cancelling"] else "not confirmed"
