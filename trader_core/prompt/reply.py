"""Reads a model's reply. Whatever is wrong with it becomes a HOLD that says what."""

import json
import re
from contextlib import suppress
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.fmt import one_line
from trader_core.api.symbols import canonical_symbol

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


class _Fault(Exception):
    """Carries a fault code and a reason."""


class _Constant(str):
    """NaN or Infinity, which JSON does not have."""


class _Object(dict[str, Any]):
    """A JSON object that keeps what a dict would lose, so that each can be judged alone."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def require_sound(self, *, deeply: bool = False) -> None:
        """Nothing that is wrong with the outlook is a fault."""
        parts: list[object] = [self]
        for part in parts:  # It grows meanwhile.
            if isinstance(part, list):
                parts += part
            elif isinstance(part, _Object):
                others = [value for key, value in part.pairs if key != "outlook"]
                if len(others) > len(part.keys() - {"outlook"}):
                    raise _Fault("repeated_key", "The reply gives one key twice.")
                for value in (value for value in others if isinstance(value, _Constant)):
                    message = f"The reply holds {value}, which is not a JSON number."
                    raise _Fault("invalid_json", message)
                parts += others * deeply


def parse_decision(text: str, stop_reason: str = "end_turn") -> Decision:
    """Return the decision in a reply, or a faulted HOLD. It never raises."""
    try:
        return _sized(_only_object(text, stop_reason, _MAX_SINGLE_REPLY_CHARS))
    except _Fault as fault:
        return Decision.faulted(*fault.args)


def parse_entries(text: str, stop_reason: str) -> dict[str, Decision] | Decision:
    """Return each symbol's decision in a reply about many, or one fault for all of them.

    An entry that names no symbol is a fault under the empty one.
    """
    try:
        answer = _only_object(text, stop_reason, MAX_REPLY_CHARS)
        answer.require_sound()
        if not isinstance(entries := answer.get("decisions"), list):
            raise _Fault("invalid_json", 'The reply has no list named "decisions".')
    except _Fault as fault:
        return Decision.faulted(*fault.args)
    decisions: dict[str, Decision] = {}
    for entry in entries:
        for symbol in _symbols_in(entry):
            try:
                if not symbol:
                    raise _Fault("invalid_symbol", "An entry of the reply names no symbol.")
                if symbol in decisions:
                    raise _Fault("repeated_symbol", "The reply has two entries for this symbol.")
                decisions[symbol] = _weighted(entry)
            except _Fault as fault:
                decisions[symbol] = Decision.faulted(*fault.args)
    return decisions


def _symbols_in(entry: object) -> list[str]:
    """An entry that gives the key twice is at fault for both."""
    symbols = []
    for key, value in entry.pairs if isinstance(entry, _Object) else ():
        with suppress(ValueError):
            if key == "symbol" and type(value) is str:
                symbols.append(canonical_symbol(value))
    return symbols or [""]


def _only_object(text: str, stop_reason: str, max_chars: int) -> _Object:
    if stop_reason != "end_turn":
        ending = one_line(str(stop_reason), 40)
        fault = _ABNORMAL_ENDS.get(ending, "unfinished")
        raise _Fault(fault, f"The reply did not end normally ({ending}).")
    if not isinstance(text, str) or not text.strip():
        raise _Fault("empty_reply", "The reply was empty.")
    if len(text) > max_chars:
        raise _Fault("invalid_json", f"The reply is longer than {max_chars:,} characters.")
    answer = _object(text)
    if answer is None:
        if not (text := _after_thoughts(text)):
            raise _Fault("empty_reply", "The reply was empty after its thinking.")
        answer = _object(text)
    if answer is None:
        hint = _PROSE_HINT if _FENCED.search(text) and not _FENCED.fullmatch(text) else ""
        raise _Fault("invalid_json", f"The reply is not exactly one JSON object.{hint}")
    return answer


def _after_thoughts(text: str) -> str:
    """Drop the closed thoughts that a reply starts with. The first may lack its opening tag."""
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
            raise _Fault("invalid_json", _UNCLOSED)
        start = closing.end()
    return text[start:].strip()


def _object(text: str) -> _Object | None:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = json.loads(
            fenced[1] if fenced else text,
            object_pairs_hook=_Object,
            parse_constant=_Constant,
        )
    except (ValueError, RecursionError):
        return None
    return answer if isinstance(answer, _Object) else None


def _sized(answer: _Object) -> Decision:
    decision, size = _decision(answer), answer.get("size_pct")
    if decision.action == "hold" or size is None:
        return decision
    if not (size := _number(size, 100)):
        raise _Fault("invalid_size", "The reply's size_pct is not above 0 and at most 100.")
    if size < 1:
        message = "The reply's size_pct reads as a fraction. It must be a percent: 50, not 0.5."
        raise _Fault("invalid_size", message)
    return decision._replace(size_pct=size)


def _weighted(entry: _Object) -> Decision:
    if (decision := _decision(entry)).action == "hold":
        return decision
    if (weight := _number(entry.get("weight_pct"), 100)) is None:
        raise _Fault("invalid_weight", "The reply's weight_pct is not a number from 0 to 100.")
    return decision._replace(weight_pct=weight)


def _decision(answer: _Object) -> Decision:
    answer.require_sound(deeply=True)
    action, confidence, reason = map(answer.get, ("action", "confidence", "reason"))
    action = action.lower() if isinstance(action, str) else None
    if action not in ("buy", "sell", "hold"):
        raise _Fault("invalid_action", "The reply's action is not buy, sell or hold.")
    if (confidence := _number(confidence, 1)) is None:
        raise _Fault("invalid_confidence", "The reply's confidence is not a number from 0 to 1.")
    if not isinstance(reason, str):
        raise _Fault("invalid_reason", "The reply's reason is not text.")
    outlooks = [value for key, value in answer.pairs if key == "outlook"]
    is_usable = (
        len(outlooks) == 1 and type(outlooks[0]) in (int, float) and outlooks[0] in _OUTLOOKS
    )
    outlook = float(outlooks[0]) if is_usable else None
    return Decision(action, storable(reason), confidence, outlook=outlook)  # type: ignore[arg-type]


def _number(value: Any, most: int) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= most else None


def storable(reason: str) -> str:
    """Cap a reason, and remove the zero bytes and half characters that JSON can spell."""
    return reason[:MAX_REASON_CHARS].replace("\0", " ").encode(errors="replace").decode()
