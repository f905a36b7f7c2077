"""Imports the modules that lie beside a single-file plugin, afresh each time that plugins load."""

import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType


class _UncachedLoader(SourceFileLoader):
    """Loads a module from its source, since a .pyc can miss an edit in the same second."""

    def get_code(self, fullname: str) -> CodeType:
        """Compile the module's source."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _SiblingFinder:
    """Lets a single-file plugin import the modules that lie beside it.

    Python asks it last, so that a user's file can hide no installed module.
    """

    def __init__(self) -> None:
        self._folders: dict[Path, None] = {}
        self._found: dict[str, Path] = {}

    def forget(self) -> None:
        """Forget all folders, and unload their modules so that they are imported afresh."""
        self._unload(set(self._found))
        self._folders.clear()

    def look_in(self, folder: Path) -> None:
        """Search this folder before the earlier ones, and unload the modules that it now hides."""
        elsewhere = [name for name, home in self._found.items() if home != folder]
        self._unload({name for name in elsewhere if _find_module(folder, name)})
        self._folders.pop(folder, None)
        self._folders[folder] = None
        if self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        """Find a top-level module in the folders, newest first. Python's import calls this."""
        if path is not None:
            return None
        for folder in reversed(self._folders):
            if spec := _find_module(folder, name):
                self._found[name] = folder
                return spec
        return None

    def _unload(self, names: set[str]) -> None:
        """Remove these modules and their submodules from `sys.modules`."""
        if not names:
            return
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            del sys.modules[name]
        for name in names:
            del self._found[name]


def _find_module(folder: Path, name: str) -> ModuleSpec | None:
    """Find a module or package in a folder. A folder without Python files is no package."""
    spec = FileFinder(str(folder), (_UncachedLoader, [".py"])).find_spec(name)
    return spec if spec and (spec.loader or any((folder / name).glob("*.py"))) else None


siblings = _SiblingFinder()
