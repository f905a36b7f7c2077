"""Reads the config file, and says exactly where it is wrong."""

import io
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from dotenv import dotenv_values
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from trader_core.api.errors import InputError, suggest
from trader_core.api.files import read_text
from trader_core.api.plugin import path_in
from trader_core.api.secrets import guard_environment
from trader_core.config.schema import BookTable, Tables

MAX_CONFIG_BYTES = 2**20
# A key of over 32 dotted parts, which takes time quadratic in its depth to parse.
_LOOSE_SETTING = re.compile(r"""\s*(\w+)\b[\s=:"'“”]+([^"'“”\0]+?)(?:["'“”]|\s+#|\s*$)""")
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
_MERGED_KEYS = ("limits", "guards")
"""The tables that a book takes key by key from the one that it is `like`."""

M = TypeVar("M", bound=BaseModel)
Place = Sequence[str | int]
"""The keys that lead to a value in the config, such as ["books", "rsi", "period"]."""


def load_keys(folder: Path) -> None:
    """Load the folder's .env file into the environment, and register the secrets to redact.

    A variable that is set already wins over the file, unless it is empty.
    """
    if (path := folder / ".env").is_file():
        text = read_text(path, MAX_CONFIG_BYTES).replace("\0", "")
        for name, value in dotenv_values(stream=io.StringIO(text), interpolate=False).items():
            if value and "=" not in name and not os.environ.get(name):
                os.environ[name] = value
    guard_environment()


class ConfigFile:
    """A config, checked as far as that needs no plugin. Each mistake is an error with its place."""

    def __init__(
        self, raw: Mapping[str, Any], folder: Path, path: Path | None = None, text: str = ""
    ) -> None:
        """Check `raw`. `path` and `text` are the file's; settings from Python have neither."""
        self.folder = folder.resolve()
        self.path, self._text = path, text
        self._origin = str(path or "settings")
        self.raw = _resolve_likes(raw, self.error)
        self.tables = self.check(Tables, self.raw, ())
        load_keys(self.folder)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check the config file at `path`."""
        if not path.is_file():
            raise InputError(
                f"There is no config at {path}. Name one with --config, "
                "or write one with `trader init`."
            )
        text = read_text(path, MAX_CONFIG_BYTES)
        return cls(_parse_toml(path, text), path.resolve().parent, path, text)

    def with_book(self, name: str, table: Mapping[str, Any], origin: str) -> Self:
        """Return a copy with another table for that book. Its errors begin with `origin`."""
        other = copy(self)
        other._origin, other._text = origin, ""
        other.raw = {**self.raw, "books": {**self.raw["books"], name: table}}
        books = {**self.tables.books, name: other.check(BookTable, table, ["books", name])}
        other.tables = self.tables.model_copy(update={"books": books})
        return other

    def check(
        self,
        model: type[M],
        data: object,
        place: Place,
        also: Collection[str] = (),
        misplaced: Mapping[str, str] | None = None,
    ) -> M:
        """Return `data` validated as a `model`, or raise `InputError` with its `place` in the file.

        `also` names the keys that the core takes from the same table, to suggest for a typo.
        `misplaced` has, for some keys that are unknown here, the table in which they belong.
        """
        try:
            return model.model_validate(data, context={"folder": self.folder})
        except ValidationError as error:
            details = error.errors()
            # A misspelt key is also reported as a missing one; the misspelling is the cause.
            details = [d for d in details if d["type"] == "extra_forbidden"] or details
            lines = [
                self.locate(
                    [*place, *detail["loc"]], _explain_mistake(model, detail, also, misplaced or {})
                )
                for detail in details[:10]
            ]
            raise InputError("\n".join(lines)) from None

    def require_file(self, place: Place, path: Path, pattern: str) -> Path:
        """Return the path that this place names. If it is no file, suggest one like `pattern`."""
        if not path.is_file():
            near = suggest(path.name, [other.name for other in path.parent.glob(pattern)])
            raise self.error(place, f"there is no file {path}. {near}")
        return path

    def error(self, place: Place, message: str) -> InputError:
        """Return the error to raise for a mistake at this place."""
        return InputError(self.locate(place, message))

    def locate(self, place: Place, message: str) -> str:
        """Put the file, the nearest known line and the dotted key in front of a message."""
        keys = [key for key in place if isinstance(key, str) and key != "[key]"]
        lines = dict(self._key_lines())
        known = (tuple(keys[:depth]) for depth in range(len(keys), 0, -1))
        line = next((f":{lines[key]}" for key in known if key in lines), "")
        return f"{self._origin}{line}: {'.'.join(keys)}: {message}"

    def _key_lines(self) -> Iterator[tuple[tuple[str, ...], int]]:
        """Yield the full key and the line number of each table and key in the text."""
        table: tuple[str, ...] = ()
        for number, line in enumerate(self._text.split("\n"), start=1):
            if header := re.match(r"\s*\[([\w.-]+)\]", line):
                table = tuple(header[1].split("."))
                yield table, number
            elif key := re.match(r"\s*([\w.-]+)\s*=", line):
                yield (*table, *key[1].split(".")), number


def _resolve_likes(
    raw: Mapping[str, Any], error: Callable[[Sequence[str], str], InputError]
) -> Mapping[str, Any]:
    """Return the config with each `like` in a book's table replaced by that book's keys."""
    books = raw.get("books")
    if not isinstance(books, Mapping):
        return raw
    for name, table in books.items():
        if not isinstance(table, Mapping):
            raise error(["books", name], "this should be a [table].")
    whole = {name: table for name, table in books.items() if "like" not in table}
    for name in books:
        chain: dict[str, None] = {}
        while name not in whole:
            chain[name] = None
            base = books[name]["like"]
            place = ["books", name, "like"]
            if not isinstance(base, str):
                raise error(place, "this should be the name of one book, in quotes.")
            if base not in books:
                raise error(place, f"there is no book {base!r}. {suggest(base, books)}")
            if base in chain:
                raise error(place, f"this leads back to {name}. Name a book that has a strategy.")
            name = base
        for one in reversed(chain):
            whole[one] = _table_like(whole[books[one]["like"]], books[one])
    return {**raw, "books": {name: whole[name] for name in books}}


def _table_like(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return a book's table `own`, filled in from `base`, that of the book which its `like` names.

    With another strategy, only the limits, guards, schedule, timeout and universe carry over.
    """
    if own.get("strategy", base.get("strategy")) != base.get("strategy"):
        core_keys = (*_MERGED_KEYS, "schedule", "timeout_seconds", "universe")
        base = {key: base[key] for key in core_keys if key in base}
    table = {**base, **own}
    del table["like"]
    for key in base.keys() & own.keys() & set(_MERGED_KEYS):
        table[key] = merged(base[key], own[key])
    return table


def merged(base: Any, own: Any) -> Any:
    """Put `own` on top of `base`, key by key where both are tables."""
    if not isinstance(base, Mapping) or not isinstance(own, Mapping):
        return own
    return {**base, **{key: merged(base.get(key), value) for key, value in own.items()}}


def paths_in_a_broken_config(path: Path) -> tuple[Path, Path | None]:
    """Return the `journal` and any `report` of a config that cannot be read as a whole.

    They are looked for above its first table, in spite of a misspelt key or a missing quote.
    """
    keys: dict[str, str] = {}
    with suppress(InputError):
        lines = read_text(path, MAX_CONFIG_BYTES).splitlines()
        top = takewhile(lambda line: not line.lstrip().startswith("["), lines)
        keys = {found[1]: found[2] for line in top if (found := _LOOSE_SETTING.match(line[:1000]))}

    def path_of(key: str) -> Path | None:
        spellings = get_close_matches(key, keys, n=1, cutoff=0.8)
        return path_in(path.parent, keys[spellings[0]]) if spellings else None

    page = path_of("report")
    is_a_page = page is not None and page.suffix.lower() in (".html", ".htm")
    return path_of("journal") or path.with_name("trader.db"), page if is_a_page else None


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    """Parse the config's text, or raise an error that says what is wrong with it."""
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_toml_hint(text, error)}") from None


def _toml_hint(text: str, error: ValueError) -> str:
    """Return advice for a common slip in the line that the TOML error names, or no text."""
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if re.search("[\u201c\u201d\u2018\u2019]", line):
        return " Replace the curly quotes with straight ones."
    for char in line.strip("\r"):
        if not char.isprintable() and char != "\t":
            return f" That line has an invisible character, U+{ord(char):04X}. Type it again."
    if "\\" in line:
        return " Write a Windows path with forward slashes, or in 'single quotes'."
    if re.search(r"=\s*[A-Za-z]", line):
        return ' Put text in "quotes"; true and false are lower case.'
    return ""


def _explain_mistake(
    model: type[BaseModel],
    detail: ErrorDetails,
    also: Collection[str],
    misplaced: Mapping[str, str],
) -> str:
    """Put one of pydantic's errors in plain words. `ConfigFile.check` explains the arguments."""
    *table, key = detail["loc"] or [""]
    match detail["type"]:
        case "extra_forbidden":
            if key in ("live", "journal", "plugins"):
                return "this key belongs at the top of the file, above the first [table]."
            if not table and key in misplaced:
                return f"this key belongs in {misplaced[str(key)]}."
            return f"unknown key. {suggest(str(key), [*_keys_at(model, table), *also])}"
        case "missing":
            given = detail["input"] if isinstance(detail["input"], Mapping) else ()
            if near := get_close_matches(str(key), list(given), n=1):
                return f"this is required. Is {near[0]!r} a misspelling of it?"
            return "this is required."
        case "string_pattern_mismatch":
            return "a name has at most 40 letters, digits, dashes, dots and underscores."
        case "value_error":
            return detail["msg"].removeprefix("Value error, ") + "."
        case "tuple_type":
            return "this should be a [list]."
        case "model_type" | "dict_type":
            return "this should be a [table]."
    expected = detail["msg"].replace("Input should", "this should")
    return f"{expected}, not {detail['input']!r:.40}."


def _keys_at(model: type[BaseModel], table: Place) -> list[str]:
    """Return the keys that the model allows in one of its nested tables."""
    for key in table:
        if field := model.model_fields.get(str(key)):
            kinds = (field.annotation, *get_args(field.annotation))
            model = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), model
            )
    return list(model.model_fields)
