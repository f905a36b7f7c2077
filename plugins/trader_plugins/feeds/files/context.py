"""The analyst and earnings files, and the base class that they share with the news files."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from math import isnan
from pathlib import Path

import numpy as np

from trader_core import InputError, NoCoverage, Ratings, Series
from trader_plugins.feeds.files.catalog import files_of
from trader_plugins.feeds.files.cells import Mask, TextTable, matches
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import UNDATED, read_days
from trader_plugins.feeds.files.messages import (
    FaultyLines,
    LeftOutRows,
    refuse_lines,
    setting_advice,
)
from trader_plugins.feeds.files.names import context_symbol
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import ANALYST, EARNINGS, RATING_COUNTS, Schema
from trader_plugins.feeds.files.symbols import lacks_symbol, rows_by_listed_symbol

_NUMBERS = (*RATING_COUNTS, "mean", "target_price")
_STALE_AFTER = timedelta(days=365)

KNOWN_AHEAD = timedelta(days=90)


class ContextFiles:
    """The news, analyst or earnings files: one file or a folder, with rows by symbol.

    A subclass reads them all in its constructor.
    """

    def __init__(self, kind: str, path: Path, schema: Schema, config: FilesConfig) -> None:
        self._kind = kind
        self._path = path
        self._config = config
        self._schema = schema.preferring(config.columns)
        self._left_out = LeftOutRows(path)
        self._has_rows = False

    def warnings(self) -> list[str]:
        """Return a sentence on the rows left out, if any were, or on there being no rows."""
        return self._left_out.warnings() if self._has_rows else [f"{self._path.name} has no rows."]

    def _read_tables(self) -> Iterator[TextTable]:
        """Yield each file's table, with the symbol in the file's name as its `ticker`."""
        is_folder = self._path.is_dir()
        paths = files_of(self._kind, self._config) if is_folder else [self._path]
        for path in paths:
            symbol = context_symbol(path.stem)
            # Alone, scraped.csv is more likely to have an unusual heading than to be on SCRAPED.
            if symbol and (is_folder or symbol.partition("-")[0] in path.stem):
                (table,) = read_tables(path, replace(self._schema, excused=("symbol",)))
            else:
                (table,) = read_tables(path, self._schema)
            self._has_rows |= len(table.lines) > 0
            yield replace(table, ticker=symbol)

    def _usable_rows(self, table: TextTable, **lacking: Mask) -> Mask:
        """Tell which rows have a symbol and a date, and count the others as left out.

        Each keyword names one more thing that a row needs, and marks the rows that lack it.
        """
        usable = np.ones(len(table.lines), dtype=bool)
        undated = matches(table.columns[self._schema.date_field], UNDATED)
        for what, rows in {"symbol": lacks_symbol(table), "date": undated, **lacking}.items():
            self._left_out.add(table.path, table.lines[rows & usable], f"with no {what}")
            usable &= ~rows
        return usable

    def _rows_by_symbol(self, table: TextTable, usable: Mask) -> dict[str, list[int]]:
        """Group the usable rows by the symbol column or, without one, by the file's name."""
        if "symbol" in table.columns:
            return {s: rows.tolist() for s, rows in rows_by_listed_symbol(table, usable).items()}
        return {table.ticker: np.flatnonzero(usable).tolist()} if table.ticker else {}

    def _no_coverage(self, fact: str) -> NoCoverage:
        """Return a `NoCoverage` that states a fact about these files, and their warnings."""
        return NoCoverage(" ".join([f"{self._path.name} {fact}.", *self.warnings()]))


class AnalystFiles(ContextFiles):
    """Each symbol's dated analyst ratings."""

    def __init__(self, path: Path, config: FilesConfig) -> None:
        super().__init__("analyst", path, ANALYST, config)
        by_symbol: defaultdict[str, dict[date, Ratings]] = defaultdict(dict)
        for table in self._read_tables():
            numbers = read_numbers(table, _NUMBERS, config.decimal)
            _check_ratings(table, numbers)
            usable = self._usable_rows(table)
            days = read_days(table, "as_of", config, usable).tolist()
            conflicts = []
            for symbol, rows in self._rows_by_symbol(table, usable).items():
                for row in rows:
                    ratings = _ratings_in_row(days[row], numbers, row)
                    if by_symbol[symbol].setdefault(ratings.day, ratings) != ratings:
                        fault = f"{symbol} already has a different row for {ratings.day}"
                        conflicts.append((int(table.lines[row]), fault))
            refuse_lines(table.path, sorted(conflicts), "Keep one row for each symbol and date.")
        self._ratings = {
            symbol: [by_day[day] for day in sorted(by_day)] for symbol, by_day in by_symbol.items()
        }

    def latest(self, symbol: str, day: date) -> Ratings:
        """Return the last ratings by a day. Raise `NoCoverage` if none is within a year of it."""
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


def _ratings_in_row(day: date, numbers: Mapping[str, Series], row: int) -> Ratings:
    """Return one row's `Ratings`. A blank cell stays unknown."""
    given = {
        field: float(column[row]) for field, column in numbers.items() if not isnan(column[row])
    }
    counts = {field: int(given[field]) for field in RATING_COUNTS if field in given}
    return Ratings(day, **counts, mean=given.get("mean"), target_price=given.get("target_price"))


def _check_ratings(table: TextTable, numbers: Mapping[str, Series]) -> None:
    """Raise if the table has no column of ratings, or a value that is out of range."""
    if not numbers:
        advice = setting_advice('columns.buy = "ITS HEADING"')
        raise InputError(
            f"{table.path} has none of the columns {', '.join(_NUMBERS)}. "
            f"Correct the header, or {advice}."
        )
    faulty = FaultyLines(table.path)
    for field, values in numbers.items():
        if field == "mean":
            valid, fault = (values >= 1) & (values <= 5), "is not between 1 and 5"
        elif field == "target_price":
            valid, fault = values > 0, "is not above zero"
        else:
            valid, fault = (values >= 0) & (values % 1 == 0), "is not a count"
        faulty.add(table.faults(field, ~valid & ~np.isnan(values), fault), "Correct or clear it.")
    faulty.raise_any()


class EarningsFiles(ContextFiles):
    """Each symbol's earnings dates."""

    def __init__(self, path: Path, config: FilesConfig) -> None:
        super().__init__("earnings", path, EARNINGS, config)
        dates: defaultdict[str, set[date]] = defaultdict(set)
        for table in self._read_tables():
            usable = self._usable_rows(table)
            days = read_days(table, "date", config, usable)
            for symbol, rows in self._rows_by_symbol(table, usable).items():
                dates[symbol].update(days[rows].tolist())
        self._dates = {symbol: sorted(days) for symbol, days in dates.items()}

    def known(self, symbol: str, day: date) -> list[date]:
        """Return the dates up to 90 days after a day.

        Raise `NoCoverage` if none is within 90 days of it, either way.
        """
        dates = self._dates.get(symbol)
        if not dates:
            raise self._no_coverage(f"has no earnings dates for {symbol}")
        known = dates[: bisect_right(dates, day + KNOWN_AHEAD)]
        if not known or day - known[-1] > KNOWN_AHEAD:
            raise self._no_coverage(
                f"has no earnings date for {symbol} within {KNOWN_AHEAD.days} days of {day}"
            )
        return known
