"""Fingerprints a strategy's code, to notice an edit that was made without a new version."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from trader_core.common.json_text import digest


def code_fingerprint(kind: type) -> str | None:
    """Return a hash of a class, its bases, and whatever they use from their own package.

    Comments, docstrings and layout are left out. The result is None if there is no source.
    """
    definitions = cache(_definitions)
    wanted = [(base.__module__, base.__name__) for base in kind.__mro__]
    used: set[ast.AST] = set()
    for module, name in wanted:  # It grows meanwhile.
        defined = definitions(module)
        names = defined if name == "*" else [name]
        for node in {node for one in names for node in defined.get(one, ())} - used:
            used.add(node)
            wanted += _references(module, node)
    return digest(sorted(" ".join(_tokens(node)) for node in used)) if used else None


def _definitions(module: str) -> dict[str, list[ast.AST]]:
    """Return the statements of a module that define or alter each name. The core has none."""
    defined: dict[str, list[ast.AST]] = {}
    with suppress(AttributeError, KeyError, OSError, SyntaxError, ValueError):
        if _package(module) != "trader_core":
            tree = ast.parse(Path(str(sys.modules[module].__file__)).read_bytes())
            for name, node in _top_level(tree):
                defined.setdefault(name, []).append(node)
    return defined


def _top_level(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                one = ast.ImportFrom(statement.module, [alias], statement.level)
                yield alias.asname or alias.name, one
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement.name, statement
            # A test or a factory may define its class inside a function.
            yield from ((n.name, n) for n in ast.walk(statement) if isinstance(n, ast.ClassDef))
        else:
            yield from ((name, statement) for name in _names_altered(statement))


def _names_altered(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or _package(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store) or _is_method_call(node):
            target = node.value.func if isinstance(node, ast.Expr) else node  # type: ignore[attr-defined]
            yield from (part.id for part in ast.walk(target) if isinstance(part, ast.Name))


def _is_method_call(node: ast.AST) -> bool:
    """Tell whether it is a statement such as `LEVELS.update(...)`."""
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)


def _references(module: str, node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield the module and name of each thing that a statement uses. A name of * is all of it."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield module, part.id
        elif isinstance(part, ast.Import):
            yield from ((a.name, "*") for a in part.names if _package(a.name) == _package(module))
        elif isinstance(part, ast.ImportFrom):
            with suppress(ImportError):
                relative = "." * part.level + (part.module or "")
                source = resolve_name(relative, sys.modules[module].__package__)
                for alias in part.names if _package(source) == _package(module) else ():
                    yield from ((source, alias.name), (f"{source}.{alias.name}", "*"))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _tokens(value: object) -> Iterator[str]:
    """Unlike `ast.dump`, this stays the same when a new Python adds a field to its nodes."""
    if isinstance(value, list):
        for item in value:
            yield from _tokens(item)
    elif isinstance(value, ast.Constant):
        yield ascii(value.value)
    elif isinstance(value, ast.Expr) and isinstance(value.value, ast.Constant):
        return
    elif isinstance(value, ast.AST):
        yield f"({type(value).__name__}"
        for name, field in ast.iter_fields(value):
            if tokens := list(_tokens(field)):
                yield from (name, *tokens)
        yield ")"
    elif value is not None:
        yield str(value)
