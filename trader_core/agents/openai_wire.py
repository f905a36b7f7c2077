"""Reads requests and writes responses as OpenAI's two APIs have them, for outside agents.

A reply is stored before it is used, so a stream comes all at once, when it is whole.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any, NamedTuple

from trader_core.api.model import Message, Reply, Tool, ToolCall
from trader_core.prompt.template import Messages

Json = Mapping[str, Any]
_NO_PARAMETERS = {"type": "object", "properties": {}}


class Response(NamedTuple):
    """An HTTP response."""

    body: str
    media_type: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK


class Asked(NamedTuple):
    """What a request asks of a model. Its limits and its sampling are left to the model's table."""

    messages: Messages
    schema: Json


class Api(NamedTuple):
    """How one API's requests are read, and its responses written."""

    read: Callable[[Json, Mapping[str, Messages]], Asked]
    """Takes a request's JSON, and the turns up to each earlier response by its id."""
    write: Callable[[Json, Reply, str, str], Response]
    """Takes that JSON, the reply, an id for it, and the id of the model."""


def error(status: HTTPStatus, message: str) -> Response:
    """Return an error as the SDK expects one."""
    body = {"error": {"message": message, "type": "invalid_request_error", "code": None}}
    return Response(json.dumps(body), status=status)


def models(names: Iterable[str]) -> Response:
    """Return the list of the models that may be asked."""
    data = [{"id": name, "object": "model", "created": 0, "owned_by": "trader"} for name in names]
    return Response(json.dumps({"object": "list", "data": data}))


def _text(content: object) -> str:
    """Return the text of a message's content. Raise `ValueError` if it has anything else."""
    match content:
        case None:
            return ""
        case str():
            return content
        case list():
            return "\n".join(map(_text, content))
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
    raise ValueError("only text can be sent, and no image, sound or file")


def _tool(described: Json) -> Tool:
    """Return a function tool, from either API's description of it."""
    if described.get("type") != "function":
        raise ValueError(f"only function tools can be offered, not {described.get('type')!r}")
    function = described.get("function", described)
    parameters = dict(function.get("parameters") or _NO_PARAMETERS)
    return Tool(_text(function["name"]), _text(function.get("description")), parameters)


def _call(call_id: object, function: Json) -> ToolCall:
    return ToolCall(_text(call_id), _text(function["name"]), _text(function["arguments"]))


def _asked(
    system: Sequence[str], turns: Sequence[Message], given: Json, form: Json | None
) -> Asked:
    """Put a request's parts together. `form` is the format that it wants its reply in."""
    text = "\n\n".join(filter(None, system))
    if not turns and not text:
        raise ValueError("it has no messages")
    if not turns:
        messages = Messages("", text)
    elif turns[0].role == "user":
        messages = Messages(text, turns[0].text, tuple(turns[1:]))
    else:
        messages = Messages(text, "", tuple(turns))
    if tools := tuple(map(_tool, given.get("tools") or ())):
        choice = given.get("tool_choice") or "auto"
        choice = choice if isinstance(choice, str) else choice.get("function", choice)["name"]
        messages = replace(messages, tools=tools, tool_choice=_text(choice))
    if form and form.get("type") == "json_schema":
        return Asked(messages, dict(form.get("json_schema", form)["schema"]))
    return Asked(messages, {})


def _add_message(message: Json, system: list[str], turns: list[Message]) -> None:
    """Add a message to the system text or to the turns. A late system message is the user's."""
    role, text = message["role"], _text(message.get("content"))
    if role in ("system", "developer") and not turns:
        system.append(text)
    elif role in ("system", "developer", "user"):
        turns.append(Message("user", text))
    elif role == "assistant":
        calls = [_call(one["id"], one["function"]) for one in message.get("tool_calls") or ()]
        turns.append(Message("assistant", text, tuple(calls)))
    elif role == "tool":
        turns.append(Message("tool", text, call_id=_text(message["tool_call_id"])))
    else:
        raise ValueError(f"a message cannot have the role {role!r}")


def _events(events: Iterable[str]) -> Response:
    return Response("".join(f"{event}\n\n" for event in events), "text/event-stream")


# Chat Completions.


def _read_completion(given: Json, earlier: Mapping[str, Messages]) -> Asked:
    if (given.get("n") or 1) != 1:
        raise ValueError("n must be 1. Ask several times instead")
    system: list[str] = []
    turns: list[Message] = []
    for message in given["messages"]:
        _add_message(message, system, turns)
    return _asked(system, turns, given, given.get("response_format"))


def _write_completion(given: Json, reply: Reply, name: str, model: str) -> Response:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text or None}
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for index, call in enumerate(reply.tool_calls)
        ]
    ending = {"index": 0, "finish_reason": "tool_calls" if reply.tool_calls else "stop"}
    head = {"id": name, "object": "chat.completion", "created": 0, "model": model}
    usage = _usage(reply, "prompt_tokens", "completion_tokens")
    if not given.get("stream"):
        choices = [{**ending, "message": message}]
        return Response(json.dumps({**head, "choices": choices, "usage": usage}))
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{**ending, "delta": {}}]},
    ]
    if (given.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    head["object"] = "chat.completion.chunk"
    return _events([*(f"data: {json.dumps({**head, **one})}" for one in chunks), "data: [DONE]"])


def _usage(reply: Reply, sent: str, received: str) -> Json | None:
    """Return a reply's tokens under these two names; None if they are not known."""
    if reply.input_tokens is None or reply.output_tokens is None:
        return None
    total = reply.input_tokens + reply.output_tokens
    return {sent: reply.input_tokens, received: reply.output_tokens, "total_tokens": total}


# Responses.


def _read_response(given: Json, earlier: Mapping[str, Messages]) -> Asked:
    system, turns = [_text(given.get("instructions"))], list[Message]()
    if previous := given.get("previous_response_id"):
        if previous not in earlier:
            raise ValueError("previous_response_id names no response of this decision")
        before = earlier[previous]
        system = [system[0] or before.system]
        turns = [Message("user", before.user), *(replace(t, native=None) for t in before.later)]
    items = given["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                _add_message(item, system, turns)
            case "function_call":
                has_begun = turns and turns[-1].role == "assistant"
                turn = turns.pop() if has_begun else Message("assistant", "")
                calls = (*turn.tool_calls, _call(item["call_id"], item))
                turns.append(replace(turn, tool_calls=calls))
            case "function_call_output":
                turns.append(Message("tool", _text(item["output"]), call_id=_text(item["call_id"])))
            case other:
                raise ValueError(f"an input item cannot be of the type {other!r}")
    return _asked(system, turns, given, (given.get("text") or {}).get("format"))


def _write_response(given: Json, reply: Reply, name: str, model: str) -> Response:
    items: list[dict[str, Any]] = []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for call in reply.tool_calls:
        function = {"name": call.name, "arguments": call.arguments}
        items.append({"type": "function_call", "call_id": call.id, **function})
    for index, item in enumerate(items):
        prefix = "msg" if item["type"] == "message" else "fc"
        item |= {"id": f"{prefix}_{name.partition('_')[2]}{index}", "status": "completed"}
    response = {
        "id": name,
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "completed",
        "output": items,
        "parallel_tool_calls": True,
        "tools": given.get("tools") or [],
        "tool_choice": given.get("tool_choice") or "auto",
        "text": given.get("text") or {"format": {"type": "text"}},
        "usage": _usage(reply, "input_tokens", "output_tokens"),
    }
    if not given.get("stream"):
        return Response(json.dumps(response))
    return _events(
        f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **data})}"
        for number, (kind, data) in enumerate(_steps_of(response))
    )


def _steps_of(response: Json) -> Iterator[tuple[str, Json]]:
    """Yield the type and the data of each event in which a response is streamed."""
    yield "response.created", {"response": {**response, "status": "in_progress", "output": []}}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [part], within = item["content"], {**place, "content_index": 0, "logprobs": []}
            yield "response.output_item.added", {**place, "item": {**item, "content": []}}
            yield "response.content_part.added", {**within, "part": {**part, "text": ""}}
            yield "response.output_text.delta", {**within, "delta": part["text"]}
            yield "response.output_text.done", {**within, "text": part["text"]}
            yield "response.content_part.done", {**within, "part": part}
        else:
            arguments = item["arguments"]
            yield "response.output_item.added", {**place, "item": {**item, "arguments": ""}}
            yield "response.function_call_arguments.delta", {**place, "delta": arguments}
            yield "response.function_call_arguments.done", {**place, "arguments": arguments}
        yield "response.output_item.done", {**place, "item": item}
    yield "response.completed", {"response": response}


APIS = {
    "/v1/chat/completions": Api(_read_completion, _write_completion),
    "/v1/responses": Api(_read_response, _write_response),
}
