"""Reads a column of symbols, and groups a table's rows by them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from trader_plugins.feeds.files.cells import Indices, Mask, TextTable, distinct
from trader_plugins.feeds.files.messages import refuse_lines
from trader_plugins.feeds.files.names import parse_symbol

# NA and NAN are symbols.
_ABSENT = ("", "nan", "NaN", "None", "null", "NULL", "n/a", "N/A", "#N/A", "<NA>", "-", "--")
_BRACKETS = "[](){} "
_LIST_MARKS = re.compile(r"""\s*(?:[,;|\n'"]|/(?![A-Za-z]\b)|\s[/&+]\s|\s(?=\$))\s*""")
_OTHER_MARKET = re.compile(r"[A-Z]+: ?[A-Z0-9.]+")
_SHORT_SYMBOL = re.compile(r"([A-Z]+:|\$)?[A-Z0-9]{1,5}([.-][A-Z]{1,3})?")
_NAME_ENDINGS = {"INC", "CORP", "LTD", "PLC", "LLC"}
_SUFFIXES = {"A", "B", "CO", "US", "AG", "SA", "NV"}


def _listed_symbols(cell: str) -> set[str] | None:
    """Return the symbols in AAA, AAA;BBB or ['AAA', 'BBB'], or None if it is something else."""
    cell = cell.strip(_BRACKETS)
    if cell in _ABSENT:
        return set()
    if symbol := parse_symbol(cell):
        return {symbol}
    members = [member for member in _LIST_MARKS.split(cell) if member.strip() not in _ABSENT]
    if len(members) == 1 and _is_spaced_list(members[0].split()):
        members = members[0].split()
    if len(members) > 1:
        members = [m for m in members if parse_symbol(m) or not _OTHER_MARKET.fullmatch(m)]
    symbols = set(map(parse_symbol, members))
    return None if symbols & {None, *_NAME_ENDINGS} else set(filter(None, symbols))


def _is_spaced_list(words: Sequence[str]) -> bool:
    """Tell whether words are a list like AAA BBB, and not one name like BRK B or Acme Group."""
    return all(map(_SHORT_SYMBOL.fullmatch, words)) and _SUFFIXES.isdisjoint(words[1:])


def lacks_symbol(table: TextTable) -> Mask:
    """Tell for each row whether its symbol is blank. With no such column, none is."""
    if "symbol" not in table.columns:
        return np.zeros(len(table.lines), dtype=bool)
    texts, rows = distinct(table.columns["symbol"])
    return np.array([_listed_symbols(text) == set() for text in texts], dtype=bool)[rows]


def rows_by_listed_symbol(table: TextTable, needed: Mask) -> dict[str, Indices]:
    """Return the `needed` rows of each symbol. A row counts for every symbol in its cell."""
    remedy = "Write it like AAPL or BRK-B, with commas between several."
    return _group_rows(table, needed, _listed_symbols, remedy)


def rows_by_symbol(table: TextTable, needed: Mask) -> dict[str, Indices]:
    """Return the `needed` rows of each symbol, where every row must have exactly one."""

    def only_symbol(cell: str) -> set[str] | None:
        return {symbol} if (symbol := parse_symbol(cell)) else None

    return _group_rows(table, needed, only_symbol, "Give each row one symbol, like AAPL or BRK-B.")


def _group_rows(
    table: TextTable, needed: Mask, parse: Callable[[str], set[str] | None], remedy: str
) -> dict[str, Indices]:
    """Group the `needed` rows by the symbols that `parse` finds. Raise where it gives None."""
    texts, text_of_row = distinct(table.columns["symbol"])
    lists = list(map(parse, texts))
    unread = np.array([symbols is None for symbols in lists], dtype=bool)[text_of_row]
    refuse_lines(table.path, table.faults("symbol", unread & needed, "is not a symbol"), remedy)

    rows = np.flatnonzero(needed)
    rows = rows[np.argsort(text_of_row[rows], kind="stable")]
    ends = np.bincount(text_of_row[rows], minlength=len(texts)).cumsum()
    parts = defaultdict(list)
    for symbols, of_text in zip(lists, np.split(rows, ends), strict=False):
        if symbols and len(of_text):
            for symbol in sorted(symbols):
                parts[symbol].append(of_text)
    return {symbol: np.sort(np.concatenate(some)) for symbol, some in parts.items()}
