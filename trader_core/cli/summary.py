"""Prints a comparison's report in a terminal: in one or two screens, or whole."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from trader_core.cli.output import Output
from trader_core.report import differences, live, tables
from trader_core.report.comparison import MADE_UP, SURVIVORS
from trader_core.report.health import without_an_alert
from trader_core.report.sentences import plural

Report = Mapping[str, Any]

_BOOKS_ACROSS = 5
_DISAGREEMENTS = 8
_BOOKS_IN_BRIEF = 8
_SENTENCES_IN_BRIEF = 3
_NOTES_IN_BRIEF = 8
_MEASURES_IN_BRIEF = ("total_return", "alpha", "beta", "sharpe", "max_drawdown", "model_cost")


def show_brief(out: Output, report: Report, *, standing: bool = True) -> None:
    """Print the short report: skill, returns, verdicts and cautions, of the leading books.

    With `standing`, it starts with what is wrong and what the live book holds. A command that
    prints its own faults leaves that out.
    """
    if standing:
        _show_standing(out, report, _NOTES_IN_BRIEF)
    books = tables.leading(report, _BOOKS_IN_BRIEF)
    if report["skill_tests"]:
        names = {book["name"] for book in (*books, *report["forecasts"])}
        pairs = [pair for pair in report["skill_pairs"] if pair["book"] in names]
        _show_skill(out, {**report, "books": books, "skill_pairs": pairs}, _SENTENCES_IN_BRIEF + 1)
    out.table(tables.forecasts(report))
    if books:
        table = tables.by_book(report, _MEASURES_IN_BRIEF, books)
        out.table(replace(table, header=[title.replace(" ", "\n", 1) for title in table.header]))
        left_out = len(report["books"]) - len(books)
        if left_out:
            out.say(f"These are the best by return. {left_out:,} more are left out.", "dim")
        verdicts = tables.verdicts_on_returns(report)
        _show_list(out, "Verdicts on returns", verdicts, _SENTENCES_IN_BRIEF)
    cautions = _cautions(report, standing)
    if len(cautions) > _NOTES_IN_BRIEF:
        # These qualify every figure, so they come first and are never left out.
        first = MADE_UP, SURVIVORS, report["members"] and report["members"]["sentence"]
        cautions.sort(key=lambda caution: caution not in first)
    _show_list(out, "Bear in mind", cautions, _NOTES_IN_BRIEF)


def show_detail(out: Output, report: Report) -> None:
    """Print the whole report, as `trader compare --detail` does."""
    _show_standing(out, report)
    if not tables.scored_books(report):
        _show_list(out, "Bear in mind", _cautions(report, standing=True))
        return
    for table in live.all_tables(report["standing"], report["unit"], report["kind"]):
        out.table(table)
    _show_skill(out, report)
    out.table(tables.detectable(report))
    out.table(tables.forecasts(report))
    table = tables.measures(report)
    for start in range(1, len(table.header), _BOOKS_ACROSS):
        header, *rows = (
            [row[0], *row[start : start + _BOOKS_ACROSS]] for row in [table.header, *table.rows]
        )
        out.table(replace(table, header=header, rows=rows))
    _show_list(
        out, "Verdicts on returns", [b["gap"]["sentence"] for b in report["books"] if b["gap"]]
    )
    if report["execution"]:
        _show_list(out, "Execution", [report["execution"]["sentence"]])
    _show_list(out, "Bear in mind", _cautions(report, standing=True))
    for table in (
        *tables.segments(report),
        *differences.all_tables(report),
        differences.recent_disagreements(report, _DISAGREEMENTS),
        differences.latest_replay(report),
    ):
        out.table(table)


def show_health(out: Output, report: Report, most: int | None = None) -> None:
    """Print what needs attention or that nothing does, from the report of `compare` or `status`.

    `most` cuts the list short, as in `_truncated`.
    """
    health = report["health"]
    if report["alerts"]:
        out.say("Needs your attention", "bold")
        out.items(_truncated([alert["text"] for alert in report["alerts"]], most))
    elif health["all_clear"]:
        out.say(f"Nothing is wrong. {health['all_clear']}")
    else:
        out.say(without_an_alert(report["journal"], report["kind"]))
    out.items(f"Note: {note}" for note in _truncated(health["mended"], most))


def _show_standing(out: Output, report: Report, most: int | None = None) -> None:
    """Print what needs attention now, at most `most` things, and then the live book."""
    show_health(out, report, most)
    if report["kind"] == "run" and (count := len(report["health"]["warnings"])):
        out.say(
            f"The last run had {count:,} {plural('warning', count)}, which `trader status` lists."
        )
    if report["alerts"] or report["health"]["mended"]:
        out.say()
    if report["standing"]:
        out.say(live.headline(report["standing"], report["unit"], report["kind"]))
    elif report["forecasts"] and report["kind"] == "run":
        out.say("No book is live.")


def _show_skill(out: Output, report: Report, most: int | None = None) -> None:
    """Print the answer on each pair of books, and then the table of skill with its notes.

    `most` cuts the answers short, as in `_truncated`.
    """
    where = ", in a made-up market" if report["made_up"] else ""
    answers = [" ".join(filter(None, answer)) for answer in tables.answers(report)]
    _show_list(out, f"Answers{where}", answers, most)
    out.heading(f"Skill{where}")
    out.table(tables.skill(report))
    out.items(report["skill_notes"])


def _show_list(out: Output, title: str, texts: Sequence[str], most: int | None = None) -> None:
    """Print about `most` texts as a list under a heading, or nothing if there are none.

    The rest are only counted. With None, all are printed.
    """
    if texts:
        out.heading(title)
        out.items(_truncated(texts, most))


def _truncated(texts: Sequence[str], most: int | None) -> list[str]:
    """Return the first `most` texts, and a line that counts the rest.

    All are returned if `most` is None, or if that line would stand for only one.
    """
    if most is None or len(texts) <= most + 1:
        return list(texts)
    return [*texts[:most], f"`trader compare --detail` has {len(texts) - most:,} more."]


def _cautions(report: Report, standing: bool) -> list[str]:
    """Return the sentences that go under "Bear in mind".

    With `standing`, leave out those that are shown under "Needs your attention".
    """
    told = {alert["text"] for alert in report["alerts"]} if standing else ()
    return [caution for caution in tables.cautions(report) if caution not in told]
