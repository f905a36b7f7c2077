"""From Arrow columns of text to numpy, without the pandas import that `to_numpy` costs."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells: TypeAlias = pa.ChunkedArray
Days = NDArray[np.datetime64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def to_numpy(column: Cells, dtype: str) -> NDArray[Any]:
    chunks = [np.from_dlpack(chunk) for chunk in column.cast(dtype).chunks if len(chunk)]
    return np.concatenate([np.empty(0, dtype), *chunks])


def matches(cells: Cells, pattern: str) -> Mask:
    return to_numpy(pc.match_substring_regex(cells, pattern), "uint8").view(np.bool_)


def substitute(cells: Cells, pattern: str, replacement: str) -> Cells:
    return pc.replace_substring_regex(cells, pattern, replacement)


def distinct(cells: Cells) -> tuple[list[str], Indices]:
    """Return the different texts, trimmed, and which of them each row has."""
    texts = pc.unique(cells)
    rows = to_numpy(pc.index_in(cells, value_set=texts), "int64")
    return [text.strip() for text in texts.to_pylist()], rows
