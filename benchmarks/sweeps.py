"""A sweep of `rsi_revert`, beside vectorbt."""

import json
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from backtests import Workload
from measuring import TRADER, Result, medians, megabytes, seconds

PERIODS, LEVELS = "6,8,10,12,14,16,18,20,22,24", "20,22,24,26,28,30,32,34,36,38"
_LEAST_AGREEMENT = 0.99


def sweep(folder: Path, options: Namespace) -> Iterator[Result]:
    work = Workload(folder, 100, 10, options.peer_python)
    grid = "--grid", f"period={PERIODS}", "--grid", f"buy_below={LEVELS}"
    command = [TRADER, "sweep", "--book", "rsi", *grid, *map(str, work.range)]
    peer = partial(work.peer, books=["sweep", PERIODS, LEVELS])

    def from_csv() -> float:
        shutil.rmtree(folder / ".trader-cache", ignore_errors=True)
        return seconds(folder, *command)

    peer()
    report = json.loads(subprocess.check_output([*command, "--json"], cwd=folder))
    ours = [setting["total_return"] for setting in report["settings"]]
    if (agreement := np.corrcoef(ours, np.load(folder / "sweep.npy"))[0, 1]) < _LEAST_AGREEMENT:
        raise AssertionError(f"The settings' returns correlate by only {agreement:.3f}.")
    label = "A sweep of 100 settings, 100 symbols, 10 years, from CSV"
    yield Result(label, *medians(options.repeats, [from_csv, peer]), "s", 0.4)
    yield Result("Its memory", megabytes(folder, *command), peer(megabytes), "MB", 0.4)
