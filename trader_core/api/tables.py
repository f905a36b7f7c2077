"""A large table, as a feed can hand it to the core."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, overload


class Columns(Sequence[dict[str, Any]]):
    """A table that is held by column and read on first use. It acts as a sequence of rows."""

    def __init__(self, read: Callable[[], Mapping[str, Sequence[Any]]]) -> None:
        """Wrap `read`, which returns the columns by name, all of one length."""
        self._read = read

    @cached_property
    def by_name(self) -> Mapping[str, Sequence[Any]]:
        """The columns by name. The first use reads them."""
        return self._read()

    def __len__(self) -> int:
        return len(next(iter(self.by_name.values()), ()))

    @overload
    def __getitem__(self, row: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, row: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, row: int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        found = range(len(self))[row]
        if isinstance(found, range):
            return [self[one] for one in found]
        return {name: column[found] for name, column in self.by_name.items()}
