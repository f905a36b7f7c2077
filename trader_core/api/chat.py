"""What an agent is given to reach one decision."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Protocol

from pydantic import BaseModel

from trader_core.api.market import Market


class Chat(Protocol):
    """An agent's way to its models and tools, for one decision. Any thread may use it.

    Every call and every tool's result is recorded, reused and capped. If one fails, the decision
    is a faulted HOLD, whatever the agent goes on to do.
    """

    @property
    def prompt(self) -> str:
        """The user text that one plain call would get, with the blocks of the book's sections."""

    @property
    def symbols(self) -> Sequence[str]:
        """What the decision is about: one symbol, a portfolio's, or a forecast's group."""

    @property
    def day(self) -> date:
        """The session whose close is decided on."""

    @property
    def market(self) -> Market:
        """The bars, sectors and tables of all symbols, as known on that day."""

    @property
    def base_url(self) -> str:
        """An OpenAI-compatible address on loopback, for an agent of another framework."""

    @property
    def api_key(self) -> str:
        """The key for that address. It is good for this decision alone."""

    def ask(
        self,
        system: str,
        user: str,
        *,
        schema: Mapping[str, Any] | type[BaseModel] | None = None,
        tools: Sequence[Callable[..., Any]] = (),
        model: str | None = None,
    ) -> str:
        """Return a model's final text, after running any tools that it asks for.

        A tool is a typed function with a docstring. `model` names a table that the book's `models`
        lists, and is by default the book's own. Raise `ServiceError` if the call fails.
        """

    def section(self, name: str) -> Callable[[str], str]:
        """Return a section as a tool. It takes a symbol, and shows only what was known that day."""
