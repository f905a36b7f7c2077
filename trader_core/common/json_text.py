"""Facts pass through JSON before they are rendered, so stored ones render the same again."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic_core import to_json


class _Forgiving(dict[str, Any]):
    def __missing__(self, key: str) -> None:
        return None


_DECODER = json.JSONDecoder(object_hook=_Forgiving)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def dump(value: object) -> str:
    """Return JSON in which dates and Decimals are strings, and NaN and infinity are null."""
    return to_json(value, inf_nan_mode="null", fallback=_plain).decode()


def load(text: str) -> Any:
    """Objects come back as dicts in which a missing key reads as None."""
    return _DECODER.decode(text)


def digest(value: object) -> str:
    """Return a short hash that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
