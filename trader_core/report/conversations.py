"""The calls behind a decision, as `trader why` and the page show them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from trader_core.agents.tools import sorted_json
from trader_core.api.model import ToolCall
from trader_core.journal.calls import Call
from trader_core.journal.conversations import ToolResult
from trader_core.journal.journal import Journal
from trader_core.prompt.template import Messages

Record = dict[str, Any]
_OF_THE_OUTCOME = (
    "reply",
    "stop_reason",
    "fault",
    "input_tokens",
    "output_tokens",
    "cost",
    "seconds",
)


def calls_behind(journal: Journal, call: Call) -> list[Record]:
    """Return a record of a decision's one call, or of each in its agent's conversation.

    Its `tools` are those that its reply asked for, each with its `result`, or None if it got none.
    """
    calls = journal.calls.within(call.id) if call.is_conversation else [call]
    sent = [journal.calls.prompt(one).messages for one in calls]
    results = journal.conversations.results(call.id)
    records = []
    for number, (one, messages) in enumerate(zip(calls, sent, strict=True)):
        reply = one.outcome.answer().reply if one.outcome.tool_use else None
        tools = [
            asdict(use) | {"result": _result_of(use, messages, sent[number + 1 :], results)}
            for use in (reply.tool_calls if reply else ())
        ]
        records.append(
            {
                "model": journal.calls.model(one),
                "system": messages.system,
                "user": messages.user,
                "later": [{"role": turn.role, "text": turn.text} for turn in messages.later],
                "tools_offered": [tool.name for tool in messages.tools],
                "prompt_hash": one.prompt_hash,
                **{key: getattr(one.outcome, key) for key in _OF_THE_OUTCOME},
                "tools": tools,
            }
        )
    return records


def _result_of(
    use: ToolCall, asked: Messages, afterwards: Sequence[Messages], results: Sequence[ToolResult]
) -> str | None:
    """Return a tool's result: as a later call has sent it, or else as it was recorded."""
    for messages in afterwards:
        start = len(asked.later) if messages.user == asked.user else 0
        is_its_turn = False
        for turn in messages.later[start:]:
            if turn.role == "assistant":
                is_its_turn = any(_are_alike(use, call) for call in turn.tool_calls)
            elif is_its_turn and turn.call_id == use.id:
                return turn.text
    wanted = use.name, sorted_json(use.arguments)
    return next((one.text for one in results if (one.name, one.arguments) == wanted), None)


def _are_alike(one: ToolCall, other: ToolCall) -> bool:
    return (one.id, sorted_json(one.arguments)) == (other.id, sorted_json(other.arguments))


def transcript(calls: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield a title and a text for each part of a conversation. No text is shown twice in full."""
    seen: dict[str, int] = {}
    for number, call in enumerate(calls, start=1):
        title = f"Call {number} to {call['model']['name']}"
        sent = [("system", call["system"]), ("user", call["user"])]
        sent += [(turn["role"], turn["text"]) for turn in call["later"]]
        for role, text in sent:
            if text and text not in seen:
                yield f"{title}: {role}", text
            elif text and not call["later"]:
                yield f"{title}: {role}", f"As in call {seen[text]}."
            seen.setdefault(text, number)
        if call["reply"] or not call["tools"]:
            yield (
                f"{title}: reply",
                call["reply"] or f"There was none ({call['fault'] or 'empty'}).",
            )
            seen.setdefault(call["reply"], number)
        for tool in call["tools"]:
            result = "No result was sent back." if tool["result"] is None else tool["result"]
            yield f"{title}: tool", f"{tool['name']} {tool['arguments']}\n\n{result}"
            seen.setdefault(result, number)
