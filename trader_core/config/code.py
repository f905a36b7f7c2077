"""Reads a plugin's code: to notice an edit without a new version, and to find what it imports."""

import ast
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from trader_core.api.plugin import Plugin
from trader_core.common.json_text import digest

_TRADERS_PACKAGES = ("trader_core", "trader_plugins")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def code_fingerprint(kind: type) -> str | None:
    """Return a hash of the syntax trees of a plugin's own files, or None if it has none.

    Those are the files of the class and of the plugins that it extends, and the files of their own
    that these import. Comments, docstrings and formatting do not count. Nor do trader's files, so
    a built-in has no fingerprint: each release gives it a new version.
    """
    trees = _own_trees(kind)
    return digest(sorted(map(_words_of, trees))) if trees else None


def users_modules_of(kind: type) -> set[str]:
    """Return the top-level modules that a plugin's own files import, and that are no libraries."""
    names = {name[0] for tree in _own_trees(kind) for name in _imported_names(tree, ("",))}

    def is_a_library(name: str) -> bool:
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        return any(folder in Path(file).parts for folder in _LIBRARY_FOLDERS)

    names -= {*sys.stdlib_module_names, *_TRADERS_PACKAGES}
    return {name for name in names if not is_a_library(name)}


def _own_trees(kind: type) -> list[ast.Module]:
    """Return the syntax trees of a plugin's own files."""
    trees: dict[Path, ast.Module] = {}
    for base in kind.__mro__:
        module = sys.modules.get(base.__module__)
        file = getattr(module, "__file__", None)
        package = getattr(module, "__package__", None) or ""
        is_traders = base.__module__.partition(".")[0] in _TRADERS_PACKAGES
        if file and issubclass(base, Plugin) and not is_traders:
            _parse_with_imports(Path(file).absolute(), package, trees)
    return list(trees.values())


def _parse_with_imports(file: Path, package: str, trees: dict[Path, ast.Module]) -> None:
    """Add a file to `trees`, and each file of the plugin's own that it imports.

    `package` is the file's package, or "". Files are found on disk, since an import inside a
    function may not have happened yet.
    """
    levels = package.split(".") if package else []
    if len(levels) >= len(file.parents):
        return
    root = file.parents[len(levels)]
    waiting = [file]
    while waiting:
        file = waiting.pop()
        if file in trees:
            continue
        try:
            trees[file] = _parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue
        for name in _imported_names(trees[file], file.parent.relative_to(root).parts):
            if _is_own(name[0], levels, root):
                waiting += _files_of(name, root)


@lru_cache
def _parse(source: bytes) -> ast.Module:
    """Return a file's syntax tree. Equal text gives the same object, which keys other caches."""
    return ast.parse(source)


@lru_cache
def _words_of(tree: ast.Module) -> str:
    return " ".join(_tokens(tree))


def _is_own(top_level_name: str, package: list[str], root: Path) -> bool:
    """Tell whether an import can be the plugin's: of its package, or beside its single file."""
    if package:
        return top_level_name == package[0]
    return root.name not in _LIBRARY_FOLDERS and top_level_name not in _TRADERS_PACKAGES


@lru_cache
def _imported_names(tree: ast.Module, package: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return the parts of the full dotted name of all that a module of `package` imports."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = package[: len(package) + 1 - node.level] if node.level else ()
            if node.module:
                source += tuple(node.module.split("."))
            names += [(*source, alias.name) for alias in node.names]
    return names


def _files_of(name: tuple[str, ...], root: Path) -> Iterator[Path]:
    """Yield the files under `root` that an import of this name runs: its packages' and its own."""
    path = root
    for part in name:
        path /= part
        for file in (path / "__init__.py", path.with_suffix(".py")):
            if file.is_file():
                yield file


def _tokens(value: object) -> Iterator[str]:
    """Yield a syntax tree as words, without its docstrings.

    Unlike `ast.dump`, it leaves out empty fields, in which the versions of Python differ.
    """
    if isinstance(value, list):
        for item in value:
            yield from _tokens(item)
    elif isinstance(value, ast.Constant):
        yield ascii(value.value)
    elif isinstance(value, ast.Expr) and isinstance(value.value, ast.Constant):
        return
    elif isinstance(value, ast.JoinedStr):
        yield from _tokens_of_an_f_string(value)
    elif isinstance(value, ast.AST):
        yield f"({type(value).__name__}"
        for name, field in ast.iter_fields(value):
            if tokens := list(_tokens(field)):
                yield from (name, *tokens)
        yield ")"
    elif value is not None:
        yield str(value)


def _tokens_of_an_f_string(string: ast.JoinedStr) -> Iterator[str]:
    """Yield its parts, with adjacent text joined. Each version of Python splits it differently."""
    text = ""
    yield "(f"
    for part in string.values:
        if isinstance(part, ast.Constant):
            text += str(part.value)
        else:
            yield ascii(text)
            yield from _tokens(part)
            text = ""
    yield from (ascii(text), ")")
