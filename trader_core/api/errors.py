"""The failures that plugins and the core tell apart."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The config or a file needs correcting. The message says where, and how."""


class NoCoverage(Exception):
    """The source answered, and has nothing on this symbol or date. It is not a failure."""


class ServiceError(Exception):
    """A service failed or could not be reached. The message is shown without a traceback."""


class AccessDenied(ServiceError):
    """The key is refused, or its credit is spent. No call will work until the user sees to it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `choices`, or else lists them."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not known:
        return "There are none to choose from."
    return f"Choose from: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."
