"""What a plugin may know of the market beyond its own symbol."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Protocol

from trader_core.api.bars import Bars


class Market(Protocol):
    """The market as it is known at the moment of decision. The core leaves out what is later."""

    @property
    def symbols(self) -> Sequence[str]:
        """The symbols of the day's universe that have a bar on that day."""

    @property
    def benchmark(self) -> str | None:
        """The benchmark's symbol; None if the config names none."""

    @property
    def watched(self) -> Sequence[str]:
        """The symbols that are read, and never traded."""

    def bars(self, symbol: str) -> Bars:
        """Return the adjusted bars of a symbol of the universe, the benchmark or a watched one.

        They are empty before its first. Any other symbol raises `InputError`.
        """

    def sector(self, symbol: str) -> str | None:
        """Return a symbol's sector; None if it has none. If the feed fails, this raises."""

    def table(self, name: str, symbol: str | None = None) -> Sequence[Mapping[str, Any]]:
        """Return the rows of a user's table that are known by now, oldest first."""

    def sessions_until(self, day: date) -> int:
        """Count the sessions after the day decided on, up to `day` and at most 250."""
