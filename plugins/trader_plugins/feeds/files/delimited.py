"""Reads a CSV file: its header, and the cells of the columns that are used."""

import csv
import io
import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trader_core import InputError, read_utf8
from trader_plugins.feeds.files.cells import MAX_BYTES, MAX_LINES, Indices, to_numpy
from trader_plugins.feeds.files.header import FileHeader, find_header
from trader_plugins.feeds.files.messages import describe_line, refuse_lines
from trader_plugins.feeds.files.schemas import Schema

_BLOCK_BYTES = 8 * 2**20
_REMARK = re.compile(r"#|\D*$|[A-Za-z]+ [a-z]+ ")
_LONE_SYMBOL = re.compile(r"[A-Z][A-Z0-9.-]{0,11}")


def read_delimited(path: Path, schema: Schema) -> tuple[FileHeader, Indices, pa.Table]:
    """Read a CSV file, and return its header, each row's line number, and the cells as text.

    Only columns that hold a field of the schema are kept. Each is named by its position, like "3".
    """
    data = read_utf8(path, MAX_BYTES)
    if len(data) > MAX_LINES and max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise InputError(f"{path} has more lines than the limit of {MAX_LINES:,}.")
    header = find_header(path, _lines(data), schema)
    lines, cells = _read_regular(data, header) or _read_irregular(path, data, header, schema)
    return header, lines, cells


def _lines(data: bytes) -> Iterator[str]:
    """Return UTF-8 bytes as a stream of lines, for the `csv` module."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _used_columns(header: FileHeader) -> list[int]:
    """Return the number of each column that holds a known field."""
    return [column for columns in header.columns.values() for column in columns]


def _read_regular(data: bytes, header: FileHeader) -> tuple[Indices, pa.Table] | None:
    """Read, quickly, a file with no quotes and one full row on every line. None for any other.

    Return each row's line number, and the used columns as text.
    """
    if b'"' in data or len(header.headings) == 1:
        return None
    try:
        cells = _parse_with_arrow(data, header, range(len(header.headings)), header.last_line)
    except pa.ArrowInvalid:
        return None
    first_cell_lengths = pc.binary_length(pc.ascii_trim_whitespace(cells.column(0)))
    if not to_numpy(first_cell_lengths, "int32").all():  # Such a line may be blank.
        return None
    return np.arange(len(cells)) + header.last_line + 1, cells


def _read_irregular(
    path: Path, data: bytes, header: FileHeader, schema: Schema
) -> tuple[Indices, pa.Table]:
    """Read a file that has quotes, blank lines, remarks or short rows.

    Return each row's line number, and the used columns as text. The used cells are rewritten as
    tidy CSV for Arrow. A row of the wrong length is refused.
    """
    width = len(header.headings)
    used = _used_columns(header)
    named = max(column for column, heading in enumerate(header.headings, start=1) if heading)
    fewest = min(len(schema.required), named) if schema.allows_short_rows else named
    may_lack_all_but_symbol = "close" not in header.columns and header.columns.get("symbol") == [0]
    lines = array("q")
    ragged: list[tuple[int, str]] = []
    tidy = io.BytesIO()
    text = io.TextIOWrapper(tidy, encoding="utf-8", newline="")
    writer = csv.writer(text, delimiter=header.separator)
    writer.writerow(used)
    for line, row in _read_rows(path, islice(_lines(data), header.last_line, None), header):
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
    refuse_lines(
        path,
        ragged,
        f"Fill in each row, and put quotes around a cell that holds {header.separator!r}.",
    )
    text.flush()
    try:
        return np.array(lines), _parse_with_arrow(tidy.getvalue(), header, used, skip_lines=1)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} cannot be read as CSV: {error}") from None


def _holds_data(row: Sequence[str]) -> bool:
    """Tell whether a row is data, and not a blank line or a one-cell remark."""
    if len(row) == 1:
        return not _REMARK.match(row[0])
    return bool("".join(row).strip())


def _parse_with_arrow(
    data: bytes, header: FileHeader, present: Sequence[int], skip_lines: int
) -> pa.Table:
    """Parse CSV, after its first `skip_lines` lines, into the used columns as text.

    `present` has, for each column in `data`, its position in the original file.
    """
    names, used = list(map(str, present)), list(map(str, _used_columns(header)))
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


class _RewindableLines(Iterator[str]):
    """An iterator of lines that remembers those `taken`, and can put them back."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._again: deque[str] = deque()
        self.taken: list[str] = []

    def __next__(self) -> str:
        line = self._again.popleft() if self._again else next(self._lines).rstrip(" \r\n") + "\n"
        self.taken.append(line)
        return line

    def rewind_to_first(self) -> str:
        """Put back all the taken lines but the first, and return that one."""
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0]


def _read_rows(
    path: Path, body: Iterable[str], header: FileHeader
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row under the header, with the line that it starts on.

    A row that is not strict CSV is read with its quotes as plain text, where that is safe.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    lines = _RewindableLines(body)
    line = header.last_line + 1
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        try:
            row = next(reader)
            if len(lines.taken) > 1 and _are_whole_rows(lines.taken, header):
                row = _split_leniently(lines.rewind_to_first(), header.separator)[0]
        except StopIteration:
            return
        except csv.Error as error:
            row, quotes_pair_up = _split_leniently(lines.rewind_to_first(), header.separator)
            # Text holds commas often and tabs hardly ever, so only a tab surely ends a cell.
            if not quotes_pair_up and header.separator != "\t":
                raise InputError(
                    f"{describe_line(path, line)}: this row is not valid CSV ({error}). "
                    "Check that its quotes are closed, "
                    'and that a quote inside quotes is written twice: "".'
                ) from None
        yield line, row
        line += len(lines.taken)
        lines.taken.clear()


def _are_whole_rows(lines: Iterable[str], header: FileHeader) -> bool:
    """Tell whether each of these lines is a full row of a tab-separated file.

    If so, and they were read as one row, two stray quotes have joined them.
    """
    tabs = max(1, len(header.headings) - 1)
    return header.separator == "\t" and all(line.count("\t") >= tabs for line in lines)


def _split_leniently(line: str, separator: str) -> tuple[list[str], bool]:
    """Split one line, taking stray quotes as text.

    Return the cells, and whether each cell has an even number of stray quotes.
    """
    end = re.escape(separator)
    cell = re.compile(rf' *(?:"((?:[^"]++|"")*+)"|([^{end}]*)){end}')
    found = cell.findall(line.removesuffix("\n") + separator)
    cells = [text or quoted.replace('""', '"') for quoted, text in found]
    return cells, all(text.count('"') % 2 == 0 for _, text in found)
