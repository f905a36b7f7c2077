"""Seeded, made-up prices as CSV files."""

from datetime import date
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from trader_core.testing import random_walk

COLUMNS = ["Date", "Open", "High", "Low", "Close", "Volume"]
_DEEPER = 10_000  # So that the volume cuts no order, as it cuts none of vectorbt's.


def write_prices(folder: Path, symbols: int, days: int) -> list[date]:
    """Returns the sessions."""
    (folder / "prices").mkdir(parents=True, exist_ok=True)
    options = csv.WriteOptions(quoting_header="none")
    for seed in range(symbols):
        bars = random_walk(days, seed=seed, start=date(2005, 1, 3))
        *prices, volume = bars.columns()
        table = pa.table([bars.dates, *prices, (volume * _DEEPER).astype(int)], names=COLUMNS)
        csv.write_csv(table, folder / "prices" / f"S{seed:04}.csv", options)
    return bars.dates.tolist()
