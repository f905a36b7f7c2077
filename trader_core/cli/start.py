"""The commands `demo` and `init`."""

import shlex
from functools import partial
from pathlib import Path

import click

from trader_core.api.errors import InputError
from trader_core.cli.app import PATH, App, command


@command(
    """trader demo
    trader demo --skill
    trader demo with-claude --model claude-sonnet-5-6
    trader demo local --provider openai --model llama3.2 \\
    --base-url http://127.0.0.1:11434/v1""",
    reports=False,
)
@click.argument("folder", metavar="[DIR]", type=PATH, required=False)
@click.option("--skill", is_flag=True, help="See a verdict, in a made-up market with an edge.")
@click.option("--model", help="Ask this real model, over one month, in place of the stand-in.")
@click.option("--provider", default="anthropic", show_default=True, help="That model's provider.")
@click.option("--base-url", help="That model's server.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before spending.")
def demo(
    app: App,
    folder: Path | None,
    skill: bool,
    model: str | None,
    provider: str,
    base_url: str | None,
    yes: bool,
) -> bool:
    """See it work on real prices, with no key and no network.

    It leaves a config and a journal in DIR, by default a new trader-demo folder.
    """
    from trader_core.cli.output import print_problems
    from trader_core.cli.summary import show_brief
    from trader_core.config.file import load_keys
    from trader_core.tools.demo import BASKET, NEXT_DAY, run_demo

    if skill and model:
        raise InputError("--skill asks only stand-ins. Leave --model out.")
    if base_url and not model:
        raise InputError("--base-url needs --model, to say which model to ask there.")
    folder = folder or _free_demo_folder()
    if skill:
        return _skill_demo(app, folder)
    load_keys(app.config_path.parent)
    table = None
    if model:
        table = {"provider": provider, "model": model}
        if base_url:
            table["base_url"] = base_url
    confirm = partial(app.out.confirm_spending, yes=yes)
    results, decision = run_demo(folder, table, confirm, app.out.progress)
    story = results.why(decision)
    summary = results.report(detail=False)

    out = app.out
    out.say(f"One prompt, as {model or 'the stand-in'} got it (decision {story['id']})", "bold")
    out.say(f"{story['system']}\n\n{story['user']}", "dim")
    out.say(f"\nReply: {story['reply'] or story['reason']}\nprompt_hash: {story['prompt_hash']}")
    out.heading("Four books on AAPL, GOOG, IBM and MSFT")
    out.say(
        f"Real prices from Quandl WIKI (public domain). {BASKET} is an equal-weight basket of them."
    )
    out.say("Four symbols are too few for a verdict on skill. To see one: trader demo --skill")
    show_brief(out, summary, standing=False)
    out.heading("Next")
    out.raw(
        f"  cd {shlex.quote(str(folder))}\n"
        "  trader compare --open\n"
        "  trader trades --book turtle\n"
        f"  trader why {story['id']}\n"
        "  trader verify\n"
        f"  trader run --as-of {NEXT_DAY}\n"
        "  trader replay --ablate --sample 100"
    )
    return print_problems(results.problems)


def _free_demo_folder() -> Path:
    """Return the first of trader-demo, trader-demo-2 and so on that is missing or empty."""
    folder = Path("trader-demo")
    number = 1
    while folder.is_file() or any(folder.glob("*")):
        number += 1
        folder = Path(f"trader-demo-{number}")
    return folder


def _skill_demo(app: App, folder: Path) -> bool:
    """Run `trader demo --skill` and print its report. Return True if it had faults."""
    from trader_core.cli.output import print_problems
    from trader_core.cli.summary import show_brief
    from trader_core.tools.skill_demo import SYMBOLS, run_skill_demo

    out = app.out
    out.say(f"Two stand-ins on {len(SYMBOLS)} made-up stocks, for six months", "bold")
    out.say(
        "The made-up headlines foretell a little of the next returns, far more than real ones do. "
        "The forecast planted reads them, and no_edge tosses a coin. Neither is a model. "
        "Each week, top10 holds the ten stocks that planted ranks best, and coin10 "
        "those of no_edge."
    )
    results, decision = run_skill_demo(folder, out.progress)
    show_brief(out, results.report(detail=False), standing=False)
    out.heading("Next")
    out.raw(
        f"  cd {shlex.quote(str(folder))}\n"
        "  trader compare --open\n"
        f"  trader why {decision}\n"
        "  trader trades --book top10\n"
        "  trader export outlooks"
    )
    return print_problems(results.problems)


@command(
    """trader init
    trader init --forecast
    trader init --wide
    trader init --config paper/trader.toml""",
    reports=False,
)
@click.option("--forecast", is_flag=True, help="The S&P 500, for a verdict from one backtest.")
@click.option("--wide", is_flag=True, help="100 stocks and a cheap model, for a sooner verdict.")
def init(app: App, forecast: bool, wide: bool) -> None:
    """Write a starter config with 30 large US stocks, and a .env file for the keys."""
    from trader_core.tools.init import write_first_config, write_forecast_config

    if forecast and wide:
        raise InputError("--forecast has the whole S&P 500 already. Leave --wide out.")
    if forecast:
        written = write_forecast_config(app.config_path)
        doctor = app.command_line("doctor")
        advice = (
            "Put your keys for Anthropic and Alpaca in .env. Those of a free paper account at "
            f"Alpaca will do. Then `{doctor}` prints the backtest to run, and its cost."
        )
    else:
        written = write_first_config(app.config_path, wide=wide)
        advice = "Put your keys in .env and choose your symbols. Then: trader doctor, trader run."
    app.out.raw(f"Wrote {', '.join(map(str, written))}.")
    app.out.say(advice)
