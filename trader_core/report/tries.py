"""Lists what has been tried on past days in a folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import dropwhile, zip_longest
from pathlib import Path
from typing import Any

from trader_core.analysis.segments import setup_changes
from trader_core.api import fmt
from trader_core.journal.tries import Result, StoredSetup, reading_tries
from trader_core.report.sentences import contrast, score
from trader_core.report.tables import ReportTable

_SETUPS_SEARCHED = 20
_QUOTED = 40
_FIGURES = ("score", "low", "high", "days", "verdict", "uncounted_score", "cost")


def tries_report(path: Path) -> list[dict[str, Any]]:
    """Return a record of each setup in the file of tries, oldest first.

    Its days and figures are those of its latest score. `other_ranges` has the rest. `changed` says
    what sets it apart from the setup whose `number` is in `changed_from`.
    """
    with reading_tries(path) as file:
        setups = file.all()
    records = []
    families: dict[str, list[int]] = defaultdict(list)
    for at, stored in enumerate(setups):
        *others, shown = sorted(stored.results, key=lambda result: result.figures is not None)
        earlier = families[stored.family]
        nearest = min(
            [*reversed(earlier[-_SETUPS_SEARCHED:]), *earlier[:1]],
            key=lambda before: _distance(setups[before], stored),
            default=None,
        )
        earlier.append(at)
        records.append(
            {
                "number": at + 1,
                **_result_record(shown),
                "first_tried": stored.first_tried,
                "changed": None if nearest is None else _changed(setups[nearest], stored),
                "changed_from": None if nearest is None else nearest + 1,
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
        book = f"{record['book']} (replay)" if record["command"] == "replay" else record["book"]
        rows.append([str(record["number"]), book, _setup_cell(record), *_cells(record)])
        rows += [["", "", "the same", *_cells(other)] for other in record["other_ranges"]]
    caption = (
        "Each verdict is as it was given then. A score in brackets is of days that do not count. "
        "A sweep, and a very large backtest of rules, keep no score."
    )
    header = ["No.", "Book", "Setup", "Days", "Verdict", "Score", "Cost"]
    return ReportTable("", header, rows, labels=5, caption=caption)


def _setup_cell(record: Mapping[str, Any]) -> str:
    """Describe a setup by what changed since an earlier one, or else by its strategy and model."""
    if record["changed"]:
        return f"as {record['changed_from']}, but {record['changed']}"
    model = record["model"]
    return f"{record['strategy']} with {model['model']}" if model else str(record["strategy"])


def _distance(before: StoredSetup, now: StoredSetup) -> tuple[int, bool, bool]:
    """Return a sort key that puts first the earlier setup which `now` most likely came from."""
    changes = [c for c in setup_changes(before.setup, now.setup) if c.part != "schema"]
    origin = before.results[0]
    return len(changes), origin.book != now.results[0].book, origin.command == "replay"


def _result_record(result: Result) -> dict[str, Any]:
    """Return one range of a setup as a record. What was not measured is None."""
    figures = {key: (result.figures or {}).get(key) for key in _FIGURES}
    days = {"from": result.first, "to": result.last}
    return {"book": result.book, "command": result.command, **days, **figures}


def _changed(before: StoredSetup, now: StoredSetup) -> str:
    """Describe what sets a setup apart from an earlier one."""
    parts = [contrast(setup_changes(before.setup, now.setup))]
    if parts[0].startswith("other instructions") and (added := _added_words(before, now)):
        parts[0] = parts[0].replace("instructions", f"instructions ({added})", 1)
    if (
        before.setup["strategy"] == now.setup["strategy"]
        and before.setup["code"] != now.setup["code"]
    ):
        parts.append("its code")
    if not parts[0] and before.setup.get("signals") != now.setup.get("signals"):
        parts.append("other scores")
    return "; ".join(filter(None, parts)) or "other outlooks from the same settings"


def _added_words(before: StoredSetup, now: StoredSetup) -> str | None:
    """Quote the system text from where it first differs from the earlier one; None at its end."""
    old, new = ((one.instructions or "").split() for one in (before, now))
    differing = dropwhile(lambda words: words[0] == words[1], zip_longest(old, new))
    rest = [word for _, word in differing if word]
    return fmt.quote(" ".join(rest), _QUOTED) if rest else None


def _cells(record: Mapping[str, Any]) -> list[str]:
    """Return the cells of one range: its days, verdict, score and cost."""
    figure = score(record["score"])
    if record["score"] is None and record["uncounted_score"] is not None:
        figure = f"({score(record['uncounted_score'])})"
    verdict = record["verdict"] or ("no day counts" if record["days"] == 0 else "")
    return [f"{record['from']} {record['to']}", verdict, figure, fmt.number(record["cost"])]
