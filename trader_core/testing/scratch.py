"""The real runner, on made-up data in a folder of its own."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from types import ModuleType
from typing import Any

from trader_core.api.bars import History
from trader_core.api.cycle import Cycle, Problem
from trader_core.api.hookspecs import hookimpl
from trader_core.api.plugin import Plugin
from trader_core.config.build import Setup
from trader_core.config.registry import KINDS, Source
from trader_core.engine.backtest import backtest
from trader_core.engine.run import run
from trader_core.journal.decisions import Filter, find_decisions, find_fills
from trader_core.journal.store import reading
from trader_core.report.records import decision_record, explain_decision, fill_record
from trader_core.testing.builders import MadeUpData
from trader_core.testing.scripted import ScriptedModel

_GIVEN_TABLES = {
    "[data]": 'bars = "made_up"\nnews = "made_up"\nanalyst = "made_up"\nearnings = "made_up"',
    "[models.scripted]": 'provider = "scripted"',
    "[account]": "slippage_bps = 0",
}


class Scratch:
    """Fill `bars`, `configure` the books, then `run` or `backtest`. Results are plain dicts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = ScriptedModel()
        self._data = MadeUpData()
        self.bars, self.news = self._data.bars, self._data.news
        self.ratings, self.earnings = self._data.ratings, self._data.earnings
        self._plugins: list[type[Plugin]] = []
        self.journal = folder / "trader.db"
        """The one that was written last."""

    def install(self, *plugins: type[Plugin]) -> None:
        """Offer classes that no installed package offers, in place of earlier ones of that name."""
        names = {plugin.name for plugin in plugins}
        self._plugins = [*(old for old in self._plugins if old.name not in names), *plugins]

    def configure(self, toml: str) -> None:
        """Write the config. By default it has the made-up feed, `scripted` and no costs."""
        given = (f"{table}\n{keys}" for table, keys in _GIVEN_TABLES.items() if table not in toml)
        (self.folder / "trader.toml").write_text("\n\n".join([toml, *given]), encoding="utf-8")

    def run(self, day: date | None = None) -> Cycle:
        """One day, as at its close; by default the last that has a bar."""
        self.journal = self.folder / "trader.db"
        return run(self._setup(), self.journal, as_of=day or self._span()[1])

    def backtest(
        self, first: date | None = None, last: date | None = None, *, skip: Sequence[date] = ()
    ) -> list[Problem]:
        """Every book, by default over all the bars."""
        setup, span, self.journal = self._setup(), self._span(), self.folder / "backtest.db"
        first, last = first or span[0], last or span[1]
        return backtest(setup, self.journal, first, last, books=setup.book_names, skip=skip)

    def decisions(self, *books: str) -> list[dict[str, Any]]:
        with reading(self.journal) as journal:
            return [decision_record(row) for row in find_decisions(journal, Filter(books))]

    def trades(self, *books: str) -> list[dict[str, Any]]:
        with reading(self.journal) as journal:
            return [fill_record(row) for row in find_fills(journal, Filter(books))]

    def why(self, decision: int) -> dict[str, Any]:
        with reading(self.journal) as journal:
            return explain_decision(journal, decision)

    def _span(self) -> tuple[date, date]:
        series = [bars.bars if isinstance(bars, History) else bars for bars in self.bars.values()]
        days = [bars.day(row) for bars in series for row in (0, -1)]
        return min(days, default=date.max), max(days, default=date.max)

    def _setup(self) -> Setup:
        plugins = [*self._plugins, self._data.feed(), self.model.provider()]
        module = ModuleType("scratch")
        for hook, base in KINDS.values():
            offered = [plugin for plugin in plugins if issubclass(plugin, base)]
            setattr(module, hook, hookimpl(lambda offered=offered: offered))
        return Setup(self.folder / "trader.toml", [Source("scratch", "the test", lambda: module)])
