"""The earnings files."""

from bisect import bisect_right
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.context import ContextFiles
from trader_plugins.feeds.files.dates import read_days
from trader_plugins.feeds.files.schemas import EARNINGS

KNOWN_AHEAD = timedelta(days=90)


class EarningsFiles(ContextFiles):
    def __init__(self, path: Path, config: FilesConfig) -> None:
        super().__init__("earnings", path, EARNINGS, config)
        dates: defaultdict[str, set[date]] = defaultdict(set)
        for table in self._tables():
            usable = self._usable(table)
            days = read_days(table, "date", config, usable)
            for symbol, rows in self._by_symbol(table, usable).items():
                dates[symbol].update(days[rows].tolist())
        self._dates = {symbol: sorted(days) for symbol, days in dates.items()}

    def known(self, symbol: str, day: date) -> list[date]:
        dates = self._dates.get(symbol)
        if not dates:
            raise self._no_coverage(f"has no earnings dates for {symbol}")
        known = dates[: bisect_right(dates, day + KNOWN_AHEAD)]
        if not known or day - known[-1] > KNOWN_AHEAD:
            raise self._no_coverage(
                f"has no earnings date for {symbol} within {KNOWN_AHEAD.days} days of {day}"
            )
        return known
