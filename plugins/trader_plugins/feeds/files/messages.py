"""Error messages that name a file's faulty lines, and warnings that count the rows left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from trader_core import InputError

if TYPE_CHECKING:
    from trader_plugins.feeds.files.cells import Indices

MAX_PLACES = 10
_LINES_APART = 2**32


def quote(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")


def setting(example: str) -> str:
    return f"set {example} under [feeds.files]"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class Joined:
    """Files that are read as one table. The lines of each are numbered from its `offset`."""

    paths: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.paths[0].parent)

    @staticmethod
    def offset(number: int) -> int:
        return number * _LINES_APART


Source = Path | Joined


def origin(source: Source, line: int) -> tuple[Path, int]:
    """Return the file that a table's line came from, and its line there."""
    if isinstance(source, Path):
        return source, line
    number, line = divmod(line, _LINES_APART)
    return source.paths[number], line


def unit(source: Source) -> str:
    """Return what the records are called."""
    return "row" if is_parquet(origin(source, 0)[0]) else "line"


def place(source: Source, line: int) -> str:
    path, line = origin(source, line)
    return f"{path}, {unit(path)} {line}"


class FaultyLines:
    """Collects faulty lines, grouped by their remedy."""

    def __init__(self, path: Source) -> None:
        self._path = path
        self._report: list[str] = []

    def add(self, faults: Iterable[tuple[int, str]], remedy: str) -> None:
        """Note each line and its fault. Only those that will be shown are drawn from `faults`."""
        places = [
            f"{place(self._path, line)}: {fault}." for line, fault in islice(faults, MAX_PLACES + 1)
        ]
        if len(places) > MAX_PLACES:
            places[-1] = f"More {unit(self._path)}s like these follow."
        if places:
            self._report += [*places, remedy]

    def raise_any(self) -> None:
        if self._report:
            raise InputError("\n".join(self._report))


def refuse_any(path: Source, faults: Iterable[tuple[int, str]], remedy: str) -> None:
    problems = FaultyLines(path)
    problems.add(faults, remedy)
    problems.raise_any()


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
