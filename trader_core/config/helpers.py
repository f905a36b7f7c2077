"""Lets a single-file plugin import the modules that lie beside it."""

import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType


class _Fresh(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """A cached .pyc can miss an edit that was made within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _Helpers:
    """It is asked last, so that a user's file can hide no installed module."""

    def __init__(self) -> None:
        self._folders: dict[Path, None] = {}
        self._found: dict[str, Path] = {}

    def forget(self) -> None:
        """Have them imported again, from the folders that are named next."""
        self._drop(set(self._found))
        self._folders.clear()

    def look_in(self, folder: Path) -> None:
        """This folder's modules go before those of the same name in an earlier one."""
        self._drop({n for n, home in self._found.items() if home != folder and _find(folder, n)})
        self._folders.pop(folder, None)
        self._folders[folder] = None
        if self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        for folder in reversed(self._folders) if path is None else ():
            if spec := _find(folder, name):
                self._found[name] = folder
                return spec
        return None

    def _drop(self, names: set[str]) -> None:
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            del sys.modules[name]
        for name in names:
            del self._found[name]


def _find(folder: Path, name: str) -> ModuleSpec | None:
    spec = FileFinder(str(folder), (_Fresh, [".py"])).find_spec(name)
    return spec if spec and (spec.loader or any((folder / name).glob("*.py"))) else None


helpers = _Helpers()
