"""`trader demo` runs all four strategies on real prices, in a folder to go on working in."""

import csv
import gzip
import json
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from trader_core.api.errors import InputError
from trader_core.common.files import require_empty_folder
from trader_core.common.progress import Progress
from trader_core.gateway.estimates import Confirm
from trader_core.journal.file import writing
from trader_core.research import Project, Results, open_journal

BASKET = "EQUAL-WEIGHT"
_FIRST_DAY = date(2012, 2, 1)
_FIRST_PAID_DAY = date(2013, 1, 2)
LAST_DAY = date(2013, 1, 31)
NEXT_DAY = date(2013, 2, 1)

_CONFIG = """\
# Written by `trader demo`. The prices are real: see prices.md.

live = "llm"

[universe]
symbols = ["AAPL", "GOOG", "IBM", "MSFT"]
benchmark = "{basket}"       # An equal-weight basket of those four.

[data]
bars = "files"

[feeds.files]
bars = "prices.csv"

[limits]
max_positions = 4
min_confidence = 0.6
stop_loss_pct = 10

[models.demo]
{model}

[books.llm]
strategy = "llm"
model = "demo"

[books.rsi]
strategy = "rsi_revert"

[books.bollinger]
strategy = "bollinger_revert"

[books.turtle]
strategy = "turtle"
"""


def run_demo(
    folder: Path, model: Mapping[str, str] | None, confirm: Confirm, progress: Progress
) -> tuple[Results, int]:
    """Write the demo's folder and backtest its books. Return the results and a decision to show.

    The decision is given by its id. `model` is a [models] table, whose model is asked over one
    month, once `confirm` accepts the cost. With None, fixed rules answer in a model's place, over a
    whole year.
    """
    data = files(__package__) / "demo_data"
    table = "\n".join(f"{key} = {json.dumps(value)}" for key, value in (model or {}).items())
    stand_in = 'provider = "stand_in"            # A stand-in, not a model: it follows fixed rules.'
    contents = {
        "trader.toml": _CONFIG.format(basket=BASKET, model=table or stand_in),
        "prices.csv": _with_basket(gzip.decompress((data / "stocks.csv.gz").read_bytes()).decode()),
        "prices.md": (data / "README.md").read_text(encoding="utf-8"),
    }
    first_day = _FIRST_PAID_DAY if model else _FIRST_DAY
    return start_folder(folder, contents, (first_day, LAST_DAY), confirm, progress)


def start_folder(
    folder: Path,
    contents: Mapping[str, str],
    days: tuple[date, date],
    confirm: Confirm,
    progress: Progress,
) -> tuple[Results, int]:
    """Write these files, and backtest all books into a journal that `trader run` can continue.

    `contents` is each file's text by name, and `days` are the first and the last. Return the
    results, and the id of a model's latest decision, as one to show.
    """
    require_empty_folder(folder)
    journal = folder / "trader.db"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8")
    try:
        project = Project.load(folder / "trader.toml")
        project.backtest(
            *days,
            books=project.books,
            journal=journal,
            confirm=confirm,
            warn=False,
            progress=progress,
        )
    except InputError:
        if not journal.exists():  # Leave the folder empty, as it was, for the next try.
            for name in [*contents, f"{journal.name}.lock"]:
                (folder / name).unlink(missing_ok=True)
            shutil.rmtree(folder / ".trader-cache", ignore_errors=True)
        raise
    with writing(journal) as opened:
        opened.header = replace(
            opened.header, kind="run", began_as_backtest=str(days[1]), rehearsal=True
        )
        opened.commit()
        return open_journal(journal), opened.decisions.latest_of_a_model() or 1


def _with_basket(prices: str) -> str:
    """Return the CSV of prices with bars added for an equal-weight index of its symbols."""
    closes: dict[str, dict[str, float]] = defaultdict(dict)
    for row in csv.DictReader(prices.splitlines()):
        closes[row["Date"]][row["Symbol"]] = float(row["Close"])
    level = 100.0
    before = None
    lines = []
    for day, today in sorted(closes.items()):
        if before:
            level *= fmean(today[symbol] / before[symbol] for symbol in today)
        price = f"{level:.4f}"
        lines.append(f"{BASKET},{day},{price},{price},{price},{price},\n")
        before = today
    return prices + "".join(lines)
