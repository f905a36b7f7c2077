"""The interface of a model provider: requests, replies, prices and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from trader_core.api.plugin import Plugin, Settings

if TYPE_CHECKING:
    from trader_core.api.batches import Batches

MAX_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a model may ask to have called."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """The JSON schema of its arguments."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str
    """A JSON object, as the model has written it."""


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation: the user's, the model's, or a tool's result."""

    role: Literal["user", "assistant", "tool"]
    text: str
    tool_calls: Sequence[ToolCall] = ()
    """The tools that the model asks for in its turn."""
    call_id: str | None = None
    """For a tool's result, the id of the call that it answers."""
    native: str | None = None
    """For the model's turn, the `Reply.native` that it came with, if any."""


@dataclass(frozen=True, slots=True)
class Request:
    """One prompt for a model: its system text, its user text and the schema of its reply.

    Only a model that `takes_tools` is given the last three fields.
    """

    system: str
    user: str
    schema: Mapping[str, Any]
    """The JSON schema of an answer, for servers that can enforce one. Empty, any text will do."""
    later: Sequence[Message] = ()
    """The turns that follow the user text."""
    tools: Sequence[Tool] = ()
    tool_choice: str = "auto"
    """Or "none", "required", or the name of the one tool that must be called."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered, why it stopped, and the tokens that the call used."""

    text: str
    stop_reason: str = "end_turn"
    """A normal end is `end_turn` or `tool_use`. Use `max_tokens` and `refusal` for those two."""
    input_tokens: int | None = None
    """The whole prompt, cached or not. Each count is None where the provider gives none."""
    output_tokens: int | None = None
    """The whole reply, thinking included."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from the provider's cache."""
    cache_write_tokens: int | None = None
    """The part of `input_tokens` that was written to the provider's cache."""
    tool_calls: Sequence[ToolCall] = ()
    native: str | None = None
    """With tool calls, the turn as the provider wants it back, such as JSON with its thinking."""


@dataclass(frozen=True, slots=True)
class Price:
    """A model's rates, in dollars per million tokens."""

    input: Decimal
    output: Decimal
    cached_input: Decimal | None = None
    """For input that is read from the provider's cache. None bills it as any other input."""
    cache_write: Decimal | None = None
    """For input that is written to the provider's cache. None bills it as any other input."""
    long_prompt: "tuple[int, Price] | None" = None
    """A count of tokens, and the rates for the whole of a call whose prompt is longer than that."""

    def of(
        self,
        input_tokens: int,
        output_tokens: int,
        cached_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> Decimal:
        """Return the dollars that one call costs. The counts are those of a `Reply`.

        Never pass the sums of several calls, which would be priced as one long prompt.
        """
        if self.long_prompt is not None:
            threshold, dearer = self.long_prompt
            if input_tokens > threshold:
                return dearer.of(input_tokens, output_tokens, cached_tokens, cache_write_tokens)
        read_rate = self.input if self.cached_input is None else self.cached_input
        write_rate = self.input if self.cache_write is None else self.cache_write
        # A server may report parts that exceed the whole. The cheap part gives way.
        written = min(cache_write_tokens, input_tokens)
        read = min(cached_tokens, input_tokens - written)
        uncached = input_tokens - written - read
        prompt = self.input * uncached + read_rate * read + write_rate * written
        return (prompt + self.output * output_tokens) / 1_000_000


class ModelSettings(Settings):
    """The keys of every [models.NAME] table."""

    model: str = Field(description="The model's id at its provider.")
    max_tokens: int = Field(4096, ge=1, description="The longest reply, thinking included.")
    context_tokens: int = Field(128_000, ge=1, description="The most tokens of prompt and reply.")
    concurrency: int = Field(8, ge=1, le=256, description="How many calls may run at once.")
    timeout_seconds: float = Field(
        60,
        gt=0,
        le=MAX_TIMEOUT_SECONDS,
        description="How long a call and its retries may take. Waits for a rate limit are extra.",
    )
    max_wait_seconds: float = Field(
        90,
        gt=0,
        le=3600,
        description="How long calls wait on a rate limit while the model answers none.",
    )
    input_price: Decimal | None = Field(None, ge=0, description="Dollars per million tokens.")
    output_price: Decimal | None = Field(None, ge=0, description="Dollars per million tokens.")
    cached_input_price: Decimal | None = Field(
        None, ge=0, description="Dollars per million tokens read from the provider's cache."
    )
    cache_write_price: Decimal | None = Field(
        None, ge=0, description="Dollars per million tokens written to the provider's cache."
    )
    knowledge_cutoff: date | None = Field(None, description="The last day the model may know of.")
    batch: bool = Field(
        False, description="Backtests of forecasts, and replays, use the provider's batches."
    )

    @model_validator(mode="after")
    def _require_complete_prices(self) -> Self:
        """Refuse any price that is set without both `input_price` and `output_price`."""
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both input_price and output_price, or neither")
        cache_prices = (self.cached_input_price, self.cache_write_price)
        if self.input_price is None and cache_prices != (None, None):
            raise ValueError("the prices of cached input need input_price and output_price too")
        return self


class Model(Plugin):
    """A provider of language models. Its `Config` extends `ModelSettings`."""

    Config: ClassVar[type[ModelSettings]] = ModelSettings
    stand_in: ClassVar[bool] = False
    """True for something that only imitates a model. It is labelled, and refused at a broker."""
    takes_tools: ClassVar[bool] = False
    """True if `ask` handles a request's `tools` and `later` turns, as some agents need."""

    def ask(self, request: Request) -> Reply:
        """Send one request and return the reply. Several threads call this.

        On failure, raise `TimeoutError`, `AccessDenied` or `ServiceError`. Raise `RateLimited` when
        the service says to slow down: the core then slows down and asks again.
        """
        raise NotImplementedError

    def batches(self) -> "Batches | None":
        """Return what submits this model's batches; None if its provider offers none."""
        return None

    def ping(self) -> None:
        """Raise unless the service accepts the key and knows the model. It must cost nothing.

        `NoCoverage` says that the service answers, but cannot tell.
        """
        raise NotImplementedError

    def price(self) -> Price | None:
        """Return the model's rates, by default those in its settings; None if unknown."""
        config = self.config
        if config.input_price is None:
            return None
        return Price(
            input=config.input_price,
            output=config.output_price,
            cached_input=config.cached_input_price,
            cache_write=config.cache_write_price,
        )

    def knowledge_cutoff(self) -> date | None:
        """Return the last day that the model may know of; None if unknown."""
        cutoff: date | None = self.config.knowledge_cutoff
        return cutoff
