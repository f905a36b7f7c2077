"""Shuffles the symbols, so that the same ones are not always last when time or money runs out."""

from collections.abc import Iterable
from datetime import date
from hashlib import blake2b


def fair_order(symbols: Iterable[str], day: date) -> list[str]:
    """Shuffle the symbols, in another way on each day and in the same way on each run of it."""
    return sorted(symbols, key=lambda symbol: fair_key(symbol, day))


def fair_key(text: str, day: date) -> str:
    """Return a hash of a text and a day, which is that text's sort key in the day's shuffle."""
    return blake2b(text.encode(), salt=day.isoformat().encode()).hexdigest()
