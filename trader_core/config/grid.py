"""Builds a book once for each combination of the values that a sweep is to try."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

from trader_core.api.decision import Limits
from trader_core.api.errors import InputError
from trader_core.common.json_text import dump
from trader_core.config.build import Builder
from trader_core.config.setup import Setup

MAX_SETTINGS = 2_000
_MAX_DEPTH, _MAX_TEXT = 8, 100_000
_KEY_PART = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)'|([^."'\s]+))\s*(?:\.(?!\s*$)|$)""")

Grid = Mapping[str, Sequence[Any]]
"""The values to try for each key. A key is one of the book's table, such as `period`."""
Values = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class GridSetup:
    setup: Setup
    """Its books are the settings. All have the name of the book that is swept."""
    values: Sequence[Values]
    """For each of those books."""


def parse_grid(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read each KEY=A,B,C. Values are written as in the config, but text needs no quotes."""
    grid: dict[str, list[Any]] = {}
    for text in texts:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not (key and equals and values):
            raise InputError(f"{text!r:.60} is not like period=10,14,20: a key, = and its values.")
        if key in grid:
            raise InputError(f"The grid has {key} twice. Give all its values at once.")
        if len(values) > _MAX_TEXT or sum(map(values.count, "[{.")) > 10 * MAX_SETTINGS:
            raise InputError(f"The values of {key:.40} are too long.")
        grid[key] = _parse_values(values)
    return grid


def _parse_values(text: str) -> list[Any]:
    if (values := _toml(f"[{text}]")) is None:
        values = [_parse_value(item.strip()) for item in text.removesuffix(",").split(",")]
    return list(values[0] if len(values) == 1 and _is_a_list_of_numbers(values[0]) else values)


def _is_a_list_of_numbers(value: object) -> bool:
    """People write period=[10, 20] as they would in Python. One value would be no sweep."""
    return isinstance(value, list) and all(isinstance(item, int | float) for item in value)


def _parse_value(text: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    if re.fullmatch(r"\d{1,9}(\.\d{1,9})?(\.\.|:)[\d.:]+", text):
        raise InputError(f"{text:.40} looks like a range. List its values, as in 5,10,15.")
    value = _toml(text.lower() if text in ("True", "False") else text)
    return text if value is None else value


def _toml(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if len(table := tomllib.loads(f"value = {text}")) == 1:
            return table["value"]
    return None


def settings_of(builder: Builder, book: str | None, grid: Grid) -> GridSetup:
    """Refuse a value that works in no combination. Leave out other combinations that fail."""
    paths = _checked_paths(grid)
    book = book or builder.only_rule_book()
    builder.check()
    builder.require_a_rule(book)
    builder.universe_of(book)  # Listed now, or each variant would list the feed's symbols anew.
    books, kept, refused = [], [], list[tuple[Values, InputError]]()
    for chosen in product(*grid.values()):
        values, table = dict(zip(grid, chosen, strict=True)), builder.config.raw["books"][book]
        for key, value in values.items():
            table = _with(table, paths[key], value)
        try:
            variant = builder.with_book(book, table, f"With {label(values)}")
            variant.require_a_rule(book)
            books.append(variant.book(book))
            kept.append(values)
        except InputError as error:
            refused.append((values, error))
    usable = {(key, dump(value)) for values in kept for key, value in values.items()}
    for failed, cause in refused:
        if any((key, dump(value)) not in usable for key, value in failed.items()):
            raise InputError(f"{cause}{_hint(str(cause), paths.values())}")
    setup = builder.for_sweep(books)
    if refused:
        message = f"{len(refused):,} of the combinations cannot be tried. {refused[0][1]}"
        setup = replace(setup, warnings=[*setup.warnings, ("left_out", message)])
    return GridSetup(setup, kept)


def _hint(message: str, paths: Iterable[Sequence[str]]) -> str:
    for path in paths:
        if len(path) == 1 and path[0] in Limits.model_fields and f"{path[0]}: unknown" in message:
            return f"\nA limit is written limits.{path[0]}."
        if path[0] == "weights" and len(path) > 2:
            return f'\nPut a symbol with a dot in quotes: weights."{".".join(path[1:])}".'
    return ""


def label(values: Values) -> str:
    return ", ".join(f"{key}={shown(value)}" for key, value in values.items())


def shown(value: object) -> str:
    """Write a value as the grid takes it."""
    return value if isinstance(value, str) else _as_toml(value)


def _as_toml(value: object) -> str:
    if not isinstance(value, Mapping):
        return dump(value)
    keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else dump(key) for key in map(str, value))
    return "{" + ",".join(map("{}={}".format, keys, map(_as_toml, value.values()))) + "}"


def _checked_paths(grid: Grid) -> dict[str, list[str]]:
    if not grid:
        raise InputError("The grid is empty. Name a key and its values, as in period=10,14,20.")
    if (size := math.prod(map(len, grid.values()))) > MAX_SETTINGS:
        raise InputError(
            f"The grid has {size:,} settings, and the limit is {MAX_SETTINGS:,}. Take fewer "
            "values. Each setting that is tried makes a true edge harder to show."
        )
    paths = {key: _path_of(key) for key in grid}
    for key, values in grid.items():
        if not values:
            raise InputError(f"The grid has no value for {key}.")
        if twice := [value for at, value in enumerate(values) if value in values[:at]]:
            raise InputError(f"The grid has {label({key: twice[0]})} twice.")
        if paths[key][0] in ("universe", "like"):
            raise InputError(f"A sweep cannot vary {key}. Make a book for each, and backtest them.")
    for (one, path), (other, other_path) in combinations(paths.items(), 2):
        if path[: len(other_path)] == other_path[: len(path)]:
            raise InputError(f"The grid's {one} and {other} set the same thing. Leave one out.")
    return paths


def _path_of(key: str) -> list[str]:
    parts = list(_KEY_PART.finditer(key))
    if not 0 < len(parts) <= _MAX_DEPTH or "".join(part[0] for part in parts) != key:
        raise InputError(f"{key!r:.60} is not a key such as period or limits.stop_loss_pct.")
    return [part[1] or part[2] or part[3] for part in parts]


def _with(table: object, path: Sequence[str], value: object) -> Any:
    if not path:
        return value
    known = table if isinstance(table, Mapping) else {}
    return {**known, path[0]: _with(known.get(path[0]), path[1:], value)}
