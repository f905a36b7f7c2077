"""Reads a reply in the form that its prompt asked for."""

from collections.abc import Mapping
from typing import NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.model import Reply
from trader_core.prompt.reply import parse_decision, parse_entries
from trader_core.prompt.template import Prompt

_LEFT_OUT = Decision("hold", "The reply has no entry for it.")


class ParsedReply(NamedTuple):
    """The decisions in a reply."""

    decision: Decision
    """That of a reply about one symbol, a fault of the whole reply, or else a plain HOLD."""
    entries: Mapping[str, Decision] = {}
    """By symbol, those of a reply about a portfolio. One that names none is under ""."""

    def about(self, symbol: str) -> Decision:
        """Return what the reply decides on a symbol."""
        return self.entries.get(symbol, self.decision)


def parse_reply(prompt: Prompt, reply: Reply) -> ParsedReply:
    """Return the decisions in the reply to a prompt. Whatever is wrong becomes a faulted HOLD."""
    if "symbols" not in prompt.inputs:
        return ParsedReply(parse_decision(reply.text, reply.stop_reason))
    found = parse_entries(reply.text, reply.stop_reason)
    return ParsedReply(found) if isinstance(found, Decision) else ParsedReply(_LEFT_OUT, found)


def subjects_of(prompt: Prompt) -> tuple[str, ...]:
    """Return the symbols that a prompt is about."""
    return tuple(sorted(prompt.inputs.get("symbols") or [prompt.inputs["symbol"]]))
