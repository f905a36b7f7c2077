"""The exceptions that plugins and the core tell apart."""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Self

_UNIX_TIME_FROM = 1e9  # Services give their reset as a Unix time, or as the seconds until it.


class InputError(Exception):
    """The config or a file needs correcting. The message says where, and how."""


class NoCoverage(Exception):
    """The source answered, and has nothing on this symbol or date. It is not a failure."""


class ServiceError(Exception):
    """A service failed or could not be reached. The message is shown without a traceback."""


class AccessDenied(ServiceError):
    """The key is refused, or its credit is spent. No call will work until the user sees to it."""


class BatchRejected(ServiceError):
    """A batch was turned down or never reached the service, so it surely does not exist."""


class RateLimited(ServiceError):
    """The service refuses requests for now, as with HTTP 429.

    `RateLimit.call` waits and tries again, and so does the core when `Model.ask` raises it.
    """

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the service asks callers to wait; None if it does not say."""

    @classmethod
    def from_headers(cls, message: str, headers: Mapping[str, str]) -> Self:
        """Return the error for a response, with the wait that its headers ask for.

        That is `Retry-After` or `X-RateLimit-Reset`. A time is compared with the service's own
        `Date`.
        """
        sent = {name.lower(): value for name, value in headers.items()}
        now = _time_in(sent.get("date", "")) or time.time()
        for name in ("retry-after", "x-ratelimit-reset"):
            stated = _time_in(sent.get(name, ""))
            seconds = stated - now if stated >= _UNIX_TIME_FROM else stated
            if 0 < seconds < math.inf:
                return cls(message, seconds)
        return cls(message)


def _time_in(header: str) -> float:
    """Return a header's number, or its date as a Unix time. Anything else is 0."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp()
    return 0


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `choices`, or else lists them."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not known:
        return "There are none to choose from."
    shown = [*known[:20], "..."] if len(known) > 20 else known
    return f"Choose from: {', '.join(shown)}."
