"""Models answer prompts."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from trader_core.api.plugin import Plugin, Settings


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    user: str
    schema: Mapping[str, Any]
    """The JSON schema of an answer, for servers that can enforce one."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    stop_reason: str = "end_turn"
    """Only `end_turn` counts as a normal end. Use `max_tokens` and `refusal` for those two."""
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens."""

    input: Decimal
    output: Decimal

    def of(self, input_tokens: int, output_tokens: int) -> Decimal:
        return (self.input * input_tokens + self.output * output_tokens) / 1_000_000


class ModelSettings(Settings):
    """The keys of every [models.NAME] table."""

    model: str = Field(description="The model's id at its provider.")
    max_tokens: int = Field(4096, ge=1, description="The longest reply, thinking included.")
    context_tokens: int = Field(128_000, ge=1, description="The most for a prompt and its reply.")
    concurrency: int = Field(8, ge=1, le=256, description="Calls at once.")
    timeout_seconds: float = Field(60, gt=0, le=3600, description="For one call, with its retries.")
    input_price: Decimal | None = Field(None, ge=0, description="Dollars per million tokens.")
    output_price: Decimal | None = Field(None, ge=0, description="Dollars per million tokens.")
    knowledge_cutoff: date | None = Field(None, description="The last day the model may know of.")

    @model_validator(mode="after")
    def _both_prices_or_neither(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("set both input_price and output_price, or neither")
        return self


class Model(Plugin):
    """A provider of language models. Its `Config` extends `ModelSettings`."""

    Config: ClassVar[type[ModelSettings]] = ModelSettings
    stand_in: ClassVar[bool] = False
    """True for something that only imitates a model. It is labelled, and refused at a broker."""

    def ask(self, request: Request) -> Reply:
        """Return the reply, or raise `TimeoutError`, `AccessDenied` or `ServiceError`.

        Several threads call this.
        """
        raise NotImplementedError

    def ping(self) -> None:
        """Raise unless the service accepts the key and knows the model. It must cost nothing.

        `NoCoverage` says that the service answers, but cannot tell.
        """
        raise NotImplementedError

    def price(self) -> Price | None:
        if self.config.input_price is None:
            return None
        return Price(self.config.input_price, self.config.output_price)

    def knowledge_cutoff(self) -> date | None:
        cutoff: date | None = self.config.knowledge_cutoff
        return cutoff
