"""The earnings file."""

from bisect import bisect_right
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from trader_core import NoCoverage
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import read_days
from trader_plugins.feeds.files.schemas import EARNINGS
from trader_plugins.feeds.files.symbols import rows_by_symbol
from trader_plugins.feeds.files.table import read_tables

KNOWN_AHEAD = timedelta(days=90)


class EarningsFile:
    def __init__(self, path: Path, config: FilesConfig) -> None:
        (table,) = read_tables(path, EARNINGS.preferring(config.columns))
        days = read_days(table, "date", config)
        self._path = path
        self._dates: dict[str, list[date]] = {
            symbol: np.unique(days[rows]).tolist() for symbol, rows in rows_by_symbol(table).items()
        }

    def known(self, symbol: str, day: date) -> list[date]:
        if symbol not in self._dates:
            raise NoCoverage(f"{self._path.name} has no earnings dates for {symbol}.")
        dates = self._dates[symbol]
        return dates[: bisect_right(dates, day + KNOWN_AHEAD)]
