"""A report as one page that works offline."""

import base64
import gzip
import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.skill import Skills
from trader_core.api import fmt
from trader_core.api.cycle import Problem
from trader_core.report import differences, live, sheet_tables, sweep, tables
from trader_core.report.amounts import amount
from trader_core.report.health import without_an_alert
from trader_core.report.page import bar_charts
from trader_core.report.page.series import bands, curves
from trader_core.report.page.trade_chart import TradeChart
from trader_core.report.sheet import sheet_report

_DISAGREEMENTS_SHOWN = 20
_BOOKS_DRAWN_AT_FIRST = 6
_SHEETS = 4
_COSTS = (
    "turnover",
    "trading_costs",
    "model_cost",
    "net_return",
    "blocked",
    "outranked",
    "faulted",
)


def render_page(
    comparison: Comparison, skills: Skills | None, report: Mapping[str, Any], now: datetime
) -> str:
    """Return the HTML of a comparison's page, with its styles, scripts and data inside it."""
    context: dict[str, Any] = {"report": report, "cautions": tables.cautions(report), "now": now}
    scripts = [_read_asset("common.js")]
    if comparison.shown:
        context |= _page_context(comparison, skills, report)
        # Importing plotly would take longer than all else, and only its script is needed.
        plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        library = Path(str(plotly)).read_text(encoding="utf-8").replace("</script", r"<\/script")
        scripts += [library, _read_asset("charts.js"), _read_asset("page.js")]
    no_alert = without_an_alert(report["journal"], report["kind"])
    return _render("page.html", scripts, **context, no_alert=no_alert)


def render_alert(journal_name: str, alert: str, now: datetime) -> str:
    """Return the HTML of a page that only says what is wrong, for when no report can be built."""
    return _render("alert.html", journal=journal_name, alert=alert, now=now)


def render_sweep(report: Mapping[str, Any], problems: Sequence[Problem]) -> str:
    """Return the HTML of a sweep's page, with its heat maps and tables."""
    maps = list(sweep.heat_maps(report))
    leads = (lead for one in maps for row in one.rows.values() for lead in row if lead)
    return _render(
        "sweep.html",
        [_read_asset("common.js")],
        report=report,
        problems=list(map(str, problems)),
        maps=maps,
        largest=max(map(abs, leads), default=None),
        tables=[sweep.settings_table(report), sweep.years_table(report)],
    )


def render_sheets(
    sheets: Sequence[Mapping[str, Any]], warnings: Sequence[str], *, is_a_page: bool = True
) -> str:
    """Return the HTML of skill sheets: a page of its own, or else a part for a notebook."""
    overview = sheet_tables.overview(sheets)
    return _render(
        "sheet.html", sheets=sheets, overview=overview, warnings=warnings, is_a_page=is_a_page
    )


def _render(template: str, scripts: Sequence[str] = (), **context: Any) -> str:
    """Fill one of this package's HTML templates, escaping all text. Only `scripts` may run."""
    hashes = [base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in scripts]
    context |= {"scripts": scripts, "hashes": hashes}
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(printable=fmt.printable, amount=amount, percent=fmt.percent)
    environment.filters.update(
        label=sheet_tables.label,
        tables=partial(sheet_tables.all_tables, brief=True),
        charts=bar_charts.charts_of,
    )
    environment.globals["frame"] = bar_charts
    of_sheets = _read_asset("sheet.css")
    style = _read_asset("page.css") + of_sheets
    return environment.get_template(template).render(context, style=style, sheet_style=of_sheets)


def _page_context(
    comparison: Comparison, skills: Skills | None, report: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the tables, sentences and chart data that the page's template takes."""
    standing = report["standing"]
    labels = {book["name"]: tables.label(book) for book in report["books"]}
    live_tables = live.all_tables(standing, report["unit"], report["kind"])
    disagreements = differences.recent_disagreements(report, _DISAGREEMENTS_SHOWN)
    linked = [one for t in (*live_tables, disagreements) for row in t.decisions for one in row]
    trade_chart = TradeChart(comparison, linked)
    scored = [
        b["skill"] for b in tables.scored_books(report) if b["skill"] and b["skill"]["verdict"]
    ]
    judged = {
        b["name"]
        for b in tables.scored_books(report)
        if b["skill"] and b["skill"]["low"] is not None
    }
    with_sheets = [book for book in comparison.shown if book.name in judged]
    with_sheets.sort(key=lambda book: not skills or book is not skills.reference)
    drawn = {book["name"] for book in tables.leading(report, _BOOKS_DRAWN_AT_FIRST)}
    data = {
        "curves": curves(comparison, labels, drawn),
        "bands": bands(comparison, skills),
        **trade_chart.data,
    }
    # Packed like this, it is small, and no text in it can end its element.
    packed = gzip.compress(
        json.dumps(data, allow_nan=False, separators=(",", ":")).encode(), 4, mtime=0
    )
    return {
        "live_tables": live_tables,
        "forecasts": tables.forecasts(report),
        "skill": tables.skill(report),
        "sheets": [sheet_report(skills, book) for book in with_sheets[:_SHEETS] if skills],
        "more_sheets": [book.name for book in with_sheets[_SHEETS:]],
        "transfers": live.transfers(standing, report["unit"]) if standing else [],
        "answers": tables.answers(report),
        "skill_sentences": [one["sentence"] for one in tables.decided_first(scored)],
        "return_verdicts": tables.verdicts_on_returns(report),
        "undecided_returns": [
            book["gap"]["sentence"] for book in report["books"] if book["verdict"] == "undecided"
        ],
        "detectable": tables.detectable(report),
        "books": tables.by_book(report, [key for key in tables.MEASURES if key not in _COSTS]),
        "segments": list(tables.segments(report)),
        "monthly": [(label, tables.monthly(report, name)) for name, label in labels.items()],
        "costs": tables.by_book({**report, "benchmark": None, "equal_weight": None}, _COSTS),
        "details": [*differences.all_tables(report), disagreements],
        "replay": differences.latest_replay(report),
        "limit_notes": trade_chart.limit_notes(),
        "data": data,
        "packed": base64.b64encode(packed).decode(),
    }


def _read_asset(name: str) -> str:
    """Return the text of one of this package's files, such as page.js."""
    return (files(__package__) / name).read_text(encoding="utf-8")
