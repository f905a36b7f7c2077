"""Keeps the page that the config's `report` names up to date."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.skill import Skills
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.clock import utc_now
from trader_core.common.files import replacing
from trader_core.journal.file import Busy, locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.report.comparison import details, summary


def report_of(
    journal: Journal,
    scope: Scope,
    page: Path | None,
    *,
    detail: bool = True,
    skill: bool = True,
    failure: str | None = None,
) -> dict[str, Any]:
    """Return the report, and write its page if one is named."""
    comparison, now = Comparison(journal, scope), utc_now()
    skills = Skills(comparison) if skill and comparison.books else None
    report = summary(comparison, skills, now) | (details(comparison) if detail or page else {})
    if failure:
        report["alerts"].insert(
            0, {"code": "run_failed", "text": f"The last run failed. {failure}"}
        )
    if page:
        from trader_core.report.page import render_page

        write_page(page, render_page(comparison, skills, report, now))
    return report


def write_page(page: Path, text: str) -> None:
    with replacing(page) as draft:
        draft.write_text(text, encoding="utf-8")


def rewrite_page(path: Path, page: Path | None, error: Exception | None = None) -> list[Problem]:
    """Return a fault if that fails, since the command's own work is done by now.

    A run that ends in an `error` changes no journal, so only the page can tell of it.
    """
    if page is None or not path.exists() or isinstance(error, Busy):
        return []
    try:
        with reading(path) as journal:
            report_of(journal, Scope(), page, failure=describe(error) if error else None)
    except Exception as cause:
        fault = Problem("report_failed", f"The page was not rewritten. {describe(cause)}")
        if not error:
            with suppress(InputError, OSError), locked(path), writing(path) as journal:
                journal.runs.amend([fault])
                journal.commit()
        return [fault]
    return []
