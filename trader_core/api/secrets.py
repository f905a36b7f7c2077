"""Keys are read in one place, so that they can be kept out of everything that is written."""

import os

from trader_core.api.errors import InputError, NoCoverage, ServiceError

_SHORTEST_KEY = 6  # Redacting a placeholder such as "x" would shred every message.
_handed_out: set[str] = set()


def secret(variable: str) -> str:
    """The value of an environment variable, from now on redacted in errors, logs and journals."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(
            f"{variable} is not set. Put it in the environment, or in .env beside the config."
        )
    if len(value) >= _SHORTEST_KEY:
        _handed_out.add(value)
    if not value.isprintable():
        raise InputError(f"{variable} holds a line break or a control character. Paste it again.")
    return value


def redact(text: str) -> str:
    for value in sorted(_handed_out, key=len, reverse=True):
        text = text.replace(value, "[redacted]")
    return text


def describe(error: BaseException) -> str:
    """One line about an error, safe to store and show."""
    message = " ".join(redact(str(error)).split())[:500].encode(errors="replace").decode()
    if isinstance(error, InputError | NoCoverage | ServiceError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
