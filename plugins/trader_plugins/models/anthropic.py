"""Claude, or any server that speaks the Messages API."""

from datetime import date
from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from trader_core import Model, Price, Reply, Request, ServiceError, Settings, hookimpl
from trader_plugins.models.serving import (
    NO_KEY,
    ServedSettings,
    http_client,
    translated,
    with_retries,
)

_OWN_ADDRESS = "https://api.anthropic.com"

# List prices and knowledge cut-offs as published in December 2026.
_KNOWN = {
    "claude-sonnet-5-6": (Price(Decimal(2), Decimal(10)), date(2026, 10, 31)),
    "claude-opus-5-6": (Price(Decimal(4), Decimal(20)), date(2026, 10, 31)),
    "claude-fable-5-2": (Price(Decimal(8), Decimal(40)), date(2026, 6, 30)),
    "claude-haiku-5-5": (Price(Decimal("0.10"), Decimal("0.50")), date(2026, 6, 30)),
}


class AnthropicModel(Model):
    """A model behind the Messages API, with structured output."""

    name = "anthropic"
    version = "1"

    class Config(ServedSettings):
        effort: Literal["low", "medium", "high", "xhigh", "max"] | None = Field(
            None, description="How hard the model thinks; left out, the service decides."
        )

    config: Config

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__(config)
        key = self.config.key("ANTHROPIC_API_KEY")
        import anthropic

        self._headers: dict[str, Any] = {}
        if key is None:
            self._headers = {"Authorization": anthropic.omit, "X-Api-Key": anthropic.omit}
        client = anthropic.Anthropic(
            api_key=key or NO_KEY,
            base_url=self.config.base_url or _OWN_ADDRESS,
            max_retries=0,  # The SDK would wait as long as any Retry-After says.
            http_client=http_client(anthropic),
        )
        if self.config.base_url:
            client._custom_headers = {}  # From the environment, and meant for Anthropic.
        self._client, self._messages = client, client.messages

    def ask(self, request: Request) -> Reply:
        output: Any = {"format": {"type": "json_schema", "schema": dict(request.schema)}}
        if self.config.effort:
            output["effort"] = self.config.effort

        def attempt(seconds: float) -> Any:
            with translated("anthropic"):
                return self._messages.create(
                    model=self.config.model,
                    max_tokens=self.config.max_tokens,
                    system=request.system,
                    messages=[{"role": "user", "content": request.user}],
                    output_config=output,
                    extra_headers=self._headers,
                    timeout=seconds,
                )

        return _reply(with_retries(self.config, attempt))

    def ping(self) -> None:
        with translated("anthropic"):
            self._client.models.retrieve(self.config.model, extra_headers=self._headers, timeout=10)

    def price(self) -> Price | None:
        return super().price() or _KNOWN.get(self.config.model, (None, None))[0]

    def knowledge_cutoff(self) -> date | None:
        return super().knowledge_cutoff() or _KNOWN.get(self.config.model, (None, None))[1]


def _reply(message: Any) -> Reply:
    """The SDK checks nothing: a 200 may be a page of HTML, or `{}`."""
    if not isinstance(blocks := getattr(message, "content", None), list):
        raise ServiceError("the server's answer is not a message")
    text = "".join(block.text or "" for block in blocks if getattr(block, "type", None) == "text")
    usage = vars(message.usage) if message.usage else {}
    sent = usage.get("input_tokens")
    if sent is not None:
        sent += sum(usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    return Reply(text, message.stop_reason or "unknown", sent, usage.get("output_tokens"))


@hookimpl
def trader_models() -> list[type[Model]]:
    return [AnthropicModel]
