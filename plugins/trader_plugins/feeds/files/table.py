"""A CSV file as columns of text, with the line that each row came from."""

import csv
import io
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trader_core import InputError, read_text
from trader_plugins.feeds.files.cells import Cells, Indices, Mask, to_numpy
from trader_plugins.feeds.files.header import Header, find_header
from trader_plugins.feeds.files.problems import quote, refuse_any
from trader_plugins.feeds.files.schemas import Schema

MAX_BYTES = 512 * 2**20
MAX_LINES = 10_000_000
_BLOCK_BYTES = 8 * 2**20
_REMARK = re.compile(r"#|\D*$|[A-Za-z]+ [a-z]+ ")


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    lines: Indices
    columns: Mapping[str, Cells]
    headings: Mapping[str, str]
    ticker: str | None
    """The symbol that the header gives these columns."""

    def texts(self, field: str) -> list[str]:
        """Return a column's cells, trimmed. They are blank if the file has no such column."""
        if field not in self.columns:
            return [""] * len(self.lines)
        return [normalize("NFC", cell.strip()) for cell in self.columns[field].to_pylist()]

    def faults(self, field: str, rows: Mask, fault: str) -> Iterator[tuple[int, str]]:
        for row in np.flatnonzero(rows):
            cell = self.columns[field][row].as_py()
            yield int(self.lines[row]), f"{field} {quote(cell)} {fault}"


def read_tables(path: Path, schema: Schema) -> list[Table]:
    """Return the file's table or, in yfinance's layout, a table for each symbol."""
    data = _read_within_limits(path)
    header = find_header(path, _lines(data), schema)
    lines, cells = _read_regular(data, header) or _read_irregular(path, data, header, schema)

    owners: dict[str | None, dict[str, int]] = {}
    for field, columns in header.columns.items():
        for column in columns:
            ticker = header.tickers[column] if header.tickers and column else None
            owners.setdefault(ticker, {})[field] = column
    shared = owners.pop(None) if header.tickers else {}

    def table(ticker: str | None, fields: dict[str, int]) -> Table:
        if missing := [field for field in schema.required if field not in fields]:
            raise InputError(f"{path}: there is no {' or '.join(missing)} column for {ticker!r}.")
        columns = {field: cells[str(column)] for field, column in fields.items()}
        headings = {field: header.headings[column] for field, column in fields.items()}
        return Table(path, header.separator, lines, columns, headings, ticker)

    return [table(ticker, shared | fields) for ticker, fields in owners.items()]


def _read_within_limits(path: Path) -> bytes:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
    data = read_text(path, MAX_BYTES).encode()
    if len(data) > MAX_LINES and max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise InputError(f"{path} has more lines than the limit of {MAX_LINES:,}.")
    return data


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _read_regular(data: bytes, header: Header) -> tuple[Indices, pa.Table] | None:
    """Read, quickly, a file with no quotes and one full row on every line."""
    if b'"' in data:
        return None
    try:
        cells = _to_columns(data, header, skip_lines=header.last_line)
    except pa.ArrowInvalid:
        return None
    if not to_numpy(pc.binary_length(pc.ascii_trim_whitespace(cells.column(0))), "int32").all():
        return None
    return np.arange(len(cells)) + header.last_line + 1, cells


def _read_irregular(
    path: Path, data: bytes, header: Header, schema: Schema
) -> tuple[Indices, pa.Table]:
    """Rewrite the rows at one width, without blank lines and remarks, and read those."""
    width = len(header.headings)
    named = max(column for column, heading in enumerate(header.headings, start=1) if heading)
    fewest = len(schema.required) if schema.allows_short_rows else named
    lines = array("q")
    ragged: list[tuple[int, str]] = []
    tidy = io.BytesIO()
    text = io.TextIOWrapper(tidy, encoding="utf-8", newline="")
    writer = csv.writer(text, delimiter=header.separator)
    writer.writerow(range(width))
    for line, row in _rows(path, data, header):
        if len(row) < fewest or "".join(row[width:]).strip():
            ragged.append((line, f"the header has {named} cells, but this row has {len(row)}"))
        else:
            writer.writerow(row[:width] + [""] * (width - len(row)))
            lines.append(line)
    refuse_any(
        path,
        ragged,
        f"Fill in each row, and put quotes around a cell that holds {header.separator!r}.",
    )
    text.flush()
    try:
        return np.array(lines), _to_columns(tidy.getvalue(), header, skip_lines=1)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} cannot be read as CSV: {error}") from None


def _rows(path: Path, data: bytes, header: Header) -> Iterator[tuple[int, list[str]]]:
    body = (line.rstrip(" \r\n") + "\n" for line in islice(_lines(data), header.last_line, None))
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.last_line + 1
    try:
        for row in reader:
            if _holds_data(row):
                yield line, row
            line = header.last_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: this row is not valid CSV ({error}). Check that its quotes are "
            'closed, and that a quote inside quotes is written twice: "".'
        ) from None


def _holds_data(row: Sequence[str]) -> bool:
    if len(row) == 1:
        return not _REMARK.match(row[0])
    return bool("".join(row).strip())


def _to_columns(data: bytes, header: Header, skip_lines: int) -> pa.Table:
    names = [str(column) for column in range(len(header.headings))]
    used = [names[column] for columns in header.columns.values() for column in columns]
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skip_lines, column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator, newlines_in_values=b'"' in data, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, include_columns=used, column_types=dict.fromkeys(used, pa.string())
        ),
    )
