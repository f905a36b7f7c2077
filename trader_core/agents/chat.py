"""The `Chat` that an agent is given."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from threading import Lock
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from trader_core.agents.conversation import Conversation, storable_text
from trader_core.agents.tools import AgentData, FunctionTool, ResultLog, Toolbox
from trader_core.api.errors import suggest
from trader_core.api.market import Market
from trader_core.api.model import Message
from trader_core.common.json_text import dump
from trader_core.prompt.template import Messages

if TYPE_CHECKING:
    from trader_core.agents.bridge import Guest


def start_agent(conversation: Conversation, data: AgentData, log: ResultLog) -> None:
    """Have the conversation's agent begin to advise, on a thread of its own."""
    chat = AgentChat(conversation, Toolbox(conversation, data, log))

    def advise() -> object:
        reply: object = conversation.agent.strategy.advise(chat)
        return asyncio.run(reply) if inspect.iscoroutine(reply) else reply

    conversation.start(advise)


class AgentChat:
    """Puts an agent's questions to its conversation. `trader_core.Chat` describes each member."""

    def __init__(self, conversation: Conversation, toolbox: Toolbox) -> None:
        self._conversation, self._toolbox = conversation, toolbox
        self._guest: Guest | None = None
        self._lock = Lock()
        question = conversation.question
        self.prompt: str = question.prompt.messages.user
        self.symbols: Sequence[str] = question.subjects
        self.day: date = question.day

    @property
    def market(self) -> Market:
        """The bars, sectors and tables of all symbols, as known on that day."""
        return self._toolbox.market

    @property
    def base_url(self) -> str:
        """An OpenAI-compatible address on loopback."""
        return self._as_a_guest().base_url

    @property
    def api_key(self) -> str:
        """The key for that address."""
        return self._as_a_guest().key

    def section(self, name: str) -> Callable[[str], str]:
        """Return a section as a tool that takes a symbol."""
        return self._toolbox.section(name)

    def ask(
        self,
        system: str,
        user: str,
        *,
        schema: Mapping[str, Any] | type[BaseModel] | None = None,
        tools: Sequence[Callable[..., Any]] = (),
        model: str | None = None,
    ) -> str:
        """Return a model's final text, after running any tools that it asks for."""
        if not (isinstance(system, str) and isinstance(user, str)):
            raise TypeError("ask takes two strings: the system text and the user text")
        offered = {one.tool.name: one for one in map(FunctionTool, tools)}
        if len(offered) < len(tools):
            raise ValueError("two tools have the same name")
        model, schema = self._table_of(model), _as_json(schema)
        described = tuple(one.tool for one in offered.values())
        messages = Messages(storable_text(system), storable_text(user), tools=described)
        while (reply := self._conversation.call(model, messages, schema)).tool_calls:
            turn = Message("assistant", reply.text, reply.tool_calls, native=reply.native)
            results = [
                Message("tool", self._toolbox.run(call, offered), call_id=call.id)
                for call in reply.tool_calls
            ]
            messages = replace(messages, later=(*messages.later, turn, *results))
        return reply.text

    def _table_of(self, model: str | None) -> str:
        """Return the name of the [models] table to ask. Refuse one that the book does not list."""
        agent = self._conversation.agent
        if model is None or model == agent.strategy.config.model:
            return agent.own_model
        if model not in agent.models:
            self._conversation.abort(
                "strategy_error",
                f"It asked the model {model!r}. Add that table's name to `models` in "
                f"[books.{self._conversation.question.book}]. {suggest(model, agent.models)}",
            )
        return model

    def _as_a_guest(self) -> "Guest":
        """Return the conversation's address and key, which are made on first use."""
        with self._lock:
            if self._guest is None:
                with self._conversation.waiting():
                    from trader_core.agents.bridge import admit  # It imports the server.

                    self._guest = admit(self._conversation)
            return self._guest


def _as_json(schema: Mapping[str, Any] | type[BaseModel] | None) -> Mapping[str, Any]:
    """Return a reply's schema as it will be stored. No schema is an empty one."""
    given = schema.model_json_schema() if isinstance(schema, type) else dict(schema or {})
    return dict(json.loads(dump(given)))
