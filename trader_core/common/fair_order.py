"""The order in which symbols are served, where the last may go short."""

from collections.abc import Iterable
from datetime import date
from hashlib import blake2b


def fair_order(symbols: Iterable[str], day: date) -> list[str]:
    """Shuffle the symbols, in another way on each day and in the same way on each run of it."""
    salt = day.isoformat().encode()
    return sorted(symbols, key=lambda symbol: blake2b(symbol.encode(), salt=salt).digest())
