"""The page of 100 symbols and two years, with five books and with ten times as many."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from made_up import write_prices
from measuring import TRADER, Result, medians, seconds

SYMBOLS, WARM_UP, DAYS, ALLOWED_SECONDS, ALLOWED_MB = 100, 300, 504, 4, 8
CONFIG = """
[universe]
benchmark = "S0000"
[data]
bars = "files"
[feeds.files]
bars = "prices"
[models.m]
provider = "stand_in"
max_tokens = 8000
[books]
"""
RULES = (("rsi_revert", "period"), ("bollinger_revert", "period"), ("turtle", "entry_period"))
MODEL = 'llm = { strategy = "llm_portfolio", model = "m", sections = ["position", "technicals"] }'


def page(folder: Path, options: Namespace) -> Iterator[Result]:
    few, many = (_journal(folder / str(count), count) for count in (5, 50))
    command = TRADER, "compare", "--journal", "backtest.db"
    runs = [
        partial(seconds, where, *command, *more)
        for more in (("--html", "page.html"), ("--detail",))
        for where in (few, many)
    ]
    page_of_few, page_of_many, text_of_few, text_of_many = medians(options.repeats, runs)
    yield Result("The page: 5 books, 100 symbols, two years", page_of_few, ALLOWED_SECONDS, "s", 1)
    yield Result("Its size", (few / "page.html").stat().st_size / 1000, ALLOWED_MB * 1000, "KB", 1)
    yield Result("The page of 50 books, against 5", page_of_many, page_of_few, "s", 10)
    yield Result("`compare --detail` likewise", text_of_many, text_of_few, "s", 10)


def _journal(folder: Path, books: int) -> Path:
    """One of the books asks a stand-in, so that the page has all the prompts that it can take."""
    days = write_prices(folder, SYMBOLS, WARM_UP + DAYS)
    rules = [
        f'b{number} = {{ strategy = "{strategy}", {key} = {12 + number} }}'
        for number in range(books - 1)
        for strategy, key in [RULES[number % len(RULES)]]
    ]
    (folder / "trader.toml").write_text("\n".join([CONFIG, MODEL, *rules]))
    if not (folder / "backtest.db").exists():
        seconds(folder, TRADER, "backtest", "--from", days[WARM_UP], "--to", days[-1], "--all")
    return folder
