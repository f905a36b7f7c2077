"""Checks an agent's conversation: that all of it is unaltered, and that the agent asks it again."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Literal

from trader_core.agents.conversation import Agent, WantedCall
from trader_core.agents.rehearsal import rehearse
from trader_core.api.decision import Decision
from trader_core.api.errors import InputError
from trader_core.api.model import Reply
from trader_core.api.strategy import ModelStrategy
from trader_core.common.json_text import digest
from trader_core.common.own_data import refusing_calls
from trader_core.config.registry import Registry
from trader_core.journal.calls import Call, Question
from trader_core.journal.journal import Journal
from trader_core.prompt.template import Prompt
from trader_core.replay.recorded_data import RecordedData, worded_today

_SECONDS = 60
_NOT_RECORDED = Decision.faulted("not_recorded", "The journal has no reply to this call.")


def reworded_section(journal: Journal, registry: Registry, conversation: Call) -> str | None:
    """Return a cause if a section that was used as a tool now words its stored facts otherwise."""
    for result in journal.conversations.results(conversation.id):
        with suppress(InputError):  # Its plugin is gone.
            if result.section:
                stamp, text = worded_today(registry, result)
                if stamp == result.section["stamp"] and text != result.text:
                    return f"{stamp} now words the facts of a tool's result differently"
    return None


def ask_again(
    journal: Journal,
    registry: Registry,
    strategy: ModelStrategy,
    conversation: tuple[Call, Prompt],
    calls: Sequence[Call],
) -> Literal["the same", "otherwise", "unknown"]:
    """Run an agent on its recorded replies and results, and tell how it asks this time.

    That is unknown if it needs what the journal lacks. It may open no connection of its own.
    """
    whole, prompt = conversation
    left = defaultdict(list)
    for call in calls:
        left[call.prompt_hash, digest(journal.calls.schema(call))].append(call)

    def reply_to(wanted: WantedCall) -> Reply | Decision:
        alike = left[wanted.messages.prompt_hash, digest(wanted.schema)]
        alike.sort(key=lambda call: journal.calls.model(call)["name"] != wanted.model)
        if not alike or (outcome := alike.pop(0).outcome).reply is None:
            return _NOT_RECORDED
        return outcome.answer().reply or _NOT_RECORDED

    records = [journal.calls.model(call) for call in (whole, *calls)]
    models = {record["name"]: record["model"] for record in records}
    models |= {name: name for name in strategy.config.models if name not in models}
    day, subjects = date.fromisoformat(whole.day), tuple(whole.subjects.split())
    question = Question(whole.key, whole.book, day, subjects, prompt)
    data = RecordedData(registry, journal.conversations.results(whole.id))
    with refusing_calls(type(strategy)):
        strategy = type(strategy)(strategy.config.model_copy(update={"max_calls": len(calls) + 1}))
        again = rehearse(Agent(strategy, models, _SECONDS), question, data, reply_to)
    has_the_same_end = whole.outcome.reply is None or again.text == whole.outcome.reply
    if has_the_same_end and not any(left.values()):
        return "the same"
    return "otherwise" if again.fault in (None, _NOT_RECORDED) else "unknown"
