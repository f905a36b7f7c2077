"""Three rule strategies, beside vectorbt."""

import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from made_up import write_prices
from measuring import TRADER, Result, medians, megabytes, seconds
from trader_core.research import open_journal

# There is cash and a slot for every signal. vectorbt cannot stop out on the day of the entry, so
# the turtle's stop is off.
CONFIG = """
[data]
bars = "files"
[feeds.files]
bars = "prices"
[account]
cash = 1e10
[limits]
max_positions = {slots}
[books.rsi]
strategy = "rsi_revert"
[books.bollinger]
strategy = "bollinger_revert"
[books.turtle]
strategy = "turtle"
stop_atr = 0
"""


class Workload:
    def __init__(
        self, folder: Path, symbols: int, years: int, peer_python: str, dividends: bool = False
    ) -> None:
        self.folder, self.peer_python = folder, peer_python
        self.days = write_prices(folder, symbols, years * 252, dividends)
        self.range = "--from", self.days[0], "--to", self.days[-1]
        (folder / "trader.toml").write_text(CONFIG.format(slots=4 * symbols))
        (folder / "ten.toml").write_text(CONFIG.format(slots=10))

    def from_csv(self, measure: Callable[..., float] = seconds) -> float:
        shutil.rmtree(self.folder / ".trader-cache", ignore_errors=True)
        return self.cached(measure)

    def cached(
        self,
        measure: Callable[..., float] = seconds,
        options: Sequence[str] = (),
    ) -> float:
        (self.folder / "backtest.db").unlink(missing_ok=True)
        return measure(self.folder, TRADER, "backtest", *self.range, *options)

    def peer(self, measure: Callable[..., float] = seconds, books: Sequence[str] = ()) -> float:
        script = Path(__file__).resolve().with_name("peer.py")
        return measure(self.folder, self.peer_python, script, *books)

    def require_the_same_trades(self) -> int:
        """Symbol, day, side and price of every fill. Returns how many there are."""
        row_of, count = {str(day): row for row, day in enumerate(self.days)}, 0
        results = open_journal(self.folder / "backtest.db")
        for book in ("rsi", "bollinger", "turtle"):
            ours = sorted(
                (int(t["symbol"][1:]), row_of[t["date"]], t["side"] == "sell", float(t["price"]))
                for t in results.records("trades", books=book)
            )
            theirs = np.load(self.folder / f"{book}.npy")[["col", "idx", "side", "price"]]
            np.testing.assert_allclose(ours, sorted(theirs.tolist()), rtol=0, atol=1e-4)
            count += len(ours)
        return count


def large(folder: Path, options: Namespace) -> Iterator[Result]:
    work = Workload(folder, 500, 20, options.peer_python)
    work.peer()  # Compiles and caches its kernels.
    ten_slots = partial(work.cached, options=["--config", "ten.toml"])
    contestants = [ten_slots, work.from_csv, work.cached, work.peer]
    bound, cold, cached, peer = medians(options.repeats, contestants)
    label = f"500 symbols, 20 years, {work.require_the_same_trades():,} fills"
    yield Result(f"{label}, from CSV", cold, peer, "s", 0.4)
    yield Result("Its memory", work.from_csv(megabytes), work.peer(megabytes), "MB", 0.4)
    largest = partial(megabytes, combine=max)
    yield Result(
        "That of its largest process", work.from_csv(largest), work.peer(largest), "MB", 0.42
    )
    yield Result("The same, bars cached", cached, peer, "s", 0.3)
    yield Result("Cached, with ten slots", bound, peer, "s", 0.35)
    one = [partial(work.cached, options=["--book", "rsi"]), partial(work.peer, books=["rsi"])]
    yield Result("Cached, `rsi_revert` alone", *medians(options.repeats, one), "s", 0.5)


def dividends(folder: Path, options: Namespace) -> Iterator[Result]:
    work = Workload(folder, 500, 20, options.peer_python, dividends=True)
    work.peer()
    ours, peer = medians(options.repeats, [work.from_csv, work.peer])
    yield Result("From CSV, with quarterly dividends", ours, peer, "s", 0.5)


def small(folder: Path, options: Namespace) -> Iterator[Result]:
    work = Workload(folder, 30, 10, options.peer_python)
    work.peer()
    ours, peer = medians(options.repeats, [work.from_csv, work.peer])
    label = f"30 symbols, 10 years, {work.require_the_same_trades():,} fills"
    yield Result(label, ours, peer, "s", 0.25)


def scaling(folder: Path, options: Namespace) -> Iterator[Result]:
    works = [Workload(folder / str(count), count, 20, options.peer_python) for count in (5000, 500)]
    many, few = medians(options.repeats, [work.from_csv for work in works])
    yield Result("5,000 symbols against 500", many, few, "s", 12)
    yield Result("Their memory", *(work.from_csv(megabytes) for work in works), "MB", 12)
