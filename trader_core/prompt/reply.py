"""Reads a model's reply. Whatever is wrong with it becomes a HOLD that says what."""

import json
import re
from typing import Any

from trader_core.api.decision import Decision
from trader_core.api.fmt import one_line

MAX_REPLY_CHARS = 100_000
MAX_REASON_CHARS = 2000

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_ABNORMAL_ENDS = {"max_tokens": "truncated", "refusal": "refused"}


class _Fault(Exception):
    """Carries a fault code and a reason."""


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
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = json.loads(
            fenced[1] if fenced else text, object_pairs_hook=_unique_keys, parse_constant=_not_json
        )
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise _Fault("invalid_json", "The reply is not exactly one JSON object.")
    return answer


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(answer := dict(pairs)) < len(pairs):
        raise _Fault("repeated_key", "The reply gives one key twice.")
    return answer


def _not_json(constant: str) -> None:
    raise _Fault("invalid_json", f"The reply holds {constant}, which is not a JSON number.")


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
    return Decision(action, storable(reason), confidence, size_pct=size)  # type: ignore[arg-type]


def _number(value: Any, most: int) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= most else None


def storable(reason: str) -> str:
    """Cap a reason, and remove the zero bytes and half characters that JSON can spell."""
    return reason[:MAX_REASON_CHARS].replace("\0", " ").encode(errors="replace").decode()
