"""Runs an agent without any model: on made-up replies, or on those that a journal has."""

import json
from collections.abc import Callable, Mapping
from threading import Event
from typing import Any

from trader_core.agents.chat import start_agent
from trader_core.agents.conversation import Agent, Conversation, WantedCall
from trader_core.agents.tools import AgentData, ResultLog
from trader_core.api.decision import Decision
from trader_core.api.model import Reply, ToolCall
from trader_core.common.own_data import refusing_calls
from trader_core.config.setup import Endpoint
from trader_core.journal.calls import Question

_CHECK_SECONDS = 0.05
_DEEPEST_SAMPLE = 8
_SAMPLES = {"number": 1, "integer": 1, "boolean": True, "null": None}


def rehearse(
    agent: Agent,
    question: Question,
    data: AgentData,
    reply_to: Callable[[WantedCall], Reply | Decision],
) -> Conversation:
    """Take an agent through one question, and return the conversation once it has ended.

    `reply_to` gives each call's reply, or its fault. Nothing is recorded.
    """
    wake = Event()
    conversation = Conversation(agent, question, wake, is_live=data.is_live)
    start_agent(conversation, data, ResultLog())
    try:
        while not conversation.has_ended():
            wake.wait(_CHECK_SECONDS)
            wake.clear()
            for future, result in conversation.run_jobs():
                conversation.hand_over(future, result)
            while conversation.wanted:
                wanted = conversation.wanted.popleft()
                if isinstance(reply := reply_to(wanted), Decision):
                    conversation.fail(reply)
                else:
                    conversation.hand_over(wanted.reply, reply)
    finally:
        conversation.close()
    return conversation


def models_that_need_tools(agent: Agent, question: Question, data: AgentData) -> set[str]:
    """Return the models to which the agent gives tools or several turns, in a rehearsal."""
    models = set()

    def reply_to(wanted: WantedCall) -> Reply:
        if wanted.messages.needs_tools:
            models.add(wanted.model)
        return made_up_reply(wanted, question)

    with refusing_calls(type(agent.strategy)):
        rehearse(agent, question, data, reply_to)
    return models


def lacks_tools(endpoint: Endpoint) -> Decision:
    """Return the faulted HOLD of an agent that needs more than this model's plugin takes."""
    return Decision.faulted(
        "no_tools",
        f"Not asked: this agent uses tools or several messages, which {endpoint.model.stamp()} "
        f"of [models.{endpoint.name}] does not take. Choose a provider that does.",
    )


def made_up_reply(wanted: WantedCall, question: Question, *, use_tools: bool = False) -> Reply:
    """Return a reply that fits a call's schema or, without one, that of the whole decision.

    With `use_tools`, it first calls each tool that is offered.
    """
    messages, symbol = wanted.messages, question.subjects[0]
    must_call = messages.tool_choice not in ("auto", "none")
    may_call = use_tools and not any(turn.role == "tool" for turn in messages.later)
    if messages.tools and (must_call or may_call):
        named = [tool for tool in messages.tools if tool.name == messages.tool_choice]
        calls = [
            ToolCall(f"call_{at}", tool.name, json.dumps(_sample(tool.parameters, symbol)))
            for at, tool in enumerate(named or messages.tools)
        ]
        return Reply("", "tool_use", tool_calls=calls)
    return Reply(json.dumps(_sample(wanted.schema or question.prompt.schema, symbol)))


def _sample(schema: Mapping[str, Any], text: str) -> Any:
    """Return a value that fits a JSON schema, with `text` for each string that is free."""

    def value(part: Mapping[str, Any], depth: int) -> Any:
        if depth > _DEEPEST_SAMPLE:
            return None
        if "$ref" in part:
            return value(schema["$defs"][part["$ref"].rpartition("/")[2]], depth + 1)
        if choices := part.get("anyOf") or part.get("oneOf"):
            return value(choices[0], depth + 1)
        if "const" in part or "enum" in part:
            return part.get("enum", [part.get("const")])[0]
        kind = part.get("type", "object" if "properties" in part else "string")
        kind = kind[0] if isinstance(kind, list) else kind
        if kind == "object":
            return {key: value(one, depth + 1) for key, one in part.get("properties", {}).items()}
        if kind == "array":
            return [value(part.get("items", {}), depth + 1)]
        if part.get("format") == "date":
            return "2020-01-02"
        return max(part["minimum"], 1) if "minimum" in part else _SAMPLES.get(kind, text)

    return value(schema, 0)
