"""`compare`."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trader_core.api.errors import InputError
from trader_core.cli.app import PATH, App, command
from trader_core.cli.options import by_book_and_dates
from trader_core.common.files import replacing

if TYPE_CHECKING:
    from trader_core.cli.output import Output

_BOOKS_ACROSS = 5
_DISAGREEMENTS_IN_JSON, _DISAGREEMENTS_IN_A_TERMINAL = 1000, 8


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
) -> None:
    """Who is ahead, is it more than luck, and where did it come from?"""
    from trader_core.analysis.agreement import Differences
    from trader_core.analysis.comparison import Comparison, Scope
    from trader_core.journal.store import reading
    from trader_core.report import tables as sheets

    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{html} exists and is not a page. Name a file that ends in .html.")
    with reading(app.journal) as journal:
        comparison = Comparison(journal, Scope(books, against, first, last, pool))
        report = comparison.summary()
        if comparison.tracks and (html or not as_csv):
            report |= Differences(comparison).report(_DISAGREEMENTS_IN_JSON)
        if html:
            from trader_core.report.page import render_page

            page = render_page(comparison, report)
            with replacing(html) as draft:
                draft.write_text(page, encoding="utf-8")
            click.echo(f"Wrote {html}", err=True)

    if app.json:
        app.out.json(report)
    elif as_csv:
        app.out.csv(sheets.CSV_COLUMNS, sheets.csv_records(report))
    else:
        show_summary(app.out, report)
        if comparison.tracks:
            latest = sheets.recent_disagreements(report, _DISAGREEMENTS_IN_A_TERMINAL)
            for sheet in [*sheets.segments(report), *sheets.differences(report), latest]:
                app.out.sheet(sheet)


def show_summary(out: "Output", report: Mapping[str, Any]) -> None:
    from trader_core.report import tables as sheets

    if report["books"]:
        table = sheets.table(report)
        for start in range(1, len(table.header), _BOOKS_ACROSS):
            header, *rows = (
                [row[0], *row[start : start + _BOOKS_ACROSS]] for row in [table.header, *table.rows]
            )
            out.sheet(replace(table, header=header, rows=rows))
    if verdicts := [book["gap"]["sentence"] for book in report["books"] if book["gap"]]:
        out.heading("Verdicts")
        out.items(verdicts)
    if execution := report.get("execution"):
        out.heading("Execution")
        out.say(execution["sentence"])
    if cautions := sheets.cautions(report):
        out.heading("Bear in mind")
        out.items(cautions)
