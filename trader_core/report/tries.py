"""Lists what has been tried on past days in a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trader_core.analysis.segments import setup_changes
from trader_core.api import fmt
from trader_core.journal.tries import Result, StoredSetup, reading_tries
from trader_core.report.sentences import contrast, score
from trader_core.report.tables import ReportTable

_FIGURES = ("score", "low", "high", "days", "verdict", "uncounted_score", "cost")


def tries_report(path: Path) -> list[dict[str, Any]]:
    """Return a record of each setup in the file of tries, oldest first.

    Its days and figures are those of its latest score. `other_ranges` has the rest.
    """
    with reading_tries(path) as file:
        setups = file.all()
    records = []
    latest: dict[tuple[str, str], StoredSetup] = {}
    for stored in setups:
        *others, shown = sorted(stored.results, key=lambda result: result.figures is not None)
        of_its_book, of_its_family = (stored.family, stored.results[0].book), (stored.family, "")
        before = latest.get(of_its_book) or latest.get(of_its_family)
        latest[of_its_book] = stored
        latest.setdefault(of_its_family, stored)
        records.append(
            {
                **_result_record(shown),
                "first_tried": stored.first_tried,
                "changed": _changed(before, stored) if before else None,
                "strategy": stored.setup["strategy"],
                "settings": stored.setup["settings"],
                "model": stored.setup["model"],
                "stamps": stored.setup["stamps"],
                "system": stored.instructions,
                "other_ranges": list(map(_result_record, others)),
            }
        )
    return records


def tries_table(records: Sequence[Mapping[str, Any]]) -> ReportTable:
    """Return the table of these records, with a further row for each of a setup's other ranges."""
    rows = []
    for record in records:
        rows.append([record["book"], record["changed"] or record["strategy"], *_cells(record)])
        rows += [["", "the same", *_cells(other)] for other in record["other_ranges"]]
    caption = (
        "Each verdict is as it was given then. A score in brackets is of days that do not count. "
        "A sweep, and a very large backtest of rules, keep no score."
    )
    header = ["Book", "What changed", "From", "To", "Verdict", "Score", "Cost"]
    return ReportTable("", header, rows, labels=5, caption=caption)


def _result_record(result: Result) -> dict[str, Any]:
    """Return one range of a setup as a record. What was not measured is None."""
    figures = {key: (result.figures or {}).get(key) for key in _FIGURES}
    days = {"from": result.first, "to": result.last}
    return {"book": result.book, "command": result.command, **days, **figures}


def _changed(before: StoredSetup, now: StoredSetup) -> str:
    """Describe what sets a setup apart from an earlier one."""
    parts = [contrast(setup_changes(before.setup, now.setup))]
    if (
        before.setup["strategy"] == now.setup["strategy"]
        and before.setup["code"] != now.setup["code"]
    ):
        parts.append("its code")
    return "; ".join(filter(None, parts)) or "other outlooks from the same settings"


def _cells(record: Mapping[str, Any]) -> list[str]:
    """Return the cells of one range: its days, verdict, score and cost."""
    figure = score(record["score"])
    if record["score"] is None and record["uncounted_score"] is not None:
        figure = f"({score(record['uncounted_score'])})"
    verdict = record["verdict"] or ""
    return [record["from"], record["to"], verdict, figure, fmt.number(record["cost"])]
