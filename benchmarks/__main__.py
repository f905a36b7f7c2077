"""Measure trader beside its peers, as whole processes: `python benchmarks`."""

import argparse
import compileall
import platform
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import backtests
import comparing
import daily
import decisions
import forecasts
import pages
import portfolios
import signals
import sweeps
from measuring import Result

WORKS = {
    "large": backtests.large,
    "dividends": backtests.dividends,
    "sweep": sweeps.sweep,
    "small": backtests.small,
    "scaling": backtests.scaling,
    "momentum": portfolios.momentum,
    "model": daily.slow_model,
    "decisions": decisions.own_time,
    "forecasts": forecasts.half_a_year,
    "journal": daily.large_journal,
    "compare": comparing.rule_books,
    "compare-models": comparing.model_books,
    "score": signals.score,
    "page": pages.page,
    "help": daily.help_time,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("works", nargs="*", help=f"any of {', '.join(WORKS)}; by default all")
parser.add_argument("--repeats", type=int, default=3, help="runs of each; the median counts")
parser.add_argument("--peer-python", default=sys.executable, help="a Python with the peers")
parser.add_argument("--keep", type=Path, help="a folder in which to keep the data for next time")
options = parser.parse_args()
if unknown := set(options.works) - set(WORKS):
    parser.error(f"there is no work named {', '.join(unknown)}")

for package in ("trader_core", "trader_plugins"):  # As pip does, and an editable install does not.
    compileall.compile_dir(str(files(package)), quiet=1)

print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
print("| Work | trader | Against | Ratio | Target | |\n|---|---|---|---|---|---|")
results: list[Result] = []
for name in options.works or WORKS:
    with tempfile.TemporaryDirectory() as folder:
        for result in WORKS[name]((options.keep or Path(folder)).resolve() / name, options):
            results.append(result)
            print(result, flush=True)
sys.exit(not all(result.met for result in results))
