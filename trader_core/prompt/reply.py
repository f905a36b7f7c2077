"""Reads a model's reply. Whatever is wrong with it becomes a HOLD that says what."""

import json
import re
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.fmt import one_line

MAX_REPLY_CHARS = 100_000
MAX_REASON_CHARS = 2000

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_THOUGHT = "think|thinking|thought|reasoning"
_OPENING = re.compile(rf"[<\[]({_THOUGHT})[>\]]", re.IGNORECASE)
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


def parse_decision(text: str, stop_reason: str = "end_turn") -> Decision:
    """Return the decision in a reply, or a faulted HOLD. It never raises."""
    try:
        if stop_reason != "end_turn":
            ending = one_line(str(stop_reason), 40)
            fault = _ABNORMAL_ENDS.get(ending, "unfinished")
            raise _Fault(fault, f"The reply did not end normally ({ending}).")
        return _decision(_only_object(text))
    except _Fault as fault:
        return Decision.faulted(*fault.args)


def _only_object(text: str) -> dict[str, Any]:
    if not isinstance(text, str) or not text.strip():
        raise _Fault("empty_reply", "The reply was empty.")
    if len(text) > MAX_REPLY_CHARS:
        raise _Fault("invalid_json", f"The reply is longer than {MAX_REPLY_CHARS:,} characters.")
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
    first = _CLOSING.search(text)
    if first and not _OPENING.search(text, 0, first.start()):
        text = text[first.end() :].strip()
    while opening := _OPENING.match(text):
        closing = _CLOSING.search(text, opening.end())
        if (
            not closing
            or closing[1].lower() != opening[1].lower()
            or opening[0] in text[opening.end() : closing.start()]
        ):
            raise _Fault("invalid_json", _UNCLOSED)
        text = text[closing.end() :].strip()
    return text


def _object(text: str) -> dict[str, Any] | None:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = json.loads(
            fenced[1] if fenced else text,
            object_pairs_hook=_checked_pairs,
            parse_constant=_Constant,
        )
    except (ValueError, RecursionError):
        return None
    return answer if isinstance(answer, dict) else None


def _checked_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Nothing that is wrong with the outlook is a fault."""
    outlooks = [value for key, value in pairs if key == "outlook"]
    others = [(key, value) for key, value in pairs if key != "outlook"]
    if len(answer := dict(others)) < len(others):
        raise _Fault("repeated_key", "The reply gives one key twice.")
    for value in answer.values():
        if isinstance(value, _Constant):
            raise _Fault("invalid_json", f"The reply holds {value}, which is not a JSON number.")
    return {**answer, "outlook": outlooks[0] if len(outlooks) == 1 else None}


def _decision(answer: dict[str, Any]) -> Decision:
    action, confidence, reason, size = map(
        answer.get, ("action", "confidence", "reason", "size_pct")
    )
    action = action.lower() if isinstance(action, str) else None
    if action not in ("buy", "sell", "hold"):
        raise _Fault("invalid_action", "The reply's action is not buy, sell or hold.")
    if (confidence := _number(confidence, 1)) is None:
        raise _Fault("invalid_confidence", "The reply's confidence is not a number from 0 to 1.")
    if not isinstance(reason, str):
        raise _Fault("invalid_reason", "The reply's reason is not text.")
    if action == "hold":
        size = None
    elif size is not None and not (size := _number(size, 100)):
        raise _Fault("invalid_size", "The reply's size_pct is not above 0 and at most 100.")
    given = answer["outlook"]
    outlook = float(given) if type(given) in (int, float) and given in _OUTLOOKS else None
    return Decision(action, storable(reason), confidence, size_pct=size, outlook=outlook)  # type: ignore[arg-type]


def _number(value: Any, most: int) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= most else None


def storable(reason: str) -> str:
    """Cap a reason, and remove the zero bytes and half characters that JSON can spell."""
    return reason[:MAX_REASON_CHARS].replace("\0", " ").encode(errors="replace").decode()
