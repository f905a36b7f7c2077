"""Reads CSV or Parquet files into tables of text, one file alone or many joined."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from trader_core import InputError, read_utf8
from trader_plugins.feeds.files.cells import MAX_BYTES, TextTable, repeated_text
from trader_plugins.feeds.files.dates import YEAR_AT_EITHER_END, full_year
from trader_plugins.feeds.files.delimited import read_delimited
from trader_plugins.feeds.files.messages import JoinedFiles, is_parquet
from trader_plugins.feeds.files.names import day_in_name
from trader_plugins.feeds.files.schemas import Schema

_OF_EVERY_SYMBOL = {"date", "symbol", "series", "currency"}
_BLANK_BYTES = 16


def read_tables(path: Path, schema: Schema) -> list[TextTable]:
    """Return the file's table or, in yfinance's layout, a table for each symbol."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
    numeric: set[int] = set()
    if is_parquet(path):
        from trader_plugins.feeds.files.parquet import read_parquet

        header, lines, cells, numeric = read_parquet(path, schema)
    else:
        header, lines, cells = read_delimited(path, schema)

    owners: dict[str | None, dict[str, int]] = {}
    for field, columns in header.columns.items():
        for column in columns:
            ticker = header.tickers[column] if header.tickers else None
            owners.setdefault(ticker or None, {})[field] = column
    shared = owners.pop(None, {}) if header.tickers else {}
    if len(owners) > 1:
        shared = {field: shared[field] for field in shared.keys() & _OF_EVERY_SYMBOL}

    def table(ticker: str | None, fields: dict[str, int]) -> TextTable:
        """Build one symbol's table, given the column of each of its fields."""
        missing = [field for field in schema.required if field not in fields]
        if ticker and missing:
            raise InputError(f"{path}: there is no {' or '.join(missing)} column for {ticker!r}.")
        return TextTable(
            path=path,
            separator=header.separator,
            lines=lines,
            columns={field: cells[str(column)] for field, column in fields.items()},
            headings={field: header.headings[column] for field, column in fields.items()},
            ticker=ticker,
            ticker_is_labelled=header.tickers_are_labelled or len(owners) > 1,
            numeric=frozenset(field for field, column in fields.items() if column in numeric),
        )

    return [table(ticker, shared | fields) for ticker, fields in owners.items()]


def read_joined(schemas: Mapping[Path, Schema], symbol: str | None) -> list[TextTable]:
    """Read several files, and return one table for each layout among them.

    So the date order or decimal mark that one file shows holds for all. A file with no column of
    dates has the day in its name, and one with none of symbols is of `symbol`. A holiday's file may
    be blank.
    """
    source = JoinedFiles(tuple(schemas))
    days = days_in_names(schemas)
    by_layout = defaultdict(list)
    for number, (path, schema) in enumerate(schemas.items()):
        if is_blank(path):
            continue
        given = {"symbol": symbol, "date": days.get(path)}
        required = tuple(field for field in ("symbol", *schema.required) if not given.get(field))
        for table in read_tables(path, replace(schema, required=required)):
            for field, text in (given | {"symbol": table.ticker or symbol}).items():
                if text and field not in table.columns:
                    table.columns[field] = repeated_text(text, len(table.lines))
            layout = table.separator, table.numeric, frozenset(table.headings.items())
            by_layout[layout].append(replace(table, lines=table.lines + source.offset(number)))
    return [join_tables(source, tables) for tables in by_layout.values()]


def is_blank(path: Path) -> bool:
    """Tell whether a file is empty, as that of a holiday may be."""
    return path.stat().st_size <= _BLANK_BYTES and not read_utf8(path, _BLANK_BYTES).strip()


def days_in_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the date in each file's name, as text, for those that have one.

    In names like EQ240102, the year is taken to be the end that varies less among the files.
    """
    days = {path: day for path in paths if (day := day_in_name(path.stem))}
    short = {path: day for path, day in days.items() if YEAR_AT_EITHER_END.fullmatch(day)}
    firsts = {day.split("-")[0] for day in short.values()}
    lasts = {day.split("-")[-1] for day in short.values()}
    for path, day in short.items():
        first, month, last = day.split("-")
        if 2 * len(firsts) <= len(lasts):
            days[path] = f"{full_year(int(first))}-{month}-{last}"
        elif 2 * len(lasts) <= len(firsts):
            days[path] = f"{full_year(int(last))}-{month}-{first}"
    return days


def join_tables(source: JoinedFiles, tables: list[TextTable]) -> TextTable:
    """Concatenate tables of one layout. Their columns are taken from them, to save memory."""
    columns = {}
    for field in list(tables[0].columns):
        chunks = [chunk for table in tables for chunk in table.columns.pop(field).chunks]
        columns[field] = pa.chunked_array(chunks, pa.string())
    lines = np.concatenate([table.lines for table in tables])
    return replace(tables[0], path=source, lines=lines, columns=columns)
