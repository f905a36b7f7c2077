"""The frame of every prompt, and the stamps that say who wrote it."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trader_core.api.section import Facts, Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.json_text import digest, dump

PROMPT_TEMPLATE_VERSION = "1"
FRAME_STAMP = f"frame@{PROMPT_TEMPLATE_VERSION}"
NOT_AVAILABLE = "not available"
MAX_BLOCK_CHARS = 8000
BOOK_KEYS = set(ModelStrategy.Config.model_fields)
"""The settings that choose a model and sections. They are recorded apart from the rest."""

_TAG_START = re.compile(r"<(?=\s*/|[A-Za-z_])")


@dataclass(frozen=True, slots=True)
class Messages:
    system: str
    user: str

    @property
    def prompt_hash(self) -> str:
        """SHA-256 over the system text, a zero byte and the user text."""
        return hashlib.sha256(f"{self.system}\0{self.user}".encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Prompt:
    """The text for one call, with all that is needed to build it again."""

    messages: Messages
    template: Mapping[str, Any]
    inputs: Facts
    schema: Mapping[str, Any]
    missing: Sequence[str] | None = None
    """The sections that were not available, where it was built from fresh facts."""


@dataclass(frozen=True, slots=True)
class Slot:
    """A section as a book's prompt includes it."""

    section: Section
    feeds: Mapping[str, Any] = field(default_factory=dict)
    required: bool = False
    timeout_seconds: float = 30


@dataclass(frozen=True, slots=True)
class Template:
    strategy: ModelStrategy
    slots: Sequence[Slot]

    def instructions(self) -> str:
        text = self.strategy.instructions()
        if not isinstance(text, str):
            raise TypeError(f"instructions returned {type(text).__name__}, not text")
        return text

    def reply_schema(self) -> dict[str, Any]:
        """Return the strategy's schema as it will be stored, so that a replay sends the same."""
        return dict(json.loads(dump(dict(self.strategy.reply_schema()))))

    def stamps(self) -> list[str]:
        return [FRAME_STAMP, self.strategy.stamp(), *(slot.section.stamp() for slot in self.slots)]

    def record(self) -> dict[str, Any]:
        """Return all that `template_id` covers, which is enough to build the template again."""
        settings = self.strategy.config.model_dump(mode="json", exclude=BOOK_KEYS)
        return {
            "frame": FRAME_STAMP,
            "strategy": {"stamp": self.strategy.stamp(), "settings": settings},
            "sections": [
                {
                    "stamp": slot.section.stamp(),
                    "settings": slot.section.config.model_dump(mode="json"),
                    "feeds": dict(slot.feeds),
                }
                for slot in self.slots
            ],
        }

    @property
    def id(self) -> str:
        return digest(self.record())


def render_block(section: Section, facts: Facts | None) -> str:
    """Return a section's text, which cannot close its block or open another."""
    if facts is None:
        return NOT_AVAILABLE
    text = section.render(facts)
    if not isinstance(text, str):
        raise TypeError(f"render returned {type(text).__name__}, not text")
    if len(text) > MAX_BLOCK_CHARS:
        raise ValueError(
            f"the block has {len(text):,} characters; the limit is {MAX_BLOCK_CHARS:,}"
        )
    text = text.encode(errors="replace").decode().strip()
    return _TAG_START.sub(r"\\u003c", text) or NOT_AVAILABLE


def frame(header: Facts, stamps: Sequence[str], blocks: Mapping[str, str]) -> str:
    head = (
        f"Symbol: {header['symbol']}\n"
        f"Today: {header['today']}\n"
        f"Last bar: {header['last_bar']}\n"
        f"Template: {' '.join(stamps)}"
    )
    return "\n\n".join([head, *(f"<{name}>\n{text}\n</{name}>" for name, text in blocks.items())])


def blocks_in(user: str) -> dict[str, str]:
    """Return the blocks that `frame` put into a text, by name."""
    return dict(re.findall(r"\n\n<([\w-]+)>\n(.*?)\n</\1>", user, flags=re.DOTALL))


def drop_block(user: str, stamp: str) -> str:
    """Return the text that `frame` would have given without one section.

    No block can hold a tag.
    """
    name = stamp.rpartition("@")[0]
    head, gap, blocks = user.partition("\n\n")
    head = re.sub(rf" {re.escape(stamp)}(?!\S)", "", head)
    return head + re.sub(rf"\n\n<{name}>\n.*?\n</{name}>", "", gap + blocks, flags=re.DOTALL)


def build_messages(template: Template, inputs: Facts) -> Messages:
    """Return the exact text for a set of inputs. Pure, so stored inputs give the stored hash."""
    blocks = {
        slot.section.name: render_block(
            slot.section, inputs["sections"][slot.section.name]["facts"]
        )
        for slot in template.slots
    }
    return Messages(template.instructions(), frame(inputs, template.stamps(), blocks))
