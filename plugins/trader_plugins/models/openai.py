"""OpenAI, and compatible servers such as Ollama, vLLM and OpenRouter."""

from importlib.util import find_spec
from typing import Any

from pydantic import Field

from trader_core import InputError, Model, Reply, Request, ServiceError, Settings, hookimpl
from trader_plugins.models.serving import (
    NO_KEY,
    ServedSettings,
    http_client,
    translated,
    with_retries,
)

_OWN_ADDRESS = "https://api.openai.com/v1"
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}


class OpenAiModel(Model):
    """A model behind the Chat Completions API, with the JSON schema enforced."""

    name = "openai"
    version = "1"

    class Config(ServedSettings):
        json_schema: bool = Field(True, description="False for a server that refuses a schema.")
        temperature: float | None = Field(None, ge=0, le=2, description="Left out, the server's.")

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
        client = openai.OpenAI(
            api_key=key or NO_KEY,
            base_url=self.config.base_url or _OWN_ADDRESS,
            max_retries=0,
            http_client=http_client(openai),
        )
        if self.config.base_url:  # These come from the environment, and are meant for OpenAI.
            client.organization = client.project = client.admin_api_key = None
            client._custom_headers = {}
        self._client, self._completions = client, client.chat.completions

    def ask(self, request: Request) -> Reply:
        config = self.config
        # OpenAI's reasoning models take only the new name, and Ollama only the old one.
        at_openai = (config.base_url or _OWN_ADDRESS) == _OWN_ADDRESS
        options: dict[str, Any] = {
            "max_completion_tokens" if at_openai else "max_tokens": config.max_tokens
        }
        if config.temperature is not None:
            options["temperature"] = config.temperature
        if config.json_schema:
            schema = {"name": "decision", "strict": True, "schema": dict(request.schema)}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}

        def attempt(seconds: float) -> Any:
            with translated("openai"):
                return self._completions.create(
                    model=config.model,
                    messages=[
                        {"role": "system", "content": request.system},
                        {"role": "user", "content": request.user},
                    ],
                    extra_headers=self._headers,
                    timeout=seconds,
                    **options,
                )

        return _reply(with_retries(config, attempt))

    def ping(self) -> None:
        with translated("openai"):
            served = self._client.models.list(extra_headers=self._headers, timeout=10).data
        if not {self.config.model, f"{self.config.model}:latest"} & {model.id for model in served}:
            raise ServiceError(f"the server lists no model {self.config.model!r}")


def _reply(completion: Any) -> Reply:
    choices = getattr(completion, "choices", None)
    if not choices or not choices[0].message:
        raise ServiceError("the server's answer is not a chat completion")
    message, ending, usage = choices[0].message, choices[0].finish_reason, completion.usage
    return Reply(
        message.refusal or message.content or "",
        "refusal" if message.refusal else _STOP_REASONS.get(ending, ending or "unknown"),
        usage and usage.prompt_tokens,
        usage and usage.completion_tokens,
    )


@hookimpl
def trader_models() -> list[type[Model]]:
    return [OpenAiModel]
