"""Reads a file of an index's members, in any of the three layouts that are published."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trader_core.api.errors import InputError
from trader_core.market.list_dates import DateReader
from trader_core.market.members import Members, Stay, merged
from trader_core.market.symbol_files import (
    ABSENT,
    NO_SHARE,
    Row,
    parse_symbol,
    read_rows,
    symbol_column,
)

_HEADERS = "ticker,start_date,end_date or date,tickers or Symbol,Date added"
# Headings are matched by their letters alone, in lower case, and without what is in brackets.
_NOT_A_LETTER = re.compile(r"[\[(].*|[^a-z]", re.DOTALL)
_ADDED = re.compile(r"(date)?(first)?(added|joined)(on|date)?|(member)?since")
_START = re.compile(r"(date|valid)?(start|from|begin|entry)(date)?")
_END = re.compile(r"(date|valid)?(end|ending|to|thru|until|exit|removed|removal|left)(on|date)?")
_DAY = re.compile(r"(asof|effective)?date|asof|day")
_LIST = re.compile(r"tickers|symbols|members|constituents|components")
_BETWEEN_TICKERS = re.compile(r"[,;|\n]")
_SPACE_BETWEEN_TICKERS = re.compile(r"\s+")
_AROUND_A_TICKER = " \t\xa0[]{}'\""
_NO_DATE = (*ABSENT, "na", "nat", "?", "unknown", "\u2013", "\u2014")
_STILL_IN = (*_NO_DATE, "present", "current")
_SYMBOLS_NAMED = 8


class _StayColumns(NamedTuple):
    """The columns of a file with a row for each stay. One of dates added has no `end`."""

    symbol: int
    start: int
    end: int | None


class _ListColumns(NamedTuple):
    """The columns of a file in which each row has all members from its day on."""

    day: int
    tickers: int
    is_last: bool
    """No heading follows that of the tickers, so any further cells are tickers too."""


def read_members(path: Path) -> Members:
    """Return the members by date from a CSV file. Raise `InputError`, with the line, if it is bad.

    The file has the columns `ticker,start_date,end_date`, or `date,tickers`, or a column of symbols
    and one named `Date added`. Other columns are ignored, so a file of sectors can serve too.

        members = read_members(Path("sp500.csv"))
        members.is_member("BRK-B", day)
        members.between(first, last)      # Every symbol that is a member on any of those days.
        members.has_leavers_around(day)

    `[universe] members` names such a file. `MarketSetup.members` then has the result, and
    `MarketSetup.symbols` the latest members.
    """
    columns, rows = read_rows(path, _find_columns, _HEADERS)
    rows = [row for row in rows if not _is_blank_or_a_note(row)]
    if isinstance(columns, _ListColumns):
        stays = _stays_from_lists(path, columns, rows)
    else:
        stays = _stays_from_rows(path, columns, rows)
    joined = {symbol: own for symbol in sorted(stays) if (own := merged(stays[symbol]))}
    if not joined:
        raise InputError(f"{path} names no member. Add a row for each below its header.")
    return Members(joined, _warnings(path, joined))


def _find_columns(cells: list[str]) -> _StayColumns | _ListColumns | None:
    """Return the columns of whichever layout has these headings; None if they are no header."""
    headings = [_NOT_A_LETTER.sub("", cell.lower()) for cell in cells]

    def column(pattern: re.Pattern[str]) -> int | None:
        return next((at for at, one in enumerate(headings) if pattern.fullmatch(one)), None)

    symbol, end = symbol_column(cells), column(_END)
    start = column(_ADDED)
    if start is None and end is not None:
        start = column(_START)
    if symbol is not None and start is not None and symbol != start:
        return _StayColumns(symbol, start, end)
    day, tickers = column(_DAY), column(_LIST)
    if day is not None and tickers is not None:
        return _ListColumns(day, tickers, is_last=not any(cells[tickers + 1 :]))
    return None


def _is_blank_or_a_note(row: Row) -> bool:
    """Tell whether a row is empty, a comment, or a few words alone, such as `Source: Wikipedia`."""
    filled = [cell for cell in row.cells if cell]
    if not filled or (filled[0].startswith("#") and filled[0].lower() not in ABSENT):
        return True
    return len(filled) == 1 and " " in filled[0] and bool(re.search("[a-z]{4}", filled[0]))


def _stays_from_rows(
    path: Path, columns: _StayColumns, rows: Sequence[Row]
) -> dict[str, list[Stay]]:
    """Return each symbol's stays, from rows that have one each."""
    cells = ((row.line, row.cell(at)) for row in rows for at in (columns.start, columns.end))
    dates = DateReader(path, cells)
    stays = defaultdict(list)
    for row in rows:
        name, joined, left = map(row.cell, columns)
        if NO_SHARE.search(name) and joined.lower() in _NO_DATE:
            continue
        symbol = _symbol(path, row.line, name)
        if len(row.cells) <= columns.start:
            raise InputError(
                f"{path}, line {row.line}: the row ends before the day on which {symbol} joined."
            )
        start = date.min if joined.lower() in _NO_DATE else dates.first_sure_day(row.line, joined)
        end = date.max if left.lower() in _STILL_IN else dates.day(row.line, left)
        if end < start:
            raise InputError(
                f"{path}, line {row.line}: {symbol} leaves on {end}, before it joins on {start}."
            )
        stays[symbol].append(Stay(start, end))
    return stays


def _stays_from_lists(
    path: Path, columns: _ListColumns, rows: Sequence[Row]
) -> dict[str, list[Stay]]:
    """Return each symbol's stays, from rows that each list all members from their day on."""
    dates = DateReader(path, ((row.line, row.cell(columns.day)) for row in rows))
    by_day = defaultdict(list)
    for row in rows:
        by_day[dates.day(row.line, row.cell(columns.day))].append(row)
    stays: dict[str, list[Stay]] = defaultdict(list)
    before: set[str] = set()
    for day in sorted(by_day):
        members = set().union(*(_listed_symbols(path, columns, row) for row in by_day[day]))
        for symbol in members - before:
            stays[symbol].append(Stay(day))
        for symbol in before - members:
            stays[symbol][-1] = Stay(stays[symbol][-1].start, day)
        before = members
    return stays


def _listed_symbols(path: Path, columns: _ListColumns, row: Row) -> set[str]:
    """Return the symbols that a row lists, whatever stands between them."""
    cells = row.cells[columns.tickers :] if columns.is_last else [row.cell(columns.tickers)]
    text = ",".join(filter(None, cells))
    names = _BETWEEN_TICKERS.split(text)
    if len(names) == 1:
        names = _SPACE_BETWEEN_TICKERS.split(text)
    try:
        symbols = set(map(_listed_symbol, names)) - {""}
    except ValueError as error:
        raise InputError(f"{path}, line {row.line}: {error}.") from None
    if not symbols:
        raise InputError(f"{path}, line {row.line}: the row lists no member.")
    return symbols


@cache
def _listed_symbol(text: str) -> str:
    """Return the symbol in one item of a list, without quotes and brackets; empty if blank."""
    name = text.strip(_AROUND_A_TICKER)
    return name and parse_symbol(name)


def _symbol(path: Path, line: int, cell: str) -> str:
    """Return the symbol in a cell, or raise `InputError`."""
    try:
        return parse_symbol(cell)
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error}.") from None


def _warnings(path: Path, stays: dict[str, list[Stay]]) -> list[str]:
    """Return a warning if the file does not say when some of its symbols joined."""
    undated = [symbol for symbol, own in stays.items() if own[0].start == date.min]
    if not undated:
        return []
    named = ", ".join(undated[:_SYMBOLS_NAMED])
    if more := len(undated[_SYMBOLS_NAMED:]):
        named += f" and {more:,} more"
    return [f"{path.name} does not say when {named} joined, so each is a member from the start."]
