"""One message for all that is wrong in a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from trader_core import InputError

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
