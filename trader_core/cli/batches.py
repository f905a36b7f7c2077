"""The command `batches`."""

import click

from trader_core.api import fmt
from trader_core.cli.app import App, command


@command("trader batches\ntrader batches --cancel")
@click.option("--cancel", is_flag=True, help="End them early. What is answered by then is kept.")
@click.option("--forget", is_flag=True, help="Give up those that cannot be collected.")
def batches(app: App, cancel: bool, forget: bool) -> bool:
    """List the batches of model calls that are still out.

    The replies of those that have ended go into replies.db, where the backtest or the replay that
    asked for them finds them when it is repeated.
    """
    from trader_core.cli.output import print_problems
    from trader_core.common.problems import Problems
    from trader_core.report.tables import ReportTable
    from trader_core.tools.batches import review_batches

    problems = Problems()
    found = review_batches(app.builder, problems, cancel=cancel, forget=forget)
    if app.json:
        app.out.json({**found, "problems": problems.listed()})
        return print_problems(problems.listed(), "--json")
    if found["collected"]:
        app.out.say(f"Replies collected: {found['collected']:,}. Repeat the command that asked.")
    if found["forgotten"]:
        app.out.say(
            f"Batches given up: {found['forgotten']:,}. Their questions can be asked again."
        )
    rows = [
        [
            one["id"] or "n/a",
            one["model"],
            ", ".join(one["books"]),
            one["state"].replace("_", " "),
            f"{one['submitted'][:16].replace('T', ' ')} UTC",
            fmt.count(one["requests"]),
            fmt.count(one["done"]),
        ]
        for one in found["batches"]
    ]
    if rows:
        header = ["Batch", "Model", "Books", "State", "Submitted", "Requests", "Done"]
        app.out.table(ReportTable("", header, rows, 5))
    else:
        app.out.say("No batch is out.")
    return print_problems(problems.listed(), "--json")
