"""A column of symbols."""

import re
import unicodedata

import numpy as np

from trader_core import canonical_symbol
from trader_plugins.feeds.files.cells import Indices, Mask, distinct
from trader_plugins.feeds.files.problems import refuse_any
from trader_plugins.feeds.files.table import Table

_DECORATION = re.compile(r"^(\$|(NASDAQ|NYSE|AMEX): ?)|\.(US)?$", re.IGNORECASE)


def parse_symbol(text: str) -> str | None:
    """Return the symbol in aapl, $AAPL, NASDAQ:AAPL or Stooq's AAPL.US."""
    try:
        return canonical_symbol(_DECORATION.sub("", unicodedata.normalize("NFKC", text).strip()))
    except ValueError:
        return None


def rows_by_symbol(table: Table, needed: Mask | None = None) -> dict[str, Indices]:
    """Return the `needed` rows of each symbol, in the file's order."""
    needed = np.ones(len(table.lines), dtype=bool) if needed is None else needed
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
