"""A price file as each symbol's rows of numbers, in whichever layout it comes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trader_core import InputError, Series
from trader_plugins.feeds.files.cells import Days, Indices, Mask, distinct, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.left_out import LeftOut
from trader_plugins.feeds.files.names import parse_symbol
from trader_plugins.feeds.files.numbers import read_numbers
from trader_plugins.feeds.files.problems import Source, quote
from trader_plugins.feeds.files.reading import read_joined, read_tables
from trader_plugins.feeds.files.schemas import OHLC, Schema
from trader_plugins.feeds.files.series import of_the_share, series_ranks
from trader_plugins.feeds.files.symbols import rows_by_symbol
from trader_plugins.feeds.files.table import Table
from trader_plugins.feeds.files.weeks import read_bar_days

_NUMBERS = (*OHLC, "volume", "adj_close", "dividend", "split")
_RATIO = r"^\s*([1-9]\d{0,5})[ -]*(?::|/|for)[ -]*([1-9]\d{0,5})\s*$"


@dataclass(frozen=True)
class Quotes:
    """Rows that have a price or an event, not yet checked."""

    path: Source
    headings: Mapping[str, str]
    lines: Indices
    days: Days
    values: Mapping[str, NDArray[Any]]
    """Numbers, but for the currency, which is text."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Indices | Mask) -> "Quotes":
        values = {field: column[rows] for field, column in self.values.items()}
        return replace(self, lines=self.lines[rows], days=self.days[rows], values=values)


def read_quotes(
    schemas: Mapping[Path, Schema],
    config: FilesConfig,
    left_out: LeftOut,
    *,
    joined: bool,
    owner: str | None = None,
) -> dict[str | None, Quotes]:
    """Return the rows of each symbol that the files name. Under None, a file's name decides.

    Unless they are `joined`, there is one file. Joined files that name no symbol are `owner`'s.
    """
    path, schema = next(iter(schemas.items()))
    tables = read_joined(schemas, owner) if joined else read_tables(path, schema)
    only_closes = not joined and bool(schema.rates_in)
    parts: defaultdict[str | None, list[Quotes]] = defaultdict(list)
    other_series = []
    for table in tables:
        if only_closes:
            values = read_numbers(table, ["close"], config.decimal)
        else:
            values = _read_values(table, config)
        filled = _has_price_or_event(values)
        days = read_bar_days(table, config, filled)
        quotes = Quotes(table.path, table.headings, table.lines, days, values | _currencies(table))
        ranks = series_ranks(table) if "series" in table.columns else None
        for symbol, rows in _rows_of_each(table, filled).items():
            if ranks is not None:
                kept = of_the_share(ranks[rows], days[rows])
                other_series.append(table.lines[rows[~kept]])
                rows = rows[kept]
            parts[symbol].append(quotes if len(rows) == len(quotes) else quotes[rows])
    if not parts:
        raise InputError(f"{path} has no rows with prices.")
    if other_series:
        left_out.add(tables[0].path, np.unique(np.concatenate(other_series)), "of another series")
    return {symbol: _together(some) for symbol, some in parts.items()}


def _together(parts: Sequence[Quotes]) -> Quotes:
    """Join a symbol's rows from files of several layouts. What one of them lacks is blank."""
    if len(parts) == 1:
        return parts[0]

    def column(field: str) -> NDArray[Any]:
        blank = np.array("", object) if field == "currency" else np.nan
        return np.concatenate([part.values.get(field, np.full(len(part), blank)) for part in parts])

    return Quotes(
        parts[0].path,
        {field: heading for part in parts for field, heading in part.headings.items()},
        np.concatenate([part.lines for part in parts]),
        np.concatenate([part.days for part in parts]),
        {field: column(field) for field in sorted({f for part in parts for f in part.values})},
    )


def _currencies(table: Table) -> dict[str, NDArray[Any]]:
    if "currency" not in table.columns:
        return {}
    texts, rows = distinct(table.columns["currency"])
    return {"currency": np.array(texts, object)[rows]}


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
    new_shares = table.with_column("split", substitute(splits, _RATIO, r"\1"))
    values = read_numbers(new_shares, _NUMBERS, config.decimal)
    return values | {"split": values["split"] / np.array(old_shares)[rows]}


def _has_price_or_event(values: Mapping[str, Series]) -> Mask:
    filled: Mask = np.any([~np.isnan(values[field]) for field in values.keys() & OHLC], axis=0)
    for event in values.keys() & {"dividend", "split"}:
        filled |= np.nan_to_num(values[event]) != 0
    return filled
