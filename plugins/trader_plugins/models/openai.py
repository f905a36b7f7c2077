"""OpenAI, and compatible servers such as Ollama, vLLM and OpenRouter."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from http import HTTPStatus
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import Field

from trader_core import (
    Batches,
    InputError,
    Message,
    Model,
    NoCoverage,
    Price,
    Reply,
    Request,
    ServiceError,
    Settings,
    ToolCall,
    hookimpl,
)
from trader_plugins.models.batching import Format
from trader_plugins.models.failures import Rejected
from trader_plugins.models.openai_batches import OpenAiBatches
from trader_plugins.models.openai_responses import conversation_of, read_response
from trader_plugins.models.price_lists import (
    OPENAI,
    ListedModel,
    did_you_mean,
    price_in_force,
    warn_of_a_likely_typo,
)
from trader_plugins.models.schemas import is_strict
from trader_plugins.models.serving import NO_KEY, ServedSettings, Server, text_of, token_count

_OWN_ADDRESS = "https://api.openai.com/v1"
_STOP_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end", "complete"), "end_turn"),
    **dict.fromkeys(("length", "model_length"), "max_tokens"),
    "content_filter": "refusal",
    "tool_calls": "tool_use",
}
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"


class OpenAiModel(Model):
    """A model behind the Chat Completions API, with the JSON schema enforced."""

    name = "openai"
    version = "1"
    takes_tools = True

    class Config(ServedSettings):
        json_schema: bool = Field(True, description="False for a server that refuses a schema.")
        temperature: float | None = Field(
            None, ge=0, le=2, description="How freely it samples; left out, the server decides."
        )
        effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = Field(
            None,
            exclude_if=lambda effort: effort is None,  # Unset, it is no part of the identity.
            description="How hard the model thinks; left out, the server decides.",
        )
        list_prices: bool | None = Field(
            None,
            exclude=True,
            description="Whether OpenAI's list prices apply; left out, at its own address only.",
        )
        responses: bool | None = Field(
            None,
            exclude=True,
            description="Whether tools go through the Responses API; left out, at OpenAI only.",
        )

    config: Config

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        if not find_spec("openai"):
            raise InputError(
                'this needs the openai extra: run pip install ".[openai]" in the clone.'
            )
        key = self.config.key("OPENAI_API_KEY")
        import openai

        self._headers: dict[str, Any] = {} if key else {"Authorization": openai.omit}
        address = self.config.base_url or _OWN_ADDRESS
        # OpenAI's reasoning models take only the new name, and Ollama only the old one.
        self._limit = _NEW_LIMIT if address == _OWN_ADDRESS else _OLD_LIMIT
        self._is_at_openai = address.rstrip("/") == _OWN_ADDRESS
        self._uses_responses = _given_or(self.config.responses, self._is_at_openai)
        self._server = Server(openai, self.config, address)
        client = openai.OpenAI(api_key=key or NO_KEY, **self._server.client_options)
        if self.config.base_url:  # These come from the environment, and are meant for OpenAI.
            client.organization = client.project = client.admin_api_key = None
            client._custom_headers = {}
        self._client, self._completions = client, client.chat.completions.with_raw_response

    def ask(self, request: Request) -> Reply:
        """Send one request, and again if the server wants another API or name for the limit."""
        if request.tools and self._uses_responses:
            return self._ask_for_a_response(request)
        limit = self._limit
        try:
            return self._ask(request, limit)
        except Rejected as error:
            if request.tools and self.config.responses is None and "/responses" in error.said:
                self._uses_responses = True
                return self._ask_for_a_response(request)
            if limit == _NEW_LIMIT or not self._learn_limit(error):
                raise
        return self.ask(request)

    def batches(self) -> Batches:
        """Return the Batch API of this model's server."""
        wire = Format(
            lambda request: self._body(request, self._limit), _read_reply, self._learn_limit
        )
        return OpenAiBatches(self._server, self._client, self._headers, wire)

    def ping(self) -> None:
        """Look for the model in the server's list, which checks the key and costs nothing."""
        model, listing = self.config.model, self._client.models.with_raw_response.list
        hint = did_you_mean(model, OPENAI)
        try:
            body = self._server.look_up(partial(listing, extra_headers=self._headers))
        except Rejected as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            raise NoCoverage(f"the server answers, but does not list {model}{hint}") from None
        served = body.get("data") if isinstance(body, dict) else body
        ids = [one.get("id") for one in served or () if isinstance(one, dict)]
        if _bare_id(model) not in map(_bare_id, ids):
            raise ServiceError(f"the server lists no model {model!r}{hint}")
        warn_of_a_likely_typo(self, OPENAI)

    def price(self) -> Price | None:
        """Return the rates in the settings, or else OpenAI's list price; None if unknown.

        List prices apply only at OpenAI's own address, unless `list_prices` says otherwise.
        """
        return price_in_force(super().price(), self._as_billed())

    def knowledge_cutoff(self) -> date | None:
        """Return the last day that the model may know of: as set, or as published, or None."""
        listed = OPENAI.get(self.config.model)
        return super().knowledge_cutoff() or (listed.knowledge_cutoff if listed else None)

    def _as_billed(self) -> ListedModel | None:
        """Return the model's entry in OpenAI's list, if the server bills as OpenAI does."""
        has_list_prices = _given_or(self.config.list_prices, self._is_at_openai)
        return OPENAI.get(self.config.model) if has_list_prices else None

    def _ask_for_a_response(self, request: Request) -> Reply:
        """Send one request with tools to the Responses API."""
        config = self.config
        body = conversation_of(request if config.json_schema else replace(request, schema={}))
        body |= {"model": config.model, "max_output_tokens": config.max_tokens}
        if config.temperature is not None:
            body["temperature"] = config.temperature
        if config.effort is not None:
            body["reasoning"] = {"effort": config.effort}
        create = self._client.responses.with_raw_response.create
        send = partial(create, **body, extra_headers=self._headers)
        return self._server.ask(request, send, read_response)

    def _learn_limit(self, error: Rejected) -> bool:
        """Tell whether an error asks for `max_completion_tokens`, and if so switch to that."""
        if _NEW_LIMIT not in error.said:
            return False
        self._limit = _NEW_LIMIT
        return True

    def _ask(self, request: Request, limit: str) -> Reply:
        """Send one chat completion."""
        body = self._body(request, limit)
        send = partial(self._completions.create, **body, extra_headers=self._headers)
        return self._server.ask(request, send, _read_reply)

    def _body(self, request: Request, limit: str) -> dict[str, Any]:
        """Return the JSON that asks for a reply, directly or in a batch.

        `limit` is the name under which `max_tokens` is sent.
        """
        config = self.config
        options: dict[str, Any] = {limit: config.max_tokens}
        if config.temperature is not None:
            options["temperature"] = config.temperature
        if config.effort is not None:
            options["reasoning_effort"] = config.effort
        if config.json_schema and (schema := dict(request.schema)):
            form = {"name": "decision", "strict": is_strict(schema), "schema": schema}
            options["response_format"] = {"type": "json_schema", "json_schema": form}
        if request.tools:
            options["tools"] = [{"type": "function", "function": asdict(t)} for t in request.tools]
            if request.tool_choice in ("none", "required"):
                options["tool_choice"] = request.tool_choice
            elif request.tool_choice != "auto":
                function = {"name": request.tool_choice}
                options["tool_choice"] = {"type": "function", "function": function}
        elif not request.later and self._as_billed():
            # Else the prompt is written to the cache, at a higher price, and never read.
            options["prompt_cache_options"] = {"mode": "explicit"}
        opening = {"system": request.system, "user": request.user}
        messages = [{"role": role, "content": text} for role, text in opening.items() if text]
        messages += map(_message, request.later)
        return {"model": config.model, "messages": messages, **options}


def _given_or(setting: bool | None, usual: bool) -> bool:
    return usual if setting is None else setting


def _message(turn: Message) -> dict[str, Any]:
    """Return a turn as a chat message. The model's own goes back with any reasoning that it had."""
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.role == "tool":
        message["tool_call_id"] = turn.call_id
    if turn.tool_calls:
        native = json.loads(turn.native or "{}")
        native = native if isinstance(native, dict) else {}
        message |= {key: native[key] for key in _REASONING if native.get(key) is not None}
        extras = native.get("tool_calls") or [{}] * len(turn.tool_calls)
        message["tool_calls"] = [
            {
                **{key: extra[key] for key in extra.keys() & {"extra_content"}},  # Gemini's.
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments or "{}"},
            }
            for call, extra in zip(turn.tool_calls, extras, strict=True)
        ]
    return message


def _tool_calls(message: dict[str, Any]) -> list[ToolCall]:
    """Return the tools that a chat message asks for. Some servers give no id, or no text."""
    calls = []
    for number, call in enumerate(message.get("tool_calls") or (), start=1):
        match call:
            case {"function": {"name": str(name)} as function}:
                given = function.get("arguments") or {}
                arguments = given if isinstance(given, str) else json.dumps(given)
                calls.append(ToolCall(str(call.get("id") or f"call_{number}"), name, arguments))
            case _:
                raise ServiceError("the server's answer has a tool call without a function")
    return calls


def _bare_id(model_id: object) -> str:
    """Return a model's id without Gemini's prefix `models/` or Ollama's suffix `:latest`."""
    return str(model_id).removeprefix("models/").removesuffix(":latest")


def _read_reply(completion: Any) -> Reply:
    """Turn the JSON of a chat completion into a `Reply`, or raise `ServiceError` if it is none."""
    match completion:
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            ending = str(choice.get("finish_reason") or "unknown").lower()
            refusal = message.get("refusal")
            usage = completion.get("usage")
            cache = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
            return Reply(
                text=text_of(refusal) or _answer_text(message),
                stop_reason="refusal" if refusal else _STOP_REASONS.get(ending, ending),
                input_tokens=token_count(usage, "prompt_tokens"),
                output_tokens=token_count(usage, "completion_tokens"),
                cached_tokens=token_count(cache, "cached_tokens"),
                cache_write_tokens=token_count(cache, "cache_write_tokens"),
                tool_calls=_tool_calls(message),
                native=json.dumps(message) if message.get("tool_calls") else None,
            )
    raise ServiceError("the server's answer is not a chat completion")


def _answer_text(message: dict[str, Any]) -> str:
    """Return a message's content or, if that is blank, reasoning that is one JSON object.

    Some servers file the answer as reasoning when they enforce a schema.
    """
    content = text_of(message.get("content"))
    if content.strip():
        return content
    reasoning = text_of(message.get("reasoning_content") or message.get("reasoning"))
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(reasoning), dict):
            return reasoning
    return content


@hookimpl
def trader_models() -> list[type[Model]]:
    """Register this module's models with the core."""
    return [OpenAiModel]
