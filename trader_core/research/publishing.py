"""Builds the report and writes its page, also the one that the config's `report` names."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.skill import Skills
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.clock import utc_now
from trader_core.common.files import replacing
from trader_core.common.problems import CutShort, WrongDay
from trader_core.config.file import ConfigFile
from trader_core.journal.failed_runs import record_failed_run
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
) -> dict[str, Any]:
    """Return what `trader compare --json` prints, and write it as HTML to `page` if one is given.

    Without `skill` it has no skill scores. Without `detail` or a page it leaves out where the books
    differ.
    """
    comparison = Comparison(journal, scope)
    now = utc_now()
    skills = Skills(comparison) if skill and comparison.shown else None
    report = summary(comparison, skills, now)
    if detail or page:
        report |= details(comparison)
    if page:
        from trader_core.report.page import render_page

        write_page(page, render_page(comparison, skills, report, now))
    return report


def write_page(page: Path, text: str) -> None:
    """Write the text to a draft file, and then put that in the page's place in one step."""
    with replacing(page) as draft:
        draft.write_text(text, encoding="utf-8")


def page_of(config: ConfigFile, journal: Path) -> Path | None:
    """Return the config's `report`, if this is the config's own journal."""
    tables = config.tables
    return tables.report if journal.resolve() == tables.journal.resolve() else None


def rewrite_page(path: Path, page: Path | None) -> list[Problem]:
    """Rewrite the page from the journal at `path`, after a command. Return a fault if that fails.

    It does not raise, since the command's own work is done by now.
    """
    if page is None or not path.exists():
        return []
    try:
        with reading(path) as journal:
            build_report(journal, Scope(), page)
    except Exception as cause:
        fault = Problem("report_failed", f"The page was not rewritten. {describe(cause)}")
        add_to_the_last_run(path, [fault])
        _write_an_alert_alone(path, page, str(fault))
        return [fault]
    return []


def add_to_the_last_run(path: Path, faults: Sequence[Problem]) -> None:
    """Record faults that came up after a run had ended, if its journal can be written."""
    if path.exists():
        with suppress(InputError, OSError), locked(path), writing(path) as journal:
            journal.runs.amend(faults)
            journal.commit()


def publish_a_failed_run(path: Path, page: Path | None, error: Exception, now: datetime) -> None:
    """Keep the error that has ended a run beside the journal at `path`, and put it on the page.

    A run that only found another at work, or was given a wrong day, has not failed.
    """
    has_files = path.is_file() or (page and page.is_file())
    if isinstance(error, JournalLocked | WrongDay) or not has_files:
        return
    record_failed_run(path, now, describe(error), has_traded=isinstance(error, CutShort))
    if page:
        try:
            with reading(path) as journal:
                build_report(journal, Scope(), page)
        except Exception:
            _write_an_alert_alone(path, page, f"The last run failed. {describe(error)}")


def _write_an_alert_alone(path: Path, page: Path, alert: str) -> None:
    """Replace a page that cannot be built by one that says what is wrong, if possible."""
    from trader_core.report.page import render_alert

    with suppress(OSError, InputError):
        write_page(page, render_alert(path.name, alert, utc_now()))
