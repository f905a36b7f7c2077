"""Keys are read in one place, so that they can be kept out of everything that is written."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from traceback import walk_tb

from trader_core.api.errors import InputError, NoCoverage, ServiceError

_SHORTEST_KEY = 6  # Redacting a placeholder such as "x" would shred every message.
_WORD = re.compile(r"[\w*.…+/=-]+")
_MASK = re.compile(r"\*{2,}|\.{3,}|…|x{4,}|X{4,}")
_PART_OF_A_NAME = re.compile(r"([A-Z]{0,15}|[A-Z]?[a-z]{1,14})\d{0,3}[A-Za-z]?")
_handed_out: set[str] = set()
_keys: set[str] = set()
"""Those that are one word. A part of an address or of a path is no secret."""


def secret(variable: str) -> str:
    """Return an environment variable, and from now on redact it in errors, logs and journals."""
    value = os.environ.get(variable, "").strip()
    if not value and not all(map(_PART_OF_A_NAME.fullmatch, variable.split("_"))):
        raise InputError(
            "A setting such as api_key_env takes the name of a variable that is set. "
            "This one may hold the key itself, so it is not shown."
        )
    if not value:
        raise InputError(
            f"{variable} is not set. Put it in the environment, or in .env beside the config."
        )
    if len(value) >= _SHORTEST_KEY:
        _hand_out(value)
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
            _hand_out(value)


def _hand_out(value: str) -> None:
    _handed_out.add(value)
    if _WORD.fullmatch(value) and not value.startswith(("/", ".")):
        _keys.add(value)


def redact(text: str) -> str:
    for value in sorted(_handed_out, key=len, reverse=True):
        text = text.replace(value, "[redacted]")
    return text


def redact_parts(text: str) -> str:
    """Also redact the words that show a part of a key, as a service's error may."""
    if not _keys:
        return redact(text)
    return _WORD.sub(lambda word: "[redacted]" if _shows_a_key(word[0]) else word[0], redact(text))


def _shows_a_key(word: str) -> bool:
    keys = tuple(_keys)
    head, *hidden = _MASK.split(word)
    if hidden:
        tail = hidden[-1].rstrip(".")
        if len(head) > 2 and any(key.startswith(head.rpartition("=")[2]) for key in keys):
            return True
        if len(tail) > 2 and any(key.endswith(tail) for key in keys):
            return True
    return any(part in key for part in _telling_parts(word) for key in keys)


def _telling_parts(word: str) -> Iterator[str]:
    """Yield the stretches that are too long to be in a key by chance. Plain words can be."""
    for start in range(len(word) - 7):
        part = word[start : start + 8]
        if not re.fullmatch("[a-z_-]+", part):
            yield part
        elif start + 12 <= len(word):
            yield word[start : start + 12]


def describe(error: BaseException) -> str:
    """Return one line about an error, safe to store and show."""
    message = redact_parts(" ".join(redact(str(error)).split())[:1000])[:500]
    message = message.encode(errors="replace").decode()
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
