"""The config of `init --forecast`, for half a year, against loopback servers with made-up data."""

import csv
import os
import resource
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from measuring import TRADER, Result, seconds

FIRST, LAST = date(2026, 7, 1), date(2026, 12, 29)  # 126 sessions.
STORIES_A_DAY, REQUESTS_A_MINUTE = 300, 200
ALLOWED_MINUTES, ALLOWED_SECONDS, FORECASTS = 15, 60, 2
ANOTHER_BOOK = '\n[books.top5]\nlike = "top20"\ntop = 5\n'


def half_a_year(folder: Path, options: Namespace) -> Iterator[Result]:
    """Backtest it, and fail if a repeat with other limits, costs and books makes any request."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.alpaca_made_up import fill
    from support.alpaca_server import KEYS, AlpacaServer
    from support.batch_server import BatchServer
    from support.forecasts import by_chance

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    seconds(folder, TRADER, "init", "--forecast")
    os.environ.update(KEYS)
    config = folder / "trader.toml"
    with (folder / "sp500.csv").open(encoding="utf-8") as file:
        symbols = [row[0].replace(".", "-") for row in list(csv.reader(file))[1:]]

    def cpu_seconds() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds(folder, TRADER, "backtest", "--from", FIRST, "--to", LAST, "--all", "--yes")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with AlpacaServer() as alpaca, BatchServer(by_chance) as model:
        fill(alpaca.market, [*symbols, "SPY"], FIRST, LAST, STORIES_A_DAY)
        text = config.read_text().replace("batch = true", f'base_url = "{model.url}"\nbatch = true')
        text += f'\n[feeds.alpaca]\nbase_url = "{alpaca.url}"\nrequests_per_minute = 1000000\n'
        config.write_text(text)
        first = cpu_seconds()
        requests = len(alpaca.requests), len(model.requests)
        for old, new in [("max_positions = 50", "max_positions = 30"), ("= 1000000 ", "= 500000 ")]:
            text = text.replace(old, new)
        config.write_text(text.replace("slippage_bps = 5", "slippage_bps = 20") + ANOTHER_BOOK)
        repeat = cpu_seconds()
        if (len(alpaca.requests), len(model.requests)) != requests:
            raise AssertionError("The repeat has fetched or asked something.")
    minutes = requests[0] / REQUESTS_A_MINUTE
    yield Result("Forecasts: fetching, at Alpaca's limit", minutes, ALLOWED_MINUTES, "min", 1)
    yield Result("Their CPU time, for each of two", first / FORECASTS, ALLOWED_SECONDS, "s", 1)
    yield Result("The same in a repeat", repeat / FORECASTS, ALLOWED_SECONDS, "s", 1)
