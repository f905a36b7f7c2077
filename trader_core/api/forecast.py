"""Strategies that give outlooks on many symbols a call, and hold nothing."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from trader_core.api.decision import OUTLOOK_SCHEMA, object_schema
from trader_core.api.instructions import InstructionsFile
from trader_core.api.strategy import ModelStrategy


class ForecastStrategy(ModelStrategy):
    """A strategy whose model gives an outlook on each symbol, from a prompt that shows no book.

    Its book never trades. Other books can trade on its outlooks, by naming it in their `sources`.
    `study` can choose the symbols to ask about, and `decide` can change an outlook.
    `instructions()` should give `config.instructions.text` as the task, where that is set.
    """

    class Config(ModelStrategy.Config):
        """The keys that say how many symbols a call is about, its task, and what its reply has."""

        symbols_per_call: int = Field(20, ge=1, le=1000, description="The most in one prompt.")
        reasons: bool = Field(True, description="Ask for a short reason with each outlook.")
        instructions: InstructionsFile = None

    def reply_schema(self) -> Mapping[str, Any]:
        """Return the JSON schema of the reply: a list `outlooks`, with one entry per symbol."""
        entry = {"symbol": {"type": "string"}, "outlook": OUTLOOK_SCHEMA}
        if self.config.reasons:
            entry["reason"] = {"type": "string"}
        return object_schema({"outlooks": {"type": "array", "items": object_schema(entry)}})
