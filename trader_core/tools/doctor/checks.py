"""The results of `trader doctor`'s checks, and what the checks share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from trader_core.api.errors import InputError, NoCoverage
from trader_core.api.secrets import describe
from trader_core.config.build import Builder
from trader_core.config.setup import BookSetup
from trader_core.journal.file import reading
from trader_core.journal.journal import Journal

Status = Literal["ok", "warning", "failed"]
SECONDS = 45
"""How long a check waits for a plugin or a service."""
NOT_YET = "n/a until the failures above are mended"
_MOST_NAMED = 8


class CheckWarning(Exception):
    """Ends a check with the status `warning`: worth a look, but no reason to stop."""


@dataclass(slots=True)
class Checks:
    """Runs checks, and collects their results. A check returns the detail of a pass, or raises."""

    journal: Path
    results: list[dict[str, str]] = field(default_factory=list)

    def add(self, check: str, status: Status, detail: str) -> None:
        """Record how one check went."""
        self.results.append({"check": check, "status": status, "detail": detail})

    def run(self, check: str, work: Callable[[], str]) -> None:
        """Run one check, and record it as ok, a warning or failed, by what it raises."""
        try:
            self.add(check, "ok", work())
        except (CheckWarning, NoCoverage) as warning:
            self.add(check, "warning", str(warning))
        except (Exception, SystemExit) as error:
            detail = str(error) if isinstance(error, InputError) else describe(error)
            self.add(check, "failed", detail)

    def run_on_journal(self, check: str, work: Callable[[Journal], str]) -> None:
        """Run a check on the journal, opened for reading. A missing one reads as empty."""
        self.run(check, partial(self._with_journal, work))

    def _with_journal(self, work: Callable[[Journal], str]) -> str:
        with reading(self.journal, missing_ok=True) as journal:
            return work(journal)


def build_books(builder: Builder, names: Sequence[str]) -> list[BookSetup]:
    """Build these books. If one fails, which its own check has said, end this check as n/a."""
    try:
        return [builder.book(name) for name in names]
    except InputError:
        raise CheckWarning(NOT_YET) from None


def first_few(symbols: Sequence[str]) -> str:
    """Return the first few symbols as text, with the number of the others."""
    named = ", ".join(symbols[:_MOST_NAMED])
    others = len(symbols) - _MOST_NAMED
    return f"{named} and {others:,} more" if others > 0 else named
