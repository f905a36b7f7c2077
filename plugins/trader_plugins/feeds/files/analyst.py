"""The analyst files."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import date, timedelta
from math import isnan
from pathlib import Path

import numpy as np

from trader_core import InputError, Ratings, Series
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.context import ContextFiles
from trader_plugins.feeds.files.dates import read_days
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.problems import FaultyLines, refuse_any, setting
from trader_plugins.feeds.files.schemas import ANALYST, RATING_COUNTS
from trader_plugins.feeds.files.table import Table

_NUMBERS = (*RATING_COUNTS, "mean", "target_price")
_STALE_AFTER = timedelta(days=365)


class AnalystFiles(ContextFiles):
    def __init__(self, path: Path, config: FilesConfig) -> None:
        super().__init__("analyst", path, ANALYST, config)
        by_symbol: defaultdict[str, dict[date, Ratings]] = defaultdict(dict)
        for table in self._tables():
            numbers = read_numbers(table, _NUMBERS, config.decimal)
            _check(table, numbers)
            usable = self._usable(table)
            days = read_days(table, "as_of", config, usable).tolist()
            conflicts = []
            for symbol, rows in self._by_symbol(table, usable).items():
                for row in rows:
                    ratings = _ratings(days[row], numbers, row)
                    if by_symbol[symbol].setdefault(ratings.day, ratings) != ratings:
                        fault = f"{symbol} already has a different row for {ratings.day}"
                        conflicts.append((int(table.lines[row]), fault))
            refuse_any(table.path, sorted(conflicts), "Keep one row for each symbol and date.")
        self._ratings = {
            symbol: [by_day[day] for day in sorted(by_day)] for symbol, by_day in by_symbol.items()
        }

    def latest(self, symbol: str, day: date) -> Ratings:
        history = self._ratings.get(symbol, [])
        known = bisect_right(history, day, key=lambda ratings: ratings.day)
        if not known:
            raise self._no_coverage(f"has no ratings for {symbol} by {day}")
        ratings = history[known - 1]
        if day - ratings.day > _STALE_AFTER:
            raise self._no_coverage(
                f"has no ratings for {symbol} in the year to {day}. The last are of {ratings.day}"
            )
        return ratings


def _ratings(day: date, numbers: Mapping[str, Series], row: int) -> Ratings:
    given = {
        field: float(column[row]) for field, column in numbers.items() if not isnan(column[row])
    }
    counts = {field: int(given[field]) for field in RATING_COUNTS if field in given}
    return Ratings(day, **counts, mean=given.get("mean"), target_price=given.get("target_price"))


def _check(table: Table, numbers: Mapping[str, Series]) -> None:
    if not numbers:
        advice = setting('columns.buy = "ITS HEADING"')
        raise InputError(
            f"{table.path} has none of the columns {', '.join(_NUMBERS)}. "
            f"Correct the header, or {advice}."
        )
    problems = FaultyLines(table.path)
    for field, values in numbers.items():
        if field == "mean":
            valid, fault = (values >= 1) & (values <= 5), "is not between 1 and 5"
        elif field == "target_price":
            valid, fault = values > 0, "is not above zero"
        else:
            valid, fault = (values >= 0) & (values % 1 == 0), "is not a count"
        problems.add(table.faults(field, ~valid & ~np.isnan(values), fault), "Correct or clear it.")
    problems.raise_any()
