"""The `forecast` strategy, which asks a language model for outlooks on many symbols a call."""

from pydantic import Field

from trader_core import ForecastStrategy, Strategy, hookimpl
from trader_plugins.strategies.llm import LlmStrategy


class Forecast(ForecastStrategy):
    """Asks a language model for an outlook on each symbol, many in one call. It holds nothing."""

    name = "forecast"
    version = "1"

    class Config(ForecastStrategy.Config, LlmStrategy.Config):
        sections: tuple[str, ...] = Field(
            ("prices", "news", "analyst", "technicals", "benchmark", "earnings"),
            description="The sections that write the prompt's blocks, in order. None may show a "
            "book's holdings or limits.",
        )

    config: Config

    def instructions(self) -> str:
        """Return the system text: the task, the user's `guidance`, and the answer's format."""
        return self.config.system_text(self.task, self.answer_format())


@hookimpl
def trader_strategies() -> list[type[Strategy]]:
    """Register this module's strategies with the core."""
    return [Forecast]
