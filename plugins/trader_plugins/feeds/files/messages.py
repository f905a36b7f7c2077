"""Error messages that name a file's faulty lines, and warnings that count the rows left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from trader_core import InputError, suggest

if TYPE_CHECKING:
    from trader_plugins.feeds.files.cells import Indices

UNDER_THE_FEED = "under [feeds.files]"
MAX_PLACES = 10
_LINES_APART = 2**32


def quote(cell: str) -> str:
    """Return a cell in quotes for a message, cut off after 40 characters."""
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")


def setting_advice(example: str) -> str:
    """Return advice such as `set decimal = "," under [feeds.files]`."""
    return f"set {example} {UNDER_THE_FEED}"


def require_exists(path: Path, place: str = "") -> None:
    """Raise if a path does not exist, and suggest a similar name. `place` opens the message."""
    try:
        if path.exists():
            return
        missing = next(part for part in (path, *path.parents) if part.parent.is_dir())
        neighbours = [entry.name for entry in missing.parent.iterdir()]
    except OSError as error:
        raise InputError(f"{place}{path}: {error.strerror}.") from None
    raise InputError(f"{place}{path} does not exist. {suggest(missing.name, neighbours)}")


def is_parquet(path: Path) -> bool:
    """Tell whether a file's name ends in .parquet, .parq or .pq."""
    return path.suffix.lower() in (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class JoinedFiles:
    """Files that are read as one table. The lines of each are numbered from its `offset`."""

    paths: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.paths[0].parent)

    @staticmethod
    def offset(number: int) -> int:
        """Return what is added to the line numbers of the file at this position in `paths`."""
        return number * _LINES_APART


TableSource = Path | JoinedFiles


def file_and_line(source: TableSource, line: int) -> tuple[Path, int]:
    """Return the file that a table's line came from, and its line there."""
    if isinstance(source, Path):
        return source, line
    number, line = divmod(line, _LINES_APART)
    return source.paths[number], line


def line_or_row(source: TableSource) -> str:
    """Return what a message calls the source's records: "row" in Parquet, and "line" in CSV."""
    return "row" if is_parquet(file_and_line(source, 0)[0]) else "line"


def describe_line(source: TableSource, line: int) -> str:
    """Return a line's location for a message, such as `prices/AAPL.csv, line 7`."""
    path, line = file_and_line(source, line)
    return f"{path}, {line_or_row(path)} {line}"


class FaultyLines:
    """Collects a file's faulty lines, grouped by their remedy, to raise them as one error."""

    def __init__(self, path: TableSource) -> None:
        self._path = path
        self._report: list[str] = []

    def add(self, faults: Iterable[tuple[int, str]], remedy: str) -> None:
        """Note each line and its fault. Only those that will be shown are drawn from `faults`."""
        places = [
            f"{describe_line(self._path, line)}: {fault}."
            for line, fault in islice(faults, MAX_PLACES + 1)
        ]
        if len(places) > MAX_PLACES:
            places[-1] = f"More {line_or_row(self._path)}s like these follow."
        if places:
            self._report += [*places, remedy]

    def raise_any(self) -> None:
        """Raise `InputError` with the faulty lines, if any were found."""
        if self._report:
            raise InputError("\n".join(self._report))


def refuse_lines(path: TableSource, faults: Iterable[tuple[int, str]], remedy: str) -> None:
    """Raise an `InputError` with each (line, fault) and the remedy, if there are any faults."""
    faulty = FaultyLines(path)
    faulty.add(faults, remedy)
    faulty.raise_any()


class LeftOutRows:
    """Counts the rows left out of one file or folder. A file that is read twice counts once."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._rows: dict[str, dict[Path, tuple[int, int]]] = {}
        """For each reason and file, how many there are, and the line of the first."""

    def add(self, source: TableSource, lines: "Indices", reason: str) -> None:
        """Record that these lines were left out. A `reason` reads like "with no date"."""
        if len(lines):
            path, first = file_and_line(source, int(lines.min()))
            self._rows.setdefault(reason, {})[path] = len(lines), first

    def warnings(self) -> list[str]:
        """Return one sentence that counts the rows left out for each reason; empty if none were."""
        counts = ", ".join(map(self._describe, self._rows))
        return [f"{self._source.name}: left out {counts}."] if counts else []

    def _describe(self, reason: str) -> str:
        """Describe the rows left out for one reason: `3 rows with no date (first on line 7)`."""
        files = self._rows[reason]
        total = sum(count for count, _ in files.values())
        path = min(files)
        _, first_line = files[path]
        where = f"{line_or_row(path)} {first_line}"
        if path != self._source:
            where += f" of {path.name}"
        if total == 1:
            return f"1 row {reason} ({where})"
        return f"{total:,} rows {reason} (first on {where})"
