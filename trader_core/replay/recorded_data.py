"""What an agent may read when it is run again: the results that its tools gave the first time."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from trader_core.agents.tools import arguments_of_a_section
from trader_core.api.errors import InputError
from trader_core.api.market import Market
from trader_core.api.section import Section
from trader_core.config.registry import Registry
from trader_core.journal.conversations import ToolResult
from trader_core.prompt.template import NOT_AVAILABLE, render_block


def _no_market() -> Market:
    raise InputError("The market is not in the journal.")


class RecordedData:
    """One conversation's recorded tool results. It is an `AgentData`."""

    is_live = False

    def __init__(
        self,
        registry: Registry,
        results: Iterable[ToolResult],
        market: Callable[[], Market] = _no_market,
    ) -> None:
        self._registry = registry
        self.market = market
        self._results: dict[tuple[str, str], deque[ToolResult]] = defaultdict(deque)
        results = list(results)
        reading = {result.name for result in results if result.own_data}
        self._self_contained = {result.name for result in results} - reading
        for result in results:
            self._results[result.name, result.arguments].append(result)

    def section(self, name: str) -> type[Section]:
        """Return the installed section of that name."""
        kind: type[Section] = self._registry.find("section", name)
        return kind

    def read_section(self, name: str, symbol: str) -> ToolResult:
        """Return what the section showed on a symbol."""
        return self._recorded(name, arguments_of_a_section(symbol))

    def in_place_of(self, name: str, arguments: str, *, holds_state: bool) -> ToolResult | None:
        """Return a function's recorded result, or None to have it run.

        It is run if it holds state, and was seen to read nothing from outside the decision.
        """
        if holds_state and name in self._self_contained:
            return None
        return self._recorded(name, arguments)

    def _recorded(self, name: str, arguments: str) -> ToolResult:
        """Return the next recorded result of that use, or else "not available"."""
        recorded = self._results[name, arguments]
        if not recorded:
            return ToolResult(name, arguments, NOT_AVAILABLE)
        result = recorded.popleft() if len(recorded) > 1 else recorded[0]
        return result._replace(own_data=None)


def worded_today(registry: Registry, result: ToolResult) -> tuple[str, str]:
    """Return the stamp of the installed section behind a result, and its text for those facts."""
    assert result.section
    kind = registry.find("section", result.name)
    section = kind(kind.Config.model_validate(result.section["settings"]))
    return kind.stamp(), render_block(section, result.section.get("facts"))
