"""What an agent must keep to. It is run on made-up facts and replies, and no model is called."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

from trader_core.agents.conversation import Agent, Conversation, WantedCall
from trader_core.agents.rehearsal import made_up_reply, rehearse
from trader_core.agents.tools import section_result
from trader_core.api.market import Market
from trader_core.api.model import Reply
from trader_core.api.section import Section
from trader_core.api.strategy import ModelStrategy, further_models
from trader_core.common.deadlines import outside_deadlines
from trader_core.common.own_data import own_data_of
from trader_core.config.registry import Registry
from trader_core.deciders.prompts import prompts_from
from trader_core.deciders.vetting.scenario import made_up_day
from trader_core.journal.calls import Question
from trader_core.journal.conversations import ToolResult
from trader_core.prompt.reply import parse_reply
from trader_core.prompt.sections import Block, sample_block
from trader_core.prompt.template import Slot, Template
from trader_core.testing.checks.contracts import CheckOptions
from trader_core.testing.checks.results import Check, NotTested, require
from trader_core.testing.markets import SYMBOL, made_up_scenarios

_DAYS = 400


class _MadeUpData:
    """A made-up market, and each section's first sample. It is an `AgentData`."""

    is_live = False

    def __init__(self, market: Market, options: CheckOptions) -> None:
        self._market, self._options = market, options

    def market(self) -> Market:
        return self._market

    def section(self, name: str) -> type[Section]:
        kind: type[Section] = (self._options.registry or Registry.load()).find("section", name)
        return kind

    def read_section(self, name: str, symbol: str) -> ToolResult:
        kind = self.section(name)
        try:
            section = kind(kind.Config())
        except ValueError:
            return ToolResult(name, "{}", Block().text)  # It has settings without defaults.
        return section_result(section, symbol, Block(sample_block(Slot(section))), is_live=False)

    def in_place_of(self, name: str, arguments: str, *, holds_state: bool) -> None:
        return None


def agent_checks(strategy: ModelStrategy, options: CheckOptions) -> Iterator[Check]:
    """Yield the checks of a strategy's `advise`."""

    def converse() -> tuple[Conversation, Counter[str]]:
        """Run the agent once. Return its conversation, and the hashes of its prompts."""
        [scenario] = made_up_scenarios(_DAYS, 1, (), options.tables)
        view = scenario.market_on(max(scenario.days))
        day = made_up_day(view, [SYMBOL], {}, Decimal(100_000))
        [prompt] = prompts_from(Template(strategy, []), day, {SYMBOL: {}})
        question = Question("", "NAME", view.day, (SYMBOL,), prompt)
        models = {name: name for name in (strategy.config.model, *further_models(strategy))}
        sent = Counter[str]()

        def reply_to(wanted: WantedCall) -> Reply:
            sent[wanted.messages.prompt_hash] += 1
            return made_up_reply(wanted, question, use_tools=True)

        agent = Agent(
            strategy, models if strategy.config.model else _AnyModel(models), options.seconds
        )
        with outside_deadlines():
            return rehearse(
                agent, question, _MadeUpData(view.for_sections, options), reply_to
            ), sent

    first = cache(converse)

    def returns_a_reply() -> None:
        conversation, _ = first()
        if conversation.fault and conversation.fault.fault == "invalid_tool_call":
            raise NotTested(
                f"no arguments could be made up for a tool. {conversation.fault.reason}"
            )
        require(not conversation.fault, conversation.fault.reason if conversation.fault else "")
        parsed = parse_reply(conversation.question.prompt, Reply(conversation.text or ""))
        require(
            not parsed.decision.fault,
            f"{parsed.decision.reason} Return the text of a call with schema=self.reply_schema().",
        )

    def asks_the_same() -> None:
        require(
            first()[1] == converse()[1],
            "Its prompts differ from one run to the next, so a repeated backtest would pay for "
            "them again. Keep the clock and chance out of them, and use `chat.day`.",
        )

    def reads_through_the_core() -> None:
        first()
        if what := own_data_of(type(strategy)):
            raise NotTested(
                f"it {what}, which no check can cut at the day decided on, so reports will call "
                "its books unchecked. Use `chat.section` or `chat.market`"
            )

    yield "its agent returns a reply", returns_a_reply
    yield "its agent asks the same twice", asks_the_same
    yield "its tools read through the core", reads_through_the_core


class _AnyModel(dict[str, str]):
    """Has every name, for an agent that is checked without a book to list its models."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> str:
        return name
