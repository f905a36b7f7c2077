"""Claude, or any server that speaks the Messages API."""

import json
from collections.abc import Mapping
from datetime import date
from functools import partial
from http import HTTPStatus
from itertools import groupby
from typing import Any, Literal

from pydantic import Field

from trader_core import (
    Batches,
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
from trader_plugins.models.anthropic_batches import AnthropicBatches
from trader_plugins.models.batching import Format
from trader_plugins.models.failures import Rejected
from trader_plugins.models.price_lists import (
    ANTHROPIC,
    did_you_mean,
    price_in_force,
    warn_of_a_likely_typo,
)
from trader_plugins.models.schemas import is_closed
from trader_plugins.models.serving import NO_KEY, ServedSettings, Server, text_of, token_count

_OWN_ADDRESS = "https://api.anthropic.com"


class AnthropicModel(Model):
    """A model behind the Messages API, with structured output."""

    name = "anthropic"
    version = "1"
    takes_tools = True

    class Config(ServedSettings):
        effort: Literal["low", "medium", "high", "xhigh", "max"] | None = Field(
            None, description="How hard the model thinks; left out, the service decides."
        )
        workspace_id: str | None = Field(
            None,
            pattern=r"^[A-Za-z0-9_-]+$",
            exclude=True,  # It changes no answer, so it stays out of the model's identity.
            description="For a key that is not scoped to one workspace.",
        )
        list_prices: bool = Field(
            True, exclude=True, description="False for a server that does not bill as Anthropic."
        )

    config: Config

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        key = self.config.key("ANTHROPIC_API_KEY")
        import anthropic

        self._headers: dict[str, Any] = {}
        if key is None:
            self._headers = {"Authorization": anthropic.omit, "X-Api-Key": anthropic.omit}
        if self.config.workspace_id:
            self._headers["anthropic-workspace-id"] = self.config.workspace_id
        self._address = self.config.base_url or _OWN_ADDRESS
        self._server = Server(anthropic, self.config, self._address)
        client = anthropic.Anthropic(api_key=key or NO_KEY, **self._server.client_options)
        if self.config.base_url:
            client._custom_headers = {}  # From the environment, and meant for Anthropic.
        self._client, self._messages = client, client.messages.with_raw_response

    def ask(self, request: Request) -> Reply:
        """Send one message, with the reply held to the request's schema."""
        send = partial(self._messages.create, **self._body(request), extra_headers=self._headers)
        return self._server.ask(request, send, _read_reply)

    def batches(self) -> Batches:
        """Return the Message Batches of this model's server."""
        wire = Format(self._body, _read_reply)
        return AnthropicBatches(self._server, self._client, self._headers, wire)

    def ping(self) -> None:
        """Look the model up at the server, which checks the key and costs nothing."""
        model, retrieve = self.config.model, self._client.models.with_raw_response.retrieve
        try:
            self._server.look_up(partial(retrieve, model, extra_headers=self._headers))
        except Rejected as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            hint = did_you_mean(model, ANTHROPIC)
            if self._address == _OWN_ADDRESS or _names_the_model(error.said, model):
                raise ServiceError(f"the server knows no model {model!r} ({error}){hint}") from None
            raise NoCoverage(f"the server answers, but does not list {model}{hint}") from None
        warn_of_a_likely_typo(self, ANTHROPIC)

    def price(self) -> Price | None:
        """Return the rates in the settings or, with `list_prices`, Anthropic's; None if unknown."""
        listed = ANTHROPIC.get(self.config.model) if self.config.list_prices else None
        return price_in_force(super().price(), listed)

    def knowledge_cutoff(self) -> date | None:
        """Return the last day that the model may know of: as set, or as published, or None."""
        listed = ANTHROPIC.get(self.config.model)
        return super().knowledge_cutoff() or (listed.knowledge_cutoff if listed else None)

    def _body(self, request: Request) -> dict[str, Any]:
        """Return the JSON that asks for a reply, directly or in a batch."""
        output: dict[str, Any] = {}
        if request.schema:
            output["format"] = {"type": "json_schema", "schema": _enforceable(request.schema)}
        if self.config.effort:
            output["effort"] = self.config.effort
        body = {
            "model": self.config.model,
            "max_tokens": self.config.max_tokens,
            "system": _system_text(request),
            "messages": _messages(request),
            "output_config": output,
            "tools": [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in request.tools
            ],
        }
        if request.tool_choice == "none":
            body["tool_choice"] = {"type": "none"}
        if request.tools or request.later:  # A further call is likely to begin with all of this.
            body["cache_control"] = {"type": "ephemeral"}
        return {key: value for key, value in body.items() if value}


def _enforceable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a schema in a form that the service takes, which allows no unlisted keys."""
    import anthropic

    given = dict(schema)
    return given if is_closed(given) else anthropic.transform_schema(given)


def _system_text(request: Request) -> str:
    """Return the system text, which asks for any tool that must be called. None can be forced."""
    if request.tool_choice in ("auto", "none"):
        return request.system
    tool = "a tool" if request.tool_choice == "required" else f"the tool {request.tool_choice}"
    return f"{request.system}\n\nAnswer by calling {tool}.".strip()


def _messages(request: Request) -> list[dict[str, Any]]:
    """Return a request's turns. The results of one turn's tools go into one message."""
    messages: list[dict[str, Any]] = []
    if request.user or not request.later:
        messages.append({"role": "user", "content": request.user})
    for is_a_result, turns in groupby(request.later, key=lambda turn: turn.role == "tool"):
        if is_a_result:
            results = [
                {"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text}
                for turn in turns
            ]
            messages.append({"role": "user", "content": results})
        else:
            messages += [{"role": turn.role, "content": _content(turn)} for turn in turns]
    return messages


def _content(turn: Message) -> Any:
    """Return a turn's blocks. The model's own go back whole, with their thinking and signatures."""
    if turn.native:
        return json.loads(turn.native)
    text = [{"type": "text", "text": turn.text}] if turn.text else []
    return text + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        for call in turn.tool_calls
    ]


def _names_the_model(said: str, model: str) -> bool:
    """Tell whether an error's text names the model, other than as part of a URL's path.

    If it does not, the 404 may only mean that the server has no such path.
    """
    return model in said.replace(f"/{model}", "")


def _read_reply(message: Any) -> Reply:
    """Turn the JSON of a message into a `Reply`, or raise `ServiceError` if it is none."""
    if not isinstance(message, dict) or not isinstance(message.get("content"), list):
        raise ServiceError("the server's answer is not a message")
    count = partial(token_count, message.get("usage"))
    read = count("cache_read_input_tokens")
    written = count("cache_creation_input_tokens")
    whole_prompt = count("input_tokens")
    if whole_prompt is not None:  # Anthropic's count leaves out the cached tokens.
        whole_prompt += (read or 0) + (written or 0)
    tool_calls = [
        ToolCall(str(block.get("id")), str(block.get("name")), json.dumps(block.get("input")))
        for block in message["content"]
        if isinstance(block, dict) and block.get("type") == "tool_use"
    ]
    return Reply(
        text=text_of(message["content"]),
        stop_reason=message.get("stop_reason") or "unknown",
        input_tokens=whole_prompt,
        output_tokens=count("output_tokens"),
        cached_tokens=read,
        cache_write_tokens=written,
        tool_calls=tool_calls,
        native=json.dumps(message["content"]) if tool_calls else None,
    )


@hookimpl
def trader_models() -> list[type[Model]]:
    """Register this module's models with the core."""
    return [AnthropicModel]
