"""From a CSV or Parquet file to its tables."""

from pathlib import Path

from trader_core import InputError
from trader_plugins.feeds.files.delimited import read_delimited
from trader_plugins.feeds.files.problems import is_parquet
from trader_plugins.feeds.files.schemas import Schema
from trader_plugins.feeds.files.table import MAX_BYTES, Table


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
        shared = {field: shared[field] for field in shared.keys() & {"date", "symbol", "series"}}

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
