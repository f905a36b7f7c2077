"""A config with its plugins, on which to run backtests and days."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from trader_core.api.cycle import Cycle, Problem
from trader_core.api.errors import InputError
from trader_core.api.plugin import Plugin
from trader_core.common.clock import Clock, utc_now
from trader_core.common.progress import Progress, silently
from trader_core.config.build import Builder, tries_file_in
from trader_core.config.file import ConfigFile
from trader_core.config.grid import settings_of
from trader_core.config.registry import class_source
from trader_core.engine.backtest import Backtest, backtest
from trader_core.engine.run import observed, run
from trader_core.gateway.estimates import Confirm, Estimates
from trader_core.journal.failed_runs import forget_failed_run
from trader_core.report.consent import notes_on_backtest
from trader_core.report.tries import tries_report
from trader_core.research.arguments import (
    Day,
    Names,
    as_list,
    grid_as_lists,
    parse_day,
    parse_dollars,
    parse_names,
    parse_path,
    parse_span,
    without_numpy,
)
from trader_core.research.publishing import (
    add_to_the_last_run,
    page_of,
    publish_a_failed_run,
    rewrite_page,
)
from trader_core.research.results import Results, backtest_results, open_journal
from trader_core.research.sweeps import Sweep, run_sweep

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
            settings = ConfigFile(without_numpy(settings), parse_path(folder))
        self._config = settings
        self._plugins = as_list(plugins)
        class_source(self._plugins)  # Raises now if one of them is not a plugin class.

    def __repr__(self) -> str:
        return f"<Project with the books {', '.join(self.books)}>"

    @classmethod
    def load(cls, path: AnyPath = "trader.toml", *, plugins: Sequence[type[Plugin]] = ()) -> Self:
        """Read a config file."""
        return cls(ConfigFile.read(parse_path(path)), plugins=plugins)

    @property
    def books(self) -> list[str]:
        """The names of all books in the config."""
        return list(self._config.tables.books)

    @property
    def journal(self) -> Path:
        """The path of the journal that daily runs write to."""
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
        memory_test: bool = True,
        warn: bool = True,
        progress: Progress = silently,
    ) -> Results:
        """Take books through past days: by default those that follow a rule.

        The results are saved only if `journal` names a file. Nothing is decided on the days to
        `skip`. A model is asked only what the reply store lacks or, with `fresh`, everything.
        New calls need `max_cost`, in dollars, or else `confirm`, which gets the estimates first
        and returns True to go ahead. Without `memory_test`, no blind twin is asked, and a real
        model gets no verdict. Faults give a warning, unless `warn` is false.
        """
        parse_span(first, last)
        span = parse_day(first), parse_day(last)
        skipped = frozenset(map(parse_day, as_list(skip)))
        limit = None if max_cost is None else parse_dollars(max_cost)
        builder = self._builder()
        setup = builder.for_backtest(parse_names("books", books) or None)
        consent = _consent(confirm, limit, partial(notes_on_backtest, builder, setup))
        asked = Backtest(
            *span, consent, progress, skipped, limit, fresh=fresh, memory_test=memory_test
        )
        path = None if journal is None else parse_path(journal)
        results = backtest_results(backtest(setup, asked, path))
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
        max_cost: Decimal | float | None = None,
        confirm: Confirm | None = None,
        warn: bool = True,
        progress: Progress = silently,
    ) -> Sweep:
        """Backtest a rule or portfolio book with every combination of the values in `grid`.

        A key is any of the book's table, as in `{"period": [7, 14], "limits.stop_loss_pct": [5]}`.
        It can also be "account.slippage_bps". `book` may be left out if only one follows a rule.
        Its sources run once, and `max_cost` and `confirm` allow their new calls as in `backtest`.
        Only their replies and the folder's tries are saved.
        """
        parse_span(first, last)
        span = parse_day(first), parse_day(last)
        settings = settings_of(self._builder(), book, grid_as_lists(grid))
        limit = None if max_cost is None else parse_dollars(max_cost)
        consent = _consent(confirm, limit, lambda estimates: [])
        swept = run_sweep(settings, Backtest(*span, consent, progress, max_cost=limit))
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

        `as_of` acts as at that day's close. A `dry_run` records and sends nothing, but still asks
        models. `real_money` allows an account that is not a paper one. `clock` gives the present,
        with a time zone. Set it only to test against a mock broker.
        """
        day = None if as_of is None else parse_day(as_of)
        path = parse_path(journal or self.journal)
        page = page_of(self._config, path)

        @contextmanager
        def publishing_a_failure() -> Iterator[None]:
            try:
                yield
            except Exception as error:
                if not dry_run:
                    publish_a_failed_run(path, page, error, clock())
                raise

        def run_day() -> Cycle:
            with publishing_a_failure():
                return run(
                    builder.for_run(write_cache=not dry_run),
                    path,
                    as_of=day,
                    dry_run=dry_run,
                    real_money=real_money,
                    clock=clock,
                    progress=progress,
                )

        def run_day_and_rewrite_page() -> Cycle:
            cycle = run_day()
            forget_failed_run(path)
            return replace(cycle, problems=[*cycle.problems, *rewrite_page(path, page)])

        with publishing_a_failure():
            builder = self._builder()
            observers = [] if dry_run else builder.observers()
        if dry_run:
            return run_day()
        cycle = observed(observers, day or clock().date(), run_day_and_rewrite_page)
        if late := [problem for problem in cycle.problems if problem.code == "observer_failed"]:
            add_to_the_last_run(path, late)
            rewrite_page(path, page)
        return cycle

    def results(self) -> Results:
        """Open the journal of daily runs."""
        return open_journal(self.journal)

    def tries(self) -> list[dict[str, Any]]:
        """Return each setup that was tried on past days in the folder, as `trader tries` does."""
        return tries_report(tries_file_in(self._config.folder))

    def _builder(self) -> Builder:
        """Return a new `Builder`, which makes the config's books and feeds from fresh plugins."""
        return Builder(self._config, [class_source(self._plugins)] if self._plugins else [])


def _consent(
    confirm: Confirm | None, max_cost: Decimal | None, notes: Callable[[Estimates], list[str]]
) -> Confirm:
    """Return what allows new calls: `confirm`, or else a `max_cost`. It adds `notes` first."""

    def allows(estimates: Estimates) -> bool:
        estimates.notes = notes(estimates)
        if confirm:
            return confirm(estimates)
        if max_cost is None:
            advice = "This needs new model calls. Allow them with max_cost or confirm."
            raise InputError(f"{estimates}\n{advice}")
        return True

    return allows


def _warn_of_faults(command: str, problems: Sequence[Problem]) -> None:
    """Issue one Python warning that gives the first fault and counts the rest, if there are any."""
    faults = [problem for problem in problems if problem.fault]
    if not faults:
        return
    message = f"The {command} had faults. {faults[0]}"
    if len(faults) > 1:
        message += f" `problems` has {len(faults) - 1:,} more."
    warnings.warn(message, stacklevel=3)
