"""How each run ended."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from trader_core.api.cycle import Problem
from trader_core.common.json_text import dump
from trader_core.journal.store import Journal


def record_run(
    journal: Journal, day: date, finished: datetime, problems: Sequence[Problem]
) -> None:
    when = finished.astimezone(UTC).isoformat(timespec="seconds")
    journal.insert("runs", day=str(day), finished=when, problems=dump(problems))
