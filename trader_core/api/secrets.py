"""Keys are read in one place, so that they can be kept out of everything that is written."""

import os
import re
from pathlib import Path
from traceback import walk_tb

from trader_core.api.errors import InputError, NoCoverage, ServiceError

_SHORTEST_KEY = 6  # Redacting a placeholder such as "x" would shred every message.
_handed_out: set[str] = set()


def secret(variable: str) -> str:
    """Return an environment variable, and from now on redact it in errors, logs and journals."""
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


def guard_environment() -> None:
    """Also redact the keys that a plugin may read from the environment by itself."""
    for name, value in os.environ.items():
        if (
            re.search(r"(KEY|KEY_ID|SECRET|TOKEN|PASSWORD)$", name)
            and len(value) >= 2 * _SHORTEST_KEY
        ):
            _handed_out.add(value)


def redact(text: str) -> str:
    for value in sorted(_handed_out, key=len, reverse=True):
        text = text.replace(value, "[redacted]")
    return text


def describe(error: BaseException) -> str:
    """Return one line about an error, safe to store and show."""
    message = " ".join(redact(str(error)).split())[:500].encode(errors="replace").decode()
    if isinstance(error, InputError | NoCoverage | ServiceError):
        return message
    return ": ".join(filter(None, [type(error).__name__, message])) + _place_in_plugin(error)


def _place_in_plugin(error: BaseException) -> str:
    """Return the deepest line in the first file that is neither the core's nor Python's own."""
    own = (str(Path(__file__).parents[1]), str(Path(os.__file__).parent), "<")
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    installed = [f for f in frames if "-packages" in f[0] and not f[0].startswith(own[0])]
    foreign = [frame for frame in frames if frame in installed or not frame[0].startswith(own)]
    places = [
        f" ({Path(file).name}, line {line})" for file, line in foreign if file == foreign[0][0]
    ]
    return places[-1] if places else ""
