"""Fingerprints a strategy's code, to notice an edit that was made without a new version."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from trader_core.common.json_text import digest


def code_fingerprint(kind: type) -> str | None:
    """Return a hash of a class, its bases, and whatever they use from the top of their files.

    Comments, docstrings and layout are left out. The result is None if there is no source.
    """
    parts: list[str] = []
    for base in kind.__mro__[:-1]:
        if base.__module__.partition(".")[0] == "trader_core":
            continue
        try:
            tree = ast.parse(Path(str(sys.modules[base.__module__].__file__)).read_bytes())
        except (AttributeError, KeyError, OSError, SyntaxError, ValueError):
            continue
        parts += sorted(" ".join(_tokens(node)) for node in _used_by(base.__name__, tree))
    return digest(parts) if parts else None


def _used_by(name: str, tree: ast.Module) -> list[ast.AST]:
    """Return a class's definition, and each top-level statement that it depends on."""
    defining: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        for defined in _names_defined(statement):
            defining.setdefault(defined, []).append(statement)
    used: list[ast.AST] = [
        node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == name
    ]
    for node in used:  # It grows meanwhile.
        for word in (part.id for part in ast.walk(node) if isinstance(part, ast.Name)):
            used += [statement for statement in defining.pop(word, ()) if statement not in used]
    return used


def _names_defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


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
