"""`compare`, with skill, on 500 symbols, two years and five books."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

from made_up import write_prices
from measuring import TRADER, Result, medians, seconds

SYMBOLS, WARM_UP, DAYS, ALLOWED_SECONDS = 500, 300, 504, 3
CONFIG = """
plugins = ['{stand_ins}']
[universe]
benchmark = "S0000"
[data]
bars = "files"
[feeds.files]
bars = "prices"
[budget]
daily_calls = 1000
[models.coin]
provider = "coin"
[books]
rsi.strategy = "rsi_revert"
bollinger.strategy = "bollinger_revert"
turtle.strategy = "turtle"
"""
RULES = 'slow = { like = "rsi", period = 28 }\nweekly = { like = "turtle", schedule = "weekly" }'
MODELS = (
    'llm = { strategy = "llm", model = "coin", sections = [] }\n'
    'other = { like = "llm", guidance = "Toss again." }'
)


def rule_books(folder: Path, options: Namespace) -> Iterator[Result]:
    yield _compare(folder, options, RULES, "`compare`: 500 symbols, two years, five rule books")


def model_books(folder: Path, options: Namespace) -> Iterator[Result]:
    yield _compare(folder, options, MODELS, "The same, with two that ask a stand-in")


def _compare(folder: Path, options: Namespace, books: str, label: str) -> Result:
    days = write_prices(folder, SYMBOLS, WARM_UP + DAYS)
    stand_ins = files("trader_core.tools") / "demo_data" / "stand_ins.py"
    (folder / "trader.toml").write_text(CONFIG.format(stand_ins=stand_ins) + books)
    if not (folder / "backtest.db").exists():
        seconds(folder, TRADER, "backtest", "--from", days[WARM_UP], "--to", days[-1], "--all")
    compare = partial(seconds, folder, TRADER, "compare", "--journal", "backtest.db")
    [taken] = medians(options.repeats, [compare])
    return Result(label, taken, ALLOWED_SECONDS, "s", 1)
