"""Reads a file of sectors."""

import re
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.market.symbol_files import (
    ABSENT,
    NO_SHARE,
    best_column,
    parse_symbol,
    read_rows,
    symbol_column,
)

_NOT_THE_SECTOR = re.compile(r"sub|super|code|id$|weight|%", re.IGNORECASE)
_NO_SECTOR = re.compile(r"cash|derivative|futures", re.IGNORECASE)


def read_sectors(path: Path) -> dict[str, str]:
    """Return each symbol's sector, from a CSV file with a column of each.

    Rows of cash and futures, and those with an empty cell, are skipped.
    """
    columns, rows = read_rows(path, _find_columns, "symbol,sector")
    sectors: dict[str, str] = {}
    for row in rows:
        name, sector = map(row.cell, columns)
        if sector.lower() in ABSENT or NO_SHARE.search(name):
            continue
        try:
            symbol = parse_symbol(name)
        except ValueError as error:
            if _NO_SECTOR.search(sector):
                continue
            raise InputError(f"{path}, line {row.line}: {error}.") from None
        if sectors.setdefault(symbol, sector).casefold() != sector.casefold():
            raise InputError(f"{path}, line {row.line}: {symbol} already has another sector.")
    return sectors


def _find_columns(headings: list[str]) -> tuple[int, int] | None:
    """Return the columns of the symbols and of the sectors; None if this row is no header."""
    symbols = symbol_column(headings)
    sectors = best_column("sector", _NOT_THE_SECTOR, headings)
    if symbols is None or sectors is None or symbols == sectors:
        return None
    return symbols, sectors
