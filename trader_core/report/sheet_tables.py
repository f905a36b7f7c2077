"""The tables of a skill sheet, for the terminal and the page. `sheet` is what its JSON has."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from trader_core.api import fmt
from trader_core.report.sentences import score
from trader_core.report.tables import Report, ReportTable, book_label, interval_cell, share

_DAYS_IN_BRIEF = (1, 2, 3, 5, 10, 20)
_BOOKS_IN_BRIEF = 4
_FIFTHS = ("Worst fifth", "Second", "Middle", "Fourth", "Best fifth")

daily_return = partial(fmt.percent, decimals=3)
bps = partial(fmt.number, decimals=1)
_Line = tuple[str, float | None, float | None]
"""A label, a mean and its upper bound."""


def label(sheet: Report) -> str:
    """Return the name of a sheet's book, with its roles."""
    return book_label(sheet["book"], False, sheet["stand_in"], unverified=sheet["unverified"])


def all_tables(sheet: Report, *, brief: bool) -> list[ReportTable]:
    """Return a table for each part of the sheet that has figures. `brief` leaves out some rows."""
    if not sheet["daily"]:
        return []
    decay = [one for one in sheet["decay"] if one["day"] in _DAYS_IN_BRIEF or not brief]
    others = sorted(sheet["contributions"], key=lambda one: one["score"])
    fifths = list(zip(_FIFTHS, sheet["quantiles"], strict=True))[::-1]

    def slices(*kinds: str) -> list[_Line]:
        return [(s["name"], s["score"], s["high"]) for s in sheet["slices"] if s["kind"] in kinds]

    tables = [
        _table("Score by days on", ((f"Day {d['day']}", d["score"], d["high"]) for d in decay)),
        _table(
            "Return a day, less the mean",
            ((name, one["mean_return"], one["high"]) for name, one in fifths),
            daily_return,
        ),
        _table("Plain correlation", [("Rank IC", sheet["rank_ic"], sheet["rank_ic_high"])]),
        _table("Break-even cost in bps", map(_cost_line, sheet["costs"]), bps),
        _table("Score by sector", slices("sector", "between_sectors")),
        _table("Score by section", slices("section")),
        _table(
            "Score net of another book",
            (
                (o["book"], o["score"], o["high"])
                for o in others[: _BOOKS_IN_BRIEF if brief else None]
            ),
        ),
        _by_period(sheet, brief=brief),
    ]
    return [table for table in tables if table.rows]


def _by_period(sheet: Report, *, brief: bool) -> ReportTable:
    """Return the table of the score by month. In `brief` it has the worst, and the latest."""
    months = sheet["monthly"]
    lines = [(one["month"], one["score"], one["high"]) for one in months]
    above = sum(one["score"] > 0 for one in months)
    if brief and len(lines) > 2:
        worst = min(lines[:-1], key=lambda line: line[1])
        lines = [
            (f"Worst before, {worst[0]}", *worst[1:]),
            (f"Latest, {lines[-1][0]}", *lines[-1][1:]),
        ]
    return _table(f"Score by month, {above} of {len(months)} above 0", lines)


def _cost_line(cost: Report) -> _Line:
    name = cost["rebalance"].capitalize()
    if cost["turnover"] is not None:
        name += f", {share(cost['turnover'])} turnover"
    return name, cost["break_even_bps"], cost["high"]


def _table(
    title: str, lines: Iterable[_Line], show: Callable[[float | None], str] = score
) -> ReportTable:
    """Return a table with each line's label, its mean, and how far its interval reaches."""
    rows = [
        [
            name,
            show(mean),
            "" if mean is None or high is None else f"±{show(high - mean).lstrip('+')}",
        ]
        for name, mean, high in lines
    ]
    return ReportTable(title, ["", "Mean", "95% interval"], rows)


def overview(sheets: Sequence[Report]) -> ReportTable:
    """Return the table that has a row for each of several sheets."""
    rows = [
        [
            sheet["book"],
            sheet["verdict"] or fmt.ABSENT,
            score(sheet["score"]),
            interval_cell(sheet),
            fmt.count(sheet["lasts_days"]),
            bps(sheet["break_even_bps"]),
        ]
        for sheet in sheets
    ]
    header = ["Strategy", "Verdict", "Score", "Interval", "Lasts, days", "Break-even, bps"]
    return ReportTable("", header, rows, labels=2)
