"""The page's charts, each drawn twice so that its text can be read on any screen."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.metrics import TRADING_DAYS, drawdowns, growth_curve
from trader_core.analysis.pairs import Pair
from trader_core.analysis.segments import unversioned_edits
from trader_core.analysis.verdict import FIRST_DAY, band
from trader_core.api.bars import Series
from trader_core.report.tables import holding_label

# Okabe and Ito's palette, which stays distinct with colour blindness.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_GREY = "#7a7f87"
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "grid.color": "#e8eaed",
    "lines.linewidth": 1.4,
    "svg.hashsalt": "trader",
    "text.parse_math": False,
}


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    wide: str
    narrow: str
    """Both are data URLs."""


def performance_charts(comparison: Comparison, labels: Mapping[str, str]) -> list[Chart]:
    if comparison.first == (last := comparison.last):
        return []
    benchmark = comparison.benchmark

    def draw(curve: Callable[[Series], Series], axes: Axes) -> None:
        for index, book in enumerate(comparison.books):
            first = comparison.since[book.name]
            days, returns = _dates(book.days[book.rows(first, last)]), book.returns(first, last)
            axes.plot(days, curve(returns), color=_colour(index), label=f" {labels[book.name]}")
            edits = [edit.day for edit in unversioned_edits(comparison.journal, book.name)]
            for day in [*(segment.first for segment in book.segments[1:]), *edits]:
                if first <= day <= last:
                    mark: Any = np.datetime64(day)
                    axes.axvline(mark, color=_colour(index), linestyle=":", gid="segment-mark")
        if benchmark and benchmark[0]:
            name = f" {comparison.journal.header.benchmark} (benchmark)"
            axes.plot(_dates(benchmark[0]), curve(benchmark[1]), "--", color=_GREY, label=name)
        if held := comparison.equal_weight:
            name = f" {holding_label(held[2])}"
            axes.plot(_dates(held[0]), curve(held[1]), "-.", color=_GREY, label=name)

    return [
        _chart("Equity", partial(draw, lambda returns: growth_curve(returns) - 1), 9, 3.4),
        _chart("Drawdown", partial(draw, drawdowns), 9, 2.4),
    ]


def gap_charts(comparison: Comparison) -> list[Chart]:
    def draw(pair: Pair, colour: str, axes: Axes) -> None:
        shown = slice(FIRST_DAY - 1, None)
        days = _dates(pair.judged)[shown]
        mean, radius = (s[shown] * TRADING_DAYS for s in band(pair.differences, comparison.shadows))
        axes.fill_between(days, mean - radius, mean + radius, color=colour, alpha=0.15, linewidth=0)
        axes.plot(days, mean, color=colour)
        axes.axhline(0, color=_GREY, linewidth=1)
        if reach := 3 * (abs(mean[-1]) + radius[-1]):  # The first weeks' band would dwarf the rest.
            axes.set_ylim(-reach, reach)

    return [
        _chart(
            f"{pair.shadow.name} less {pair.reference.name}",
            partial(draw, pair, _colour(index)),
            4.4,
            2.4,
        )
        for index, pair in enumerate(comparison.pairs, start=1)
        if pair.verdict.days > FIRST_DAY
    ]


def _chart(title: str, draw: Callable[[Axes], None], width: float, height: float) -> Chart:
    return Chart(title, _image(draw, width, height), _image(draw, 3.8, height))


def _image(draw: Callable[[Axes], None], width: float, height: float) -> str:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.subplots()
        draw(axes)
        locator = AutoDateLocator(minticks=2, maxticks=max(5, int(width)))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=int(width / 1.8), frameon=False)
        drawing = io.BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


def _dates(days: Sequence[str]) -> Any:
    return np.array(days, dtype="datetime64[D]")


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]
