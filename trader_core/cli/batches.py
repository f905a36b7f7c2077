"""The command `batches`."""

import click

from trader_core.cli.app import App, command


@command("trader batches\ntrader batches --cancel")
@click.option("--cancel", is_flag=True, help="End them early. What is answered by then is kept.")
@click.option("--forget", metavar="ID", help="Give up a batch that cannot be collected.")
def batches(app: App, cancel: bool, forget: str | None) -> bool:
    """List the batches of model calls that are still out.

    The replies of those that have ended go into replies.db, where the backtest or the replay that
    asked for them finds them when it is repeated.
    """
    from trader_core.cli.output import print_problems
    from trader_core.common.problems import Problems
    from trader_core.tools.batches import review_batches

    problems = Problems()
    found = review_batches(app.builder, problems, cancel=cancel, forget=forget)
    if app.json:
        app.out.json({**found, "problems": problems.listed()})
        return print_problems(problems.listed(), "--json")
    if found["collected"]:
        app.out.say(f"Replies collected: {found['collected']:,}. Repeat the command that asked.")
    if forget:
        app.out.say(f"{forget} is given up. Its questions will be asked again.")
    if found["cancelled"]:
        app.out.say(f"Batches cancelled: {found['cancelled']:,}. Only their replies are billed.")
    for one in found["batches"]:
        done = "" if one["done"] is None else f", {one['done']:,} done"
        app.out.say(one["id"], "bold")
        app.out.say(
            f"{one['state'].replace('_', ' ').capitalize()}: {one['requests']:,} requests to "
            f"{one['model']}{done}, for {', '.join(one['books'])}, {one['from']} to {one['to']}. "
            f"Submitted {one['submitted'][:16].replace('T', ' ')} UTC."
        )
    if not found["batches"]:
        app.out.say("No batch is out.")
    return print_problems(problems.listed(), "--json")
