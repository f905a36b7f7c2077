"""Reads a file of sectors."""

import csv
import io
import re
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.api.files import read_text
from trader_core.api.symbols import canonical_symbol

_MAX_BYTES = 16 * 2**20
_SYMBOL = "symbol|ticker|^tic$"
_ABSENT = ("", "n/a", "#n/a", "nan", "none", "null", "-", "--")
_NOT_THE_HOLDING = re.compile(r"fund|etf|index", re.IGNORECASE)
_NOT_THE_SECTOR = re.compile(r"sub|super|code|id$|weight|%", re.IGNORECASE)
_NO_SHARE = re.compile(r"^-*$| (index|comdty|curncy|govt|corp)$", re.IGNORECASE)
"""A fund lists its cash and its futures too, with no symbol or like ESH4 Index."""
_NO_SECTOR = re.compile(r"cash|derivative|futures", re.IGNORECASE)
_US_LISTING = re.compile(r" U[NQSW]( EQUITY)?$", re.IGNORECASE)
_SPACED_CLASS = re.compile(r" (?=[A-Za-z]$)")


def read_sectors(path: Path) -> dict[str, str]:
    """Return each symbol's sector, from a CSV file with a column of each."""
    text = read_text(path, _MAX_BYTES)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
        for number, (_, cells) in enumerate(rows[:50]):
            symbols = _matching_columns(_SYMBOL, _NOT_THE_HOLDING, cells)
            sectors = _matching_columns("sector", _NOT_THE_SECTOR, cells)
            if symbols and sectors and symbols[0] != sectors[0]:
                return _sectors_by_symbol(path, rows[number + 1 :], symbols[0], sectors[0])
    raise InputError(f"{path} has no header row. Put one at the top: symbol,sector.")


def _matching_columns(word: str, least_wanted: re.Pattern[str], cells: list[str]) -> list[int]:
    """Return the indices of the headings in `cells` that match the pattern `word`, best first.

    A shorter heading is better, and those that also match `least_wanted` come last.
    """
    found = (at for at, cell in enumerate(cells) if re.search(word, cell, re.IGNORECASE))
    return sorted(found, key=lambda at: (bool(least_wanted.search(cells[at])), len(cells[at])))


def _sectors_by_symbol(
    path: Path, rows: list[tuple[int, list[str]]], symbol_column: int, sector_column: int
) -> dict[str, str]:
    """Return each symbol's sector from numbered rows, skipping cash, futures and empty cells."""
    sectors: dict[str, str] = {}
    for line, cells in rows:
        if (
            len(cells) <= max(symbol_column, sector_column)
            or cells[sector_column].lower() in _ABSENT
        ):
            continue
        if _NO_SHARE.search(cells[symbol_column]):
            continue
        try:
            symbol, sector = _parse_symbol(cells[symbol_column]), cells[sector_column]
        except ValueError as error:
            if _NO_SECTOR.search(cells[sector_column]):
                continue
            raise InputError(f"{path}, line {line}: {error}.") from None
        if sectors.setdefault(symbol, sector).casefold() != sector.casefold():
            raise InputError(f"{path}, line {line}: {symbol} already has another sector.")
    return sectors


def _parse_symbol(cell: str) -> str:
    """Read a symbol as funds write it, such as `BRK B` or `AAPL US`."""
    return canonical_symbol(_SPACED_CLASS.sub("-", _US_LISTING.sub("", cell)))
