"""Builds the report and writes its page, also the one that the config's `report` names."""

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
from trader_core.journal.file import JournalLocked, locked, reading, writing
from trader_core.journal.journal import Journal
from trader_core.report.comparison import details, summary


def build_report(
    journal: Journal,
    scope: Scope,
    page: Path | None,
    *,
    detail: bool = True,
    skill: bool = True,
    failure: str | None = None,
) -> dict[str, Any]:
    """Return what `trader compare --json` prints, and write it as HTML to `page` if one is given.

    Without `skill` it has no skill scores. Without `detail` or a page it leaves out where the books
    differ. `failure` is the error that ended the last run, which then heads the report's alerts.
    """
    comparison = Comparison(journal, scope)
    now = utc_now()
    skills = Skills(comparison) if skill and comparison.shown else None
    report = summary(comparison, skills, now)
    if detail or page:
        report |= details(comparison)
    if failure:
        report["alerts"].insert(
            0, {"code": "run_failed", "text": f"The last run failed. {failure}"}
        )
    if page:
        from trader_core.report.page import render_page

        write_page(page, render_page(comparison, skills, report, now))
    return report


def write_page(page: Path, text: str) -> None:
    """Write the text to a draft file, and then put that in the page's place in one step."""
    with replacing(page) as draft:
        draft.write_text(text, encoding="utf-8")


def rewrite_page(path: Path, page: Path | None, error: Exception | None = None) -> list[Problem]:
    """Rewrite the page from the journal at `path`, after a command. Return a fault if that fails.

    It does not raise, since the command's own work is done by now. `error` is what ended a run:
    such a run changes no journal, so only the page can tell of it.
    """
    if page is None or not path.exists() or isinstance(error, JournalLocked):
        return []
    try:
        with reading(path) as journal:
            build_report(journal, Scope(), page, failure=describe(error) if error else None)
    except Exception as cause:
        fault = Problem("report_failed", f"The page was not rewritten. {describe(cause)}")
        if not error:
            with suppress(InputError, OSError), locked(path), writing(path) as journal:
                journal.runs.amend([fault])
                journal.commit()
        return [fault]
    return []
