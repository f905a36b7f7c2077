"""Reads the CSV files that list symbols, such as those of sectors and of an index's members."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from trader_core.api.errors import InputError
from trader_core.api.files import read_text
from trader_core.api.symbols import canonical_symbol

ABSENT = ("", "n/a", "#n/a", "nan", "none", "null", "-", "--")
"""What a cell without a value may hold, in lower case."""
NO_SHARE = re.compile(r"^-*$| (index|comdty|curncy|govt|corp)$", re.IGNORECASE)
"""A fund lists its cash and its futures too, with no symbol or like ESH4 Index."""

_MAX_BYTES = 64 * 2**20
_HEADER_WITHIN = 50
_SYMBOL = "symbol|ticker|^tic$"
_NOT_THE_HOLDING = re.compile(r"fund|etf|index", re.IGNORECASE)
_US_LISTING = re.compile(r" U[NQSW]( EQUITY)?$", re.IGNORECASE)
_SPACED_CLASS = re.compile(r" (?=[A-Za-z]$)")

_Columns = TypeVar("_Columns")


class Row(NamedTuple):
    """One row of a file, with the number of the line on which it ends."""

    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        """Return the text in a column; empty if the row is too short, or `column` is None."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read_rows(
    path: Path, find_columns: Callable[[list[str]], _Columns | None], example: str
) -> tuple[_Columns, list[Row]]:
    """Find a file's header, and return its columns and the rows below it.

    The header is the first row in which `find_columns` finds what it needs. `example` is one to
    suggest if there is none.
    """
    text = read_text(path, _MAX_BYTES)
    for separator in ",;\t|":
        rows = _rows(path, text, separator)
        for header in islice(rows, _HEADER_WITHIN):
            if columns := find_columns(header.cells):
                return columns, [row for row in rows if row.cells != header.cells]
    raise InputError(f"{path} has no header row. Put one at the top: {example}.")


def _rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    """Yield the rows of a file's text, without the spaces around their cells."""
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield Row(reader.line_num, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def best_column(word: str, least_wanted: re.Pattern[str], headings: list[str]) -> int | None:
    """Return the index of the best heading that matches the pattern `word`; None if none does.

    A shorter heading is better, and those that also match `least_wanted` come last.
    """
    found = (at for at, heading in enumerate(headings) if re.search(word, heading, re.IGNORECASE))
    return min(
        found,
        key=lambda at: (bool(least_wanted.search(headings[at])), len(headings[at])),
        default=None,
    )


def symbol_column(headings: list[str]) -> int | None:
    """Return the index of the heading of the symbols; None if there is none."""
    return best_column(_SYMBOL, _NOT_THE_HOLDING, headings)


def parse_symbol(cell: str) -> str:
    """Read a symbol as funds write it, such as `BRK B` or `AAPL US`. Raise `ValueError` if none."""
    return canonical_symbol(_SPACED_CLASS.sub("-", _US_LISTING.sub("", cell)))
