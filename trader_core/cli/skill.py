"""The commands `skill` and `score`, which print a skill sheet."""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trader_core.api.errors import InputError
from trader_core.cli.app import PATH, App, command
from trader_core.cli.options import DATE, SYMBOL

if TYPE_CHECKING:
    from trader_core.research import SkillSheet

_with_a_page = click.option("--html", type=PATH, metavar="FILE", help="Also write it with charts.")
_OF_A_SETTING = re.compile(r'set ([\w.]+) = "([^"]*)".* (for the signals|under \[feeds\.files\])')
_OF_A_TABLE = re.compile(r"\[(data|account|universe|feeds)\b")


@command("trader skill\ntrader skill reader --journal backtest.db --html sheet.html")
@click.argument("book", required=False)
@click.option("--from", "first", type=DATE, help="From this day on.")
@click.option("--to", "last", type=DATE, help="Up to this day.")
@click.option("--pool", is_flag=True, help="Join the segments of a book whose setup changed.")
@_with_a_page
def skill(
    app: App, book: str | None, first: date | None, last: date | None, pool: bool, html: Path | None
) -> bool:
    """Show where a book's skill is, and what survives costs.

    It says how long the edge lasts, and whether it lies in the buys, in one sector or on days with
    news. Without BOOK it takes the live book, or the one whose outlooks that trades on.
    """
    results = app.results
    _show(app, results.skill(book, first=first, last=last, pool=pool), html, {})
    return bool(results.unfinished)


@command(
    """trader score signals.csv --prices prices/
    trader score pred.parquet --prices prices/ --benchmark SPY --html sheet.html
    trader score daily/ --set columns.score=alpha --cutoff 2024-06-30"""
)
@click.argument("file", type=PATH)
@click.option("--prices", type=PATH, help="A folder or file of bars. Without it, the config's.")
@click.option("--benchmark", type=SYMBOL, help="The symbol that beta is measured against.")
@click.option("--sectors", type=PATH, metavar="FILE", help="A file of symbols and sectors.")
@click.option("--members", type=PATH, metavar="FILE", help="An index's members by date.")
@click.option("--calendar", metavar="NAME", help="The exchange, if no suffix tells: XSHG.")
@click.option("--cutoff", type=DATE, help="The knowledge cut-off, if a model made them.")
@click.option("--book", metavar="NAME", help="The strategy to show, if there are several.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="date_order, decimal, timezone or columns.FIELD; repeatable.",
)
@_with_a_page
def score(
    app: App,
    file: Path,
    prices: Path | None,
    cutoff: date | None,
    settings: tuple[str, ...],
    html: Path | None,
    **options: Any,
) -> bool:
    """Score a file of signals from anywhere, with no config.

    FILE has a date, a symbol and a score in each row, or a column for each symbol. It may be
    Parquet, or a folder with a file for each day. A date means "known before the next open".
    """
    from trader_core import research
    from trader_core.cli.output import print_problems
    from trader_core.research.arguments import check_page_path

    if app.journal_option:
        raise InputError("Scoring a file writes no journal. Leave --journal out.")
    if prices and app.config_option:
        raise InputError("The prices come from --prices or from --config. Give one of them.")
    if html:
        check_page_path(html)
    options |= _parse_settings(settings) | ({"knowledge_cutoff": cutoff} if cutoff else {})
    try:
        sheet = research.score(
            file, prices, config=app.config_path, progress=app.out.progress, warn=False, **options
        )
    except InputError as error:
        raise InputError(_with_options(str(error), has_prices=bool(prices))) from None
    _show(app, sheet, html, {"problems": sheet.problems})
    return print_problems(sheet.problems, "--json")


def _parse_settings(settings: tuple[str, ...]) -> dict[str, Any]:
    """Return the keys and values of the options --set. `columns.score` goes into a table."""
    from trader_core.api.errors import suggest

    keys = "date_order", "decimal", "timezone", "columns"
    parsed: dict[str, Any] = {}
    for setting in settings:
        key, _, value = (part.strip(' "') for part in setting.partition("="))
        name, _, field = key.partition(".")
        if name not in keys:
            raise InputError(f"--set has no key {name!r}. {suggest(name, keys)}")
        if not value or (name == "columns") != bool(field):
            raise InputError("Write --set like date_order=dmy, or like columns.score=alpha.")
        parsed[name] = {**parsed.get(name, {}), field: value} if field else value
    return parsed


def _with_options(message: str, *, has_prices: bool) -> str:
    """Add to a message that names a setting how this command takes that."""
    found = _OF_A_SETTING.search(message)
    is_shared = found and has_prices and found[1] in ("date_order", "decimal", "timezone")
    if found and (is_shared or "signals" in found[3]):
        return f'{message} As an option, that is like --set "{found[1]}={found[2]}".'
    if has_prices and _OF_A_TABLE.search(message):
        return f"{message} That takes a config, in place of --prices: `trader init` writes one."
    return message


def _show(app: App, sheet: "SkillSheet", html: Path | None, more: Mapping[str, Any]) -> None:
    """Print a sheet in one screen, or as JSON with `more` entries, and write its page."""
    from trader_core.report import sheet_tables

    out, report = app.out, sheet.report(html=html)
    if html:
        click.echo(f"Wrote {html}", err=True)
    if app.json:
        out.json({**report, **more})
        return
    for number, sentence in enumerate(report["answers"]):
        out.say(sentence, "" if number else "bold")
    out.items(report["findings"])
    out.side_by_side(sheet_tables.all_tables(report, brief=True))
    if report["notes"]:
        out.say()
        out.say(" ".join(report["notes"]), "dim")
    if report["others"]:
        out.heading("All strategies. --book shows the sheet of another.")
        out.table(sheet_tables.overview([report, *report["others"]]))
