"""The results of a sweep."""

from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from datetime import date
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from trader_core.analysis.prices import RecordedPrices
from trader_core.analysis.tuning import Trial, spa_test
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.grid import GridSetup, Values, label
from trader_core.engine.sweep import sweep
from trader_core.report.sweep import sweep_report
from trader_core.research import frames
from trader_core.research.arguments import page_of
from trader_core.research.publishing import write_page

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_CAUSES = 5


class Sweep:
    """How each setting of a book did, and whether the best was more than lucky."""

    def __init__(self, trial: Trial, problems: Sequence[Problem]) -> None:
        self._trial, self._report = trial, sweep_report(trial)
        self.problems = list(problems)
        """Its faults and warnings. A cause that several settings share is listed once."""
        self.p_value: float | None = self._report["p_value"]
        """The chance of so good a best setting if none had an edge. None if there is no test."""
        self.winner: dict[str, Any] | None = deepcopy(self._report["winner"])
        """The values of the best setting, but only if it beats holding by more than luck."""

    def __repr__(self) -> str:
        return "\n".join([*self._report["answers"], *self._report["notes"]])

    def settings(self) -> "DataFrame":
        """Return a row for each setting, in the grid's order, with its values as the index."""
        return frames.of_settings(self._report["settings"])

    def equity(self) -> "DataFrame":
        """Return the worth at each close, with a row for each day and a column for each setting."""
        return frames.by_setting(self._trial.days, self._trial.values, self._trial.equity)

    def report(self, *, html: str | PathLike[str] | None = None) -> dict[str, Any]:
        """Return what `trader sweep --json` prints and, with `html`, write its page there."""
        if html is not None:
            from trader_core.report.page import render_sweep

            write_page(page_of(html), render_sweep(self._report, self.problems))
        return deepcopy(self._report)


def sweep_of(settings: GridSetup, first: date, last: date, progress: Progress) -> Sweep:
    setup = settings.setup
    swept = sweep(setup, first, last, progress, meanwhile=spa_test)
    with closing(swept.prices.database):
        prices = RecordedPrices(swept.prices, swept.symbols)
        held = prices.holding(np.ones(len(swept.symbols), bool), prices.days[0], prices.days[-1])
    if held is None or len(swept.days) < 2:
        raise InputError(f"The book's symbols have no two days of prices from {first} to {last}.")
    found, tried = swept.problems_of_settings, np.flatnonzero(swept.equity[:, 0] >= 0).tolist()
    while tried:
        trial = Trial(
            setup.books[0].name, swept.days, [settings.values[at] for at in tried],
            [any(problem.fault for problem in found[at].listed()) for at in tried],
            swept.equity[tried], swept.cash[tried], *held, setup.made_up,
        )  # fmt: skip
        named = [tried[at] for at in trial.named]
        if not (
            refused := [n for n in named if not swept.vetting.passes(setup.books[n], found[n])]
        ):
            problems = [*swept.problems, *_once_each(settings.values, found)]
            return Sweep(trial, sorted(problems, key=lambda problem: not problem.fault))
        tried = [at for at in tried if at not in refused]
    raise InputError("\n".join(map(str, _once_each(settings.values, found)[:_MOST_CAUSES])))


def _once_each(values: Sequence[Values], of_each: Sequence[Problems]) -> list[Problem]:
    """Name each cause with the first setting that met it, and the number of others."""
    met: dict[Problem, list[Values]] = {}
    merged, found = Problems(), [problems.listed() for problems in of_each]
    for setting, problems in zip(values, found, strict=True):
        for problem in problems:
            met.setdefault(replace(problem, symbols=()), []).append(setting)
    for problem in (problem for problems in found for problem in problems):
        first, *others = met[replace(problem, symbols=())]
        more = f", and {len(others):,} more" * bool(others)
        which = "all settings" if len(others) + 1 == len(values) else label(first) + more
        merged.extend([replace(problem, book=problem.book and f"{problem.book} ({which})")])
    return merged.listed()
