"""A column of symbols."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trader_core import canonical_symbol
from trader_plugins.feeds.files.cells import Indices, Mask, distinct
from trader_plugins.feeds.files.problems import refuse_any
from trader_plugins.feeds.files.table import Table

_DECORATION = re.compile(r"^(\$|(NASDAQ|NYSE|AMEX): ?)|\.(US)?$", re.IGNORECASE)
# NA and NAN are symbols.
_ABSENT = ("", "nan", "NaN", "None", "null", "NULL", "n/a", "N/A", "#N/A", "<NA>", "-", "--")
_BRACKETS = "[](){} "
_LIST_MARKS = re.compile(r"""\s*(?:[,;|\n'"]|/(?![A-Za-z]\b)|\s[/&+]\s|\s(?=\$))\s*""")
_OTHER_MARKET = re.compile(r"[A-Z]+: ?[A-Z0-9.]+")
_SHORT_SYMBOL = re.compile(r"([A-Z]+:|\$)?[A-Z0-9]{1,5}([.-][A-Z]{1,3})?")
_NAME_ENDINGS = {"INC", "CORP", "LTD", "PLC", "LLC"}
_SUFFIXES = {"A", "B", "CO", "US", "AG", "SA", "NV"}


def parse_symbol(text: str) -> str | None:
    """Return the symbol in aapl, $AAPL, NASDAQ:AAPL or Stooq's AAPL.US."""
    try:
        return canonical_symbol(_DECORATION.sub("", unicodedata.normalize("NFKC", text).strip()))
    except ValueError:
        return None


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
    """Tell AAA BBB from BRK B, Acme Group and GENERAL MOTORS."""
    return all(map(_SHORT_SYMBOL.fullmatch, words)) and _SUFFIXES.isdisjoint(words[1:])


def lacks_symbol(table: Table) -> Mask:
    if "symbol" not in table.columns:
        return np.zeros(len(table.lines), dtype=bool)
    texts, rows = distinct(table.columns["symbol"])
    return np.array([_listed_symbols(text) == set() for text in texts], dtype=bool)[rows]


def rows_by_listed_symbol(table: Table, needed: Mask) -> dict[str, list[int]]:
    """Return the `needed` rows of each symbol. A row counts for every symbol in its cell."""
    texts, text_of_row = distinct(table.columns["symbol"])
    lists = list(map(_listed_symbols, texts))
    unread = np.array([symbols is None for symbols in lists], dtype=bool)[text_of_row]
    faults = table.faults("symbol", unread & needed, "is not a symbol")
    refuse_any(table.path, faults, "Write it like AAPL or BRK-B, with commas between several.")
    by_symbol = defaultdict(list)
    for row in np.flatnonzero(needed).tolist():
        for symbol in lists[text_of_row[row]] or ():
            by_symbol[symbol].append(row)
    return by_symbol


def rows_by_symbol(table: Table, needed: Mask) -> dict[str, Indices]:
    """Return the `needed` rows of each symbol, in the file's order."""
    texts, text_of_row = distinct(table.columns["symbol"])
    symbols, symbol_of_text = np.unique(
        np.array([parse_symbol(text) or "" for text in texts], dtype=str), return_inverse=True
    )
    symbol_of_row = symbol_of_text[text_of_row]
    faults = table.faults("symbol", (symbols == "")[symbol_of_row] & needed, "is not a symbol")
    refuse_any(table.path, faults, "Give each row one symbol, like AAPL or BRK-B.")

    rows = np.flatnonzero(needed)
    rows = rows[np.argsort(symbol_of_row[rows], kind="stable")]
    present, starts = np.unique(symbol_of_row[rows], return_index=True)
    return dict(zip(symbols[present].tolist(), np.split(rows, starts)[1:], strict=True))
