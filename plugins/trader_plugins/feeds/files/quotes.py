"""A price file as each symbol's rows of numbers, in whichever layout it comes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trader_core import InputError, Series
from trader_plugins.feeds.files.cells import Days, Indices, Mask, distinct, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.left_out import LeftOut
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.problems import quote
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import BARS, OHLC
from trader_plugins.feeds.files.series import of_the_share, series_ranks
from trader_plugins.feeds.files.symbols import parse_symbol, rows_by_symbol
from trader_plugins.feeds.files.table import Table
from trader_plugins.feeds.files.weeks import read_bar_days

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


def read_quotes(path: Path, config: FilesConfig, left_out: LeftOut) -> dict[str | None, Quotes]:
    """Return the rows of each symbol that the file names. Under None, the file's name decides."""
    by_symbol: dict[str | None, Quotes] = {}
    other_series = []
    for table in read_tables(path, BARS.preferring(config.columns)):
        values = _read_values(table, config)
        filled = _has_price_or_event(values)
        days = read_bar_days(table, config, filled)
        quotes = Quotes(path, table.headings, table.lines, days, values)
        ranks = series_ranks(table) if "series" in table.columns else None
        for symbol, rows in _rows_of_each(table, filled).items():
            if ranks is not None:
                kept = of_the_share(ranks[rows], days[rows])
                other_series.append(table.lines[rows[~kept]])
                rows = rows[kept]
            by_symbol[symbol] = quotes if len(rows) == len(quotes) else quotes[rows]
    if not by_symbol:
        raise InputError(f"{path} has no rows with prices.")
    if other_series:
        left_out.add(path, np.unique(np.concatenate(other_series)), "of another series")
    return by_symbol


def _rows_of_each(table: Table, filled: Mask) -> dict[str | None, Indices]:
    if "symbol" in table.columns:
        return dict(rows_by_symbol(table, filled).items())
    if not filled.any():
        return {}
    symbol = parse_symbol(table.ticker) if table.ticker else None
    if not table.ticker_is_labelled:
        return dict.fromkeys((symbol, None), np.flatnonzero(filled))
    if table.ticker and not symbol:
        raise InputError(f"{table.path}: {quote(table.ticker)} in the header is not a symbol.")
    return {symbol: np.flatnonzero(filled)}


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
