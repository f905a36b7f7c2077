"""The two kinds of trouble: the problems of one command, and the notices that a journal keeps."""

import logging
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.secrets import redact

log = logging.getLogger(__name__)


class FatalError(InputError):
    """An error that ends the command even while a book decides. Any other costs only that book."""


class WrongDay(InputError):
    """The user has asked for a run of a day that cannot be run. No scheduled run has failed."""


class CutShort(Exception):
    """A run could not go on after it had begun to change the broker's orders."""


class _Cause(NamedTuple):
    """A `Problem` without its symbols."""

    code: str
    message: str
    book: str | None
    fault: bool


class Problems:
    """Collects a command's faults and warnings. Each cause is listed once, with its symbols."""

    def __init__(self) -> None:
        self._symbols: dict[_Cause, dict[str, None]] = {}

    def fault(
        self, code: str, message: str, book: str | None = None, symbol: str | None = None
    ) -> None:
        """Add a problem that cost a decision or an order. Keys are redacted from the message."""
        self._add(_Cause(code, redact(message), book, fault=True), symbol)

    def warn(
        self, code: str, message: str, book: str | None = None, symbol: str | None = None
    ) -> None:
        """Add a problem that is only a warning. Keys are redacted from the message."""
        self._add(_Cause(code, redact(message), book, fault=False), symbol)

    def extend(self, problems: Iterable[Problem]) -> None:
        """Add problems that were collected elsewhere, such as in a worker."""
        for problem in problems:
            cause = _Cause(problem.code, problem.message, problem.book, problem.fault)
            for symbol in problem.symbols or [None]:
                self._add(cause, symbol)

    def listed(self) -> list[Problem]:
        """Return the faults, and then the warnings."""
        problems = [
            Problem(code, message, book, tuple(sorted(symbols)), fault)
            for (code, message, book, fault), symbols in self._symbols.items()
        ]
        return sorted(problems, key=lambda problem: not problem.fault)

    def _add(self, cause: _Cause, symbol: str | None) -> None:
        """Log a problem, and add the symbol to those that have this cause."""
        log.debug("%s %s: %s", cause.book or "-", symbol or "-", cause.message)
        symbols = self._symbols.setdefault(cause, {})
        if symbol:
            symbols[symbol] = None


HALTED = "Halted: the live book makes no new entries until `trader resume`."
LEFT_OUT = ("bad_bar", "bad_bars", "bad_split", "doubtful_dividend")
"""The kinds of notice that say that a bar, a split or a dividend was left out."""
OF_PRICES = (*LEFT_OUT, "feed_warning", "jump", "swing", "like_a_split")
"""The kinds of notice that each command finds anew in the prices, until those are corrected."""


class Notice(NamedTuple):
    """A dated fact that qualifies a book's numbers, and is kept in the journal."""

    day: date
    kind: str
    text: str
    symbol: str | None = None
    book: str | None = None

    @property
    def dated(self) -> str:
        """The text, with its day in front."""
        return f"{self.day}: {self.text}"
