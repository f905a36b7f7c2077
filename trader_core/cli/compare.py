"""The command `compare`."""

import webbrowser
from datetime import date
from pathlib import Path

import click

from trader_core.cli.app import PATH, App, command
from trader_core.cli.options import by_book_and_dates


@command(
    """trader compare
    trader compare --open
    trader compare --detail --against turtle --from 2025-01-01
    trader compare --journal backtest.db --html report.html"""
)
@by_book_and_dates
@click.option("--against", metavar="BOOK", help="Compare with this book, not the live one.")
@click.option("--pool", is_flag=True, help="Join the segments of books whose setup changed.")
@click.option("--detail", is_flag=True, help="Every measure, and where the books differ.")
@click.option("--open", "opens", is_flag=True, help="Write the page, and show it in a browser.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write one self-contained page.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
def compare(
    app: App,
    books: tuple[str, ...],
    first: date | None,
    last: date | None,
    against: str | None,
    pool: bool,
    detail: bool,
    opens: bool,
    html: Path | None,
    as_csv: bool,
) -> bool:
    """Compare the books' skill, returns and decisions."""
    from trader_core.cli.summary import show_brief, show_detail
    from trader_core.report import tables

    app.look_past_a_broken_config()
    if opens and not html:
        html = app.journal.with_name(f"{app.journal.stem}.html")
    report = app.results.report(
        books=books or None,
        first=first,
        last=last,
        against=against,
        pool=pool,
        detail=app.json or (detail and not as_csv),
        html=html,
    )
    if html:
        click.echo(f"Wrote {html}", err=True)
    if html and opens and not webbrowser.open(html.resolve().as_uri()):
        click.echo("No browser could be started. Open that file in one.", err=True)

    if app.json:
        app.out.json(report)
    elif as_csv:
        app.out.csv(tables.CSV_COLUMNS, tables.csv_records(report))
    elif detail:
        show_detail(app.out, report)
    else:
        show_brief(app.out, report)
        app.out.say("\nFor all of it, add --detail. For charts and trades, add --open.", "dim")
    if report["unfinished"] and (app.json or as_csv):
        click.echo(f"Fault: {report['notes'][0]}", err=True)
    return bool(report["unfinished"])
