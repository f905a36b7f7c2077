"""Collects what went wrong, so that each cause is named once."""

import logging
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.secrets import redact

log = logging.getLogger(__name__)


class FatalError(InputError):
    """Ends the command even while a book decides, when any other error costs only that book."""


class CutShort(Exception):
    """A run could not go on after it had begun to change the broker's orders."""


class Problems:
    def __init__(self) -> None:
        self._symbols: dict[tuple[str, str, str | None, bool], dict[str, None]] = {}

    def fault(
        self, code: str, message: str, book: str | None = None, symbol: str | None = None
    ) -> None:
        self._add((code, redact(message), book, True), symbol)

    def warn(
        self, code: str, message: str, book: str | None = None, symbol: str | None = None
    ) -> None:
        self._add((code, redact(message), book, False), symbol)

    def extend(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            for symbol in problem.symbols or [None]:
                self._add((problem.code, problem.message, problem.book, problem.fault), symbol)

    def listed(self) -> list[Problem]:
        """Return the faults, and then the warnings."""
        problems = [
            Problem(code, message, book, tuple(sorted(symbols)), fault)
            for (code, message, book, fault), symbols in self._symbols.items()
        ]
        return sorted(problems, key=lambda problem: not problem.fault)

    def _add(self, cause: tuple[str, str, str | None, bool], symbol: str | None) -> None:
        log.debug("%s %s: %s", cause[2] or "-", symbol or "-", cause[1])
        symbols = self._symbols.setdefault(cause, {})
        if symbol:
            symbols[symbol] = None


HALTED = "Halted: the live book makes no new entries until `trader resume`."
LEFT_OUT = ("bad_bar", "bad_bars", "bad_split", "doubtful_dividend")
OF_PRICES = (*LEFT_OUT, "feed_warning", "jump", "swing", "like_a_split")
"""The kinds that each command finds anew in the prices, and that end once they are settled."""


class Notice(NamedTuple):
    day: date
    kind: str
    text: str
    symbol: str | None = None
    book: str | None = None

    @property
    def dated(self) -> str:
        return f"{self.day}: {self.text}"
