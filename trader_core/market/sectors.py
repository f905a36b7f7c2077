"""Reads a file of sectors."""

import csv
import io
import re
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.api.files import read_text
from trader_core.api.symbols import canonical_symbol

_MAX_BYTES = 16 * 2**20
_ABSENT = ("", "n/a", "#n/a", "nan", "none", "null", "-")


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
            symbols, sectors = (_named(word, cells) for word in ("symbol|ticker", "sector"))
            if symbols and sectors and symbols[0] != sectors[0]:
                return _sectors(path, rows[number + 1 :], symbols[0], sectors[0])
    raise InputError(f"{path} has no header row. Put one at the top: symbol,sector.")


def _named(word: str, cells: list[str]) -> list[int]:
    """Return the columns that have the word in their heading, the shortest heading first."""
    found = (at for at, cell in enumerate(cells) if re.search(word, cell, re.IGNORECASE))
    return sorted(found, key=lambda at: len(cells[at]))


def _sectors(
    path: Path, rows: list[tuple[int, list[str]]], of_symbols: int, of_sectors: int
) -> dict[str, str]:
    sectors: dict[str, str] = {}
    for line, cells in rows:
        if len(cells) <= max(of_symbols, of_sectors) or cells[of_sectors].lower() in _ABSENT:
            continue
        try:
            symbol, sector = canonical_symbol(cells[of_symbols]), cells[of_sectors]
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
        if sectors.setdefault(symbol, sector).casefold() != sector.casefold():
            raise InputError(f"{path}, line {line}: {symbol} already has another sector.")
    return sectors
