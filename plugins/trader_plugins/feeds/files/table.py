"""A file as columns of text, with the line or row that each cell came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np

from trader_plugins.feeds.files.cells import Cells, Indices, Mask
from trader_plugins.feeds.files.problems import Source, quote

MAX_BYTES = 512 * 2**20
MAX_LINES = 10_000_000


@dataclass(frozen=True)
class Table:
    path: Source
    separator: str
    lines: Indices
    columns: dict[str, Cells]
    headings: Mapping[str, str]
    ticker: str | None
    """The symbol that the header, or the file's name, gives these columns."""
    ticker_is_labelled: bool
    numeric: frozenset[str]
    """The fields that the file stored as numbers, so that their decimal mark is a point."""

    def __getitem__(self, rows: slice) -> "Table":
        columns = {field: cells[rows] for field, cells in self.columns.items()}
        return replace(self, lines=self.lines[rows], columns=columns)

    def with_column(self, field: str, cells: Cells) -> "Table":
        return replace(self, columns={**self.columns, field: cells})

    def texts(self, field: str) -> list[str]:
        """Return a column's cells, trimmed. They are blank if the file has no such column."""
        if field not in self.columns:
            return [""] * len(self.lines)
        return [normalize("NFC", cell.strip()) for cell in self.columns[field].to_pylist()]

    def faults(self, field: str, rows: Mask, fault: str) -> Iterator[tuple[int, str]]:
        for row in np.flatnonzero(rows):
            cell = self.columns[field][row].as_py()
            yield int(self.lines[row]), f"{field} {quote(cell)} {fault}"
