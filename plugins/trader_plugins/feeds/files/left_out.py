"""A count of the rows that were left out, for the user to see."""

from pathlib import Path
from typing import TYPE_CHECKING

from trader_plugins.feeds.files.problems import Source, origin, unit

if TYPE_CHECKING:
    from trader_plugins.feeds.files.cells import Indices


class LeftOut:
    """The rows of one file or folder. A file that is read twice counts once."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._rows: dict[str, dict[Path, tuple[int, int]]] = {}
        """For each reason and file, how many there are, and the line of the first."""

    def add(self, source: Source, lines: "Indices", reason: str) -> None:
        if len(lines):
            path, first = origin(source, int(lines.min()))
            self._rows.setdefault(reason, {})[path] = len(lines), first

    def warnings(self) -> list[str]:
        counts = ", ".join(map(self._count, self._rows))
        return [f"{self._source.name}: left out {counts}."] if counts else []

    def _count(self, reason: str) -> str:
        files = self._rows[reason]
        total, path = sum(count for count, _ in files.values()), min(files)
        where = f"{unit(path)} {files[path][1]}"
        if path != self._source:
            where += f" of {path.name}"
        if total == 1:
            return f"1 row {reason} ({where})"
        return f"{total:,} rows {reason} (first on {where})"
