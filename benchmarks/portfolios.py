"""Monthly momentum, beside vectorbt and bt."""

import math
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from backtests import Workload
from measuring import Result, medians, seconds
from trader_core.research import open_journal

CASH, TOP = 10**7, 20
CONFIG = f"""
[data]
bars = "files"
[feeds.files]
bars = "prices"
[account]
cash = {CASH}
[books.top]
strategy = "momentum"
top = {TOP}
"""


def momentum(folder: Path, options: Namespace) -> Iterator[Result]:
    work = Workload(folder, 500, 20, options.peer_python)
    (folder / "trader.toml").write_text(CONFIG)
    script = options.peer_python, Path(__file__).resolve().with_name("peer_portfolio.py")
    arguments = [*map(str, ("prices", work.days[0], work.days[-1], CASH, TOP))]
    theirs = float(subprocess.check_output([*script, "vectorbt", *arguments], cwd=folder))
    peers = {
        name: partial(seconds, folder, *script, name, *arguments) for name in ("vectorbt", "bt")
    }
    cold, cached, *times = medians(options.repeats, [work.from_csv, work.cached, *peers.values()])
    equity = open_journal(folder / "backtest.db").equity().iloc[-1, 0]
    if not math.isclose(equity, theirs, rel_tol=0.005):
        raise AssertionError(f"trader ends with {equity:,.0f}, and vectorbt with {theirs:,.0f}")
    fastest, name = min(zip(times, peers, strict=True))
    label = f"Top-20 momentum, 500 symbols, 20 years, from CSV, against {name}"
    yield Result(label, cold, fastest, "s", 0.5)
    yield Result("The same, bars cached", cached, fastest, "s", 0.5)
