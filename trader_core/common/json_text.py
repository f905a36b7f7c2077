"""Writes, reads and hashes JSON, for what is stored or printed."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic_core import to_json


class _NoneIfMissing(dict[str, Any]):
    """A dict in which a missing key reads as None."""

    def __missing__(self, key: str) -> None:
        return None


_DECODER = json.JSONDecoder(object_hook=_NoneIfMissing)


def _as_builtin(value: object) -> object:
    """Turn a NumPy value or a mapping into a number, list or dict, or raise TypeError."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def dump(value: object, *, for_people: bool = False) -> str:
    """Return JSON in which dates and Decimals are strings, and NaN and infinity are null.

    `for_people`, it is indented, and has no character that a terminal would act on.
    """
    indent = 2 if for_people else None
    data = to_json(
        value, indent=indent, ensure_ascii=for_people, inf_nan_mode="null", fallback=_as_builtin
    )
    if for_people:
        data = data.replace(b"\x7f", rb"\u007f")
    return data.decode()


def load(text: str) -> Any:
    """Parse JSON. Its objects become dicts in which a missing key reads as None."""
    return _DECODER.decode(text)


def digest(value: object) -> str:
    """Return a short hash that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
