"""Finds a file's header, below any title rows, and the separator that it uses."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from trader_core import InputError
from trader_plugins.feeds.files.problems import quote, setting
from trader_plugins.feeds.files.schemas import Schema, fold

MAX_TITLE_LINES = 50
MAX_COLUMNS = 50_000
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Header:
    separator: str
    headings: Sequence[str]
    last_line: int
    columns: dict[str, list[int]]
    """Where each field is. It is in several columns only when `tickers` tells them apart."""
    tickers: Sequence[str] = ()
    """The symbol of each column, in yfinance's layout."""


def find_header(path: Path, lines: Iterable[str], schema: Schema) -> Header:
    top = list(islice(lines, MAX_TITLE_LINES + 3))
    nearest = Header(",", (), 0, {})
    for number, line in enumerate(top[: MAX_TITLE_LINES + 1], start=1):
        for separator in filter(line.__contains__, _SEPARATORS):
            if line.count(separator) >= MAX_COLUMNS:
                raise InputError(f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")
            headings = _cells(line, separator)
            header = Header(separator, headings, number, schema.match(headings))
            if "close" in header.columns:
                header = _with_index(_with_ticker_row(header, top))
            if all(field in header.columns for field in schema.required):
                _refuse_repeats(path, header)
                return header
            if len(header.columns) > len(nearest.columns):
                nearest = header
    raise InputError(_what_is_missing(path, nearest, schema))


def _cells(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def _with_ticker_row(header: Header, top: Sequence[str]) -> Header:
    """yfinance writes `Price,Close,...` and `Ticker,AAPL,...` in either order, then `Date,,,`."""

    def row(number: int) -> list[str]:
        cells = _cells(top[number - 1], header.separator) if 0 < number <= len(top) else []
        return cells if len(cells) == len(header.headings) else []

    if 0 in header.columns.get("date", ()) and len(header.columns["close"]) == 1:
        return header
    for number in (header.last_line + 1, header.last_line - 1):
        tickers, last_line = row(number), max(number, header.last_line)
        below = row(last_line + 1)
        dated = bool(below) and fold(below[0]) in ("date", "datetime") and not any(below[1:])
        if any(tickers[1:]) and (dated or fold(tickers[0]) == "ticker"):
            columns = {
                f: kept for f, at in header.columns.items() if (kept := [n for n in at if n])
            }
            return replace(
                header,
                last_line=last_line + dated,
                columns=columns | {"date": [0]},
                tickers=tickers,
            )
    return header


def _with_index(header: Header) -> Header:
    """pandas and R write the dates first, and may leave them unnamed."""
    if "date" in header.columns or fold(header.headings[0]) not in ("", "index"):
        return header
    return replace(header, columns=header.columns | {"date": [0]})


def _refuse_repeats(path: Path, header: Header) -> None:
    for columns in header.columns.values():
        owners = {header.tickers[column] if header.tickers else None for column in columns}
        if len(owners) < len(columns):
            raise InputError(
                f"{path}, line {header.last_line}: more than one column is named "
                f"{quote(header.headings[columns[0]])}. Rename or delete all but one."
            )


def _what_is_missing(path: Path, nearest: Header, schema: Schema) -> str:
    if not nearest.columns:
        return f"{path} has no header row. It needs the columns {', '.join(schema.required)}."
    missing = [field for field in schema.required if field not in nearest.columns]
    example = f'columns.{missing[0]} = "ITS HEADING"'
    return (
        f"{path}, line {nearest.last_line}: there is no {' or '.join(missing)} column among "
        f"{', '.join(map(quote, nearest.headings[:12]))}. "
        f"Correct the header, or {setting(example)}."
    )
