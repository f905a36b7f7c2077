"""A price file's column of currencies."""

import re

from trader_plugins.feeds.files.problems import refuse_any
from trader_plugins.feeds.files.quotes import Quotes

_CODE = re.compile("(?!NAN)[A-Z]{2}[A-Za-z]")
_HUNDREDTHS = ("GBp", "ZAc")
_SPELLINGS = {
    "GBX": "GBp", "P": "GBp", "PENCE": "GBp", "ZAC": "ZAc", "ZAX": "ZAc", "ILX": "ILA",
    "€": "EUR", "EURO": "EUR", "£": "GBP", "US$": "USD", "US DOLLAR": "USD", "YEN": "JPY",
    "RMB": "CNY",
}  # fmt: skip


def currency_of(symbol: str, quotes: Quotes) -> str | None:
    """Return the one currency that a symbol's rows name, if they name any. `$` names none."""
    if "currency" not in quotes.values:
        return None
    cells = quotes.values["currency"].tolist()
    codes = {cell: code for cell in dict.fromkeys(cells) if _CODE.fullmatch(code := _code(cell))}
    first = next(iter(codes.values()), None)
    for cell, code in codes.items():
        if code != first:
            line = int(quotes.lines[cells.index(cell)])
            fault = f"{symbol} is in {code} here, and in {first} before"
            remedy = "Convert its prices to one currency, or keep only the rows of one listing."
            refuse_any(quotes.path, [(line, fault)], remedy)
    return first


def _code(cell: str) -> str:
    """Letter case tells pence from pounds only in GBp."""
    return cell if cell in _HUNDREDTHS else _SPELLINGS.get(cell.upper(), cell.upper())
