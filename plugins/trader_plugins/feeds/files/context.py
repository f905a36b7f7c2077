"""What news, analyst and earnings files share: a file or a folder, with rows by symbol."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from trader_core import NoCoverage
from trader_plugins.feeds.files.catalog import files_of
from trader_plugins.feeds.files.cells import Mask, matches
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.left_out import LeftOut
from trader_plugins.feeds.files.names import context_symbol
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import Schema
from trader_plugins.feeds.files.symbols import lacks_symbol, rows_by_listed_symbol
from trader_plugins.feeds.files.table import Table

UNDATED = r"(?i)^[\s\pZ]*(|nat|nan|null|none|na|#?n/a|tb[acd]|\p{Pd}+)[\s\pZ]*$"


class ContextFiles:
    """The files under one key of `[feeds.files]`. A subclass reads each in its constructor."""

    def __init__(self, kind: str, path: Path, schema: Schema, config: FilesConfig) -> None:
        self._kind, self._path, self._config = kind, path, config
        self._schema = schema.preferring(config.columns)
        self._left_out = LeftOut(path)
        self._has_rows = False

    def warnings(self) -> list[str]:
        return self._left_out.warnings() if self._has_rows else [f"{self._path.name} has no rows."]

    def _tables(self) -> Iterator[Table]:
        is_folder = self._path.is_dir()
        for path in files_of(self._kind, self._config) if is_folder else [self._path]:
            symbol = context_symbol(path.stem)
            # Alone, scraped.csv is more likely to have an unusual heading than to be on SCRAPED.
            if symbol and (is_folder or symbol.partition("-")[0] in path.stem):
                (table,) = read_tables(path, replace(self._schema, excused=("symbol",)))
            else:
                (table,) = read_tables(path, self._schema)
            self._has_rows |= len(table.lines) > 0
            yield replace(table, ticker=symbol)

    def _usable(self, table: Table, **lacking: Mask) -> Mask:
        """Return the rows that have a symbol, a date and all else, and count the others."""
        usable = np.ones(len(table.lines), dtype=bool)
        undated = matches(table.columns[self._schema.date_field], UNDATED)
        for what, rows in {"symbol": lacks_symbol(table), "date": undated, **lacking}.items():
            self._left_out.add(table.path, table.lines[rows & usable], f"with no {what}")
            usable &= ~rows
        return usable

    def _by_symbol(self, table: Table, usable: Mask) -> dict[str, list[int]]:
        if "symbol" in table.columns:
            return {s: rows.tolist() for s, rows in rows_by_listed_symbol(table, usable).items()}
        return {table.ticker: np.flatnonzero(usable).tolist()} if table.ticker else {}

    def _no_coverage(self, fact: str) -> NoCoverage:
        return NoCoverage(" ".join([f"{self._path.name} {fact}.", *self.warnings()]))
