"""`compare`."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trader_core.cli.app import PATH, App, command
from trader_core.cli.options import by_book_and_dates

if TYPE_CHECKING:
    from trader_core.cli.output import Output

_BOOKS_ACROSS = 5
_DISAGREEMENTS_IN_A_TERMINAL = 8


@command(
    """trader compare
    trader compare --against turtle --from 2025-01-01
    trader compare --journal backtest.db --html report.html"""
)
@by_book_and_dates
@click.option("--against", metavar="BOOK", help="Hold the others against this book, not live.")
@click.option("--pool", is_flag=True, help="Join the segments of books whose setup changed.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write one self-contained page.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
def compare(
    app: App,
    books: tuple[str, ...],
    first: date | None,
    last: date | None,
    against: str | None,
    pool: bool,
    html: Path | None,
    as_csv: bool,
) -> bool:
    """Who has skill, who is ahead, and where did it come from?"""
    from trader_core.report import tables

    report = app.results.report(
        books=books or None,
        first=first,
        last=last,
        against=against,
        pool=pool,
        detail=not as_csv,
        html=html,
    )
    if html:
        click.echo(f"Wrote {html}", err=True)

    if app.json:
        app.out.json(report)
    elif as_csv:
        app.out.csv(tables.CSV_COLUMNS, tables.csv_records(report))
    else:
        show_summary(app.out, report)
        if report["books"]:
            latest = tables.recent_disagreements(report, _DISAGREEMENTS_IN_A_TERMINAL)
            for table in [*tables.segments(report), *tables.differences(report), latest]:
                app.out.table(table)
    if report["unfinished"] and (app.json or as_csv):
        click.echo(f"Fault: {report['notes'][0]}", err=True)
    return bool(report["unfinished"])


def show_summary(out: "Output", report: Mapping[str, Any]) -> None:
    from trader_core.report import tables

    cautions = tables.cautions(report)
    if report["unfinished"]:
        cautions.remove(report["notes"][0])
        out.say(report["notes"][0], "bold")
    if report["skill_tests"]:
        out.heading("Skill, in a made-up market" if report["made_up"] else "Skill")
        out.table(tables.skill(report))
        out.items(tables.skill_sentences(report))
        out.table(tables.detectable(report))
    if report["books"]:
        table = tables.measures(report)
        for start in range(1, len(table.header), _BOOKS_ACROSS):
            header, *rows = (
                [row[0], *row[start : start + _BOOKS_ACROSS]] for row in [table.header, *table.rows]
            )
            out.table(replace(table, header=header, rows=rows))
    if verdicts := [book["gap"]["sentence"] for book in report["books"] if book["gap"]]:
        out.heading("Verdicts on returns")
        out.items(verdicts)
    if execution := report.get("execution"):
        out.heading("Execution")
        out.say(execution["sentence"])
    if cautions:
        out.heading("Bear in mind")
        out.items(cautions)
