"""The commands `doctor` and `status`."""

from collections.abc import Mapping, Sequence
from typing import Any

from trader_core.api import fmt
from trader_core.api.cycle import Problem
from trader_core.cli.app import App, command
from trader_core.common.clock import utc_now

_MOST_SYMBOLS_LISTED = 150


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
    """Print a table of each symbol's bars or, if they are many, of those with gaps."""
    from trader_core.report.tables import ReportTable

    title = "Bars"
    if len(symbols) > _MOST_SYMBOLS_LISTED:
        title = f"Bars with gaps (--json has all {len(symbols):,} symbols)"
        symbols = [symbol for symbol in symbols if symbol["gaps"]]
    keys = ("symbol", "from", "to", "basis", "bars", "gaps", "splits", "dividends")
    rows = [[str(symbol[key]).replace("_", " ") for key in keys] for symbol in symbols]
    caption = "Gaps are sessions without a bar. Adjusted prices with no events trade as given."
    app.out.table(ReportTable(title, [key.title() for key in keys], rows, 4, caption))


@command("trader status\ntrader status --json")
def status(app: App) -> None:
    """Show positions, stops, open orders, the last run and missed days."""
    report = app.results.status()
    if app.json:
        app.out.json(report)
    else:
        _show_status(app, report)


def _show_status(app: App, report: Mapping[str, Any]) -> None:
    """Print the status as text: first what needs attention, and then the tables."""
    _show_health(app, report)
    _show_books(app, report)
    _show_orders(app, report)


def _show_health(app: App, report: Mapping[str, Any]) -> None:
    """Print the last run, missed days, a halt, missing stops, freezes and pending transfers."""
    from trader_core.report.health import halt_note
    from trader_core.report.status import NO_RUN_AFTER_OPEN

    out = app.out
    if report["unfinished"]:
        out.say("Unfinished: this backtest was cut short.", "bold")
    if run := report["last_run"]:
        finished = run["finished"][:16].replace("T", " ")
        out.say(f"Last run: for {run['day']}, finished {finished} UTC")
        out.items(str(Problem(**problem)) for problem in run["problems"][:20])
    else:
        out.say("No run has finished yet.")
    missed = report["missed_days"]
    latest = f", the latest {', '.join(missed[-3:])}" if missed else ""
    out.say(f"Missed days: {len(missed):,}{latest}")
    if report["halted"]:
        out.say(halt_note(report["selling_all"]), "bold")
    out.items(
        f"{symbol} has no stop at the broker, for some or all of its shares."
        for symbol in report["unprotected"]
    )
    if report["lacks_run_after_open"]:
        out.say(NO_RUN_AFTER_OPEN)
    out.items(
        f"{symbol} is frozen in {book['name']}: {cause}."
        for book in report["books"]
        for symbol, cause in book["frozen"].items()
    )
    out.items(
        f"The cash of {book['name']} will change by {fmt.number(move['amount'])} "
        f"at the close of {move['date']}."
        for book in report["books"]
        for move in book["transfers"]
    )


def _show_books(app: App, report: Mapping[str, Any]) -> None:
    """Print the tables of each book's cash and positions, and a line on each forecast."""
    from trader_core.report.forecasts import activity
    from trader_core.report.tables import ReportTable, book_label

    totals = [
        [
            book_label(book["name"], book["live"], book["stand_in"]),
            str(book["date"]),
            fmt.number(book["equity"]),
            fmt.number(book["cash"]),
        ]
        for book in report["books"]
    ]
    app.out.table(ReportTable("Books", ["Book", "As of", "Equity", "Cash"], totals, labels=2))
    for forecast in report["forecasts"]:
        name = book_label(forecast["name"], False, forecast["stand_in"])
        if forecast["date"]:
            done = activity(forecast["outlooks"], forecast["faults"])
            app.out.say(f"On {forecast['date']}, the forecast {name} {done}.")
        else:
            app.out.say(f"The forecast {name} has not been asked yet.")
    positions = [
        [
            book["name"],
            position["symbol"],
            position["quantity"],
            fmt.price(position["average_price"]),
            _price_cell(position, report["currency"]),
            _stop_cell(position),
        ]
        for book in report["books"]
        for position in book["positions"]
    ]
    header = ["Book", "Symbol", "Shares", "Paid", "Last", "Stop"]
    app.out.table(ReportTable("Positions", header, positions, labels=2))


def _show_orders(app: App, report: Mapping[str, Any]) -> None:
    """Print the orders for the next open, target weights with no order, and the broker's orders."""
    from trader_core.report.tables import ReportTable

    orders = [
        [book["name"], order["symbol"], order["side"], order["quantity"], _stop_cell(order)]
        for book in report["books"]
        for order in book["orders"]
    ]
    header = ["Book", "Symbol", "Side", "Shares", "Stop"]
    app.out.table(ReportTable("Orders for the next open", header, orders, labels=3))
    waiting = [
        [book["name"], symbol, f"{weight:g}%"]
        for book in report["books"]
        for symbol, weight in book["targets"].items()
        if all(order["symbol"] != symbol for order in book["orders"])
    ]
    app.out.table(ReportTable("Targets that wait", ["Book", "Symbol", "Weight"], waiting, labels=2))
    at_broker = [
        [order["symbol"], order["kind"], _state_cell(order), order["quantity"], _stop_cell(order)]
        for order in report["broker_orders"]
    ]
    header = ["Symbol", "Kind", "State", "Shares", "Stop"]
    app.out.table(ReportTable(f"Open at {report['broker']}", header, at_broker, labels=3))


def _price_cell(position: Mapping[str, Any], currency: str | None) -> str:
    """Return a position's last price, with its currency if foreign and its day if stale."""
    text = fmt.price(position["price"])
    if position["currency"] != currency:
        text += f" {position['currency']}"
    if position["stale"]:
        text += f" (stale: {position['priced_on']})"
    return text


def _state_cell(order: Mapping[str, Any]) -> str:
    """Return whether an order at the broker is placed, being cancelled or not confirmed."""
    if order["confirmed"]:
        return "placed"
    return "being cancelled" if order["cancelling"] else "not confirmed"


def _stop_cell(row: Mapping[str, Any]) -> str:
    """Return the stop price of a position or an order, or "none"."""
    return fmt.price(row["stop"]) if row["stop"] else "none"
