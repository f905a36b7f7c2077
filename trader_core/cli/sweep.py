"""The command `sweep`."""

from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path

import click

from trader_core.api.errors import InputError
from trader_core.cli.app import PATH, App, command
from trader_core.cli.options import DATE, spends_money

_SETTINGS_IN_BRIEF = 10


@command(
    """trader sweep --book rsi --grid period=7,14 --from 2015-01-01 --to 2024-12-31
    trader sweep --grid top=5,9 skip=0,21 --from 2015-01-01 --to 2024-12-31"""
)
@click.option("--book", metavar="NAME", help="A rule or portfolio book; needed if there are two.")
@click.option(
    "--grid",
    multiple=True,
    required=True,
    metavar="KEY=A,B,C",
    help="A key and its values; repeatable.",
)
@click.argument("more", nargs=-1, metavar="[KEY=A,B,C]...")
@click.option("--from", "first", type=DATE, required=True, help="The first day to decide on.")
@click.option("--to", "last", type=DATE, required=True, help="The last day.")
@click.option("--detail", is_flag=True, help="Every setting, and each year's choice.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with a heat map.")
@spends_money
def sweep(
    app: App,
    book: str | None,
    grid: tuple[str, ...],
    more: tuple[str, ...],
    first: date,
    last: date,
    detail: bool,
    html: Path | None,
    max_cost: Decimal | None,
    yes: bool,
) -> bool:
    """Try a book's settings, and tell whether the best is luck.

    It backtests every combination of the values. A key is any of the book's table, such as period,
    limits.stop_loss_pct or guards.trailing_stop.pct, or account.slippage_bps. The books whose
    outlooks it reads run once. No journal is written.
    """
    from trader_core.cli.output import print_problems
    from trader_core.config.grid import parse_grid
    from trader_core.report.sweep import settings_table, years_table
    from trader_core.research.arguments import check_page_path

    if app.journal_option:
        raise InputError("A sweep writes no journal. Leave --journal out.")
    values = parse_grid([*grid, *more])
    page = check_page_path(html) if html else None
    out = app.out
    swept = app.project.sweep(
        first,
        last,
        book=book,
        grid=values,
        max_cost=max_cost,
        confirm=partial(out.confirm_spending, yes=yes),
        progress=out.progress,
        warn=False,
    )
    report = swept.report(html=page)
    if page:
        click.echo(f"Wrote {html}", err=True)
    if app.json:
        out.json({**report, "problems": swept.problems})
    else:
        out.say(report["answers"][0], "bold")
        out.say(f"\n{report['answers'][1]}")
        table = settings_table(report, None if detail else _SETTINGS_IN_BRIEF)
        out.table(replace(table, header=[title.replace(" ", "\n", 1) for title in table.header]))
        if detail:
            out.table(years_table(report))
        out.heading("Bear in mind")
        out.items(report["notes"])
    return print_problems(swept.problems, "--json")
