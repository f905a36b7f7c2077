"""A skill sheet in Python: its sentences, its tables as DataFrames, and its page."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError, suggest
from trader_core.report.records import ColumnType
from trader_core.research import frames
from trader_core.research.arguments import check_page_path
from trader_core.research.publishing import write_page

if TYPE_CHECKING:
    from pandas import DataFrame

_BOUNDS: Mapping[str, ColumnType] = {"low": "number", "high": "number"}
_SCORE: Mapping[str, ColumnType] = {"score": "number", **_BOUNDS}
_COSTS = ("turnover", "yearly_turnover", "yearly_gain", "yearly_gain_low", "yearly_gain_high")


class SkillSheet:
    """Where a book's skill is. A notebook shows it with charts, and `print` gives its sentences.

    Each key of `trader skill --json` is `sheet["key"]`. The tables are DataFrames too.
    """

    def __init__(self, reports: Sequence[Mapping[str, Any]], problems: Sequence[Problem] = ()):
        """The first of `reports` is its own. The others are of the same file's other strategies."""
        self._report, *self._others = reports
        self.problems = list(problems)
        """For `score`: what was wrong with the prices, and which scores were left out."""
        self.book: str = self._report["book"]
        self.verdict: str | None = self._report["verdict"]
        self.score: float | None = self._report["score"]
        self.low: float | None = self._report["low"]
        self.high: float | None = self._report["high"]
        self.rank_ic: float | None = self._report["rank_ic"]
        self.turnover: float | None = self._report["turnover"]
        self.break_even_bps: float | None = self._report["break_even_bps"]

    def __getitem__(self, key: str) -> Any:
        if key not in self._report:
            raise InputError(f"A sheet has no {key!r}. {suggest(str(key), self._report)}")
        return self._report[key]

    def __repr__(self) -> str:
        return "\n".join([*self["answers"], *self["findings"], *self["notes"]])

    def _repr_html_(self) -> str:
        return self._html(is_a_page=False)

    def _html(self, *, is_a_page: bool) -> str:
        from trader_core.report.page import render_sheets

        warnings = list(map(str, self.problems))
        return render_sheets([self._report, *self._others], warnings, is_a_page=is_a_page)

    @property
    def others(self) -> dict[str, "SkillSheet"]:
        """The sheets of the other strategies that were scored with it, by name."""
        return {report["book"]: SkillSheet([report]) for report in self._others}

    @property
    def daily(self) -> "DataFrame":
        """The `score` and the number of `symbols` of each day that counts."""
        return self._table("daily", {"date": "date", "score": "number", "symbols": "integer"})

    @property
    def monthly(self) -> "DataFrame":
        """The score of each month, with its interval and its number of `days`."""
        return self._table("monthly", {"month": "text", **_SCORE, "days": "integer"})

    @property
    def decay(self) -> "DataFrame":
        """The score against the single day's return 1 to 20 days on."""
        return self._table("decay", {"day": "integer", **_SCORE})

    @property
    def quantiles(self) -> "DataFrame":
        """The daily return of each fifth by outlook, less the mean of all. 5 is the best."""
        return self._table("quantiles", {"quantile": "integer", "mean_return": "number", **_BOUNDS})

    @property
    def slices(self) -> "DataFrame":
        """The score by sector, between sectors, and with and without each section."""
        return self._table("slices", {"name": "text", "kind": "text", **_SCORE, "share": "number"})

    @property
    def contributions(self) -> "DataFrame":
        """The score that is left with each other book's view as a control."""
        return self._table("contributions", {"book": "text", **_SCORE})

    @property
    def costs(self) -> "DataFrame":
        """What trading the best fifth gains, and at what cost that is gone, for each period."""
        numbers: dict[str, ColumnType] = dict.fromkeys([*_COSTS, "break_even_bps"], "number")
        return self._table("costs", {"rebalance": "text", **numbers, **_BOUNDS})

    def report(self, *, html: str | PathLike[str] | None = None) -> dict[str, Any]:
        """Return what `trader skill --json` prints and, with `html`, write its page there."""
        if html is not None:
            write_page(check_page_path(html), self._html(is_a_page=True))
        return {**self._report, "others": self._others}

    def _table(self, key: str, columns: Mapping[str, ColumnType]) -> "DataFrame":
        """Return one of the report's lists as a DataFrame, indexed by its first column."""
        rows = (tuple(map(record.get, columns)) for record in self._report[key])
        return frames.from_rows(columns, rows).set_index(next(iter(columns)))
