"""`trader score` on 500 symbols and five years, against the tables of Alphalens."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from made_up import write_prices
from measuring import TRADER, Result, medians, megabytes, seconds

SYMBOLS, WARM_UP, DAYS = 500, 300, 1260
PEER = Path(__file__).with_name("peer_signals.py")


def score(folder: Path, options: Namespace) -> Iterator[Result]:
    if not (folder / "signals.csv").exists():
        _write_files(folder)
    ours = TRADER, "score", "signals.csv", "--prices", "prices"
    theirs = options.peer_python, PEER, "signals.csv", "opens.parquet"
    seconds(folder, *ours)  # This fills the cache.
    for label, measure, unit, target in (
        ("`score`: 500 symbols, five years, against Alphalens", seconds, "s", 0.5),
        ("Its memory", megabytes, "MB", 1),
    ):
        both = [partial(measure, folder, *command) for command in (ours, theirs)]
        yield Result(label, *medians(options.repeats, both), unit, target)


def _write_files(folder: Path) -> None:
    """Write the prices, their opens in one Parquet file for the peer, and scores with some edge."""
    write_prices(folder, SYMBOLS, WARM_UP + DAYS + 2)
    files = sorted((folder / "prices").iterdir())
    opens = pd.DataFrame({f.stem: pd.read_csv(f, index_col="Date")["Open"] for f in files})
    opens.index = pd.to_datetime(opens.index)
    opens.to_parquet(folder / "opens.parquet")
    outcomes = (opens.shift(-2) / opens.shift(-1) - 1)[WARM_UP:-2]
    scores = 2 * outcomes + np.random.default_rng(0).standard_normal(outcomes.shape)
    long = scores.rename_axis(index="date", columns="symbol").unstack().swaplevel().sort_index()
    long.round(6).rename("score").to_csv(folder / "signals.csv")
