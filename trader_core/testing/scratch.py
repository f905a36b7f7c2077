"""The real engine, on made-up data in a folder of its own."""

import json
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

from trader_core.api.bars import History
from trader_core.api.cycle import Cycle, Problem
from trader_core.api.plugin import Plugin
from trader_core.research import Project, Results, open_journal
from trader_core.testing.markets import MadeUpData
from trader_core.testing.scripted import ScriptedModel

_GIVEN_TABLES = {
    "[data]": 'bars = "made_up"\nnews = "made_up"\nanalyst = "made_up"\nearnings = "made_up"',
    "[models.scripted]": 'provider = "scripted"',
    "[account]": "slippage_bps = 0",
}


class Scratch:
    """The real engine in a scratch folder, for tests.

    Fill `bars`, `configure` the books, then `run` or `backtest`. Results are plain dicts.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = ScriptedModel()
        self._data = MadeUpData()
        self.bars = self._data.bars
        self.news = self._data.news
        self.ratings = self._data.ratings
        self.earnings = self._data.earnings
        self.tables = self._data.tables
        self._plugins: list[type[Plugin]] = []
        self.journal = folder / "trader.db"
        """The journal that was written last."""

    def install(self, *plugins: type[Plugin]) -> None:
        """Make plugin classes usable in the config, without installing a package.

        Each replaces any class of its name that was given here before.
        """
        names = {plugin.name for plugin in plugins}
        self._plugins = [*(old for old in self._plugins if old.name not in names), *plugins]

    def configure(self, toml: str) -> None:
        """Write `toml` as the config, and add defaults for the tables that it lacks.

        Those are the made-up feed for all data, a model named `scripted`, and no slippage.
        """
        tables = {**_GIVEN_TABLES, "[feeds.made_up]": f"tables = {json.dumps(list(self.tables))}"}
        given = (f"{table}\n{keys}" for table, keys in tables.items() if table not in toml)
        (self.folder / "trader.toml").write_text("\n\n".join([toml, *given]), encoding="utf-8")

    def run(self, day: date | None = None) -> Cycle:
        """Run one day, as at its close; by default the last that has a bar."""
        self.journal = self.folder / "trader.db"
        return self._project().run(day or self._span()[1], journal=self.journal)

    def backtest(
        self, first: date | None = None, last: date | None = None, *, skip: Sequence[date] = ()
    ) -> list[Problem]:
        """Backtest every book, by default over all the bars, and return the faults and warnings.

        Nothing is decided on the days in `skip`.
        """
        project = self._project()
        first_bar, last_bar = self._span()
        self.journal = self.folder / "backtest.db"
        return project.backtest(
            first or first_bar,
            last or last_bar,
            books=project.books,
            skip=skip,
            journal=self.journal,
            confirm=lambda estimates: True,
            warn=False,
            fresh=True,  # A model under test may have been changed since it last answered.
        ).problems

    @property
    def results(self) -> Results:
        """The journal that was written last, with its DataFrames."""
        return open_journal(self.journal)

    def decisions(self, *books: str) -> list[dict[str, Any]]:
        """Return the decisions of these books, or of all, as `trader decisions --json` does."""
        return list(self.results.records("decisions", books=books or None))

    def trades(self, *books: str) -> list[dict[str, Any]]:
        """Return the fills of these books, or of all, as `trader trades --json` does."""
        return list(self.results.records("trades", books=books or None))

    def why(self, decision: int) -> dict[str, Any]:
        """Return what lies behind the decision with this id, as `trader why --json` does."""
        return self.results.why(decision)

    def _span(self) -> tuple[date, date]:
        """Return the first and the last day on which any symbol has a bar."""
        series = [bars.bars if isinstance(bars, History) else bars for bars in self.bars.values()]
        days = [bars.day(row) for bars in series for row in (0, -1)]
        return min(days, default=date.max), max(days, default=date.max)

    def _project(self) -> Project:
        """Load the config, with the installed classes, the made-up feed and the scripted model."""
        plugins = [*self._plugins, self._data.feed(), self.model.provider()]
        return Project.load(self.folder / "trader.toml", plugins=plugins)
