"""Packs a day's numbers, one for each symbol, into a blob."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series

_DOUBLES = "<f8"


def packed(values: Series) -> bytes:
    return values.astype(_DOUBLES, copy=False).tobytes()


def unpacked(blob: bytes) -> Series:
    return np.frombuffer(blob, _DOUBLES)


def fill_table(
    table: Series,
    column: Mapping[str, int],
    rows: Iterable[tuple[int, int, bytes | None]],
    names: Callable[[int], Sequence[str]],
) -> Series:
    """Each of `rows` has its place in the table, the id that `names` takes, and its blob."""

    @lru_cache
    def placement(kept: int) -> NDArray[np.intp] | tuple[slice, slice]:
        pairs = [(at, column[s]) for at, s in enumerate(names(kept)) if s in column]
        if pairs == [(at, at) for at in range(len(pairs))]:
            return slice(len(pairs)), slice(len(pairs))
        return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

    for row, kept, blob in rows:
        if blob is not None:
            source, target = placement(kept)
            table[row, target] = unpacked(blob)[source]
    return table
