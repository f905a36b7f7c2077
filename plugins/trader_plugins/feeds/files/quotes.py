"""A price file as each symbol's rows of numbers, in whichever layout it comes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trader_core import InputError, Series
from trader_plugins.feeds.files.cells import Days, Indices, Mask, distinct, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import read_days
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.problems import quote
from trader_plugins.feeds.files.schemas import BARS, OHLC
from trader_plugins.feeds.files.symbols import parse_symbol, rows_by_symbol
from trader_plugins.feeds.files.table import Table, read_tables

_NUMBERS = (*OHLC, "volume", "adj_close", "dividend", "split")
_RATIO = r"^\s*([1-9]\d{0,5})[ -]*(?::|/|for)[ -]*([1-9]\d{0,5})\s*$"


@dataclass(frozen=True)
class Quotes:
    """Rows that have a price or an event, not yet checked."""

    path: Path
    headings: Mapping[str, str]
    lines: Indices
    days: Days
    values: Mapping[str, Series]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Indices | Mask) -> "Quotes":
        values = {field: column[rows] for field, column in self.values.items()}
        return replace(self, lines=self.lines[rows], days=self.days[rows], values=values)


def read_quotes(path: Path, config: FilesConfig) -> dict[str | None, Quotes]:
    """Return the rows of each symbol that the file names, or all of them under None."""
    by_symbol: dict[str | None, Quotes] = {}
    for table in read_tables(path, BARS.preferring(config.columns)):
        values = _read_values(table, config)
        filled = _has_price_or_event(values)
        days = read_days(table, "date", config, filled)
        quotes = Quotes(path, table.headings, table.lines, days, values)
        if "symbol" in table.columns:
            by_symbol |= {
                name: quotes[rows] for name, rows in rows_by_symbol(table, filled).items()
            }
        elif filled.any():
            by_symbol[_ticker(table)] = quotes if filled.all() else quotes[filled]
    if not by_symbol:
        raise InputError(f"{path} has no rows with prices.")
    return by_symbol


def _ticker(table: Table) -> str | None:
    if table.ticker is None:
        return None
    if symbol := parse_symbol(table.ticker):
        return symbol
    raise InputError(f"{table.path}: {quote(table.ticker)} in the Ticker row is not a symbol.")


def _read_values(table: Table, config: FilesConfig) -> dict[str, Series]:
    if "split" not in table.columns:
        return read_numbers(table, _NUMBERS, config.decimal)
    splits = table.columns["split"]
    texts, rows = distinct(splits)
    old_shares = [int(ratio[2]) if (ratio := re.match(_RATIO, text)) else 1 for text in texts]
    new_shares = {**table.columns, "split": substitute(splits, _RATIO, r"\1")}
    values = read_numbers(replace(table, columns=new_shares), _NUMBERS, config.decimal)
    return values | {"split": values["split"] / np.array(old_shares)[rows]}


def _has_price_or_event(values: Mapping[str, Series]) -> Mask:
    filled: Mask = np.any([~np.isnan(values[field]) for field in OHLC], axis=0)
    for event in values.keys() & {"dividend", "split"}:
        filled |= np.nan_to_num(values[event]) != 0
    return filled
