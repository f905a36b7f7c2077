"""A folder with a few symbols, and an agent whose `advise` a test writes."""

from textwrap import dedent, indent

from trader_core.testing import answer, call_tool, random_walk

BARS = {symbol: random_walk(40, seed=seed) for seed, symbol in enumerate(["AAA", "BBB", "CCC"])}
DAYS = BARS["AAA"].dates.tolist()
RANGE = ("--from", DAYS[-2], "--to", DAYS[-1], "--all")
IN_THE_BACKTEST = ("--journal", "backtest.db")
_PLUGIN = """
import json, os, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trader_core import hookimpl
from trader_core.testing import answer
from trader_plugins.strategies.forecast import Forecast
from trader_plugins.strategies.llm import LlmStrategy
from trader_plugins.strategies.llm_portfolio import LlmPortfolio

trader_api = 1

def double(number: int) -> int:
    "Return twice the number."
    with open("doubled.log", "a") as log:
        log.write(".")
    return 2 * number

class Mine({base}):
    name, version = "mine", "{version}"

    def decided(self, chat, text="", **options):
        return chat.ask(
            self.instructions(), chat.prompt + text, schema=self.reply_schema(), **options
        )

    {prefix}def advise(self, chat):
{body}

@hookimpl
def trader_strategies():
    return [Mine]
"""


def write_agent(project, body, *config, keys="", base="LlmStrategy", version="1", top=""):
    """Configure the book `mine`. `keys` go into its table, and `top` above all tables."""
    prefix = "async " if "await " in body else ""
    body = indent(dedent(body).strip(), " " * 8)
    project.write("mine.py", _PLUGIN.format(body=body, base=base, version=version, prefix=prefix))
    book = f'[books.mine]\nstrategy = "mine"\nmodel = "m"\nsections = ["prices"]\n{keys}'
    project.configure(f'plugins = ["mine.py"]\n{top}', *config, book)


def doubling(seen):
    """It has 21 doubled, if it can, and then buys with the results as its reason."""
    if "double" in seen.tools and not seen.results:
        return call_tool("double", number=21)
    return answer("buy", reason=f"Got {seen.results}.", outlook=1)


def stories(project, *journal):
    decisions = project.json("decisions", *journal)
    return [project.json("why", one["id"], *journal) for one in decisions]
