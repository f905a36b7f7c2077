"""A config with its plugins, on which to run backtests and days."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, Self

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.skill import tests_among
from trader_core.api.cycle import Cycle, Problem
from trader_core.api.errors import InputError
from trader_core.api.plugin import Plugin
from trader_core.common.clock import Clock, utc_now
from trader_core.common.progress import Progress, silently
from trader_core.config.build import Builder
from trader_core.config.file import ConfigFile
from trader_core.config.grid import settings_of
from trader_core.config.registry import class_source
from trader_core.config.setup import ModelBookSetup, Setup
from trader_core.deciders.llm.estimates import Confirm, Estimates
from trader_core.engine.backtest import Backtest, backtest
from trader_core.engine.observers import observed
from trader_core.engine.run import run
from trader_core.report.power import what_can_be_learnt
from trader_core.research.arguments import (
    Day,
    Names,
    day_of,
    dollars_of,
    grid_of,
    listed,
    names_of,
    path_of,
    plain_settings,
    span_of,
)
from trader_core.research.publishing import rewrite_page
from trader_core.research.results import Results, open_journal, results_of
from trader_core.research.sweeps import Sweep, sweep_of

AnyPath = str | PathLike[str]


class Project:
    """A config, given as a dict with the tables and keys of trader.toml, or read with `load`.

    Each call builds the plugins anew, so it sees edits of plugin files and of price files.
    Every mistake raises `trader_core.InputError`, with the message that the command would print.
    """

    def __init__(
        self,
        settings: Mapping[str, Any] | ConfigFile,
        *,
        folder: AnyPath = ".",
        plugins: Sequence[type[Plugin]] = (),
    ) -> None:
        """Paths in the settings are relative to `folder`, as are .env, the cache and the replies.

        `plugins` are classes of your own, which the settings can then name.
        """
        if not isinstance(settings, Mapping | ConfigFile):
            raise InputError("Project takes a dict of settings. For a file, use Project.load.")
        if isinstance(settings, Mapping):
            settings = ConfigFile(plain_settings(settings), path_of(folder))
        self._config = settings
        self._plugins = listed(plugins)
        class_source(self._plugins)

    def __repr__(self) -> str:
        return f"<Project with the books {', '.join(self.books)}>"

    @classmethod
    def load(cls, path: AnyPath = "trader.toml", *, plugins: Sequence[type[Plugin]] = ()) -> Self:
        """Read a config file."""
        return cls(ConfigFile.read(path_of(path)), plugins=plugins)

    @property
    def books(self) -> list[str]:
        """The names of all books in the config."""
        return list(self._config.tables.books)

    @property
    def journal(self) -> Path:
        """The journal of daily runs."""
        return self._config.tables.journal

    def backtest(
        self,
        first: Day,
        last: Day,
        *,
        books: Names | None = None,
        skip: Iterable[Day] = (),
        journal: AnyPath | None = None,
        max_cost: Decimal | float | None = None,
        confirm: Confirm | None = None,
        fresh: bool = False,
        warn: bool = True,
        progress: Progress = silently,
    ) -> Results:
        """Take books through past days: by default those that follow a rule.

        The results are saved only if `journal` names a file. Nothing is decided on the days to
        `skip`. A model is asked only what the reply store lacks or, with `fresh`, everything.
        New calls need `max_cost`, in dollars, or else `confirm`, which gets the estimates first
        and returns True to go ahead. Faults give a warning, unless `warn` is false.
        """
        span_of(first, last)
        confirm = confirm or (_refuse_to_spend if max_cost is None else lambda estimates: True)
        asked = Backtest(
            day_of(first),
            day_of(last),
            frozenset(map(day_of, listed(skip))),
            None if max_cost is None else dollars_of(max_cost),
            fresh,
            lambda estimates: confirm(_with_what_it_can_show(estimates, setup)),
            progress,
        )
        setup = self._builder().for_backtest(names_of("books", books) or None)
        results = results_of(backtest(setup, asked, None if journal is None else path_of(journal)))
        if warn:
            _warn_of_faults("backtest", results.problems)
        return results

    def sweep(
        self,
        first: Day,
        last: Day,
        *,
        grid: Mapping[str, Any],
        book: str | None = None,
        warn: bool = True,
        progress: Progress = silently,
    ) -> Sweep:
        """Backtest a rule or portfolio book with every combination of the values in `grid`.

        A key is any of the book's table, as in `{"period": [7, 14], "limits.stop_loss_pct": [5]}`.
        `book` may be left out if only one follows a rule. Nothing is saved.
        """
        span_of(first, last)
        settings = settings_of(self._builder(), book, grid_of(grid))
        swept = sweep_of(settings, day_of(first), day_of(last), progress)
        if warn:
            _warn_of_faults("sweep", swept.problems)
        return swept

    def run(
        self,
        as_of: Day | None = None,
        *,
        dry_run: bool = False,
        real_money: bool = False,
        journal: AnyPath | None = None,
        clock: Clock = utc_now,
        progress: Progress = silently,
    ) -> Cycle:
        """Take every book through one day, as `trader run` does. This can trade and ask models.

        `clock` gives the present, with a time zone. Set it only to test against a mock broker.
        """
        builder, day = self._builder(), None if as_of is None else day_of(as_of)

        path, page = path_of(journal or self.journal), self._config.tables.report

        def one_day() -> Cycle:
            return run(
                builder.for_run(write_cache=not dry_run),
                path,
                as_of=day,
                dry_run=dry_run,
                real_money=real_money,
                clock=clock,
                progress=progress,
            )

        def with_its_page() -> Cycle:
            try:
                cycle = one_day()
            except Exception as error:
                rewrite_page(path, page, error)
                raise
            return replace(cycle, problems=[*cycle.problems, *rewrite_page(path, page)])

        if dry_run:
            return one_day()
        return observed(builder.observers(), day or clock().date(), with_its_page)

    def results(self) -> Results:
        """Open the journal of daily runs."""
        return open_journal(self.journal)

    def _builder(self) -> Builder:
        return Builder(self._config, [class_source(self._plugins)] if self._plugins else [])


def _warn_of_faults(what: str, problems: Sequence[Problem]) -> None:
    if faults := [problem for problem in problems if problem.fault]:
        more = f" `problems` has {len(faults) - 1:,} more." * (len(faults) > 1)
        warnings.warn(f"The {what} had faults. {faults[0]}{more}", stacklevel=3)


def _with_what_it_can_show(estimates: Estimates, setup: Setup) -> Estimates:
    tests = len(tests_among([book.name for book in setup.books]))
    asking = [book for book in setup.books if isinstance(book, ModelBookSetup)]
    one_by_one, yearly = (
        sum(not book.by_weight for book in asking),
        estimates.cost_for(TRADING_DAYS),
    )
    asked = setup.budget.daily_calls // one_by_one if one_by_one else None
    symbols = max(len(book.universe or setup.market.symbols) for book in asking)
    estimates.notes = [what_can_be_learnt(symbols, tests, yearly, asked)]
    if remembered := [f"{one.remembered:,} for {one.book}" for one in estimates if one.remembered]:
        estimates.notes.append(
            "Days before a model's knowledge cut-off count towards no verdict on its skill: "
            f"{', '.join(remembered)}."
        )
    return estimates


def _refuse_to_spend(estimates: Estimates) -> bool:
    advice = "This needs new model calls. Allow them with max_cost or confirm."
    raise InputError(f"{estimates}\n{advice}")
