"""The comparison as one self-contained page."""

from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trader_core.analysis.comparison import Comparison
from trader_core.api import fmt
from trader_core.journal.journal import Journal
from trader_core.report import tables
from trader_core.report.page.charts import gap_charts, performance_charts
from trader_core.report.records import explain_decision

_DISAGREEMENTS_SHOWN = 20


def render_page(comparison: Comparison, report: Mapping[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["printable"] = fmt.printable
    context: dict[str, Any] = {"report": report, "cautions": tables.cautions(report)}
    if comparison.books:
        labels = {book["name"]: tables.label(book) for book in report["books"]}
        context |= {
            "skill": tables.skill(report),
            "skill_sentences": tables.skill_sentences(report),
            "detectable": tables.detectable(report),
            "table": tables.measures(report),
            "tables": [*tables.segments(report), *tables.differences(report)],
            "performance": performance_charts(comparison, labels),
            "gaps": gap_charts(comparison),
            "disagreements": list(_disagreements(comparison.journal, report)),
            "versus": tables.versus(report),
        }
    return environment.get_template("page.html").render(context)


def _disagreements(journal: Journal, report: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for row in tables.fresh_disagreements(report, _DISAGREEMENTS_SHOWN):
        sides = [(row["book"], row["decision"]), (report["against"], row["against_decision"])]
        yield {
            **row,
            "said": [tables.side(row), tables.side(row, "against_")],
            "later": list(zip(tables.LATER, tables.later(row), strict=True)),
            "sides": [(book, key and explain_decision(journal, key)) for book, key in sides],
        }
