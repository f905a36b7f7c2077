"""What a model server's error means: ask again, slow down, or stop."""

import re
from http import HTTPStatus
from typing import Any

from trader_core import AccessDenied, RateLimited, ServiceError, redact_parts
from trader_plugins.http import Outage

_MOST_CHARS = 200
_BUSY = (429, 503, 529)
_PASSING = (408, 409)
_STATUS_BY_NAME = {
    "rate_limit|resource_exhausted": 429,
    "overloaded": 529,
    "authentication|invalid_api_key": 401,
    "invalid_request": 400,
}
# Spent credit and bad keys also come as a 400 or a 429. "Quota" alone may be one minute's.
_NO_ACCESS = re.compile(
    r"credit balance|insufficient[ _](quota|credit|balance|funds)|spend(ing)?[ _]limit"
    r"|api usage limits|billing_(error|hard_limit|not_active)|organization has been disabled"
    r"|(invalid|incorrect)[ _](x-)?api[ _-]key|api[ _]key[ _](not valid|invalid|expired)"
    r"|workspace[ _-]id",
    re.IGNORECASE,
)
_ABOUT_THE_PROMPT = re.compile("moderation|flagged", re.IGNORECASE)


class Rejected(ServiceError):
    """The server will not take this request as it is."""

    def __init__(self, message: str, status: int, said: str) -> None:
        super().__init__(message)
        self.status, self.said = status, said


def failure(status: int, body: Any, retry_after: str = "") -> ServiceError:
    """Return the error for a response with this status and this JSON."""
    error = _error_in(body)
    said = _redacted_text(error)
    message = f"HTTP {status}: {said[:_MOST_CHARS]}" if said else f"HTTP {status}"
    if re.search("workspace[ _-]id", said, re.IGNORECASE):
        message += " Set workspace_id in the model's table to the id of the key's workspace."
    if _denies_access(status, str(error)):
        return AccessDenied(message)
    if status in _BUSY:
        return RateLimited(message, _seconds(retry_after))
    if status in _PASSING or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Outage(message, _seconds(retry_after))
    return Rejected(message, status, said)


def raise_if_error(body: Any) -> None:
    """Raise the error in a response with HTTP 200, as a router reports its upstream's failure."""
    match body:
        case {"error": error} | {"choices": [{"error": error}, *_]} if error:
            raise failure(_status_of(error), {"error": error})
        case {"choices": [{"finish_reason": "error"}, *_]}:
            raise Outage("the server ended its reply with an error")


def what_was_said(error: Any) -> str:
    """Return the start of an error object's message, fit to be shown; "" if it has none."""
    return _redacted_text(error)[:_MOST_CHARS]


def _redacted_text(error: Any) -> str:
    """Return an error object's message without any part of a key."""
    said = error.get("message") if isinstance(error, dict) else error
    return redact_parts(said[: 10 * _MOST_CHARS]) if isinstance(said, str) else ""


def _error_in(body: Any) -> Any:
    """Return the part of a response's JSON that describes the error; None if there is none."""
    match body:
        case [first, *_]:
            return _error_in(first)
        case dict():
            return body.get("error", body)
    return None


def _status_of(error: Any) -> int:
    """Return the HTTP status that an error object names or stands for; 502 if it is unclear."""
    fields = error if isinstance(error, dict) else {}
    codes = " ".join(str(fields.get(key)) for key in ("code", "status", "type"))
    if number := re.search(r"\b[45]\d\d\b", codes):
        return int(number[0])
    named = (status for name, status in _STATUS_BY_NAME.items() if re.search(name, codes.lower()))
    return next(named, HTTPStatus.BAD_GATEWAY.value)


def _denies_access(status: int, error: str) -> bool:
    """Tell whether the error means that the key is refused or its credit is spent."""
    if status == HTTPStatus.FORBIDDEN:
        return not _ABOUT_THE_PROMPT.search(error)
    by_status = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.PAYMENT_REQUIRED)
    return by_status or bool(_NO_ACCESS.search(error))


def _seconds(retry_after: str) -> float | None:
    """Return the number in a Retry-After header; None if it has none."""
    return float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else None
