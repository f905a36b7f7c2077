"""The frame of every prompt, which is its header and tags, and the stamps of who wrote it."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any, Self

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.instructions import Instructions
from trader_core.api.model import Message, Tool, ToolCall
from trader_core.api.secrets import redact
from trader_core.api.section import Facts, Section
from trader_core.api.strategy import ModelStrategy, is_an_agent
from trader_core.common.json_text import digest, dump

PROMPT_TEMPLATE_VERSION = "1"
FRAME_STAMP = f"frame@{PROMPT_TEMPLATE_VERSION}"
PORTFOLIO_FRAME_STAMP = "portfolio_frame@1"
FORECAST_FRAME_STAMP = "forecast_frame@1"
SHOWN, EMPTY, MISSING = "s", "e", "m"
ALL_SYMBOLS = "*"
"""The symbol of a prompt that has several: a portfolio's or a forecast's."""
NOT_AVAILABLE = "not available"
MAX_BLOCK_CHARS = 8000
BOOK_KEYS = {"model", "sections", "extra_sections"}
"""The settings that choose a model and sections. They are recorded apart from the rest."""

_TAG_START = re.compile(r"<(?=\s*/|[A-Za-z_])")
_TAG_ESCAPE = r"\\u003c"


class Layout(Enum):
    """What one prompt is about, and so how its reply is read. The value names its frame."""

    ONE_SYMBOL = "frame"
    PORTFOLIO = "portfolio_frame"
    FORECAST = "forecast_frame"

    @classmethod
    def of_strategy(cls, strategy: ModelStrategy) -> "Layout":
        """Return the layout of the prompts that a strategy is asked with."""
        if isinstance(strategy, ForecastStrategy):
            return cls.FORECAST
        return cls.PORTFOLIO if isinstance(strategy, PortfolioStrategy) else cls.ONE_SYMBOL

    @classmethod
    def of_record(cls, template: Mapping[str, Any]) -> "Layout":
        """Return the layout of a template as `Template.record` gives it."""
        return cls(template["frame"].partition("@")[0])


@dataclass(frozen=True, slots=True)
class Messages:
    """What is sent to a model: two texts and, from an agent, any later turns and tools."""

    system: str
    user: str
    later: Sequence[Message] = ()
    tools: Sequence[Tool] = ()
    tool_choice: str = "auto"

    @property
    def prompt_hash(self) -> str:
        """SHA-256 over the system text, a zero byte and the user text.

        Any `rest` follows as JSON with sorted keys, after another zero byte.
        """
        text = f"{self.system}\0{self.user}"
        if self.needs_tools:
            text += f"\0{json.dumps(self.rest(), sort_keys=True)}"
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def needs_tools(self) -> bool:
        """Whether it has more than the two texts, which only a model that takes tools can read."""
        return bool(self.later or self.tools)

    def rest(self) -> dict[str, Any]:
        """Return the later turns and the tools as they are stored; nothing if there are none."""
        if not self.needs_tools:
            return {}
        return {
            "later": [
                asdict(turn) | {"native": turn.native and redact(turn.native)}
                for turn in self.later
            ],
            "tools": list(map(asdict, self.tools)),
            "tool_choice": self.tool_choice,
        }

    @classmethod
    def from_stored(cls, system: str, body: Mapping[str, Any]) -> Self:
        """Return the messages whose user text and `rest` are in `body`."""
        later = [
            Message(**{**turn, "tool_calls": tuple(ToolCall(**one) for one in turn["tool_calls"])})
            for turn in body.get("later", ())
        ]
        tools = [Tool(**tool) for tool in body.get("tools", ())]
        return cls(
            system, body["user"], tuple(later), tuple(tools), body.get("tool_choice", "auto")
        )


@dataclass(frozen=True, slots=True)
class Prompt:
    """The text for one call, with all that is needed to build it again."""

    messages: Messages
    template: Mapping[str, Any]
    inputs: Facts
    schema: Mapping[str, Any]
    missing: Sequence[str] | None = None
    """The sections that were not available, where it was built from fresh facts."""
    states: Mapping[str, str] | None = None
    """Likewise, for each section that had nothing to show on some symbol, a letter for each symbol.

    They are `SHOWN`, `EMPTY` or `MISSING`, in the order of the sorted symbols.
    """

    @property
    def layout(self) -> Layout:
        """Whether it is about one symbol, a portfolio, or a forecast's group of symbols."""
        return Layout.of_record(self.template)

    @property
    def is_of_an_agent(self) -> bool:
        """Whether its strategy is an agent."""
        return bool(self.template["strategy"].get("agent"))


@dataclass(frozen=True, slots=True)
class Slot:
    """A section in a book's prompt, with its feeds, its deadline and whether it is required."""

    section: Section
    feeds: Mapping[str, Any] = field(default_factory=dict)
    required: bool = False
    timeout_seconds: float = 30

    def record(self) -> dict[str, Any]:
        """Return the section's stamp, settings and feeds."""
        return {
            "stamp": self.section.stamp(),
            "settings": self.section.config.model_dump(mode="json"),
            "feeds": dict(self.feeds),
        }

    @property
    def is_shown_once(self) -> bool:
        """Whether a prompt on all symbols shows it once, and not once for each symbol."""
        return self.section.scope in ("day", "portfolio")


@dataclass(frozen=True, slots=True)
class Template:
    """The recipe of a book's prompts: its strategy, and its sections in order."""

    strategy: ModelStrategy
    slots: Sequence[Slot]

    def instructions(self) -> str:
        """Return the strategy's system text. Raise `TypeError` if it gives anything else."""
        text = self.strategy.instructions()
        if not isinstance(text, str):
            raise TypeError(f"instructions returned {type(text).__name__}, not text")
        return text

    def reply_schema(self) -> dict[str, Any]:
        """Return the strategy's schema as it will be stored, so that a replay sends the same."""
        schema = dict(json.loads(dump(dict(self.strategy.reply_schema()))))
        if isinstance(required := schema.get("required"), list):
            # Servers refuse a repeat, which a plugin gets by adding a key that the default has.
            schema["required"] = list(dict.fromkeys(required))
        return schema

    @property
    def layout(self) -> Layout:
        """Whether a prompt is about one symbol, a portfolio, or a forecast's group of symbols."""
        return Layout.of_strategy(self.strategy)

    @property
    def group_size(self) -> int | None:
        """The most symbols in one of a forecast's prompts; None for any other strategy."""
        is_a_forecast = self.layout is Layout.FORECAST
        return self.strategy.config.symbols_per_call if is_a_forecast else None

    @property
    def frame_stamp(self) -> str:
        """The stamp of the text around its blocks."""
        return frame_stamps()[self.layout]

    def stamps(self) -> list[str]:
        """Return the stamps that its prompts carry. See `stamps_in`."""
        return stamps_in(self.record())

    def _instructions_hash(self) -> dict[str, str]:
        """Return `{"instructions": hash}` if the task comes from a file, and else nothing."""
        given = getattr(self.strategy.config, "instructions", None)
        return {"instructions": given.hash} if isinstance(given, Instructions) else {}

    def record(self) -> dict[str, Any]:
        """Return the stamps and settings of the frame, the strategy and each section, with feeds.

        That is enough to build the template again, and is all that `template_id` covers.
        """
        settings = self.strategy.config.model_dump(mode="json", exclude=BOOK_KEYS)
        strategy: dict[str, Any] = {"stamp": self.strategy.stamp(), "settings": settings}
        if is_an_agent(self.strategy):
            strategy["agent"] = True
            settings.pop("max_calls", None)  # Like `max_tokens`, it only ever causes a fault.
        return {
            "frame": self.frame_stamp,
            "strategy": strategy | self._instructions_hash(),
            "sections": [slot.record() for slot in self.slots],
        }

    @property
    def id(self) -> str:
        """The `template_id`: a hash of `record`."""
        return digest(self.record())


def frame_stamps() -> dict[Layout, str]:
    """Return the stamp of each layout's frame, in its current version."""
    return {
        Layout.ONE_SYMBOL: FRAME_STAMP,
        Layout.PORTFOLIO: PORTFOLIO_FRAME_STAMP,
        Layout.FORECAST: FORECAST_FRAME_STAMP,
    }


def stamps_in(record: Mapping[str, Any]) -> list[str]:
    """Return the `name@version` of a recorded template's frame, strategy and sections, in order.

    The strategy's also has the hash of any instructions from a file, as in `forecast@1+0a1b2c3d`.
    """
    strategy = record["strategy"]
    stamp = "+".join(filter(None, [strategy["stamp"], strategy.get("instructions")]))
    return [record["frame"], stamp, *(section["stamp"] for section in record["sections"])]


def render_block(section: Section, facts: Facts | None) -> str:
    """Return a section's text for these facts, with tags escaped so that it stays in its block.

    A text that is too long raises. For a block about the whole portfolio that limit depends on its
    symbols, so `gather_block` checks it.
    """
    if facts is None:
        return NOT_AVAILABLE
    text = section.render(facts)
    if not isinstance(text, str):
        raise TypeError(f"render returned {type(text).__name__}, not text")
    if section.scope != "portfolio":
        require_length("the block has", text, MAX_BLOCK_CHARS)
    text = text.encode(errors="replace").decode().strip()
    return escape_tags(text) or NOT_AVAILABLE


def escape_tags(text: str) -> str:
    """Replace each `<` that could open or close a tag by its JSON escape."""
    return _TAG_START.sub(_TAG_ESCAPE, text) if "<" in text else text


def require_length(subject: str, text: str, limit: int) -> None:
    """Raise `ValueError` if the text has over `limit` characters. `subject` starts the message."""
    if len(text) > limit:
        raise ValueError(f"{subject} {len(text):,} characters; the limit is {limit:,}")


def frame(
    inputs: Facts, stamps: Sequence[str], names: Collection[str], text_of: Callable[[str, str], str]
) -> str:
    """Return a prompt's user text: a header, and a tagged block for each section in `names`.

    Several symbols come in the `order` that the inputs give, or else by alphabet.
    `text_of` takes the symbol and the section's name. It is called in the order of the text.
    """

    def blocks(symbol: str) -> list[str]:
        """Return the tagged block of each section that has a record for this symbol."""
        records = records_of(inputs, symbol)
        return [
            f"<{name}>\n{text_of(symbol, name)}\n</{name}>" for name in names if name in records
        ]

    symbols = inputs.get("order") or sorted(inputs.get("symbols") or ())
    about = f"Symbols: {', '.join(symbols)}" if symbols else f"Symbol: {inputs['symbol']}"
    head = (
        f"{about}\nToday: {inputs['today']}\nLast bar: {inputs['last_bar']}\n"
        f"Template: {' '.join(stamps)}"
    )
    parts = [head, *blocks(inputs["symbol"])]
    for symbol in symbols:
        parts += [f"<symbol {symbol}>", *blocks(symbol), "</symbol>"]
    return "\n\n".join(parts)


def records_of(inputs: Facts, symbol: str) -> Mapping[str, Facts]:
    """Return each section's stored facts or error about a symbol, from a prompt's `inputs`.

    `symbol` is the prompt's own, or one of those in a prompt about several.
    """
    records: Mapping[str, Facts] = (
        inputs["sections"] if symbol == inputs["symbol"] else inputs["symbols"][symbol]
    )
    return records


def blocks_in(user: str) -> list[str]:
    """Return the text of each block that `frame` put into a prompt."""
    return [text for _, text in re.findall(r"\n\n<([\w-]+)>\n(.*?)\n</\1>", user, flags=re.DOTALL)]


def drop_block(user: str, stamp: str) -> str:
    """Return a prompt's user text without the stamp and the blocks of one section.

    That is what `frame` would have given without it, since no block can hold a tag.
    """
    name = stamp.rpartition("@")[0]
    head, gap, blocks = user.partition("\n\n")
    head = re.sub(rf" {re.escape(stamp)}(?!\S)", "", head)
    return head + re.sub(rf"\n\n<{name}>\n.*?\n</{name}>", "", gap + blocks, flags=re.DOTALL)


def build_messages(template: Template, inputs: Facts) -> Messages:
    """Render a prompt from its inputs. Stored inputs give the stored hash again."""
    sections = {slot.section.name: slot.section for slot in template.slots}

    def text_of(symbol: str, name: str) -> str:
        return render_block(sections[name], records_of(inputs, symbol)[name]["facts"])

    return Messages(template.instructions(), frame(inputs, template.stamps(), sections, text_of))


def shown_kind(section: type[Section], *, of_a_portfolio: bool) -> type[Section]:
    """Return the section's class or, in a portfolio's prompt, its `for_portfolio` if it has one."""
    return section.for_portfolio if of_a_portfolio and section.for_portfolio else section
