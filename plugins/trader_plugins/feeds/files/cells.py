"""A file's cells as Arrow columns of text, and ways to numpy that do not import pandas."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trader_plugins.feeds.files.messages import TableSource, quote

Cells: TypeAlias = pa.ChunkedArray
Days = NDArray[np.datetime64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

_CELLS_AT_ONCE = 2**17

MAX_BYTES = 512 * 2**20
MAX_LINES = 10_000_000


def to_numpy(column: Cells, dtype: str) -> NDArray[Any]:
    """Cast a column to `dtype`, and copy it into a numpy array."""
    chunks = [np.from_dlpack(chunk) for chunk in column.cast(dtype).chunks if len(chunk)]
    return np.concatenate([np.empty(0, dtype), *chunks])


def matches(cells: Cells, pattern: str) -> Mask:
    """Tell for each cell whether a regular expression matches any part of it."""
    return to_numpy(pc.match_substring_regex(cells, pattern), "uint8").view(np.bool_)


def repeated_text(text: str, count: int) -> Cells:
    """Return a column of `count` cells that all hold `text`."""
    data = text.encode()
    offsets = np.arange(count + 1, dtype=np.int32) * len(data)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data * count)
    return pa.chunked_array([pa.StringArray.from_buffers(count, *buffers)])


def filter_cells(cells: Cells, rows: Mask) -> Cells:
    """Return the cells of the rows where the mask is true."""
    if rows.all():
        return cells
    bits = pa.py_buffer(np.packbits(rows, bitorder="little"))
    return cells.filter(pa.Array.from_buffers(pa.bool_(), len(rows), [None, bits]))


def substitute(cells: Cells, pattern: str, replacement: str) -> Cells:
    """Replace every match of a regular expression in each cell."""
    return pc.replace_substring_regex(cells, pattern, replacement)


def distinct(cells: Cells) -> tuple[list[str], Indices]:
    """Return the different texts, trimmed, and for each row the index of its text among them."""
    texts = pc.unique(cells)
    rows = to_numpy(pc.index_in(cells, value_set=texts), "int64")
    return [text.strip() for text in texts.to_pylist()], rows


def map_distinct(cells: Cells, work: Callable[[Cells], NDArray[Any]], dtype: str) -> NDArray[Any]:
    """Return a value for each cell, calling `work` on the distinct texts of a batch at a time."""
    values = np.empty(len(cells), dtype)
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        part = pc.dictionary_encode(cells.slice(start, _CELLS_AT_ONCE).combine_chunks())
        of_texts = work(pa.chunked_array([part.dictionary]))
        values[start : start + len(part)] = of_texts[np.from_dlpack(part.indices).astype(np.intp)]
    return values


@dataclass(frozen=True)
class TextTable:
    """A file's columns as text, by field, with the line or row that each cell came from."""

    path: TableSource
    separator: str
    lines: Indices
    columns: dict[str, Cells]
    headings: Mapping[str, str]
    ticker: str | None
    """The symbol that the header, or the file's name, gives these columns."""
    ticker_is_labelled: bool
    """False if `ticker` is a guess from an unlabelled row, which the file's name may overrule."""
    numeric: frozenset[str]
    """The fields that the file stored as numbers, so that their decimal mark is a point."""

    def __getitem__(self, rows: slice) -> "TextTable":
        columns = {field: cells[rows] for field, cells in self.columns.items()}
        return replace(self, lines=self.lines[rows], columns=columns)

    def with_column(self, field: str, cells: Cells) -> "TextTable":
        """Return a copy in which a field has these cells."""
        return replace(self, columns={**self.columns, field: cells})

    def texts(self, field: str) -> list[str]:
        """Return a column's cells, trimmed. They are blank if the file has no such column."""
        if field not in self.columns:
            return [""] * len(self.lines)
        return [normalize("NFC", cell.strip()) for cell in self.columns[field].to_pylist()]

    def faults(self, field: str, rows: Mask, fault: str) -> Iterator[tuple[int, str]]:
        """Yield the line number and a phrase for each row that is true in `rows`.

        The phrase is the field, its cell and `fault`, like `close 'abc' is not a number`.
        """
        for row in np.flatnonzero(rows):
            cell = self.columns[field][row].as_py()
            yield int(self.lines[row]), f"{field} {quote(cell)} {fault}"
