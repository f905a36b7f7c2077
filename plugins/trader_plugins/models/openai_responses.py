"""OpenAI's Responses API, through which its newest models take tools."""

import json
from collections.abc import Iterator
from typing import Any

from trader_core import Message, Reply, Request, ServiceError, ToolCall
from trader_plugins.models.schemas import is_strict
from trader_plugins.models.serving import token_count

_STOP_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}


def conversation_of(request: Request) -> dict[str, Any]:
    """Return the part of a request's JSON that has its turns, its tools and its schema."""
    turns = [Message("user", request.user), *request.later]
    body: dict[str, Any] = {
        "input": [item for turn in turns for item in _items(turn)],
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,
            }
            for tool in request.tools
        ],
        "store": False,
    }
    if request.system:
        body["instructions"] = request.system
    if request.tool_choice in ("none", "required"):
        body["tool_choice"] = request.tool_choice
    elif request.tool_choice != "auto":
        body["tool_choice"] = {"type": "function", "name": request.tool_choice}
    if schema := dict(request.schema):
        form = {"name": "decision", "strict": is_strict(schema), "schema": schema}
        body["text"] = {"format": {"type": "json_schema", **form}}
    return body


def _items(turn: Message) -> Iterator[Any]:
    """Yield a turn's input items. The model's own go back whole, with their reasoning."""
    if turn.native and isinstance(output := json.loads(turn.native), list):
        yield from output
    elif turn.role == "tool":
        yield {"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}
    else:
        if turn.text:
            yield {"role": turn.role, "content": turn.text}
        for call in turn.tool_calls:
            function = {"name": call.name, "arguments": call.arguments}
            yield {"type": "function_call", "call_id": call.id, **function}


def read_response(response: Any) -> Reply:
    """Turn the JSON of a response into a `Reply`, or raise `ServiceError` if it is none."""
    if not isinstance(response, dict) or not isinstance(response.get("output"), list):
        raise ServiceError("the server's answer is not a response")
    texts, calls, ending = [], [], "end_turn"
    for item in response["output"]:
        match item:
            case {"type": "function_call", "call_id": str(call), "name": str(name)}:
                calls.append(ToolCall(call, name, str(item.get("arguments") or "")))
            case {"type": "message", "content": list(parts)}:
                for part in parts:
                    match part:
                        case {"type": "output_text", "text": str(text)}:
                            texts.append(text)
                        case {"type": "refusal", "refusal": str(text)}:
                            texts.append(text)
                            ending = "refusal"
    if response.get("status") != "completed":
        cause = str((response.get("incomplete_details") or {}).get("reason") or "unknown")
        ending = _STOP_REASONS.get(cause, cause)
    usage = response.get("usage")
    cache = usage.get("input_tokens_details") if isinstance(usage, dict) else None
    return Reply(
        text="".join(texts),
        stop_reason="tool_use" if calls and ending == "end_turn" else ending,
        input_tokens=token_count(usage, "input_tokens"),
        output_tokens=token_count(usage, "output_tokens"),
        cached_tokens=token_count(cache, "cached_tokens"),
        cache_write_tokens=token_count(cache, "cache_write_tokens"),
        tool_calls=calls,
        native=json.dumps(response["output"]) if calls else None,
    )
