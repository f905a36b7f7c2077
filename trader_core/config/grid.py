"""Builds a book once for each combination of the values that a sweep is to try."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from typing import Any

from trader_core.api.decision import Limits
from trader_core.api.errors import InputError
from trader_core.common.json_text import dump
from trader_core.config.build import Builder
from trader_core.config.schema import AccountTable
from trader_core.config.setup import Setup

MAX_SETTINGS = 2_000
_MAX_DEPTH, _MAX_TEXT = 8, 100_000
_KEY_PART = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)'|([^."'\s]+))\s*(?:\.(?!\s*$)|$)""")

Grid = Mapping[str, Sequence[Any]]
"""The values to try for each key. A key is one of the book's table, or of [account]."""
Values = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class GridSetup:
    """The setup of a sweep, with the values that set its books apart."""

    setup: Setup
    """Its first books are the settings, all with the swept book's name. Their sources follow."""
    values: Sequence[Values]
    """The value of each of the grid's keys, for each setting."""
    accounts: Sequence[AccountTable]
    """The cash and the costs of each setting."""
    grid: Grid
    """All values of each key, in the order given."""


def parse_grid(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read texts such as "period=10,14" into `{"period": [10, 14]}`.

    Values are written as in the config, but text needs no quotes.
    """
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
    """Read values with commas between them: as TOML if they all are, or else one by one."""
    values = _toml_value(f"[{text}]")
    if values is None:
        values = [_parse_value(item.strip()) for item in text.removesuffix(",").split(",")]
    # People write period=[10, 20] as they would in Python, and one value would be no sweep.
    if len(values) == 1 and _is_a_list_of_numbers(values[0]):
        return list(values[0])
    return list(values)


def _is_a_list_of_numbers(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, int | float) for item in value)


def _parse_value(text: str) -> object:
    """Read a number or another TOML value, and keep anything else as text. Refuse a range."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    if re.fullmatch(r"\d{1,9}(\.\d{1,9})?(\.\.|:)[\d.:]+", text):
        raise InputError(f"{text:.40} looks like a range. List its values, as in 5,10,15.")
    value = _toml_value(text.lower() if text in ("True", "False") else text)
    return text if value is None else value


def _toml_value(text: str) -> Any:
    """Return the one TOML value that the text is, or None if it is not one."""
    with suppress(ValueError, RecursionError):
        table = tomllib.loads(f"value = {text}")
        if len(table) == 1:
            return table["value"]
    return None


def settings_of(builder: Builder, book: str | None, grid: Grid) -> GridSetup:
    """Build the book once for each combination of the grid's values.

    A value that works in no combination is refused. Other combinations that fail are left out, with
    a warning. With `book` None, it takes the config's only rule book.
    """
    paths = _checked_paths(grid)
    book = book or builder.only_rule_book()
    builder.check()
    builder.require_a_rule(book)
    builder.universe_of(book)  # Listed now, or each variant would list the feed's symbols anew.
    books = []
    kept = []
    accounts = []
    refused: list[tuple[Values, InputError]] = []
    for chosen in product(*grid.values()):
        values = dict(zip(grid, chosen, strict=True))
        table = builder.config.raw["books"][book]
        account = dict(builder.config.raw.get("account", {}))
        for key, value in values.items():
            if _is_of_the_account(paths[key]):
                account[paths[key][1]] = value
            else:
                table = _with_value(table, paths[key], value)
        try:
            variant = builder.with_book(book, table, f"With {label(values)}")
            checked = variant.config.check(AccountTable, account, ["account"])
            variant.require_a_rule(book)
            books.append(variant.book(book))
            kept.append(values)
            accounts.append(checked)
        except InputError as error:
            refused.append((values, error))
    usable = {(key, dump(value)) for values in kept for key, value in values.items()}
    for failed, cause in refused:
        if any((key, dump(value)) not in usable for key, value in failed.items()):
            raise InputError(f"{cause}{_key_hint(str(cause), paths.values())}")
    setup = builder.for_sweep(books)
    if refused:
        message = f"{len(refused):,} of the combinations cannot be tried. {refused[0][1]}"
        setup = replace(setup, warnings=[*setup.warnings, ("left_out", message)])
    if not setup.in_python:
        setup = builder.rebuilt_by(partial(_sweep_setup, book=book, grid=grid), setup)
    return GridSetup(setup, kept, accounts, grid)


def _sweep_setup(builder: Builder, book: str, grid: Grid) -> Setup:
    """Build the setup of a sweep anew, in a worker process."""
    return settings_of(builder, book, grid).setup


def _is_of_the_account(path: Sequence[str]) -> bool:
    """Tell whether a key is one of [account], such as account.slippage_bps."""
    return len(path) == 2 and path[0] == "account"


def _key_hint(message: str, paths: Iterable[Sequence[str]]) -> str:
    """Return advice if a key lacks its table, or has a dotted symbol without quotes."""
    for path in paths:
        if len(path) == 1 and path[0] in Limits.model_fields and f"{path[0]}: unknown" in message:
            return f"\nA limit is written limits.{path[0]}."
        if len(path) == 1 and path[0] in AccountTable.model_fields:
            return f"\nA key of the account is written account.{path[0]}."
        if path[0] == "weights" and len(path) > 2:
            return f'\nPut a symbol with a dot in quotes: weights."{".".join(path[1:])}".'
    return ""


def label(values: Values) -> str:
    """Name a setting by its values, as in `period=14, buy_below=30`."""
    return ", ".join(f"{key}={shown(value)}" for key, value in values.items())


def shown(value: object) -> str:
    """Return a value as it is typed in a sweep's KEY=A,B,C: text as it is, and the rest as TOML."""
    return value if isinstance(value, str) else _as_toml(value)


def _as_toml(value: object) -> str:
    """Write a value as inline TOML."""
    if not isinstance(value, Mapping):
        return dump(value)
    pairs = []
    for key, item in value.items():
        is_bare = re.fullmatch(r"[\w-]+", str(key), re.ASCII)
        pairs.append(f"{key if is_bare else dump(str(key))}={_as_toml(item)}")
    return "{" + ",".join(pairs) + "}"


def _checked_paths(grid: Grid) -> dict[str, list[str]]:
    """Return each key split at its dots. Refuse a grid that is empty, too large or repetitive."""
    if not grid:
        raise InputError("The grid is empty. Name a key and its values, as in period=10,14,20.")
    size = math.prod(map(len, grid.values()))
    if size > MAX_SETTINGS:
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
        if paths[key][0] in ("universe", "like") or paths[key] == ["account", "currency"]:
            raise InputError(f"A sweep cannot vary {key}. Make a book for each, and backtest them.")
    for (one, path), (other, other_path) in combinations(paths.items(), 2):
        if path[: len(other_path)] == other_path[: len(path)]:
            raise InputError(f"The grid's {one} and {other} set the same thing. Leave one out.")
    return paths


def _path_of(key: str) -> list[str]:
    """Split a dotted key, such as limits.stop_loss_pct, into its parts."""
    parts = list(_KEY_PART.finditer(key))
    if not 0 < len(parts) <= _MAX_DEPTH or "".join(part[0] for part in parts) != key:
        raise InputError(f"{key!r:.60} is not a key such as period or limits.stop_loss_pct.")
    return [part[1] or part[2] or part[3] for part in parts]


def _with_value(table: object, path: Sequence[str], value: object) -> Any:
    """Return a copy of nested tables, with `value` at the end of `path`."""
    if not path:
        return value
    known = table if isinstance(table, Mapping) else {}
    return {**known, path[0]: _with_value(known.get(path[0]), path[1:], value)}
