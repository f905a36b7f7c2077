"""Keeps large values in a temporary file until they are needed."""

import pickle
import tempfile
import weakref
import zlib
from collections.abc import Hashable
from typing import IO, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Spool(Generic[K, V]):
    """A mapping whose values lie in a nameless file, which goes with the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[K, tuple[int, int]] = {}

    def put(self, key: K, value: V) -> None:
        """Store a copy of the value."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.seek(0, 2)
        self._places[key] = start, self._file.write(zlib.compress(pickle.dumps(value), 1))

    def get(self, key: K) -> V | None:
        """Return a copy of the value stored under this key, or None."""
        if self._file is None or key not in self._places:
            return None
        start, size = self._places[key]
        self._file.seek(start)
        value: V = pickle.loads(zlib.decompress(self._file.read(size)))
        return value
