"""Runs a sweep, and holds its results."""

from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from trader_core.analysis.members import MemberCoverage, coverage_of, holding_members
from trader_core.analysis.prices import RecordedPrices
from trader_core.analysis.tuning import SweepReturns, spa_test
from trader_core.api.bars import Series
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.common.problems import Problems
from trader_core.config.grid import GridSetup, Values, label
from trader_core.config.setup import Setup
from trader_core.engine.backtest import Backtest
from trader_core.engine.sweep import SweepOutcome, sweep
from trader_core.report.sweep import sweep_report
from trader_core.research import frames
from trader_core.research.arguments import check_page_path
from trader_core.research.publishing import write_page

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_CAUSES = 5


class Sweep:
    """How each setting of a book did, and whether the best was more than lucky."""

    def __init__(self, trial: SweepReturns, problems: Sequence[Problem]) -> None:
        self._trial = trial
        self._report = sweep_report(trial)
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
        return frames.from_settings(self._report["settings"])

    def equity(self) -> "DataFrame":
        """Return the worth at each close, with a row for each day and a column for each setting."""
        return frames.by_setting(self._trial.days, self._trial.values, self._trial.equity)

    def report(self, *, html: str | PathLike[str] | None = None) -> dict[str, Any]:
        """Return what `trader sweep --json` prints and, with `html`, write its page there."""
        if html is not None:
            from trader_core.report.page import render_sweep

            write_page(check_page_path(html), render_sweep(self._report, self.problems))
        return deepcopy(self._report)


def run_sweep(settings: GridSetup, asked: Backtest) -> Sweep:
    """Backtest each setting, and judge them against holding the book's symbols.

    The best setting and each year's choice get all the checks of a strategy, such as for looking
    ahead. Any that fails them is dropped, and the rest are judged again. Raise InputError if no
    setting is left.
    """
    setup, first, last = settings.setup, asked.first, asked.last
    swept = sweep(setup, settings.accounts, asked, meanwhile=spa_test)
    with closing(swept.prices.database):
        held, members = _baseline(setup, swept)
    if held is None or len(swept.days) < 2:
        raise InputError(f"The book's symbols have no two days of prices from {first} to {last}.")
    holding_returns, symbols_held = held
    found = swept.problems_of_settings
    kept = np.flatnonzero(swept.equity[:, 0] >= 0).tolist()  # A setting that failed has NaN.
    while kept:
        trial = SweepReturns(
            book=setup.books[0].name,
            days=swept.days,
            values=[settings.values[at] for at in kept],
            faulted=[any(problem.fault for problem in found[at].listed()) for at in kept],
            equity=swept.equity[kept],
            cash=swept.cash[kept],
            holding=holding_returns,
            symbols=symbols_held,
            made_up=setup.made_up,
            members=members,
            sources=swept.sources,
            grid=settings.grid,
        )
        named = [kept[at] for at in trial.named]
        refused = [at for at in named if not swept.vetting.passes(setup.books[at], found[at])]
        if not refused:
            problems = [*swept.problems, *_merge_problems(settings.values, found)]
            return Sweep(trial, sorted(problems, key=lambda problem: not problem.fault))
        kept = [at for at in kept if at not in refused]
    causes = _merge_problems(settings.values, found)[:_MOST_CAUSES]
    raise InputError("\n".join(map(str, causes)))


def _baseline(
    setup: Setup, swept: SweepOutcome
) -> tuple[tuple[Series, int] | None, MemberCoverage | None]:
    """Return the result of holding the book's symbols, and how far prices covered the members."""
    prices = RecordedPrices(swept.prices, None if setup.market.members else swept.symbols)
    first, last = prices.days[0], prices.days[-1]
    of_the_book = prices.columns_of(swept.symbols)
    if not setup.market.members:
        return prices.holding(of_the_book, first, last), None
    held = holding_members(prices, of_the_book & ~prices.excluded, first, last)
    return held, None if setup.books[0].universe else coverage_of(prices, first, last)


def _merge_problems(values: Sequence[Values], of_each: Sequence[Problems]) -> list[Problem]:
    """Merge the problems of all settings into one list, in which each cause appears once.

    Each is labelled with the first setting that met it, and the number of others. `values` and
    `of_each` have each setting's values and its problems, in the same order.
    """
    found = [problems.listed() for problems in of_each]
    settings_by_cause: dict[Problem, list[Values]] = {}
    for setting, problems in zip(values, found, strict=True):
        for problem in problems:
            settings_by_cause.setdefault(replace(problem, symbols=()), []).append(setting)
    merged = Problems()
    for problem in chain.from_iterable(found):
        first, *others = settings_by_cause[replace(problem, symbols=())]
        if len(others) + 1 == len(values):
            which = "all settings"
        elif others:
            which = f"{label(first)}, and {len(others):,} more"
        else:
            which = label(first)
        book = f"{problem.book} ({which})" if problem.book else problem.book
        merged.extend([replace(problem, book=book)])
    return merged.listed()
