"""Keeps the error of a run that could not finish, in a small file beside its journal.

Such a run may change no journal, or its journal may be what is wrong. The next run that finishes
removes the file.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from trader_core.common.files import replacing


class FailedRun(NamedTuple):
    """Why the last run failed, and when."""

    when: str
    """An ISO time, in UTC."""
    cause: str
    has_traded: bool
    """Whether it had begun to change the broker's orders."""


def record_failed_run(journal: Path, now: datetime, cause: str, *, has_traded: bool) -> None:
    """Note that a run on this journal has failed. If that cannot be written, nothing happens."""
    failed = FailedRun(now.astimezone(UTC).isoformat(timespec="seconds"), cause, has_traded)
    with suppress(OSError), replacing(_beside(journal)) as draft:
        draft.write_text(json.dumps(failed._asdict()), encoding="utf-8")


def forget_failed_run(journal: Path) -> None:
    """Note that a run on this journal has finished."""
    with suppress(OSError):
        _beside(journal).unlink(missing_ok=True)


def failed_run(journal: Path) -> FailedRun | None:
    """Return the last run's failure; None if it has finished."""
    try:
        return FailedRun(**json.loads(_beside(journal).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return None


def _beside(journal: Path) -> Path:
    return journal.with_name(f"{journal.name}-failed")
