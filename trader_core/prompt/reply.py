"""Reads a model's reply. Whatever is wrong with it becomes a HOLD that says what."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.fmt import one_line
from trader_core.api.model import Reply
from trader_core.api.symbols import canonical_symbol
from trader_core.prompt.template import Layout, Prompt

MAX_REPLY_CHARS = 1_000_000
"""The longest reply on a portfolio, and so the most of any reply that is worth storing."""
_MAX_SINGLE_REPLY_CHARS = 100_000
MAX_REASON_CHARS = 2000

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_THOUGHT = "think|thinking|thought|reasoning"
_OPENING = re.compile(rf"[<\[]({_THOUGHT})[>\]]", re.IGNORECASE)
_SPACED_OPENING = re.compile(rf"\s*{_OPENING.pattern}", re.IGNORECASE)
_CLOSING = re.compile(rf"[<\[]/({_THOUGHT})[>\]]", re.IGNORECASE)
_PROSE_HINT = (
    " It has prose around its code fence. Use a server that enforces the schema, or another model."
)
_UNCLOSED = (
    "The reply's thinking was never closed. Raise max_tokens, or turn the model's thinking off."
)
_OUTLOOKS = range(-5, 6)
_ABNORMAL_ENDS = {"max_tokens": "truncated", "refusal": "refused"}
_LEFT_OUT = Decision("hold", "The reply has no entry for it.")
_NO_OUTLOOK = Decision.faulted("no_entry", _LEFT_OUT.reason)


class _BadReply(Exception):
    """The reply cannot be used. Its arguments are the fault's code and the reason."""


class _NonFinite(str):
    """The text NaN or Infinity, where a reply has it as a number. JSON allows neither."""


class _JsonObject(dict[str, Any]):
    """A parsed JSON object that also keeps its pairs, so that a repeated key can be seen."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def require_strict_json(self, *, deeply: bool = False) -> None:
        """Raise `_BadReply` on a repeated key, NaN or Infinity; `deeply`, in nested objects too.

        The key `outlook` is passed over, since a bad outlook is never a fault.
        """
        parts: list[object] = [self]
        for part in parts:  # It grows meanwhile.
            if isinstance(part, list):
                parts += part
            elif isinstance(part, _JsonObject):
                others = [value for key, value in part.pairs if key != "outlook"]
                if len(others) > len(part.keys() - {"outlook"}):
                    raise _BadReply("repeated_key", "The reply gives one key twice.")
                non_finite = [value for value in others if isinstance(value, _NonFinite)]
                if non_finite:
                    message = f"The reply holds {non_finite[0]}, which is not a JSON number."
                    raise _BadReply("invalid_json", message)
                if deeply:
                    parts += others


def parse_decision(text: str, stop_reason: str = "end_turn") -> Decision:
    """Return the decision in a reply, or a faulted HOLD. It never raises."""
    try:
        return _decision_with_size(_only_object(text, stop_reason, _MAX_SINGLE_REPLY_CHARS))
    except _BadReply as fault:
        return Decision.faulted(*fault.args)


def parse_entries(text: str, stop_reason: str) -> dict[str, Decision] | Decision:
    """Return each symbol's decision in a reply on a portfolio, or one fault for the whole reply.

    An entry that names no symbol is a fault under the key "".
    """
    return _read_list(text, stop_reason, "decisions", _decision_with_weight)


def parse_outlooks(
    text: str, stop_reason: str, symbols: Collection[str]
) -> dict[str, Decision] | Decision:
    """Return a HOLD with the outlook on each of a forecast's symbols, or one fault for the reply.

    A symbol that it leaves out gets a fault. Entries on any other symbol are passed over.
    """
    found = _read_list(text, stop_reason, "outlooks", _hold_with_outlook)
    if isinstance(found, Decision):
        return found
    return {symbol: found.get(symbol, _NO_OUTLOOK) for symbol in symbols}


def _read_list(
    text: str, stop_reason: str, name: str, read_entry: Callable[[_JsonObject], Decision]
) -> dict[str, Decision] | Decision:
    """Return what `read_entry` makes of each entry in a reply's list `name`, by symbol.

    Each entry is judged alone. A reply without such a list is one fault.
    """
    try:
        answer = _only_object(text, stop_reason, MAX_REPLY_CHARS)
        answer.require_strict_json()
        entries = answer.get(name)
        if not isinstance(entries, list):
            raise _BadReply("invalid_json", f'The reply has no list named "{name}".')
    except _BadReply as fault:
        return Decision.faulted(*fault.args)
    decisions: dict[str, Decision] = {}
    for entry in entries:
        for symbol in _symbols_in(entry):
            try:
                if not symbol:
                    raise _BadReply("invalid_symbol", "An entry of the reply names no symbol.")
                if symbol in decisions:
                    raise _BadReply("repeated_symbol", "The reply has two entries for this symbol.")
                decisions[symbol] = read_entry(entry)
            except _BadReply as fault:
                decisions[symbol] = Decision.faulted(*fault.args)
    return decisions


def _symbols_in(entry: object) -> list[str]:
    """Return the valid symbols that an entry names, or `[""]` if there is none.

    There are several if it repeats the key, and then each of them gets the fault.
    """
    if not isinstance(entry, _JsonObject):
        return [""]
    symbols = []
    for key, value in entry.pairs:
        with suppress(ValueError):
            if key == "symbol" and type(value) is str:
                symbols.append(canonical_symbol(value))
    return symbols or [""]


def abnormal_end(stop_reason: str) -> Decision:
    """Return the faulted HOLD of a reply that has stopped for this reason."""
    ending = one_line(str(stop_reason), 40)
    fault = _ABNORMAL_ENDS.get(ending, "unfinished")
    return Decision.faulted(fault, f"The reply did not end normally ({ending}).")


def _only_object(text: str, stop_reason: str, max_chars: int) -> _JsonObject:
    """Return the one JSON object of a reply that ended normally, or raise `_BadReply`."""
    if stop_reason != "end_turn":
        fault = abnormal_end(stop_reason)
        raise _BadReply(fault.fault, fault.reason)
    if not isinstance(text, str) or not text.strip():
        raise _BadReply("empty_reply", "The reply was empty.")
    if len(text) > max_chars:
        raise _BadReply("invalid_json", f"The reply is longer than {max_chars:,} characters.")
    answer = _load_object(text)
    if answer is None:
        text = _strip_thoughts(text)
        if not text:
            raise _BadReply("empty_reply", "The reply was empty after its thinking.")
        answer = _load_object(text)
    if answer is None:
        hint = _PROSE_HINT if _FENCED.search(text) and not _FENCED.fullmatch(text) else ""
        raise _BadReply("invalid_json", f"The reply is not exactly one JSON object.{hint}")
    return answer


def _strip_thoughts(text: str) -> str:
    """Return a reply without the `<think>...</think>` blocks, or the like, that it starts with.

    The first may lack its opening tag. An unclosed one raises `_BadReply`.
    """
    text = text.strip()
    start = 0
    first = _CLOSING.search(text)
    if first and not _OPENING.search(text, 0, first.start()):
        start = first.end()
    while opening := _SPACED_OPENING.match(text, start):
        closing = _CLOSING.search(text, opening.end())
        if (
            not closing
            or closing[1].lower() != opening[1].lower()
            or opening[0].lstrip() in text[opening.end() : closing.start()]
        ):
            raise _BadReply("invalid_json", _UNCLOSED)
        start = closing.end()
    return text[start:].strip()


def _load_object(text: str) -> _JsonObject | None:
    """Parse text that is exactly one JSON object, with or without a code fence; else None."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = json.loads(
            fenced[1] if fenced else text,
            object_pairs_hook=_JsonObject,
            parse_constant=_NonFinite,
        )
    except (ValueError, RecursionError):
        return None
    return answer if isinstance(answer, _JsonObject) else None


def _decision_with_size(answer: _JsonObject) -> Decision:
    """Return the decision in a reply on one symbol, with its `size_pct`, or raise `_BadReply`."""
    decision = _read_decision(answer)
    if decision.action == "hold" or answer.get("size_pct") is None:
        return decision
    size = _number_up_to(answer["size_pct"], 100)
    if not size:
        raise _BadReply("invalid_size", "The reply's size_pct is not above 0 and at most 100.")
    if size < 1:
        message = "The reply's size_pct reads as a fraction. It must be a percent: 50, not 0.5."
        raise _BadReply("invalid_size", message)
    return decision._replace(size_pct=size)


def _decision_with_weight(entry: _JsonObject) -> Decision:
    """Return the decision in a portfolio's entry, with its `weight_pct`, or raise `_BadReply`."""
    decision = _read_decision(entry)
    if decision.action == "hold":
        return decision
    weight = _number_up_to(entry.get("weight_pct"), 100)
    if weight is None:
        raise _BadReply("invalid_weight", "The reply's weight_pct is not a number from 0 to 100.")
    return decision._replace(weight_pct=weight)


def _read_decision(answer: _JsonObject) -> Decision:
    """Return the action, confidence, reason and outlook as a decision, or raise `_BadReply`."""
    answer.require_strict_json(deeply=True)
    action, confidence, reason = map(answer.get, ("action", "confidence", "reason"))
    action = action.lower() if isinstance(action, str) else None
    if action not in ("buy", "sell", "hold"):
        raise _BadReply("invalid_action", "The reply's action is not buy, sell or hold.")
    confidence = _number_up_to(confidence, 1)
    if confidence is None:
        raise _BadReply("invalid_confidence", "The reply's confidence is not a number from 0 to 1.")
    if not isinstance(reason, str):
        raise _BadReply("invalid_reason", "The reply's reason is not text.")
    return Decision(action, storable(reason), confidence, outlook=_outlook_in(answer))  # type: ignore[arg-type]


def _hold_with_outlook(entry: _JsonObject) -> Decision:
    """Return a forecast's entry as a HOLD with its outlook and any reason, or raise `_BadReply`."""
    entry.require_strict_json(deeply=True)
    outlook = _outlook_in(entry)
    if outlook is None:
        raise _BadReply(
            "invalid_outlook", "The reply's outlook is not a whole number from -5 to 5."
        )
    reason = entry.get("reason")
    reason = storable(reason) if isinstance(reason, str) else "No reason was given."
    return Decision("hold", reason, outlook=outlook)


def _outlook_in(answer: _JsonObject) -> float | None:
    """Return an answer's outlook; None unless it has just one, a whole number from -5 to 5."""
    outlooks = [value for key, value in answer.pairs if key == "outlook"]
    is_usable = (
        len(outlooks) == 1 and type(outlooks[0]) in (int, float) and outlooks[0] in _OUTLOOKS
    )
    return float(outlooks[0]) if is_usable else None


def _number_up_to(value: Any, most: int) -> float | None:
    """Return a JSON number from 0 to `most` as a float; None for any other value."""
    return float(value) if type(value) in (int, float) and 0 <= value <= most else None


def storable(reason: str) -> str:
    """Return a reason cut to `MAX_REASON_CHARS`, with zero bytes and lone surrogates replaced."""
    return reason[:MAX_REASON_CHARS].replace("\0", " ").encode(errors="replace").decode()


class ParsedReply(NamedTuple):
    """The decisions in a reply."""

    decision: Decision
    """That of a reply about one symbol, a fault of the whole reply, or else a plain HOLD."""
    entries: Mapping[str, Decision] = {}
    """By symbol, those of a reply about several. One that names none is under ""."""

    def about(self, symbol: str) -> Decision:
        """Return what the reply decides on a symbol."""
        return self.entries.get(symbol, self.decision)


def parse_reply(prompt: Prompt, reply: Reply) -> ParsedReply:
    """Return the decisions in the reply to a prompt. Whatever is wrong becomes a faulted HOLD."""
    if prompt.layout is Layout.ONE_SYMBOL:
        return ParsedReply(parse_decision(reply.text, reply.stop_reason))
    if prompt.layout is Layout.FORECAST:
        found = parse_outlooks(reply.text, reply.stop_reason, subjects_of(prompt))
    else:
        found = parse_entries(reply.text, reply.stop_reason)
    return ParsedReply(found) if isinstance(found, Decision) else ParsedReply(_LEFT_OUT, found)


def subjects_of(prompt: Prompt) -> tuple[str, ...]:
    """Return the symbols that a prompt is about."""
    return tuple(sorted(prompt.inputs.get("symbols") or [prompt.inputs["symbol"]]))
