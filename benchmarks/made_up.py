"""Seeded, made-up prices as CSV files."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from trader_core.testing import random_walk

COLUMNS = ["Date", "Open", "High", "Low", "Close", "Volume"]
_QUARTER = 63
_DEEPER = 10_000  # So that the volume cuts no order, as it cuts none of vectorbt's.


def write_prices(folder: Path, symbols: int, days: int, dividends: bool = False) -> list[date]:
    """Return the sessions. Each symbol's quarterly dividends fall on days of its own."""
    (folder / "prices").mkdir(parents=True, exist_ok=True)
    options = csv.WriteOptions(quoting_header="none")
    for seed in range(symbols):
        bars = random_walk(days, seed=seed, start=date(2005, 1, 3))
        *prices, volume = bars.columns()
        table = pa.table([bars.dates, *prices, (volume * _DEEPER).astype(int)], names=COLUMNS)
        if dividends:
            is_ex_date = np.arange(days) % _QUARTER == seed % _QUARTER
            table = table.append_column("Dividends", [(is_ex_date * bars.close * 0.005).round(4)])
        csv.write_csv(table, folder / "prices" / f"S{seed:04}.csv", options)
    return bars.dates.tolist()
