"""One spelling for each symbol."""

import re

_SYMBOL = re.compile(r"[A-Z0-9^][A-Z0-9.=&_-]{0,23}")
# .F, .L, .T and .V name exchanges (Frankfurt, London, Tokyo, TSX Venture), not share classes.
_SHARE_CLASS = re.compile(r"[./](?![FLTV])([A-Z])$")


def canonical_symbol(text: str) -> str:
    """Return a symbol's one spelling, such as BRK-B for a class and MC.PA for an exchange.

    Raise `ValueError` if the text is no symbol.
    """
    symbol = _SHARE_CLASS.sub(r"-\1", text.strip().upper())
    if not _SYMBOL.fullmatch(symbol):
        raise ValueError(f"{text[:40]!r} is not a stock symbol")
    return symbol
