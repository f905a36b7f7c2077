"""What an agent may read in a run or a backtest: the day's market, and any section."""

from trader_core.agents.tools import section_result
from trader_core.api.errors import InputError
from trader_core.api.market import Market
from trader_core.api.section import Section
from trader_core.common.problems import Problems
from trader_core.config.setup import ModelBookSetup
from trader_core.deciders.decider import BookDay
from trader_core.deciders.prompts import gather_blocks, missing_section, past_decisions
from trader_core.journal.conversations import ToolResult
from trader_core.journal.journal import Journal
from trader_core.prompt.sections import Block, Gatherer
from trader_core.prompt.template import Template


class DayData:
    """One book's day as its agent can see it. It is an `AgentData`."""

    def __init__(
        self, book: ModelBookSetup, day: BookDay, journal: Journal, problems: Problems
    ) -> None:
        self._book, self._day, self._journal, self._problems = book, day, journal, problems
        self.is_live = day.market.as_of.live

    def market(self) -> Market:
        """Return the market as sections see it."""
        return self._day.market.for_sections

    def section(self, name: str) -> type[Section]:
        """Return a section's class. Raise `InputError` if the book cannot use it."""
        return type(self._book.tool_slot(name).section)

    def read_section(self, name: str, symbol: str) -> ToolResult:
        """Gather a section's block on a symbol. A required one with nothing to show raises."""
        slot, day = self._book.tool_slot(name), self._day
        dataset = day.market.dataset
        known = {*day.market.universe, *day.book.positions, *dataset.watched, dataset.benchmark}
        if name in self._book.without_sections:
            block = Block(error="the book goes without this section")
        elif symbol not in known:
            block = Block(error="that is none of the book's symbols")
        else:
            template = Template(self._book.template.strategy, [slot])
            past = past_decisions(day, [symbol], self._journal)
            blocks = gather_blocks(template, day, past, Gatherer())[symbol]
            if fault := missing_section(template, blocks):
                raise InputError(fault.reason)
            block = blocks[name]
            for failure in day.market.feeds.of(symbol).failures:
                self._problems.warn("feed_failed", failure, symbol=symbol)
        if block.failed:
            self._problems.warn("section_failed", f"Section {name}: {block.error}", symbol=symbol)
        return section_result(slot.section, symbol, block, is_live=self.is_live)

    def in_place_of(self, name: str, arguments: str, *, holds_state: bool) -> None:
        """Return None, so that each function is run."""
