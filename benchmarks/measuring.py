"""Timing whole processes, and their peak memory."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

TRADER = str(Path(sys.executable).with_name("trader"))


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
        digits = 0 if self.unit == "MB" or self.ours >= 1000 else 2
        ours, theirs = (f"{value:,.{digits}f} {self.unit}" for value in (self.ours, self.theirs))
        ratio, verdict = self.ours / self.theirs, "met" if self.met else "missed"
        return f"| {self.work} | {ours} | {theirs} | {ratio:.2f} | {self.target:g} | {verdict} |"


def seconds(folder: Path, *command: object) -> float:
    started = time.perf_counter()
    subprocess.run([*map(str, command)], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def megabytes(folder: Path, *command: object, combine: Callable[..., int] = sum) -> float:
    """The peak over the process and its children, with shared pages divided among them."""
    peak = 0
    with psutil.Popen([*map(str, command)], cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                infos = [p.memory_full_info() for p in (process, *process.children(recursive=True))]
                peak = max(peak, combine(getattr(info, "pss", info.rss) for info in infos))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak / 2**20


def medians(repeats: int, contestants: Sequence[Callable[[], float]]) -> list[float]:
    """They take turns, so that a busy moment of the machine hits all alike."""
    rounds = [[contestant() for contestant in contestants] for _ in range(repeats)]
    return [median(runs) for runs in zip(*rounds, strict=True)]
