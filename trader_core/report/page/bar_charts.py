"""Lays out the bar charts of a skill sheet, as plain SVG that a notebook can show."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trader_core.report.sentences import score
from trader_core.report.sheet_tables import daily_return
from trader_core.report.tables import Report

WIDTH, HEIGHT = 340, 170
LEFT, _TOP, _BOTTOM = 54, 8, 22
_MOST_LABELS = 10
_ROOM_FOR_A_LETTER = 8


class Bar(NamedTuple):
    """One bar in the chart's own units, with the ends of its interval."""

    middle: float
    top: float
    height: float
    low: float
    high: float
    is_up: bool
    label: str
    """Empty where there is no room for it."""
    tip: str


class BarChart(NamedTuple):
    """A titled chart, with the height and the text of each mark on its axis."""

    title: str
    bars: Sequence[Bar]
    bar_width: float
    marks: Sequence[tuple[float, str]]


def charts_of(sheet: Report) -> list[BarChart]:
    """Return the charts of a sheet's decay, its quantiles and its months."""
    charts = [
        _chart("Score on each day after the outlook", sheet["decay"], "day", "score", score),
        _chart(
            "Return a day by fifth of outlook, best last",
            *(sheet["quantiles"], "quantile", "mean_return", daily_return),
        ),
        _chart("Score by month", sheet["monthly"], "month", "score", score),
    ]
    return list(filter(None, charts))


def _chart(
    title: str, rows: Sequence[Report], label: str, value: str, show: Callable[[float], str]
) -> BarChart | None:
    """Lay out a bar for each row that has a `value`; None if none has."""
    ends = [row[key] for row in rows for key in (value, "low", "high") if row[key] is not None]
    if not ends:
        return None
    low, high = min(0, *ends), max(0, *ends)

    def y_of(amount: float) -> float:
        return round(_TOP + (high - amount) / (high - low or 1) * (HEIGHT - _TOP - _BOTTOM), 1)

    step = (WIDTH - LEFT) / len(rows)
    room = _ROOM_FOR_A_LETTER * (len(str(rows[-1][label])) + 1)
    every = max(int(room // step) + 1, len(rows) // _MOST_LABELS)
    bars = []
    for at, row in enumerate(rows):
        if (mean := row[value]) is None:
            continue
        bounds = (mean, mean) if row["low"] is None else (row["low"], row["high"])
        middle = round(LEFT + (at + 0.5) * step, 1)
        has_room = at % every == 0 and middle + room / 2 <= WIDTH + _ROOM_FOR_A_LETTER
        bars.append(
            Bar(
                middle=middle,
                top=y_of(max(mean, 0)),
                height=round(abs(y_of(mean) - y_of(0)), 1),
                low=y_of(bounds[0]),
                high=y_of(bounds[1]),
                is_up=mean >= 0,
                label=str(row[label]) if has_room else "",
                tip=f"{row[label]}: {show(mean)}",
            )
        )
    marks = [(y_of(end), show(end)) for end in (low, high) if abs(y_of(end) - y_of(0)) > _TOP * 1.5]
    return BarChart(title, bars, round(step * 0.7, 1), [(y_of(0), "0"), *marks])
