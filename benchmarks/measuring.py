"""Timing whole processes, and their peak memory."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

TRADER = str(Path(sys.executable).with_name("trader"))

# A child inherits its parent's peak memory, so a small go-between starts the command.
_GO_BETWEEN = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Result:
    work: str
    ours: float
    theirs: float
    unit: str
    target: float

    @property
    def met(self) -> bool:
        return self.ours / self.theirs <= self.target

    def __str__(self) -> str:
        digits = 0 if self.unit == "MB" else 2
        ours, theirs = (f"{value:,.{digits}f} {self.unit}" for value in (self.ours, self.theirs))
        ratio, verdict = self.ours / self.theirs, "met" if self.met else "missed"
        return f"| {self.work} | {ours} | {theirs} | {ratio:.2f} | {self.target:g} | {verdict} |"


def measure(folder: Path, *command: object) -> Usage:
    arguments = [sys.executable, "-c", _GO_BETWEEN, *map(str, command)]
    done = subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    seconds, peak = map(float, done.stdout.split())
    return Usage(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def medians(repeats: int, contestants: Sequence[Callable[[], Usage]]) -> list[Usage]:
    """They take turns, so that a busy moment of the machine hits all alike."""
    rounds = [[contestant() for contestant in contestants] for _ in range(repeats)]
    return [
        Usage(median(run.seconds for run in runs), median(run.megabytes for run in runs))
        for runs in zip(*rounds, strict=True)
    ]
