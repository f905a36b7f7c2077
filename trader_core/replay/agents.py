"""Runs recorded agents again for a replay, with the results that their tools gave at the time."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property, lru_cache, partial
from typing import Any

from trader_core.agents.runner import AgentRunner
from trader_core.agents.tools import sorted_json
from trader_core.api.market import Market
from trader_core.api.strategy import ModelStrategy, further_models
from trader_core.common.json_text import dump, load
from trader_core.common.problems import Problems
from trader_core.common.progress import Tick, silently
from trader_core.config.build import Builder
from trader_core.config.code import code_fingerprint
from trader_core.config.setup import Endpoint
from trader_core.engine.market_data import MarketData
from trader_core.engine.past import load_past
from trader_core.gateway.gateway import Gateway
from trader_core.journal.calls import Answer, Question
from trader_core.journal.conversations import ToolResult
from trader_core.journal.journal import Journal
from trader_core.prompt.template import NOT_AVAILABLE
from trader_core.replay.originals import Original
from trader_core.replay.recorded_data import RecordedData, worded_today
from trader_core.replay.verify import template_today
from trader_core.report.conversations import calls_behind

_USUAL_TIMEOUT_SECONDS = 60


def agent_of(
    builder: Builder, template: Mapping[str, Any]
) -> tuple[ModelStrategy, list[Endpoint], str | None]:
    """Return a recorded template's agent as installed, its further models and its code's hash.

    Raise `InputError` if the plugin or one of those [models] tables is gone.
    """
    return _agent_of(builder, dump({**template, "sections": []}))


@lru_cache(16)
def _agent_of(builder: Builder, template: str) -> tuple[ModelStrategy, list[Endpoint], str | None]:
    strategy = template_today(builder.registry, load(template)).strategy
    further = list(map(builder.endpoint, further_models(strategy)))
    return strategy, further, code_fingerprint(type(strategy))


def with_its_bounds(builder: Builder, book: str, strategy: ModelStrategy) -> ModelStrategy:
    """Return a recorded agent with the `max_calls` that its book has today, if it has any."""
    table = builder.tables.books.get(book)
    if not (table and "max_calls" in table.rest):
        return strategy
    return type(strategy)(strategy.config.model_copy(update={"max_calls": table.rest["max_calls"]}))


class ReplayedAgents:
    """Asks a replay's questions of agents, and notes where a tool was asked something new."""

    def __init__(self, builder: Builder, journal: Journal) -> None:
        self._builder, self._journal = builder, journal
        self.paid_for: list[Answer] = []
        """The answer of each new call."""
        self.new_tool_calls: list[dict[str, Any]] = []
        """The decision's `id`, the `tool` and the `arguments` of each use that was not recorded."""

    def ask(
        self,
        gateway: Gateway,
        endpoint: Endpoint,
        asked: Sequence[tuple[Question, Original]],
        tick: Tick,
    ) -> list[Answer]:
        """Return the answers to questions of one book and template, whose model is `endpoint`."""
        questions = [question for question, _ in asked]
        strategy, further, code = agent_of(self._builder, questions[0].prompt.template)
        strategy = with_its_bounds(self._builder, questions[0].book, strategy)
        table = self._builder.tables.books.get(questions[0].book)
        seconds = (table.rest if table else {}).get("timeout_seconds", _USUAL_TIMEOUT_SECONDS)
        runner = AgentRunner(gateway, strategy, [endpoint, *further], seconds, code)
        data = [self._data(question, original) for question, original in asked]
        answers = runner.ask(questions, data, 1, tick)
        self.paid_for += runner.paid_for
        for (_, original), answer in zip(asked, answers, strict=True):
            known = set(self._tool_uses(original.opinion.answer.call))
            self.new_tool_calls += [
                {"id": original.id, "tool": name, "arguments": arguments}
                for name, arguments, result in dict.fromkeys(self._tool_uses(answer.call))
                if (name, arguments, result) not in known
            ]
        return answers

    def _data(self, question: Question, original: Original) -> RecordedData:
        """Return what the agent may read. A section that the question has changed changes too."""
        stamps = {part["stamp"] for part in question.prompt.template["sections"]}
        kept = {stamp.rpartition("@")[0] for stamp in stamps}
        registry = self._builder.registry

        def changed(result: ToolResult) -> ToolResult:
            if result.section and result.name == question.prompt.template["strategy"].get(
                "without"
            ):
                return result._replace(text=NOT_AVAILABLE, section=None)
            if result.section and result.name in kept and result.section["stamp"] not in stamps:
                return result._replace(text=worded_today(registry, result)[1], section=None)
            return result

        results = self._journal.conversations.results(original.opinion.answer.call or 0)
        return RecordedData(registry, map(changed, results), partial(self._market, original.day))

    def _tool_uses(self, conversation: int | None) -> Iterator[tuple[str, str, str | None]]:
        """Yield the name and the arguments of each use of a tool in a conversation.

        A tool that the agent has run by itself comes with its result, which may be a later day's.
        """
        if not (whole := self._journal.calls.get(conversation or 0)):
            return
        results = self._journal.conversations.results(whole.id)
        yield from ((result.name, result.arguments, None) for result in results)
        run_here = {result.name for result in results}
        for call in calls_behind(self._journal, whole):
            for use in call["tools"]:
                if use["name"] not in run_here:
                    yield use["name"], sorted_json(use["arguments"]), use["result"]

    def _market(self, day: date) -> Market:
        """Return the market of a past day, from the config's feed."""
        return self._bars.at_close(day).for_sections

    @cached_property
    def _bars(self) -> MarketData:
        """The bars of the journal's days. They are loaded only if an agent reads the market."""
        span = self._journal.days.span()
        assert span
        return load_past(self._builder.for_market(), *span, (), silently, Problems())[0]
