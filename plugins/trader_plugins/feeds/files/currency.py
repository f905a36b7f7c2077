"""A price file's column of currencies."""

import re

from trader_plugins.feeds.files.problems import quote, refuse_any
from trader_plugins.feeds.files.quotes import Quotes

_ABSENT = ("", "NAN", "NULL", "NONE", "NA", "N/A", "#N/A", "-", "--")
_HUNDREDTHS = ("GBp", "ZAc")
_SPELLINGS = {
    "GBX": "GBp", "P": "GBp", "PENCE": "GBp", "ZAC": "ZAc", "ZAX": "ZAc", "ILX": "ILA",
    "€": "EUR", "EURO": "EUR", "£": "GBP", "US$": "USD",
}  # fmt: skip


def currency_of(symbol: str, quotes: Quotes) -> str | None:
    """Return the one currency that a symbol's rows name, if they name any."""
    if "currency" not in quotes.values:
        return None
    cells = quotes.values["currency"].tolist()
    codes = {cell: _code(cell) for cell in dict.fromkeys(cells) if cell.upper() not in _ABSENT}

    def refuse(cell: str, fault: str, remedy: str) -> None:
        line = int(quotes.lines[cells.index(cell)])
        refuse_any(quotes.path, [(line, fault)], remedy)

    first = next(iter(codes.values()), None)
    for cell, code in codes.items():
        if not re.fullmatch("[A-Z]{2}[A-Za-z]", code):
            remedy = "Write it like USD, or GBp for pence. To ignore the column, rename it."
            refuse(cell, f"currency {quote(cell)} is not a currency's code", remedy)
        if code != first:
            remedy = "Convert its prices to one currency, or keep only the rows of one listing."
            refuse(cell, f"{symbol} is in {code} here, and in {first} before", remedy)
    return first


def _code(cell: str) -> str:
    """Letter case tells pence from pounds only in GBp."""
    return cell if cell in _HUNDREDTHS else _SPELLINGS.get(cell.upper(), cell.upper())
