"""What trader itself spends on each decision of a model, and on listing them."""

import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from daily import SYMBOLS, configure
from made_up import write_prices
from measuring import TRADER, Result, medians, megabytes, seconds

WARM_UP, FEW_DAYS, MANY_DAYS = 300, 20, 120
MORE_DECISIONS = SYMBOLS * (MANY_DAYS - FEW_DAYS)
ALLOWED_MS, ALLOWED_KB = 1.5, 10


def own_time(folder: Path, options: Namespace) -> Iterator[Result]:
    """Each figure is the difference between a long and a short range, so start-up is left out."""
    days = write_prices(folder, SYMBOLS, WARM_UP + MANY_DAYS)
    configure(folder, 'provider = "stand_in"')

    def backtest(count: int) -> float:
        (folder / f"{count}.db").unlink(missing_ok=True)
        span = "--from", days[WARM_UP], "--to", days[WARM_UP + count - 1]
        return seconds(folder, TRADER, "backtest", *span, "--all", "--journal", f"{count}.db")

    def replay(count: int, measure: Callable[..., float] = seconds) -> float:
        shutil.copy(folder / f"{count}.db", folder / "replayed.db")
        change = "--without", "news", "--no-floor"
        return measure(folder, TRADER, "replay", *change, "--journal", "replayed.db")

    def for_each(work: Callable[[int], float], repeats: int = options.repeats) -> float:
        few, many = medians(repeats, [partial(work, FEW_DAYS), partial(work, MANY_DAYS)])
        return (many - few) / MORE_DECISIONS * 1000

    yield Result(
        "A backtest's decision with twelve sections", for_each(backtest), ALLOWED_MS, "ms", 1
    )
    yield Result("Its replay", for_each(replay), ALLOWED_MS, "ms", 1)
    memory = for_each(partial(replay, measure=megabytes), repeats=1)
    yield Result("The replay's memory for each", memory, ALLOWED_KB, "KB", 1)
    verify = for_each(lambda count: seconds(folder, TRADER, "verify", "--journal", f"{count}.db"))
    yield Result("Verifying it", verify, ALLOWED_MS, "ms", 0.2)
    listing = folder, TRADER, "decisions", "--last", 10_000, "--journal", f"{MANY_DAYS}.db"
    times = medians(
        options.repeats, [partial(seconds, *listing), partial(seconds, *listing, "--csv")]
    )
    yield Result("`decisions --last 10000`, against `--csv`", *times, "s", 1.5)
