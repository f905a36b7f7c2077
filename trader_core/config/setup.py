"""A book and a model, as the config describes them."""

from dataclasses import dataclass
from typing import Any

from trader_core.api.decision import Limits
from trader_core.api.model import Model, ModelSettings
from trader_core.api.strategy import Strategy
from trader_core.prompt.template import Template

# Settings that say how a model is reached or billed, and cannot change what it answers.
_OPERATIONAL = {*ModelSettings.model_fields, "api_key_env", "retries"} - {"model", "max_tokens"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A [models.NAME] table, built."""

    name: str
    model: Model

    def identity(self) -> dict[str, Any]:
        settings = self.model.config.model_dump(mode="json", exclude=_OPERATIONAL)
        return {"provider": self.model.stamp(), **settings}

    def record(self) -> dict[str, Any]:
        cutoff = self.model.knowledge_cutoff()
        return {
            "name": self.name,
            **self.identity(),
            "stand_in": self.model.stand_in,
            "knowledge_cutoff": cutoff and str(cutoff),
        }


@dataclass(frozen=True, slots=True)
class BookPlan:
    strategy: Strategy
    limits: Limits
    template: Template | None = None
    endpoint: Endpoint | None = None
    """With `template`, set for a book that asks a model."""
