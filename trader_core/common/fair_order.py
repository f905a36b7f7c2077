"""Shuffles the symbols, so that the same ones are not always last when time or money runs out."""

from collections.abc import Iterable
from datetime import date
from hashlib import blake2b


def fair_order(symbols: Iterable[str], day: date) -> list[str]:
    """Shuffle the symbols, in another way on each day and in the same way on each run of it."""
    salt = day.isoformat().encode()
    return sorted(symbols, key=lambda symbol: blake2b(symbol.encode(), salt=salt).digest())
