"""What the Yahoo and Alpaca feeds share to offer their screens, which are lists of symbols."""

from collections.abc import Iterable
from contextlib import suppress

from trader_core import AsOf, InputError, NoCoverage, canonical_symbol, suggest

SCREENS = ("most_active", "movers")


def check_screen(service: str, screen: str, as_of: AsOf) -> None:
    """Raise `InputError` for an unknown screen, and `NoCoverage` for a past day."""
    if screen not in SCREENS:
        raise InputError(f"{service} has no screen {screen!r}. {suggest(screen, SCREENS)}")
    if not as_of.live:
        raise NoCoverage(f"{service} keeps no past screens")


def largest_moves_first(moves: Iterable[tuple[str, float]]) -> list[str]:
    """Return the symbols of (symbol, change) pairs, by the size of the change, up or down."""
    return [symbol for symbol, _ in sorted(moves, key=lambda move: -abs(move[1]))]


def stock_symbols(listed: Iterable[str]) -> list[str]:
    """Return the stock symbols among these, in their one spelling, in order and each once."""
    symbols = []
    for text in listed:
        with suppress(ValueError):
            symbols.append(canonical_symbol(text))
    return list(dict.fromkeys(symbols))
