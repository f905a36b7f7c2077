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
_secrets: set[str] = set()
_keys: set[str] = set()
"""The secrets that are one word, whose parts are redacted too. Those of a URL or path are not."""


def secret(variable: str) -> str:
    """Return an environment variable, and from now on redact it in errors, logs and journals."""
    value = os.environ.get(variable, "").strip()
    looks_like_a_name = all(map(_PART_OF_A_NAME.fullmatch, variable.split("_")))
    if not value and not looks_like_a_name:
        raise InputError(
            "A setting such as api_key_env takes the name of a variable that is set. "
            "This one may hold the key itself, so it is not shown."
        )
    if not value:
        raise InputError(
            f"{variable} is not set. Put it in the environment, or in .env beside the config."
        )
    if len(value) >= _SHORTEST_KEY:
        mark_secret(value)
    if not value.isprintable():
        raise InputError(f"{variable} holds a line break or a control character. Paste it again.")
    return value


def guard_environment() -> None:
    """Mark for redaction each environment variable whose name suggests a key.

    A plugin may read such a variable by itself, without `secret`.
    """
    for name, value in os.environ.items():
        if (
            re.search(r"(KEY|KEY_ID|SECRET|TOKEN|PASSWORD)$", name)
            and len(value) >= 2 * _SHORTEST_KEY
        ):
            mark_secret(value)


def known_secrets() -> set[str]:
    """Return what is being redacted, so that a worker process can `mark_secret` it too."""
    return set(_secrets)


def mark_secret(value: str) -> None:
    """Mark a value for redaction from now on."""
    _secrets.add(value)
    if _WORD.fullmatch(value) and not value.startswith(("/", ".")):
        _keys.add(value)


def redact(text: str) -> str:
    """Replace each known secret in the text by `[redacted]`."""
    for value in sorted(_secrets, key=len, reverse=True):
        text = text.replace(value, "[redacted]")
    return text


def redact_parts(text: str) -> str:
    """Redact the known secrets, and also each word that shows a part of a key.

    A service's error may quote one, such as `sk-ab****cd`.
    """
    if not _keys:
        return redact(text)
    return _WORD.sub(lambda word: "[redacted]" if _shows_a_key(word[0]) else word[0], redact(text))


def _shows_a_key(word: str) -> bool:
    """Tell whether a word gives away part of a known key.

    It does if it has a long stretch of one, or its start or end as in `sk-ab****cd`.
    """
    keys = tuple(_keys)
    head, *hidden = _MASK.split(word)
    if hidden:
        tail = hidden[-1].rstrip(".")
        if len(head) > 2 and any(key.startswith(head.rpartition("=")[2]) for key in keys):
            return True
        if len(tail) > 2 and any(key.endswith(tail) for key in keys):
            return True
    return any(part in key for part in _long_stretches(word) for key in keys)


def _long_stretches(word: str) -> Iterator[str]:
    """Yield each stretch of a word that is too long to be in a key by chance.

    That is 8 characters, or 12 where they are lower-case letters, as in a plain word.
    """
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
    """Return " (FILE, line N)" for where a plugin raised the error; empty if none did.

    It is the deepest line of the first file in the traceback that is neither the core's nor
    Python's own.
    """
    core = str(Path(__file__).parents[1])
    standard_library = str(Path(os.__file__).parent)

    def is_foreign(file: str) -> bool:
        if file.startswith(core):
            return False
        return "-packages" in file or not file.startswith((standard_library, "<"))

    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    foreign = [(file, line) for file, line in frames if is_foreign(file)]
    if not foreign:
        return ""
    first_file = foreign[0][0]
    lines = [line for file, line in foreign if file == first_file]
    return f" ({Path(first_file).name}, line {lines[-1]})"
