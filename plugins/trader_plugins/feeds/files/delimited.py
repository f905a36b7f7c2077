"""A CSV file's header, and the cells of the columns that are used."""

import csv
import io
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trader_core import InputError, read_utf8
from trader_plugins.feeds.files.cells import Indices, to_numpy
from trader_plugins.feeds.files.header import Header, find_header
from trader_plugins.feeds.files.problems import refuse_any
from trader_plugins.feeds.files.records import read_records
from trader_plugins.feeds.files.schemas import Schema
from trader_plugins.feeds.files.table import MAX_BYTES, MAX_LINES

_BLOCK_BYTES = 8 * 2**20
_REMARK = re.compile(r"#|\D*$|[A-Za-z]+ [a-z]+ ")
_LONE_SYMBOL = re.compile(r"[A-Z][A-Z0-9.-]{0,11}")


def read_delimited(path: Path, schema: Schema) -> tuple[Header, Indices, pa.Table]:
    """Return the header, each row's line, and the used columns, named by their positions."""
    data = read_utf8(path, MAX_BYTES)
    if len(data) > MAX_LINES and max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise InputError(f"{path} has more lines than the limit of {MAX_LINES:,}.")
    header = find_header(path, _lines(data), schema)
    lines, cells = _read_regular(data, header) or _read_irregular(path, data, header, schema)
    return header, lines, cells


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _used(header: Header) -> list[int]:
    return [column for columns in header.columns.values() for column in columns]


def _read_regular(data: bytes, header: Header) -> tuple[Indices, pa.Table] | None:
    """Read, quickly, a file with no quotes and one full row on every line."""
    if b'"' in data or len(header.headings) == 1:
        return None
    try:
        cells = _to_columns(data, header, range(len(header.headings)), header.last_line)
    except pa.ArrowInvalid:
        return None
    if not to_numpy(pc.binary_length(pc.ascii_trim_whitespace(cells.column(0))), "int32").all():
        return None
    return np.arange(len(cells)) + header.last_line + 1, cells


def _read_irregular(
    path: Path, data: bytes, header: Header, schema: Schema
) -> tuple[Indices, pa.Table]:
    """Rewrite the used cells, without blank lines and remarks, and read those."""
    width, used = len(header.headings), _used(header)
    named = max(column for column, heading in enumerate(header.headings, start=1) if heading)
    fewest = min(len(schema.required), named) if schema.allows_short_rows else named
    may_lack_all_but_symbol = "close" not in header.columns and header.columns.get("symbol") == [0]
    lines = array("q")
    ragged: list[tuple[int, str]] = []
    tidy = io.BytesIO()
    text = io.TextIOWrapper(tidy, encoding="utf-8", newline="")
    writer = csv.writer(text, delimiter=header.separator)
    writer.writerow(used)
    for line, row in read_records(path, islice(_lines(data), header.last_line, None), header):
        if may_lack_all_but_symbol and len(row) == 1 and _LONE_SYMBOL.fullmatch(row[0]):
            row += [""] * (width - 1)
        if not _holds_data(row):
            continue
        if len(row) < fewest or "".join(row[width:]).strip():
            ragged.append((line, f"the header has {named} cells, but this row has {len(row)}"))
        else:
            row += [""] * (width - len(row))
            writer.writerow([row[column] for column in used])
            lines.append(line)
    refuse_any(
        path,
        ragged,
        f"Fill in each row, and put quotes around a cell that holds {header.separator!r}.",
    )
    text.flush()
    try:
        return np.array(lines), _to_columns(tidy.getvalue(), header, used, skip_lines=1)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} cannot be read as CSV: {error}") from None


def _holds_data(row: Sequence[str]) -> bool:
    if len(row) == 1:
        return not _REMARK.match(row[0])
    return bool("".join(row).strip())


def _to_columns(data: bytes, header: Header, present: Sequence[int], skip_lines: int) -> pa.Table:
    names, used = list(map(str, present)), list(map(str, _used(header)))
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
