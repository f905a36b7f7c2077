"""Turns an agent's functions into tools, and keeps what they and its sections give."""

import asyncio
import inspect
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from threading import Lock
from typing import Any, Protocol, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from trader_core.agents.conversation import Conversation, storable_text
from trader_core.api.errors import InputError
from trader_core.api.fmt import one_line
from trader_core.api.market import Market
from trader_core.api.model import Tool, ToolCall
from trader_core.api.secrets import describe
from trader_core.api.section import Section
from trader_core.api.symbols import canonical_symbol
from trader_core.common.json_text import digest, dump
from trader_core.common.own_data import (
    OPENS_A_CONNECTION,
    STARTS_A_PROGRAM,
    CallsOnly,
    inherit_own_data,
    note_own_data,
    on_behalf_of,
    own_call_of,
    own_data_of,
)
from trader_core.common.problems import FatalError
from trader_core.journal.conversations import ToolResult
from trader_core.prompt.sections import Block
from trader_core.prompt.template import escape_tags, require_length

T = TypeVar("T")

MAX_RESULT_CHARS = 200_000
_USES_EACH = 50
"""How many uses of tools a decision may have, for each of its symbols and of its `max_calls`."""
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class AgentData(Protocol):
    """What an agent may read while it decides. Only the driver's thread calls this."""

    is_live: bool

    def market(self) -> Market:
        """Return the market, cut at the day decided on."""

    def section(self, name: str) -> type[Section]:
        """Return a section's class. Raise `InputError` if there is none that this book may read."""

    def read_section(self, name: str, symbol: str) -> ToolResult:
        """Return what a section shows on a symbol."""

    def in_place_of(self, name: str, arguments: str, *, holds_state: bool) -> ToolResult | None:
        """Return the result that stands for a call of a function; None if it is to be run."""


class ResultLog:
    """Where a conversation's tool results go. This one keeps none."""

    code = ""
    """A hash of the agent's code and settings. An edit of those leaves no result to reuse."""

    def find(self, key: str) -> ToolResult | None:
        """Return the result that an earlier try of this decision has under this key, or None."""
        return None

    def add(self, result: ToolResult, *, lasts: bool) -> None:
        """Record a result. If it `lasts`, a later backtest may use it in place of the tool."""


class FunctionTool:
    """A typed function with a docstring, as a model is told of it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        plain = function.func if isinstance(function, partial) else function
        name, description = getattr(plain, "__name__", ""), inspect.getdoc(plain)
        if not (callable(function) and _NAME.fullmatch(name) and description):
            raise TypeError(
                "a tool must be a plain, named function with a docstring, or chat.section(NAME), "
                f"and not {name or type(function).__name__}"
            )
        self.holds_state = not inspect.isfunction(function) or bool(function.__closure__)
        """Whether it has more than its arguments to work on, as a closure or a method has."""
        hints = get_type_hints(plain, include_extras=True)
        bound = function.keywords if isinstance(function, partial) else ()
        fields: dict[str, Any] = {
            one.name: (hints.get(one.name, Any), ... if one.default is one.empty else one.default)
            for one in inspect.signature(function).parameters.values()
            if one.name not in bound and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        }
        self.arguments: type[BaseModel] = create_model(
            name, __config__=ConfigDict(extra="forbid"), **fields
        )
        self.tool = Tool(name, description, json.loads(dump(self.arguments.model_json_schema())))


class _OneUse:
    """Stands for one run of a function, so that what it reads is told from its agent's reads."""


class Toolbox:
    """Runs the tools of one conversation, and has each result recorded before it is used."""

    def __init__(self, conversation: Conversation, data: AgentData, log: ResultLog) -> None:
        self._conversation, self._data, self._log = conversation, data, log
        self._sections: dict[str, Callable[[str], str]] = {}
        self._read: dict[tuple[str, str], str] = {}
        self._uses = Counter[tuple[str, str]]()
        self._lock = Lock()

    @cached_property
    def market(self) -> Market:
        """The market, cut at the day decided on."""
        return self._from_the_data(self._data.market)

    def section(self, name: str) -> Callable[[str], str]:
        """Return a section as a function of a symbol, which has that name and a docstring."""

        def read(symbol: str) -> str:
            return self._read_section(name, symbol)

        if name not in self._sections:
            section = self._from_the_data(partial(self._data.section, name))
            summary = (inspect.getdoc(section) or "").partition("\n")[0]
            read.__name__ = read.__qualname__ = name
            read.__doc__ = f"Return the {name} block on a symbol, as known today. {summary}".strip()
            self._sections.setdefault(name, read)
        return self._sections[name]

    def run(self, call: ToolCall, offered: Mapping[str, FunctionTool]) -> str:
        """Return the result of the tool that a model asks for. Any failure ends the decision."""
        conversation, name = self._conversation, one_line(call.name, 80)
        if call.name not in offered:
            conversation.abort("invalid_tool_call", f"The model called {name!r}, which is no tool.")
        tool = offered[call.name]
        try:
            arguments = dict(tool.arguments.model_validate_json(call.arguments.strip() or "{}"))
        except ValidationError as error:
            first = error.errors()[0]
            cause = one_line(": ".join([*map(str, first["loc"]), first["msg"]]), 200)
            conversation.abort("invalid_tool_call", f"The model called {name} wrongly: {cause}.")
        work = partial(tool.function, **arguments)
        if tool.function in self._sections.values():
            return str(work())
        return self._run_function(tool, sorted_json(call.arguments), work)

    def _run_function(self, tool: FunctionTool, arguments: str, work: Callable[[], object]) -> str:
        """Return a function's result: an earlier try's, a replay's recorded one, or a new one.

        One that holds state is run even so, for its effects, unless it has read or called outside.
        """
        name = tool.tool.name
        key = self._key(name, arguments)

        def known() -> ToolResult | None:
            found = self._log.find(key)
            if found and (found.own_data or not tool.holds_state):
                return found
            return self._data.in_place_of(name, arguments, holds_state=tool.holds_state)

        lasts = False
        if (result := self._conversation.have_done(known)) is None:
            result = self._call(name, arguments, work)
            is_a_call = result.own_data in (OPENS_A_CONNECTION, STARTS_A_PROGRAM)
            # A file is free to read again, and may have been corrected.
            lasts = is_a_call or not (result.own_data or tool.holds_state)
        return self._record(result._replace(key=key), lasts=lasts)

    def _call(self, name: str, arguments: str, work: Callable[[], object]) -> ToolResult:
        """Run a function, and return its result as text, with what it has read by itself."""
        conversation, use = self._conversation, _OneUse()
        kind = type(conversation.agent.strategy)
        inherit_own_data(use, kind)
        try:
            value = on_behalf_of(CallsOnly(use) if conversation.is_live else use, _finished, work)
            text = value if isinstance(value, str) else dump(value)
            require_length("its result has", text, MAX_RESULT_CHARS)
        except Exception as error:
            conversation.abort("tool_error", f"The tool {name} failed: {describe(error)}")
        finally:
            inherit_own_data(use, kind)
        own_data = own_call_of(use, live=True) or own_data_of(use)
        return ToolResult(name, arguments, escape_tags(storable_text(text)), own_data=own_data)

    def _read_section(self, name: str, symbol: str) -> str:
        """Return a section's text on a symbol. It is gathered and recorded once."""
        with suppress(ValueError):
            symbol = canonical_symbol(symbol)
        if (name, symbol) not in self._read:
            key = self._key(name, arguments_of_a_section(symbol))
            read = partial(self._data.read_section, name, symbol)
            result = self._from_the_data(lambda: self._log.find(key) or read())
            self._read[name, symbol] = self._record(result._replace(key=key), lasts=False)
        return self._read[name, symbol]

    def _key(self, name: str, arguments: str) -> str:
        """Return the key of this use of a tool, which a repeat of the decision arrives at too."""
        conversation, question = self._conversation, self._conversation.question
        with self._lock:
            self._uses[name, arguments] += 1
            use = [name, arguments, self._uses[name, arguments]]
        most = _USES_EACH * (conversation.agent.strategy.config.max_calls + len(question.subjects))
        if self._uses.total() > most:
            conversation.abort("too_many_calls", f"It used its tools more than {most:,} times.")
        return digest([self._log.code, question.prompt.messages.prompt_hash, *use])

    def _record(self, result: ToolResult, *, lasts: bool) -> str:
        """Have a result recorded, count its own reads against the agent, and return its text."""
        conversation = self._conversation
        if result.own_data:
            kind = type(conversation.agent.strategy)
            note_own_data(kind, result.own_data, live=conversation.is_live)
        conversation.have_done(partial(self._log.add, result, lasts=lasts))
        return result.text

    def _from_the_data(self, read: Callable[[], T]) -> T:
        """Have the driver read something. A mistake, such as an unknown name, ends the decision."""

        def attempt() -> T | InputError:
            try:
                return read()
            except InputError as error:
                if isinstance(error, FatalError):
                    raise
                return error

        found = self._conversation.have_done(attempt)
        if isinstance(found, InputError):
            self._conversation.abort("tool_error", describe(found))
        return found


def section_result(section: Section, symbol: str, block: Block, *, is_live: bool) -> ToolResult:
    """Return a section's block as a tool's result, with the facts from which it can be rebuilt."""
    kind = type(section)
    return ToolResult(
        section.name,
        arguments_of_a_section(symbol),
        block.text,
        own_data=own_call_of(kind, live=is_live) or own_data_of(kind),
        section={
            "stamp": section.stamp(),
            "settings": section.config.model_dump(mode="json"),
            **block.record(),
        },
    )


def arguments_of_a_section(symbol: str) -> str:
    """Return the `ToolResult.arguments` of a section that is read on this symbol."""
    return json.dumps({"symbol": symbol})


def sorted_json(arguments: str) -> str:
    """Return a tool call's arguments in one spelling. Text that is no JSON stays as it is."""
    try:
        return json.dumps(json.loads(arguments.strip() or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def _finished(work: Callable[[], object]) -> object:
    """Return what `work` returns or, if that is a coroutine, what it comes to."""
    result = work()
    if not inspect.iscoroutine(result):
        return result
    with ThreadPoolExecutor(1) as pool:  # This thread may be running an event loop already.
        return pool.submit(asyncio.run, result).result()
