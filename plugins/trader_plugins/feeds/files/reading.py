"""From CSV or Parquet files to their tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from trader_core import InputError, read_utf8
from trader_plugins.feeds.files.cells import MAX_BYTES, Table, repeated
from trader_plugins.feeds.files.dates import YEAR_AT_EITHER_END, full_year
from trader_plugins.feeds.files.delimited import read_delimited
from trader_plugins.feeds.files.messages import Joined, is_parquet
from trader_plugins.feeds.files.names import day_in_name
from trader_plugins.feeds.files.schemas import Schema

_OF_EVERY_SYMBOL = {"date", "symbol", "series", "currency"}
_BLANK_BYTES = 16


def read_tables(path: Path, schema: Schema) -> list[Table]:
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

    def table(ticker: str | None, fields: dict[str, int]) -> Table:
        if ticker and (missing := [field for field in schema.required if field not in fields]):
            raise InputError(f"{path}: there is no {' or '.join(missing)} column for {ticker!r}.")
        return Table(
            path,
            header.separator,
            lines,
            {field: cells[str(column)] for field, column in fields.items()},
            {field: header.headings[column] for field, column in fields.items()},
            ticker,
            header.tickers_are_labelled or len(owners) > 1,
            frozenset(field for field, column in fields.items() if column in numeric),
        )

    return [table(ticker, shared | fields) for ticker, fields in owners.items()]


def read_joined(schemas: Mapping[Path, Schema], symbol: str | None) -> list[Table]:
    """Return a table for each layout among the files, so that what one file shows holds for all.

    A file with no column of dates has the day in its name, and one with none of symbols is of
    `symbol`. A holiday's file may be blank.
    """
    source, alike, days = Joined(tuple(schemas)), defaultdict(list), _days_in_names(schemas)
    for number, (path, schema) in enumerate(schemas.items()):
        if path.stat().st_size <= _BLANK_BYTES and not read_utf8(path, _BLANK_BYTES).strip():
            continue
        given = {"symbol": symbol, "date": days.get(path)}
        required = tuple(field for field in ("symbol", *schema.required) if not given.get(field))
        for table in read_tables(path, replace(schema, required=required)):
            for field, text in (given | {"symbol": table.ticker or symbol}).items():
                if text and field not in table.columns:
                    table.columns[field] = repeated(text, len(table.lines))
            layout = table.separator, table.numeric, frozenset(table.headings.items())
            alike[layout].append(replace(table, lines=table.lines + source.offset(number)))
    return [_join(source, tables) for tables in alike.values()]


def _days_in_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Return each name's day. In names like EQ240102, the year is the end that changes less."""
    days = {path: day for path in paths if (day := day_in_name(path.stem))}
    short = {path: day for path, day in days.items() if YEAR_AT_EITHER_END.fullmatch(day)}
    firsts, lasts = (len({day.split("-")[end] for day in short.values()}) for end in (0, -1))
    if 2 * firsts <= lasts:
        days |= {path: f"{full_year(int(day[:2]))}{day[2:]}" for path, day in short.items()}
    elif 2 * lasts <= firsts:
        days |= {path: f"{full_year(int(d[6:]))}{d[2:6]}{d[:2]}" for path, d in short.items()}
    return days


def _join(source: Joined, tables: list[Table]) -> Table:
    columns = {}
    for field in list(tables[0].columns):
        chunks = [chunk for table in tables for chunk in table.columns.pop(field).chunks]
        columns[field] = pa.chunked_array(chunks, pa.string())
    lines = np.concatenate([table.lines for table in tables])
    return replace(tables[0], path=source, lines=lines, columns=columns)
